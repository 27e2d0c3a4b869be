"""Sums of products with dense weights: Gemm, convolutions and average pools, in float32 and int8."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops import Quantization
from mamdeploy.ops.fully_connected import accumulator_reach
from mamdeploy.ops.windows import Window
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.images import slid
from mamdeploy.writers.tflite import integers, windows
from mamdeploy.writers.tflite.graph import Graph, Scaling, Value, chunks
from mamdeploy.writers.tflite.schema import NONE, RELU, SAME

# XNNPACK takes multipliers between these. No int32 sum rounds to anything but 0 at the first, or below it.
_MULTIPLIERS = (2.0**-32, 2.0**7)
_GROUPED_CONVOLUTION_VERSION = 6
_DILATED_DEPTHWISE_VERSION = 2


def weighted_sums(
    graph: Graph,
    x: Value,
    weight: Array,
    bias: Array,
    window: Window | None,
    activation: int = NONE,
    scales: Array | None = None,
    y: Scaling | None = None,
) -> Value:
    """One op: a convolution, whose groups follow from the shapes, or without a window a Gemm.

    An int8 `x` needs `y`, and `scales`: the output's steps in one unit of each sum, or of all.
    """
    filters = len(weight)
    group = x.shape[-1] // weight.shape[-1]
    is_depthwise = group > 1 and weight.shape[-1] == 1
    stored = weight.transpose(3, 1, 2, 0) if is_depthwise else weight
    if y is None or scales is None:
        constants = [integers.float_weights(graph, stored), graph.constant(bias)]
    else:
        x_scale = integers.scaling_of(x).scale
        weight_scales = (scales.astype(np.float64) * y.scale / x_scale).astype(np.float32)
        constants = [
            graph.constant(stored, "int8", Scaling(tuple(weight_scales.tolist()), axis=3 * is_depthwise)),
            graph.constant(bias, "int32", Scaling(tuple((weight_scales * np.float32(x_scale)).tolist()))),
        ]
    if window is None:
        result = Value(x.dtype, (x.shape[0], filters), y)
        return graph.emit("FULLY_CONNECTED", [x, *constants], result, activation=activation)
    result = Value(x.dtype, slid(window, x.shape, filters), y)
    x, options = windows.slide(graph, x, window)
    options |= {"activation": activation, "dilation_h": window.dilations[0], "dilation_w": window.dilations[1]}
    if is_depthwise:
        version = _DILATED_DEPTHWISE_VERSION if window.dilations != (1, 1) else 1
        return graph.emit("DEPTHWISE_CONV_2D", [x, *constants], result, version, multiplier=filters // group, **options)
    return graph.emit("CONV_2D", [x, *constants], result, _GROUPED_CONVOLUTION_VERSION if group > 1 else 1, **options)


def float_sums(graph: Graph, x: Value, weight: Array, window: Window | None) -> Value:
    """float32 sums with int8 weights. TFLite Micro has no such op, so a few filters at a time become float32."""
    parts = chunks(len(weight), 4 * weight[0].size) if weight.shape[-1] == x.shape[-1] else [slice(None)]
    if window and windows.builtin_padding(x, window) is None:
        x, window = windows.pad(graph, x, window), replace(window, pads=(0, 0, 0, 0))
    sums = [weighted_sums(graph, x, weight[part], np.zeros(len(weight[part])), window) for part in parts]
    return graph.join(sums, len(x.shape) - 1)


def quantized_sums(
    graph: Graph,
    x: Value,
    weight: Array,
    bias: Array,
    window: Window | None,
    quantization: Quantization,
    relu: bool,
    y: Scaling | None,
) -> Value:
    """An int8 Gemm or convolution: TFLite's own where that can express it."""
    scales = np.broadcast_to(quantization.scale, len(weight))
    zeros_fit = integers.has_zero(x.scaling, quantization.x_zero) and integers.has_zero(y, quantization.y_zero)
    if not zeros_fit or scales.min() < 0 or scales.max() > _MULTIPLIERS[1]:
        sums = float_sums(
            graph, integers.to_floats(graph, x, quantization.x_zero - integers.UINT8_OFFSET), weight, window
        )
        reach = accumulator_reach("gemm", weight.reshape(len(weight), -1))
        return integers.requantize(graph, sums, reach, bias, quantization, relu, y)
    graph.exact = False
    if window is None:
        # Older releases of TFLite Micro would silently give all of FULLY_CONNECTED's neurons the first one's scale.
        x, weight, window = graph.reshape(x, (1, x.shape[0], 1, x.shape[1])), weight[:, None, None], Window()
    # Twice the least, since the runtimes round as they multiply the scales together again.
    scales = np.maximum(scales, 2 * _MULTIPLIERS[0])
    return weighted_sums(graph, x, weight, bias, window, RELU if relu else NONE, scales, y)


def average_pool(graph: Graph, x: Value, step: steps.AveragePool, y: Scaling | None) -> Value:
    window, channels = step.window, x.shape[3]
    ones, no_bias = np.ones((channels, *window.shape, 1), np.int8), np.zeros(channels, np.int32)
    if step.quantization:
        return quantized_sums(graph, x, ones, no_bias, window, step.quantization, False, y)
    if step.counts_pads or not any(window.pads):
        return windows.pool(graph, "AVERAGE_POOL_2D", windows.pad(graph, x, window), replace(window, pads=(0,) * 4))
    if windows.builtin_padding(x, window) == SAME:
        return windows.pool(graph, "AVERAGE_POOL_2D", x, window)
    counts = sum(window.taps(np.ones((1, *x.shape[1:3], 1)), 0))
    return graph.combine("DIV", float_sums(graph, x, ones, window), counts)
