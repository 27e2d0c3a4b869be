"""What the search knows of a value: it is a chain of steps on a binary layer's sums or on a tensor, rearranged."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array
from mamdeploy.ops.binary_layer import LARGEST_FLOAT, BinaryLayer, directions, first_true
from mamdeploy.ops.rounding import just_below, sum_rounding
from mamdeploy.recognize.binary.arrangements import Arrangement
from mamdeploy.recognize.binary.steps import Step, as_affine, run, run_with_rounding

# Keeps the time linear on a very long chain.
_LONGEST_TRACE = 64
_SMALLEST_FLOAT = np.finfo(np.float32).smallest_subnormal


@dataclass(frozen=True)
class Levels:
    """The value is `size` times ±1. For a tensor, that ±1 is its Sign with the rule `zero`."""

    size: float
    zero: int = 1


@dataclass(frozen=True)
class Padding:
    # Before and after each axis.
    margins: tuple[tuple[int, int], ...]
    fill: float


@dataclass(frozen=True)
class Trace:
    value: ir.Value
    # A layer that has no node yet, a float tensor of the source, or the int8 output of a new node.
    base: BinaryLayer | ir.Value
    arrangement: Arrangement
    steps: tuple[Step, ...] = ()
    # A Pad that the next convolution may take over. The other fields describe what lies inside it.
    padding: Padding | None = None
    previous: Trace | None = None

    def continued(self, value: ir.Value, *steps: Step) -> Trace:
        return replace(self, value=value, steps=(*self.steps, *steps), previous=self)

    @property
    def can_continue(self) -> bool:
        return len(self.steps) + len(self.arrangement.moves) < _LONGEST_TRACE

    @property
    def is_ours(self) -> bool:
        """Whether new nodes stand in for the source's nodes behind the value."""
        return isinstance(self.base, BinaryLayer) or self.base.dtype == ir.DataType.INT8

    @property
    def is_discrete(self) -> bool:
        return any(step.discrete for step in self.steps)

    def run(self, x: Array) -> Array:
        return run(self.steps, x)

    def per_channel(self, array: Array) -> Array | None:
        return self.arrangement.per_channel(array, self.base.neurons if isinstance(self.base, BinaryLayer) else 1)

    @cached_property
    def affine(self) -> tuple[Array, Array] | None:
        return as_affine(self.steps, self.base.neurons) if isinstance(self.base, BinaryLayer) else None

    @cached_property
    def thresholds(self) -> tuple[Array, Array]:
        assert isinstance(self.base, BinaryLayer)
        return self.base.thresholds(self.run)

    @cached_property
    def levels(self) -> Levels | None:
        """Set if the value is provably ±α. A monotone chain is, if it is so at both ends and around its step."""
        if not self.is_discrete or self.value.dtype != ir.DataType.FLOAT:
            return None
        if not isinstance(self.base, BinaryLayer):
            ends_and_middle = [-LARGEST_FLOAT, -_SMALLEST_FLOAT, 0, _SMALLEST_FLOAT, LARGEST_FLOAT]
            low, below, middle, above, high = self.run(np.array(ends_and_middle, np.float32)).tolist()
            is_binary = high != 0 and -low == -below == above == high and abs(middle) == abs(high)
            return Levels(high, 1 if middle == high else -1) if is_binary else None
        layer, above = self.base, self.thresholds[1]
        below = just_below(above)
        if layer.has_integer_sums:
            above = layer.inputs + np.ceil((above - layer.inputs) / layer.spacing) * layer.spacing
            below = above - layer.spacing
        ends = np.full_like(above, layer.bound)
        sizes = np.abs(self.run(np.clip([-ends, below, above, ends], -layer.bound, layer.bound).astype(np.float32)))
        return Levels(float(sizes.max())) if 0 < sizes.min() == sizes.max() else None

    def doubt(self) -> Array:
        """For each neuron, the range of sums that another runtime's rounding of the source could send either way.

        Runtimes fold scales into the weights, and a sum of ±α is exact only for a round α.
        """
        layer, scale = self.base, self.thresholds[0]
        assert isinstance(layer, BinaryLayer)
        is_exact = np.ones(layer.neurons, bool)
        for step in self.steps:
            if step.affine is None:
                break
            is_exact &= step.exact
        spread = np.float32(sum_rounding(layer.inputs) * layer.inputs if layer.binarize else 0) * ~is_exact

        def reaches(candidates: Array) -> Array:
            """Whether the result may be +1 for the first half of them, and must be for the second."""
            sums = candidates.reshape(2, layer.neurons)
            results = run_with_rounding(self.steps, np.array([sums - spread, sums + spread])) * scale
            return np.concatenate([results[:, 0].max(axis=0) >= 0, results[:, 1].min(axis=0) > 0])

        may_reach, must_reach = first_true(reaches, 2 * layer.neurons, layer.bound).reshape(2, layer.neurons)
        return np.stack([may_reach, just_below(must_reach)])

    def directions(self) -> Array:
        assert isinstance(self.base, BinaryLayer)
        return directions(self.run, self.base.neurons, self.base.bound)
