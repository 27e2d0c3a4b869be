"""Padding and max-pooling of images, channels last."""

from __future__ import annotations

import numpy as np

from mamdeploy.ops.windows import Window
from mamdeploy.writers.plan.images import slid
from mamdeploy.writers.tflite.graph import Graph, Value
from mamdeploy.writers.tflite.schema import SAME, VALID


def builtin_padding(x: Value, window: Window) -> int | None:
    """TFLite's name for the window's pads, if it has one."""
    if not any(window.pads):
        return VALID
    for axis, size in enumerate(x.shape[1:3]):
        # A negative total never matches. SAME would mean 0 there, but tflite-runtime 2.14 then shifts the window.
        total = (size - 1) // window.strides[axis] * window.strides[axis] + window.reach(axis) - size
        if window.pads[axis::2] != (total // 2, total - total // 2):
            return None
    return SAME


def pad(graph: Graph, x: Value, window: Window, fill: float | None = None) -> Value:
    """`x` with the window's pads. They hold `fill` as it is stored, or else a real 0."""
    if not any(window.pads):
        return x
    top, left, bottom, right = window.pads
    count, height, width, channels = x.shape
    shape = (count, top + height + bottom, left + width + right, channels)
    pads = graph.constant([[0, 0], [top, bottom], [left, right], [0, 0]], "int32")
    if fill is None:
        return graph.apply("PAD", x, pads, shape=shape)
    return graph.apply("PADV2", x, pads, graph.constant([fill], x.dtype, x.scaling), shape=shape)


def slide(graph: Graph, x: Value, window: Window, fill: float | None = None) -> tuple[Value, dict[str, int]]:
    """An op's input and options for the window. `fill` is what the op itself would make of padding."""
    padding = builtin_padding(x, window)
    if padding is None:
        x, padding = pad(graph, x, window, fill), VALID
    return x, {"padding": padding, "stride_h": window.strides[0], "stride_w": window.strides[1]}


def pool(graph: Graph, kind: str, x: Value, window: Window, fill: float | None = None) -> Value:
    shape = slid(window, x.shape)
    x, options = slide(graph, x, window, fill)
    return graph.apply(kind, x, shape=shape, height=window.shape[0], width=window.shape[1], **options)


def max_pool(graph: Graph, x: Value, window: Window) -> Value:
    if window == Window():
        return x
    lowest = float(np.iinfo(np.int8).min if x.dtype == "int8" else np.finfo(np.float32).min)
    return pool(graph, "MAX_POOL_2D", x, window, lowest)
