"""Element-wise nodes as monotone float32 functions, with one set of constants a channel.

Comparisons, Cast, Where and Sign are monotone too, with booleans as 0 and 1. So a binariser needs no pattern: it
is any chain of steps that takes only two values. Refuses what is not monotone, such as a negative PRelu slope.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array
from mamdeploy.ops.binary_layer import LARGEST_FLOAT
from mamdeploy.recognize.binary.constants import COMPARISONS, broadcast_constant
from mamdeploy.recognize.editing import integer, operand, standard_op

_ARITHMETIC = ("Add", "Sub", "Mul", "Neg")
_ROUNDINGS: dict[str, np.ufunc] = {"Sign": np.sign, "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}
_OTHERS = ("BatchNormalization", "Cast", "Clip", "Div", "LeakyRelu", "Max", "Min", "Not", "PRelu", "Relu", "Tanh")
_STEP_OPS = frozenset({*_ARITHMETIC, *COMPARISONS, *_ROUNDINGS, *_OTHERS, "Where"})
# How far one node's result strays between runtimes, relative to the numbers in it.
_ROUNDING = 4 * np.finfo(np.float32).eps
_ONE, _ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)


@dataclass(frozen=True)
class Step:
    function: Callable[[Array], Array]
    # The gain and the shift, if the function is `gain·x + shift`.
    affine: tuple[Array, Array] | None = None
    # Where it turns an exact small integer into an exact result, however a runtime fuses it.
    exact: Array | bool = True
    # The size of the constants that can cancel in its result.
    magnitude: Array | float = 0.0
    # Whether its results are a few levels, as after a comparison.
    discrete: bool = False


def scaling(gain: Array, *, exact: bool = True) -> Step:
    """`exact` is false if the source only comes within rounding of `gain`."""
    return Step(lambda x: x * gain, (gain, _ZERO), _is_round(gain) & exact)


def shifting(shift: Array) -> Step:
    return Step(lambda x: x + shift, (_ONE, shift), _is_round(shift), np.abs(shift))


def plus_or_minus(size: float) -> Step:
    return Step(lambda x: np.where(x >= 0, np.float32(size), np.float32(-size)), discrete=True)


def _is_round(numbers: Array) -> Array:
    """Few enough bits that sums and products with small integers fit float32."""
    size = np.abs(numbers.astype(np.float64))
    result: Array = (size * 16 % 1 == 0) & (size <= 1 << 16)
    return result


def run(steps: Sequence[Step], x: Array) -> Array:
    """Overflow saturates, which keeps the chain monotone where `inf·0` would not."""
    with np.errstate(all="ignore"):
        for step in steps:
            x = _saturated(np.asarray(step.function(x), np.float32))
    return x


def run_with_rounding(steps: Sequence[Step], ends: Array) -> Array:
    """The least and the greatest result that any runtime may give for inputs from `ends[0]` to `ends[1]`."""
    outwards = np.array([-_ROUNDING, _ROUNDING]).reshape(2, *[1] * (ends.ndim - 1))
    with np.errstate(all="ignore"):
        for step in steps:
            rounds = ~np.asarray(step.exact) | ((ends[0] != ends[1]) & (step.affine is not None))
            ends = np.sort(_saturated(np.asarray(step.function(ends), np.float32)), axis=0)
            ends = _saturated(ends + outwards * rounds * (np.abs(ends) + step.magnitude))
    return ends


def _saturated(x: Array) -> Array:
    # On a few values, np.clip takes several times as long.
    return np.asarray(np.minimum(np.maximum(x, -LARGEST_FLOAT), LARGEST_FLOAT))


def as_affine(steps: Sequence[Step], count: int) -> tuple[Array, Array] | None:
    """One float32 gain and shift for the whole chain, if it has them."""
    gain, shift = np.ones(count), np.zeros(count)
    with np.errstate(all="ignore"):
        for step in steps:
            if step.affine is None:
                return None
            gain, shift = gain * step.affine[0], shift * step.affine[0] + step.affine[1]
        result = gain.astype(np.float32), shift.astype(np.float32)
    return result if np.isfinite(result).all() else None


@dataclass(frozen=True)
class Elementwise:
    """A node that may be a step: one operand varies, and the others are constants."""

    node: ir.Node
    x: ir.Value
    # The other operands in order, shaped to broadcast against `x`; None where one is omitted.
    constants: tuple[Array | None, ...]

    @classmethod
    def of(cls, node: ir.Node) -> Elementwise | None:
        op = standard_op(node)
        if not (op in _STEP_OPS or ops.SIGN.matches(node)) or len(node.outputs) != 1 or not _keeps_numbers(node):
            return None
        arrays = [broadcast_constant(value) for value in node.inputs]
        varying = [value for value, array in zip(node.inputs, arrays, strict=True) if value and array is None]
        if len(varying) != 1 or varying[0].shape is None:
            return None
        x, place = varying[0], node.inputs.index(varying[0])
        if place and op not in (*COMPARISONS, *_ARITHMETIC, "Min", "Max"):
            return None
        del arrays[place]
        known = [array for array in arrays if array is not None]
        if any(array.dtype.kind not in "fiub" or np.any(array.astype(np.float32) != array) for array in known):
            return None
        if op == "BatchNormalization":
            arrays = [array.reshape(-1, *[1] * (len(varying[0].shape) - 2)) for array in known]
        return cls(node, x, tuple(None if array is None else array.astype(np.float32) for array in arrays))

    @property
    def binarizes(self) -> bool:
        """Whether a binariser can begin with this node."""
        return self.node.op_type in (*COMPARISONS, "Sign")

    def step(self, per_channel: Callable[[Array], Array | None]) -> Step | None:
        """`per_channel` turns a constant into one number a channel, or gives None if it cannot."""
        node, vectors = self.node, []
        for index, array in enumerate(self.constants):
            vector = _ONE * (np.inf if index else -np.inf) if array is None else per_channel(array)
            if vector is None:
                return None
            vectors.append(vector)
        if ops.SIGN.matches(node):
            return Step(lambda x: ops.SIGN.reference(x, zero=integer(node, "zero", 1)), discrete=True)
        is_first = node.inputs[0] is self.x
        if comparison := COMPARISONS.get(node.op_type):
            limit = vectors[0]
            return Step(lambda x: comparison(x, limit) if is_first else comparison(limit, x), discrete=True)
        if node.op_type in ("Clip", "Min", "Max", "Relu"):
            return _clipping(node.op_type, vectors)
        return _finite_step(node, vectors, is_first) if all(np.isfinite(v).all() for v in vectors) else None


def _keeps_numbers(node: ir.Node) -> bool:
    """Whether float32 arithmetic gives this node's results. Other types can only hold a binariser's levels."""
    source, result = getattr(operand(node, 0), "dtype", None), node.outputs[0].dtype
    if node.op_type == "Cast":
        return result == ir.DataType.FLOAT or source == ir.DataType.BOOL
    if result in (ir.DataType.INT32, ir.DataType.INT64) and node.op_type in _ARITHMETIC:
        return True
    return node.op_type == "Where" or result in (ir.DataType.FLOAT, ir.DataType.BOOL)


def _clipping(op: str, vectors: list[Array]) -> Step:
    lows = {"Relu": [_ZERO], "Max": vectors, "Clip": vectors[:1]}.get(op, [])
    highs = {"Min": vectors, "Clip": vectors[1:]}.get(op, [])

    def clip(x: Array) -> Array:
        for low in lows:
            x = np.maximum(x, low)
        for high in highs:
            x = np.minimum(x, high)
        return x

    return Step(clip)


def _finite_step(node: ir.Node, vectors: list[Array], is_first: bool) -> Step | None:
    op = node.op_type
    if op == "LeakyRelu":
        op, vectors = "PRelu", [_ONE * node.attributes.get_float("alpha", 0.01)]
    match op, vectors:
        case "Add", [shift]:
            return shifting(shift)
        case "Sub", [shift] if is_first:
            return shifting(-shift)
        case "Sub", [shift]:
            return Step(lambda x: shift - x, (-_ONE, shift), _is_round(shift), np.abs(shift))
        case "Mul", [gain]:
            return scaling(gain)
        case "Neg", []:
            return scaling(-_ONE)
        case "Div", [divisor] if divisor.all():
            is_power_of_two = np.abs(np.frexp(divisor)[0]) == 0.5
            return Step(lambda x: x / divisor, (1 / divisor.astype(np.float64), _ZERO), is_power_of_two)
        case "BatchNormalization", [scale, bias, mean, variance] if not integer(node, "training_mode", 0):
            return _normalizing(scale, bias, mean, variance + np.float32(node.attributes.get_float("epsilon", 1e-5)))
        case "PRelu", [slope] if slope.min() >= 0:
            return Step(lambda x: np.where(x < 0, x * slope, x), exact=_is_round(slope))
        case "Tanh", []:
            return Step(np.tanh, exact=False)
        case "Where", [chosen, otherwise]:
            return Step(lambda x: np.where(x > 0, chosen, otherwise), discrete=True)
        case "Not", []:
            return Step(lambda x: x <= 0, discrete=True)
        case "Cast", []:
            return Step(lambda x: x)
    return Step(_ROUNDINGS[op], discrete=True) if op in _ROUNDINGS else None


def _normalizing(scale: Array, bias: Array, mean: Array, variance: Array) -> Step | None:
    if variance.min() <= 0:
        return None
    deviation = np.sqrt(variance)
    gain = scale / np.sqrt(variance.astype(np.float64))
    magnitude = np.abs(mean * gain) + np.abs(bias)
    return Step(lambda x: (x - mean) / deviation * scale + bias, (gain, bias - mean * gain), False, magnitude)
