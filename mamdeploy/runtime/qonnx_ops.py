"""The ops of QONNX and FINN in NumPy, as their specification words them.

Nothing here is shared with the lowering to standard ops, which is verified against it.
Inputs are given by position, and attributes by keyword.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mamdeploy.graph import Array

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ROUND": np.rint,
    "HALF_EVEN": np.rint,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "DOWN": np.trunc,
    "UP": lambda x: np.copysign(np.ceil(abs(x)), x),
    "HALF_UP": lambda x: np.copysign(np.floor(abs(x) + 0.5), x),
    "HALF_DOWN": lambda x: np.copysign(np.ceil(abs(x) - 0.5), x),
}


def _on_arrays(function: Callable[..., Array]) -> Callable[..., Array]:
    """For an element-wise op. NumPy 1 turns a float32 scalar into float64 as soon as it meets a Python number."""

    def on_arrays(x: Array, *others: Array, **attributes: Any) -> Array:
        y = function(np.atleast_1d(x), *others, **attributes)
        return y if any(array.ndim for array in (x, *others)) else y.reshape(())

    return on_arrays


def _bipolar(x: Array) -> Array:
    return np.where(x >= 0, 1, -1).astype(x.dtype)


def _clamp(x: Array, bits: Array, signed: int, narrow: int) -> Array:
    levels = 2.0 ** bits.item()
    low, high = (bool(narrow) - levels / 2, levels / 2 - 1) if signed else (0.0, levels - 1 - bool(narrow))
    return np.asarray(np.clip(x, x.dtype.type(low), x.dtype.type(high)))


@_on_arrays
def _quant(
    x: Array, scale: Array, zero: Array, bits: Array, *, signed: int = 1, narrow: int = 1, **attributes: Any
) -> Array:
    rounding, exact = _ROUNDINGS[attributes.get("rounding_mode", "ROUND").upper()], x / scale + zero
    level = _bipolar(exact) if bits == 1 and signed else rounding(_clamp(exact, bits, signed, narrow))
    return np.asarray((level - zero) * scale)


@_on_arrays
def _trunc(x: Array, scale: Array, zero: Array, bits: Array, *output: Array, **attributes: Any) -> Array:
    rounding, level = _ROUNDINGS[attributes.get("rounding_mode", "FLOOR").upper()], np.rint(x / scale + zero)
    if len(output) == 1:
        return np.asarray((rounding(level / 2.0 ** (bits.item() - output[0].item())) - zero) * scale)
    output_scale, output_bits = output
    step = np.exp2(np.rint(np.log2(output_scale / scale)))
    level = _clamp(level / step, output_bits, attributes.get("signed", 1), attributes.get("narrow", 0))
    return np.asarray((rounding(level) - zero / step) * output_scale)


def _multi_threshold(x: Array, thresholds: Array, *, data_layout: str = "", **attributes: Any) -> Array:
    if data_layout:
        axis = -1 if data_layout.endswith("C") else data_layout.find("C") if "C" in data_layout else 1
    else:
        axis = -1 if x.ndim == 3 and x.shape[-1] == len(thresholds) else 1
    count = np.zeros_like(x)
    # A view, so that adding to it adds to `count`.
    values, counts = (array if len(thresholds) == 1 else np.moveaxis(array, axis, -1) for array in (x, count))
    for step in thresholds.T:
        counts += values >= step.squeeze()
    scale, bias = (x.dtype.type(attributes.get(*entry)) for entry in (("out_scale", 1.0), ("out_bias", 0.0)))
    return np.asarray(scale * count + bias)


def _windows(x: Array, axes: tuple[int, int], kernel: Sequence[int], strides: Sequence[int]) -> Array:
    """The pooling windows of `x`, in two new last axes."""
    index = [slice(None)] * x.ndim
    for axis, stride in zip(axes, strides, strict=True):
        index[axis] = slice(None, None, stride)
    return sliding_window_view(x, tuple(kernel), axes)[tuple(index)]


def _quant_avg_pool(x: Array, *, kernel: int, stride: int, ibits: int, obits: int, **attributes: Any) -> Array:
    axes = (1, 2) if attributes.get("data_layout") == "NHWC" else (2, 3)
    sums = np.rint(_windows(x, axes, [kernel] * 2, [stride] * 2).sum(axis=(-2, -1))).astype(np.int64)
    accumulator_bits = int((2**ibits - 1) * kernel * kernel).bit_length()
    return np.asarray(sums >> max(accumulator_bits - obits, 0), x.dtype)


def _xnor_popcount_matmul(x: Array, weight: Array, **_: Any) -> Array:
    return np.asarray(x @ weight + (1 - x) @ (1 - weight))


def _max_pool_nhwc(x: Array, *, kernel_shape: Sequence[int], **attributes: Any) -> Array:
    pads, strides = attributes.get("pads", [0] * 4), attributes.get("strides", [1, 1])
    padding = [(0, 0)]
    for size, kernel, stride, before, after in zip(x.shape[1:], kernel_shape, strides, pads, pads[2:], strict=False):
        spare = (kernel - size - before - after) % stride if attributes.get("ceil_mode") else 0
        starts_in_padding = size + after + spare - kernel >= size
        padding.append((before, after if starts_in_padding else after + spare))
    padded = np.pad(x, [*padding, (0, 0)], constant_values=-np.inf)
    return np.asarray(_windows(padded, (1, 2), kernel_shape, strides).max(axis=(-2, -1)))


OPS: dict[str, Callable[..., Array]] = {
    "BipolarQuant": lambda x, scale, **_: _bipolar(x) * scale,
    "DebugMarker": lambda x, **_: x,
    "IntQuant": _quant,
    "MaxPoolNHWC": _max_pool_nhwc,
    "MultiThreshold": _multi_threshold,
    "Quant": _quant,
    "QuantAvgPool2d": _quant_avg_pool,
    "Trunc": _trunc,
    "XnorPopcountMatMul": _xnor_popcount_matmul,
}
