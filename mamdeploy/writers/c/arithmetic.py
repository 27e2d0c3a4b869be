"""Encodings of the steps that have no weights to speak of: element-wise ones, conversions and reductions."""

from __future__ import annotations

import math

import numpy as np

from mamdeploy.targets import Target
from mamdeploy.writers.c.calls import Call, Field
from mamdeploy.writers.c.movement import merged_axes
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Step, Tensor

_CALL_INSTRUCTIONS = 15
# Instructions a value, with an FPU and without.
_COSTS = {
    "add": (7, 100),
    "sub": (7, 100),
    "mul": (7, 85),
    "div": (7, 150),
    "max": (25, 30),
    "min": (25, 30),
    "extreme": (12, 12),
    "sum": (5, 80),
    "mean": (5, 80),
    "relu": (8, 9),
    "leaky_relu": (10, 80),
    "clip": (14, 18),
    "tanh": (45, 1700),
    "sigmoid": (45, 1700),
    "round": (24, 28),
    "floor": (22, 26),
    "abs": (5, 6),
    "sign": (14, 14),
    "softmax": (75, 2000),
    "quantize": (12, 300),
    "dequantize": (9, 130),
    "cast": (6, 60),
    "rescale": (12, 40),
}
_INTEGER_QUANTIZE, _CLIP_BYTE, _ARGMAX_FLOAT, _ARGMAX_INTEGER = 45, 9, 16, 8
# In the order of the kernels' enums.
_OPERATIONS = ("add", "sub", "mul", "div", "max", "min")
_EXACT_FUNCTIONS = ("round", "floor", "abs", "sign")
_ARGMAX_TYPES = ("float32", "uint8", "int32")
_CAST_TYPES = ("uint8", "int8", "int16", "int32")


def encodings(step: Step, target: Target) -> list[Call]:
    cost = {name: costs[not target.fpu] for name, costs in _COSTS.items()}
    match step:
        case steps.Elementwise():
            return [_elementwise(step, cost[step.kind] + step.relu * cost["relu"])]
        case steps.Clip():
            return [_clip(step, cost)]
        case steps.Activation():
            return [_activation(step, cost[step.kind])]
        case steps.Quantize():
            return _quantize(step, cost["quantize"])
        case steps.Dequantize():
            grid = _grid(step.x, step.zero)
            return [_each_value(step, "dequantize_bytes", cost["dequantize"], step=float(step.step), **grid)]
        case steps.Cast() if step.x.dtype in _CAST_TYPES and step.y.dtype == "float32":
            kind = _CAST_TYPES.index(step.x.dtype)
            return [_call(step, "integers_to_floats", cost["cast"], size=step.x.size, type=kind)]
        case steps.Cast() if (step.x.dtype, step.y.dtype) == ("int64", "float32"):
            return [_call(step, "longs_to_floats", _COSTS["cast"][1], size=step.x.size)]
        case steps.Rescale():
            arrays: dict[str, Field] = {
                "multipliers": step.multipliers.astype(np.int32),
                "offsets": step.offsets.astype(np.int64),
            }
            return [_each_row(step, "rescale_columns", cost["rescale"], shift=step.shift, **arrays)]
        case steps.Softmax():
            return [_each_row(step, "softmax_rows", cost["softmax"], logarithmic=int(step.log))]
        case steps.ArgMax():
            each = _ARGMAX_FLOAT if step.x.dtype == "float32" else _ARGMAX_INTEGER
            return [_each_row(step, "argmax_rows", each, type=_ARGMAX_TYPES.index(step.x.dtype))]
        case steps.Reduce():
            return [
                _reduce(step, cost["extreme" if step.kind in ("max", "min") else step.kind], cost["div"] + cost["add"])
            ]
    return []


def _call(step: Step, kernel: str, each: int, /, *, more: int = 0, in_place: bool = False, **parameters: Field) -> Call:
    instructions = _CALL_INSTRUCTIONS + max(step.x.size, step.y.size) * each + more
    return Call(kernel, parameters, instructions, in_place=in_place)


def _each_value(step: Step, kernel: str, each: int, /, **parameters: Field) -> Call:
    narrows = np.dtype(step.y.dtype).itemsize <= np.dtype(step.x.dtype).itemsize
    return _call(step, kernel, each, more=0, in_place=narrows, size=step.x.size, **parameters)


def _each_row(step: Step, kernel: str, each: int, /, **parameters: Field) -> Call:
    (rows, columns), same = step.x.shape, step.x.dtype == step.y.dtype
    more = rows * _CALL_INSTRUCTIONS
    return _call(step, kernel, each, more=more, in_place=same, rows=rows, columns=columns, **parameters)


def _elementwise(step: steps.Elementwise, each: int) -> Call:
    axes = merged_axes(zip(step.y.shape, *map(_broadcast_strides, step.inputs), strict=True))
    shape, x_strides, other_strides = zip(*[(1, 0, 0)] * (4 - len(axes)), *axes, strict=True)
    return _call(
        step,
        "elementwise",
        each,
        more=math.prod(shape[:3]) * _CALL_INSTRUCTIONS,
        in_place=step.x.shape == step.y.shape,
        shape=shape,
        x_strides=x_strides,
        other_strides=other_strides,
        kind=_OPERATIONS.index(step.kind),
        relu=int(step.relu),
    )


def _broadcast_strides(tensor: Tensor) -> list[int]:
    return [math.prod(tensor.shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(tensor.shape)]


def _clip(step: steps.Clip, cost: dict[str, int]) -> Call:
    # As in ONNX, the upper bound wins.
    low, high = float(min(step.low, step.high)), float(step.high)
    if step.x.dtype == "uint8":
        return _each_value(
            step, "clip_bytes", _CLIP_BYTE, low=int(np.clip(low, 0, 255)), high=int(np.clip(high, 0, 255))
        )
    if step.x.dtype == "int32":
        return _each_value(step, "clip_words", _CLIP_BYTE, low=int(low), high=int(high))
    if (low, high) == (0, math.inf):
        return _each_value(step, "relu_floats", cost["relu"], slope=0.0)
    return _each_value(step, "clip_floats", cost["clip"], low=low, high=high)


def _activation(step: steps.Activation, each: int) -> Call:
    if step.kind == "leaky_relu":
        return _each_value(step, "relu_floats", each, slope=float(step.alpha))
    if step.kind in _EXACT_FUNCTIONS:
        return _each_value(step, "exact_function", each, kind=_EXACT_FUNCTIONS.index(step.kind))
    return _each_value(step, "squash", each, hyperbolic=int(step.kind == "tanh"))


def _quantize(step: steps.Quantize, division: int) -> list[Call]:
    grid = _grid(step.y, step.zero)
    calls = [_each_value(step, "quantize_by_division", division, step=float(step.step), **grid)]
    if 2.0**-100 < step.step < 2.0**100:
        exponent, fraction = divmod(int(np.float32(step.step).view(np.uint32)), 2**23)
        mantissa = 2**23 + fraction
        divisor = dict(mantissa=mantissa, reciprocal=2**39 // mantissa, least_exponent=exponent - 1)
        calls.append(_each_value(step, "quantize_by_integers", _INTEGER_QUANTIZE, **divisor, **grid))
    return calls


def _grid(levels: Tensor, zero: int) -> dict[str, int]:
    flip = 128 if levels.dtype == "int8" else 0
    return dict(zero=int(zero) + flip, flip=flip)


def _reduce(step: steps.Reduce, each: int, finish: int) -> Call:
    outer, count, inner = step.x.shape
    direction, divisor = {"max": 1, "min": -1}.get(step.kind, 0), float(count if step.kind == "mean" else 1)
    more = step.y.size * (_CALL_INSTRUCTIONS + (0 if direction else finish))
    sizes = dict(outer=outer, count=count, inner=inner)
    return _call(step, "reduce_axis", each, more=more, in_place=False, direction=direction, divisor=divisor, **sizes)
