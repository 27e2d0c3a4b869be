"""Layers that `dequantization` made float32, as int8 again on the grids that they had."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import Probe, can_watch
from mamdeploy.compress.dequantization import Scales, accumulator_units, by_name, convert_result
from mamdeploy.compress.ranges import calibrate
from mamdeploy.compress.rounding import quantize_layer
from mamdeploy.data import Samples
from mamdeploy.graph import (
    constant,
    dims,
    replace_value,
    sole_reader,
    tidy,
)
from mamdeploy.ops.fully_connected import accumulator_reach
from mamdeploy.ops.int8_reading import clip_bounds, data_input, is_move
from mamdeploy.ops.int8_writing import Grid, Int8Writer
from mamdeploy.recognize.editing import standard_op
from mamdeploy.recognize.quantized.weights import activation_grid


def requantize(model: ir.Model, scales: Mapping[str, Scales]) -> None:
    """Make int8 the float32 layers that `scales` names, in place."""
    entries = []
    for placed in ops.find_layers(model):
        if (own := scales.get(placed.name)) and not placed.layer.quantization:
            layer = _on_old_steps(placed.layer, own) or quantize_layer(placed.layer, own.x, own.y)
            x = Int8Writer(model, placed.nodes[0], placed.name).quantize(_unclipped(placed.x, own.x), own.x)
            new = ops.replace_layer(model, placed, layer, x=x)
            entries.append(x)
            if own.y:
                real = convert_result(model, new, own.y)
                clip = sole_reader(real, "Clip")
                if clip and _unclipped(clip.outputs[0], own.y) is real:
                    replace_value(clip.outputs[0], real)
                    model.graph.remove(clip, safe=True)
                entries += [node.outputs[0] for node in real.consumers()]
    for value in entries:
        _skip_floats(value)
    tidy(model)


def _unclipped(x: ir.Value, grid: Grid) -> ir.Value:
    """`x` from before a Clip that the grid makes needless."""
    node = x.producer()
    is_clip = node is not None and standard_op(node) == "Clip" and is_move(node)
    return data_input(node) if node and is_clip and grid.quantize(clip_bounds(node)).tolist() == [0, 255] else x


def _skip_floats(value: ir.Value) -> None:
    """Where `value` is bytes dequantised and quantised again on one grid, use those bytes."""
    node = value.producer()
    grid = activation_grid(node, "QuantizeLinear")
    before = data_input(node).producer() if node and grid else None
    if before and activation_grid(before, "DequantizeLinear") == grid and data_input(before).dtype == value.dtype:
        if not value.is_graph_output():
            value.replace_all_uses_with(data_input(before))
        elif data_input(before).producer() and not data_input(before).is_graph_output():
            replace_value(value, data_input(before))


def _on_old_steps(layer: ops.Layer, own: Scales) -> ops.Layer | None:
    """With the source's own scales, if its weights still fit, and no neuron with a scale of its own is gone."""
    old = own.original
    if old is None or old.quantization is None or layer.kind != "gemm":
        return None
    if layer.neurons != old.neurons and np.ptp(old.quantization.scale):
        return None
    old = replace(old, quantization=replace(old.quantization, scale=old.quantization.scale[: layer.neurons]))
    units = accumulator_units(old, own.y)
    with np.errstate(all="ignore"):
        weight, bias = np.rint(layer.dense() * (own.x.step / units)[:, None]), np.rint(layer.bias / units)
    if not ((weight >= -128) & (weight <= 127)).all():
        return None
    whole = weight.astype(np.int8)
    if not (accumulator_reach("gemm", whole) + np.abs(bias) < 2**31).all():
        return None
    return replace(old, weight=whole, bias=bias.astype(np.int32))


def _own_grid(x: ir.Value) -> Grid | None:
    """That of the bytes which `x` was dequantised from."""
    node = x.producer()
    return activation_grid(data_input(node).producer() if node and node.op_type == "Clip" else node, "DequantizeLinear")


def _clipped_grid(y: ir.Value) -> Grid | None:
    clip = sole_reader(y, "Clip")
    low, high = clip_bounds(clip) if clip and is_move(clip) else (0, 0)
    return Grid.spanning(low, high) if low <= 0 <= high and 0 < high - low < np.inf else None


def quantize_after_bytes(model: ir.Model, probe: Probe, samples: Samples) -> None:
    """Make int8 the float32 layers of a model that dequantises their input, as `convert` leaves an int8 one.

    A tensor that has a grid keeps it, and the others are calibrated.
    """
    if any(activation_grid(node, "DequantizeLinear") for node in model.graph):
        _absorb_shifts(model)
        requantize(model, _surrounding_scales(model, probe, samples))


def _absorb_shifts(model: ir.Model) -> None:
    """`w·(x - shift) + b  =  w·x + (b - w·shift)`. Left as it is, the subtraction would need floats."""
    for placed in ops.find_layers(model):
        node, layer = placed.x.producer(), placed.layer
        shift = constant(node.inputs[1]) if node and standard_op(node) == "Sub" else None
        if node and shift is not None and shift.shape == (layer.inputs,) and layer.kind == "gemm":
            bias = (layer.bias - layer.dense() @ shift.astype(np.float64)).astype(np.float32)
            if dims(data_input(node)) == dims(placed.x):
                ops.replace_layer(model, placed, replace(layer, bias=bias), x=data_input(node))
    tidy(model)


def _surrounding_scales(model: ir.Model, probe: Probe, samples: Samples) -> dict[str, Scales]:
    layers = [placed for placed in ops.find_layers(model) if not placed.layer.quantization and can_watch(model, placed)]
    grids = {placed.x: _own_grid(placed.x) for placed in layers}
    if not any(grids.values()):
        return {}
    loose = [placed for placed in layers if grids[placed.x] is None]
    found = (
        calibrate(model, [p.x for p in loose], [p.layer.kind == "mam" for p in loose], probe, samples) if loose else []
    )
    grids.update(zip((placed.x for placed in loose), found, strict=True))
    coming = {_unclipped(x, grid): grid for x, grid in grids.items() if grid and len(x.uses()) == 1}
    scales = {}
    for placed in layers:
        x, is_private = grids[placed.x], len(placed.y.uses()) == 1 and not placed.y.is_graph_output()
        y = activation_grid(sole_reader(placed.y, "QuantizeLinear"), "QuantizeLinear") or coming.get(placed.y)
        y = y or _clipped_grid(placed.y)
        assert x is not None
        scales[placed.nodes[0]] = Scales(x, y if is_private else None)
    return by_name({placed.nodes[0]: placed.name for placed in layers}, scales)
