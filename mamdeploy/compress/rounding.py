"""The integers and scales of int8 nodes, given the grids of their inputs and outputs.

A scale is m·2^-s with s ≤ 16 wherever that costs no accuracy, so that a microcontroller needs no float for it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mamdeploy import ops
from mamdeploy.compress.matrices import Matrix, row_blocks, take_values
from mamdeploy.graph import Array
from mamdeploy.ops import Layer, SparseMatrix
from mamdeploy.ops.int8 import LARGEST_ADD_WEIGHT
from mamdeploy.ops.int8_writing import Grid

_INT16 = np.iinfo(np.int16)
# With this shift, a product that does not saturate the uint8 output is below 2^24, and so exact in float32.
_LONGEST_SHIFT = 16
_MULTIPLIER_BITS = 8
# With no more weights than this, steps of 2^-16 add less than half a unit of noise to an output.
_LONGEST_COARSE_ROW = 1 << 16
# In a filter, whose errors recur at every pixel, even the worst case stays under half a unit.
_LONGEST_COARSE_FILTER = 1 << 8
_CHEAP_WIDENING = 1.25


def quantize_layer(layer: Layer, x: Grid, y: Grid | None, may_coarsen: Array | None = None) -> Layer:
    """`layer` from uint8 on the grid `x` to uint8 on the grid `y`, or to float32.

    `may_coarsen` marks the neurons whose weights may take wider steps for the sake of a short shift.
    """
    gain = x.step / (y.step if y else 1)
    scale = np.maximum(_finest_steps(layer, x) * gain, np.finfo(np.float32).tiny)
    if y:
        fixed = _multiply_and_shift(scale)
        is_harmless = layer.inputs <= _LONGEST_COARSE_ROW if may_coarsen is None else may_coarsen
        scale = np.where(is_harmless | (fixed <= _CHEAP_WIDENING * scale), fixed, scale)
    scale = scale.astype(np.float32)
    steps = scale.astype(np.float64) / gain
    unit = steps * x.step
    high = low = None
    if layer.kind == "mam":
        # Only a start that can never win is clipped.
        high, low = (np.clip(np.rint(s / unit), _INT16.min, _INT16.max).astype(np.int16) for s in layer.starts())
    bias = np.rint(layer.bias / unit).astype(np.int32)
    quantization = ops.Quantization(x.zero, scale, y.zero if y else None)
    return Layer(layer.kind, _rounded(layer.weight, steps), bias, high, low, layer.relu, quantization)


def quantize_filters(layer: Layer, x: Grid, y: Grid) -> Layer:
    """`quantize_layer` for a convolution's filters."""
    is_faint = 255 * np.abs(layer.dense()).sum(axis=1, dtype=np.float64) * x.step < y.step / 2
    return quantize_layer(layer, x, y, is_faint | (layer.inputs <= _LONGEST_COARSE_FILTER))


def sum_weights(a: Grid, b: Grid, y: Grid) -> tuple[list[int], float]:
    """An Int8Add's weights and its scale, a power of two."""
    gains = np.array([a.step, b.step]) / y.step
    scale = max(2.0 ** np.frexp(gains.max())[1] / LARGEST_ADD_WEIGHT, 2.0**-_LONGEST_SHIFT)
    return np.rint(gains / scale).astype(int).tolist(), float(scale)


def average_scale(x: Grid, y: Grid, pixels: int) -> tuple[float, Grid]:
    """An Int8AveragePool's scale, and its output's grid: `y`, widened a little if that gives a short shift."""
    scale = x.step / y.step / pixels
    fixed = float(_multiply_and_shift(np.array(scale), np.floor))
    if scale > _CHEAP_WIDENING * fixed:
        return scale, y
    return fixed, Grid(float(np.float32(x.step / fixed / pixels)), y.zero)


def _finest_steps(layer: Layer, x: Grid) -> Array:
    """For each neuron, the smallest weight step at which no integer overflows."""
    if isinstance(layer.weight, SparseMatrix):
        magnitudes = np.abs(layer.weight.values).astype(np.float64)
        largest, total = (layer.weight.reduce_rows(function, magnitudes) for function in (np.maximum, np.add))
    else:
        largest, total = np.empty((2, layer.neurons))
        for rows, block in row_blocks(layer.weight):
            largest[rows], total[rows] = np.abs(block).max(axis=1), np.abs(block).sum(axis=1, dtype=np.float64)
    # The bias gets a quarter of int32, and a sum half; rounding at most doubles a weight.
    limits = [largest / 127, np.abs(layer.bias, dtype=np.float64) / x.step / 2**29]
    if layer.kind == "gemm":
        limits.append(2 * 255 * total / 2**30)
    else:
        high, low = layer.starts()
        limits.append(np.maximum(high, -low, dtype=np.float64) / x.step / _INT16.max)
    return np.asarray(np.max(limits, axis=0))


def _multiply_and_shift(scale: Array, rounding: np.ufunc = np.ceil) -> Array:
    """The next m·2^-s, so that a 32-bit multiply and shift gives the same bits as the float32 product."""
    shift = np.clip(_MULTIPLIER_BITS - np.frexp(scale)[1], 0, _LONGEST_SHIFT)
    return np.asarray(np.ldexp(rounding(np.ldexp(scale, shift)), -shift))


def _rounded(weight: Matrix, steps: Array) -> Matrix:
    if isinstance(weight, SparseMatrix):
        values = np.rint(weight.values / steps[weight.rows()]).astype(np.int8)
        return take_values(replace(weight, values=values), values != 0)
    return np.concatenate([np.rint(block / steps[rows, None]).astype(np.int8) for rows, block in row_blocks(weight)])
