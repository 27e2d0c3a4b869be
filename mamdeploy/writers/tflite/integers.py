"""How 8-bit tensors are held, and how they pass to and from float32.

A plan's uint8 `q` is held as the int8 `q - 128`. TFLite wants a scale and a zero point on each such tensor, where
the plan has them on its steps, so `choose_scalings` picks those that let most steps be one int8 op. Any other step
works on whole numbers in float32, which is exact up to 2^24.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops import Quantization
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Grid, Plan, Step, Tensor
from mamdeploy.writers.tflite.graph import Graph, Scaling, Value
from mamdeploy.writers.tflite.schema import NONE, RELU, RELU_N1_TO_1

UINT8_OFFSET = 128
EXACT_IN_FLOAT32 = 1 << 24
# A power of two beyond which any 8-bit result saturates.
_SATURATED = 512
# QUANTIZE's reference kernel converts to int32 before it saturates.
_SAFE_TO_QUANTIZE = 1 << 30
# Scales between these stay normal numbers through any product with a step's.
_SCALES = (2.0**-40, 2.0**40)
# The ratios of an input's scale to the output's that every runtime's ADD takes.
ADD_RATIOS = (2.0**-9, 2.0**7)

_MOVING = (steps.Reshape, steps.Transpose, steps.Slice, steps.Concatenate, steps.MaxPool, steps.Clip, steps.Recenter)


def held(tensor: Tensor, number: float) -> int:
    """The int8 that holds this value of the tensor."""
    return int(number) - UINT8_OFFSET * (tensor.dtype == "uint8")


def choose_scalings(plan: Plan) -> dict[Tensor, Scaling]:
    # Steps that only move values need one scaling for all their tensors.
    families = {t: [t] for step in plan.steps for t in (*step.inputs, step.y) if t.dtype in ("uint8", "int8")}
    for step in plan.steps:
        if isinstance(step, _MOVING) and step.y in families:
            for tensor in step.inputs:
                if (family := families[tensor]) is not families[step.y]:
                    family += families[step.y]
                    families.update(dict.fromkeys(families[step.y], family))
    first = {tensor: family[0] for tensor, family in families.items()}
    zeros = {first[t]: held(t, zero) for step in reversed(plan.steps) for t, zero in _zeros(step)}
    scales: dict[Tensor, float] = {}

    def propose(tensor: Tensor, scale: float) -> None:
        if _SCALES[0] <= scale <= _SCALES[1]:
            scales.setdefault(first[tensor], float(np.float32(scale)))

    for tensor, grid in plan.grids.items():
        scales[first[tensor]], zeros[first[tensor]] = float(grid.scale), held(tensor, float(grid.zero))
    # Real steps come first: an 8-bit input or output then says what it stands for, and DEQUANTIZE needs no help.
    results = {first.get(tensor) for tensor in plan.outputs}
    for step in plan.steps:
        if isinstance(step, steps.Dequantize):
            propose(step.x, step.step)
        elif isinstance(step, steps.Quantize) and first[step.y] in results:
            propose(step.y, step.step)
        elif isinstance(step, steps.Lookup):
            for tensor, grid in _grids(step):
                propose(tensor, float(grid.scale))
    for step in plan.steps:
        if isinstance(step, steps.QuantizedAdd) and step.y in first:
            ratios = dict(zip(step.inputs, add_ratios(step), strict=True))
            for tensor, ratio in ratios.items():
                if first[tensor] in scales and ratio > 0:
                    propose(step.y, scales[first[tensor]] / ratio)
            propose(step.y, 1.0)
            for tensor, ratio in ratios.items():
                propose(tensor, scales[first[step.y]] * ratio)
    return {tensor: Scaling((scales.get(key, 1.0),), zeros.get(key, 0)) for tensor, key in first.items()}


def add_ratios(step: steps.QuantizedAdd) -> list[float]:
    return [weight * float(step.quantization.scale.item()) for weight in step.weights]


def _grids(step: steps.Lookup) -> list[tuple[Tensor, Grid]]:
    return [(tensor, grid) for tensor, grid in ((step.x, step.x_grid), (step.y, step.y_grid)) if grid]


def _zeros(step: Step) -> Iterator[tuple[Tensor, int]]:
    if isinstance(step, steps.Lookup):
        yield from ((tensor, int(grid.zero)) for tensor, grid in _grids(step))
    if isinstance(step, steps.Quantize | steps.Dequantize):
        yield step.y if isinstance(step, steps.Quantize) else step.x, step.zero
    if isinstance(step, steps.QuantizedAdd):
        yield step.other, step.other_zero
    if quantization := steps.quantization_of(step):
        yield step.x, quantization.x_zero
        if quantization.y_zero is not None:
            yield step.y, quantization.y_zero


def scaling_of(x: Value) -> Scaling:
    assert x.scaling is not None
    return x.scaling


def has_zero(scaling: Scaling | None, zero: int | None) -> bool:
    """Whether the plan's uint8 `zero` is the zero point that TFLite's ops will use."""
    return scaling is not None and scaling.zero + UINT8_OFFSET == zero


def dequantize(graph: Graph, x: Value) -> Value:
    return graph.emit("DEQUANTIZE", [x], Value("float32", x.shape))


def to_floats(graph: Graph, x: Value, zero: int) -> Value:
    """The int8 `x` less `zero`, as whole numbers in float32."""
    scaling, y = scaling_of(x), dequantize(graph, x)
    if scaling.scale != 1:
        y = graph.apply("ROUND", graph.combine("MUL", y, 1 / scaling.scale))
    return y if scaling.zero == zero else graph.combine("ADD", y, scaling.zero - zero)


def from_floats(graph: Graph, x: Value, zero: int, scaling: Scaling) -> Value:
    """`x` rounded half to even, plus `zero`, saturated to int8. QUANTIZE alone rounds halves as the kernel likes."""
    y = graph.apply("ROUND", x)
    if scaling.zero != zero:
        y = graph.combine("ADD", y, zero - scaling.zero)
    if scaling.scale != 1:
        y = graph.combine("MUL", y, scaling.scale)
    return graph.emit("QUANTIZE", [y], Value("int8", y.shape, scaling))


def quantize(graph: Graph, x: Value, step: float, zero: int, scaling: Scaling) -> Value:
    # The fused clamp keeps huge inputs from overflowing, and powers of two change no rounding.
    bounded = graph.combine("DIV", x, step * _SATURATED, RELU_N1_TO_1)
    return from_floats(graph, graph.combine("MUL", bounded, _SATURATED), zero, scaling)


def requantize(
    graph: Graph, sums: Value, reach: Array, bias: Array, quantization: Quantization, relu: bool, y: Scaling | None
) -> Value:
    """An int8 layer's result from float32 accumulators, whose magnitudes stay within `reach`."""
    if y and reach.max() > EXACT_IN_FLOAT32:
        graph.exact = False
    # A bias that float32 cannot hold goes in two parts, so that only the total is rounded.
    coarse = bias.astype(np.float32)
    for part in (bias - coarse.astype(np.int64), coarse):
        sums = graph.combine("ADD", sums, part) if part.any() else sums
    result = graph.combine("MUL", sums, quantization.scale, RELU if relu else NONE)
    if y is None or quantization.y_zero is None:
        return result
    if ((reach + np.abs(coarse)) * np.abs(quantization.scale)).max() > _SAFE_TO_QUANTIZE:
        result = graph.combine("MAXIMUM", graph.combine("MINIMUM", result, _SATURATED), -_SATURATED)
    return from_floats(graph, result, quantization.y_zero - UINT8_OFFSET, y)


def look_up(graph: Graph, x: Value, step: steps.Lookup, y: Scaling) -> Value:
    table = graph.constant(step.table.ravel().astype(np.int16) + held(step.y, 0), "int8", y)
    middles = UINT8_OFFSET + 256 * np.arange(len(step.table))[:, None]
    return graph.apply("GATHER", table, graph.combine("ADD", graph.cast(x, "int32"), middles), shape=x.shape)


def float_weights(graph: Graph, weight: Array) -> Value:
    """Weights as float32. Those of int8 stay so in the file."""
    if weight.dtype != np.int8:
        return graph.constant(weight)
    return dequantize(graph, graph.constant(weight, "int8", Scaling()))
