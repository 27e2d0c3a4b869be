"""A layer with ±1 weights on its way to becoming a node, and the step from float arithmetic to a threshold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, add_constant
from mamdeploy.ops.binary import BINARY_CONV, BINARY_GEMM, pack
from mamdeploy.ops.windows import Window

CHANNELS_FIRST = (0, 3, 1, 2)
CHANNELS_LAST = (0, 2, 3, 1)
LARGEST_FLOAT = float(np.finfo(np.float32).max)
_EPSILON = np.finfo(np.float32).eps


@dataclass(frozen=True)
class BinaryLayer:
    name: str
    x: ir.Value
    # int8 ±1, `[neurons, inputs]`. A convolution's inputs run through rows, columns, then channels.
    signs: Array
    binarize: int
    # Whether inputs that are not binarised are all -1, 0 or 1, as after a bare Sign.
    is_ternary: bool = field(default=False, kw_only=True)
    # None for a dense layer, which ignores the fields after it.
    kernel: Window | None = None
    group: int = 1
    pad_value: int = 0
    x_channels_last: bool = False
    pool: Window = field(default_factory=Window)

    @property
    def neurons(self) -> int:
        return len(self.signs)

    @property
    def inputs(self) -> int:
        return int(self.signs.shape[1])

    @property
    def has_integer_sums(self) -> bool:
        return bool(self.binarize) or self.is_ternary

    @property
    def bound(self) -> float:
        """No accumulator is larger in size."""
        return self.inputs if self.has_integer_sums else LARGEST_FLOAT

    @property
    def spacing(self) -> int:
        """Integer accumulators lie this far apart, counting from `inputs`. Zero padding drops whole pixels."""
        drops_pixels = self.kernel is not None and any(self.kernel.pads) and not self.pad_value
        return 1 if self.is_ternary or (drops_pixels and self._depth % 2) else 2

    @property
    def can_pool(self) -> bool:
        return self.kernel is not None and self.pool == Window()

    def pooled(self, pool: Window, directions: Array) -> BinaryLayer:
        """With accumulators `max(direction·acc)`: what falls as `acc` rises is largest at the least `acc`."""
        return replace(self, signs=self.signs * directions.astype(np.int8)[:, None], pool=pool)

    def thresholds(self, function: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The int8 scale and the offset that give +1 where `function` of the accumulators is positive.

        `function` must be monotone in each neuron. It is evaluated and never inverted, so its own rounding
        decides ties, and a scale of zero or nearly zero needs no special case.
        """
        scale = directions(function, self.neurons, self.bound)
        offset = first_true(lambda sums: function(sums) * scale > 0, self.neurons, self.bound)
        return scale, np.ceil(offset) if self.has_integer_sums else offset

    def node(self, graph: ir.Graph, scale: Array, offset: Array, *, y_channels_last: bool = True) -> ir.Node:
        """Not yet in any graph; its constants go into `graph`."""
        arrays = {"bits": pack(self.signs), "scale": scale, "offset": offset}
        inputs = [self.x, *(add_constant(graph, f"{self.name}.{role}", array) for role, array in arrays.items())]
        if self.kernel is None:
            return BINARY_GEMM.node(inputs, self.name, inputs=self.inputs, binarize=self.binarize)
        return BINARY_CONV.node(
            inputs,
            self.name,
            binarize=self.binarize,
            channels=self._depth * self.group,
            group=self.group,
            pad_value=self.pad_value,
            x_channels_last=int(self.x_channels_last),
            y_channels_last=int(y_channels_last),
            **self.kernel.conv_attributes(),
            **self.pool.pool_attributes(),
        )

    @property
    def _depth(self) -> int:
        assert self.kernel is not None
        return self.inputs // (self.kernel.shape[0] * self.kernel.shape[1])


def split_signs(weight: Array) -> tuple[Array, Array] | None:
    """The signs and each neuron's α, if its weights are all ±α. Takes neurons first, then channels, then pixels.

    A straight-through estimator leaves ±α only up to rounding. That passes if, in all, it is less than a float32
    sum of the weights would round anyway.
    """
    sizes = np.abs(weight[:, 0].reshape(len(weight), -1)[:, 0])
    if not np.isfinite(sizes).all() or not sizes.any() or not _is_near(weight[0], sizes[0]):
        return None
    rows = np.moveaxis(weight, 1, -1).reshape(len(weight), -1)
    if (np.abs(rows) != sizes[:, None]).any():
        if not _is_near(rows, sizes[:, None]):
            return None
        sizes = np.sort(np.abs(rows))[:, rows.shape[1] // 2]
        if (np.abs(np.abs(rows) - sizes[:, None]).mean(axis=1) > 2 * _EPSILON * sizes).any():
            return None
    return np.where(rows < 0, np.int8(-1), np.int8(1)), sizes


def _is_near(weight: Array, size: Array) -> bool:
    return bool((np.abs(np.abs(weight) - size) <= 64 * _EPSILON * size).all())


def directions(function: Callable[[Array], Array], count: int, bound: float) -> Array:
    """For each of `count` monotone functions on `[-bound, bound]`: -1 if it falls, else 1."""
    ends = np.full(count, bound, np.float32)
    return np.where(function(ends) < function(-ends), np.int8(-1), np.int8(1))


def first_true(predicate: Callable[[Array], Array], count: int, bound: float) -> Array:
    """The least float32 in `[-bound, bound]` for which each of `count` rising predicates holds.

    One that always holds gives -inf, and one that never does +inf. Bisects the bit patterns, in 32 steps.
    """

    def floats(ranks: Array) -> Array:
        numbers: Array = np.copysign(np.abs(ranks).astype(np.int32).view(np.float32), ranks.astype(np.float32))
        return numbers

    last = int(np.float32(bound).view(np.int32))
    fails, holds = np.full(count, -last - 1), np.full(count, last + 1)
    while (is_open := holds - fails > 1).any():
        middle = np.clip((fails + holds) // 2, -last, last)
        found = predicate(floats(middle))
        fails, holds = np.where(is_open & ~found, middle, fails), np.where(is_open & found, middle, holds)
    return np.where(holds == -last, -np.inf, np.where(holds > last, np.inf, floats(holds))).astype(np.float32)
