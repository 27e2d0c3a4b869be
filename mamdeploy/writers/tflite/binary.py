"""Signs and binary layers. A sign is an int8 ±1 with a scale of 1.

Between signs, a layer is one int8 op. With the threshold `t` and weights of ±2, its sum is `2·acc - 2·t + 1`: odd,
and positive exactly when `acc >= t`. The fused RELU_N1_TO_1 leaves that sum's sign, however large it is.
Real inputs and outputs go through float32, which holds every sum of signs exactly.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import numpy.typing as npt

from mamdeploy.graph import Array
from mamdeploy.ops.rounding import just_below
from mamdeploy.ops.windows import Window
from mamdeploy.writers.plan import steps
from mamdeploy.writers.tflite import integers, linear, windows
from mamdeploy.writers.tflite.graph import Graph, Scaling, Value
from mamdeploy.writers.tflite.schema import RELU_N1_TO_1

SIGNS = Scaling()


def sign(graph: Graph, x: Value, threshold: npt.ArrayLike, passed: npt.ArrayLike = (1,)) -> Value:
    """`passed` where the float32 `x >= threshold`, else its negative."""
    bound, test = np.asarray(threshold, np.float32), "GREATER_EQUAL"
    # Some kernels and CPUs read a subnormal as 0, which would turn `x > 0` into `x >= 0`. So where a bound is one,
    # `>` is used, and a bound of 0 beside it becomes the first normal number below.
    tiny = np.finfo(np.float32).tiny
    if ((bound > 0) & (bound < tiny)).any():
        bound, test = np.where((bound > -tiny) & (bound <= 0), -tiny, just_below(bound)), "GREATER"
    high, low = (graph.constant(side * np.asarray(passed), "int8", SIGNS) for side in (1, -1))
    return graph.choose(test, x, bound, high, low)


def binary_layer(graph: Graph, x: Value, step: steps.BinaryDense | steps.BinaryConvolution) -> Value:
    weight, window, pool = step.signs, None, Window()
    if isinstance(step, steps.BinaryConvolution):
        weight, window, pool = weight.reshape(len(weight), *step.window.shape, -1), step.window, step.pool
        if step.pad_value:
            x, window = windows.pad(graph, x, window, step.pad_value), replace(window, pads=(0, 0, 0, 0))
    if step.x.dtype == step.y.dtype == "sign":
        return _between_signs(graph, x, weight, step.scale, step.offset, window, pool)
    x = integers.dequantize(graph, x) if step.x.dtype == "sign" else x
    sums = windows.max_pool(graph, linear.float_sums(graph, x, weight, window), pool)
    if step.y.dtype == "sign":
        return sign(graph, sums, step.offset, step.scale)
    return graph.combine("ADD", graph.combine("MUL", sums, step.scale), step.offset)


def _between_signs(
    graph: Graph, x: Value, weight: Array, scale: Array, offset: Array, window: Window | None, pool: Window
) -> Value:
    inputs = weight[0].size
    threshold = np.ceil(np.clip(offset.astype(np.float64), -inputs, inputs + 1)).astype(np.int32)
    # The largest sum passes if any does, so a pool can follow the threshold, but must precede a change of sign.
    early = scale.astype(np.int8) if pool == Window() else np.ones(len(scale), np.int8)
    weight = weight * (2 * early).reshape(-1, *[1] * (weight.ndim - 1))
    y = linear.weighted_sums(graph, x, weight, (1 - 2 * threshold) * early, window, RELU_N1_TO_1, np.ones(1), SIGNS)
    y = windows.max_pool(graph, y, pool)
    return y if (early == scale).all() else graph.combine("MUL", y, scale)
