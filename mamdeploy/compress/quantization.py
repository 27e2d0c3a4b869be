"""float32 layers to int8, with a weight scale for each neuron.

A layer gives uint8 where only int8 layers read it, and float32 otherwise. A float input gets one `QuantizeLinear`,
whichever layers read it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import Probe, can_watch
from mamdeploy.compress.matrices import Matrix, row_blocks, take_values
from mamdeploy.compress.ranges import Grid, calibrate
from mamdeploy.data import Samples
from mamdeploy.errors import ModelError
from mamdeploy.graph import Array, add_constant, insert_node, tidy
from mamdeploy.ops import Layer, SparseMatrix

_INT16 = np.iinfo(np.int16)
# With this shift, a product that does not saturate the uint8 output is below 2^24, and so exact in float32.
_LONGEST_SHIFT = 16
_MULTIPLIER_BITS = 8
# With no more weights than this, steps of 2^-16 add less than half a unit of noise to an output.
_LONGEST_COARSE_ROW = 1 << 16
_CHEAP_WIDENING = 1.25


def quantize(model: ir.Model, probe: Probe, samples: Samples) -> list[str]:
    """Change `model` in place, and name the layers that stay float because they are inside an If or a Loop."""
    found = ops.find_layers(model)
    layers = {index: placed for index, placed in enumerate(found) if can_watch(model, placed)}
    if not layers:
        raise ModelError(
            "there is nothing to quantise: the model's main graph has no float32 MAM, Gemm or MatMul layer"
        )
    watched = {placed.x: index for index, placed in layers.items()}
    mam_inputs = {placed.x for placed in layers.values() if placed.layer.kind == "mam"}
    chosen = calibrate(model, list(watched.values()), [x in mam_inputs for x in watched], probe, samples)
    grids = dict(zip(watched, chosen, strict=True))
    entries = {(placed.nodes[0], 0) for placed in layers.values()}

    def output_grid(y: ir.Value) -> Grid | None:
        return grids.get(y) if not y.is_graph_output() and entries.issuperset(y.uses()) else None

    # Planned first, since replacing a layer replaces its output.
    plan = [(placed, placed.x, placed.y, output_grid(placed.y)) for placed in layers.values()]
    integers: dict[ir.Value, ir.Value] = {}
    for placed, x, y, y_grid in plan:
        if x not in integers:
            integers[x] = _quantize_linear(model, placed, grids[x])
        new = ops.replace_layer(model, placed, quantize_layer(placed.layer, grids[x], y_grid), x=integers[x])
        if y_grid:
            integers[y] = new.y
    tidy(model)
    return [placed.name for index, placed in enumerate(found) if index not in layers]


def _quantize_linear(model: ir.Model, placed: ops.PlacedLayer, grid: Grid) -> ir.Value:
    step = add_constant(model.graph, f"{placed.name}.x_scale", np.float32(grid.step))
    zero = add_constant(model.graph, f"{placed.name}.x_zero", np.uint8(grid.zero))
    value = insert_node(placed.nodes[0], "QuantizeLinear", [placed.x, step, zero])
    value.dtype, value.shape = ir.DataType.UINT8, placed.x.shape
    return value


def quantize_layer(layer: Layer, x: Grid, y: Grid | None) -> Layer:
    """`layer` from uint8 on the grid `x` to uint8 on the grid `y`, or to float32."""
    gain = x.step / (y.step if y else 1)
    scale = np.maximum(_finest_steps(layer, x) * gain, np.finfo(np.float32).tiny)
    if y:
        fixed = _multiply_and_shift(scale)
        scale = np.where((layer.inputs <= _LONGEST_COARSE_ROW) | (fixed <= _CHEAP_WIDENING * scale), fixed, scale)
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


def _multiply_and_shift(scale: Array) -> Array:
    """The next m·2^-s up, so that a 32-bit multiply and shift gives the same bits as the float32 product."""
    shift = np.clip(_MULTIPLIER_BITS - np.frexp(scale)[1], 0, _LONGEST_SHIFT)
    return np.asarray(np.ldexp(np.ceil(np.ldexp(scale, shift)), -shift))


def _rounded(weight: Matrix, steps: Array) -> Matrix:
    if isinstance(weight, SparseMatrix):
        values = np.rint(weight.values / steps[weight.rows()]).astype(np.int8)
        return take_values(replace(weight, values=values), values != 0)
    return np.concatenate([np.rint(block / steps[rows, None]).astype(np.int8) for rows, block in row_blocks(weight)])
