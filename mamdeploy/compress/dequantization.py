"""int8 fully connected layers as float32 ones, to be pruned or retrained.

Convolutions stay int8, and so do the model's inputs and outputs. Between two float layers, a Clip does the saturating
that the grid did. Our int8 ops hold only the ratio of their input's step to their output's: the steps are the source's
where it tells them, and any others give the same function.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import can_watch
from mamdeploy.graph import Array, add_constant, constant, free_name, insert_node, replace_value, sole_reader, tidy
from mamdeploy.ops.int8_reading import data_input, is_move
from mamdeploy.ops.int8_writing import Grid, Int8Writer
from mamdeploy.ops.ports import port_grids
from mamdeploy.recognize.editing import operand, standard_op
from mamdeploy.recognize.quantized.layers import quantized_name
from mamdeploy.recognize.quantized.ties import requantized
from mamdeploy.recognize.quantized.weights import Scaled, activation_grid, is_dequantized_constant, read_scaled

# Where the model tells no step. Activations then span 8, as a trained network's roughly do.
_USUAL_STEP = 1 / 32
# Turning int8 into uint8 and back goes through these.
_RECENTERING = (Grid(1, 0), Grid(1, 128))


@dataclass(frozen=True)
class Scales:
    """A layer's grids, None for a float32 result, and the int8 layer that it was."""

    x: Grid
    y: Grid | None
    original: ops.Layer | None = None


def dequantize(model: ir.Model, *, widen_filters: bool = False) -> dict[str, Scales]:
    """Change a recognised `model` in place. Gives what `requantize` needs, by layer name.

    With `widen_filters`, float32 convolutions with narrow weights get float32 ones too, which `quantize` can read.
    """
    layers = [placed for placed in ops.find_layers(model) if placed.layer.quantization and can_watch(model, placed)]
    steps, scales = _Steps(model), {}
    for placed in layers:
        given = placed.layer.quantization
        assert given is not None
        x = Grid(steps.of(placed.x), given.x_zero)
        y = None if given.y_zero is None else Grid(steps.of(placed.y), given.y_zero)
        real = Int8Writer(model, placed.nodes[0], placed.name).dequantize(placed.x, x)
        # The first layer's input keeps its quantiser.
        if placed is not layers[0] and (skipped := _without_rounding(model, real)):
            real = skipped
        else:
            # onnxruntime would quantise the weights of a float layer between DequantizeLinear and QuantizeLinear.
            real = _saturated(model, placed.nodes[0], real, x)
        new = ops.replace_layer(model, placed, _float_layer(placed.layer, x, y), x=real)
        scales[new.nodes[0]] = Scales(x, y, placed.layer)
        if y:
            for reader in convert_result(model, new, y).consumers():
                if clipped := _without_rounding(model, reader.outputs[0]):
                    replace_value(reader.outputs[0], clipped)
    if _widen_weights(model, ("Gemm", "MatMul", *["Conv"] * widen_filters)) or layers:
        tidy(model)
    names = {placed.nodes[0]: placed.name for placed in ops.find_layers(model)} if scales else {}
    return by_name(names, scales)


def by_name(names: Mapping[ir.Node, str], scales: Mapping[ir.Node, Scales]) -> dict[str, Scales]:
    """Names outlast pruning. Layers that share one are left out, and so stay float32."""
    counts = Counter(names.values())
    return {name: scales[node] for node, name in names.items() if node in scales and counts[name] == 1}


class _Steps:
    def __init__(self, model: ir.Model) -> None:
        self._known = {name: result.grid.step for name, result in (requantized(model) or {}).items()}
        self._known |= {name: grid.scale for name, grid in port_grids(model).items()}

    def of(self, value: ir.Value) -> float:
        """The real size of a uint8 tensor's step."""
        grids = (activation_grid(reader, "DequantizeLinear") for reader in value.consumers())
        if grid := next((grid for grid in grids if grid and grid not in _RECENTERING), None):
            return grid.step
        while value.name not in self._known and (node := value.producer()):
            grid = activation_grid(node, "QuantizeLinear") or activation_grid(node, "DequantizeLinear")
            if grid and grid not in _RECENTERING:
                return grid.step
            if not grid and not is_move(node):
                break
            value = data_input(node)
        return self._known.get(str(value.name), _USUAL_STEP)


def accumulator_units(layer: ops.Layer, y: Grid | None) -> Array:
    """The real size of one unit of each neuron's accumulator."""
    assert layer.quantization is not None
    return np.asarray(layer.quantization.scale.astype(np.float64) * (y.step if y else 1))


def _float_layer(layer: ops.Layer, x: Grid, y: Grid | None) -> ops.Layer:
    units = accumulator_units(layer, y)
    weight = (layer.dense() * (units / x.step)[:, None]).astype(np.float32)
    high = low = None
    if layer.kind == "mam":
        limits, (high, low) = np.iinfo(np.int16), layer.starts()
        high, low = np.where(high == limits.min, -np.inf, high), np.where(low == limits.max, np.inf, low)
        high, low = (np.where(units == 0, 0, start) * units for start in (high, low))
        # A negative scale turns the largest product into the smallest.
        high, low = (np.where(units < 0, b, a).astype(np.float32) for a, b in ((high, low), (low, high)))
    # A grid that starts at 0 rectifies.
    relu = layer.relu or (y is not None and y.zero == 0)
    return ops.Layer(layer.kind, weight, (layer.bias * units).astype(np.float32), high, low, relu)


def convert_result(model: ir.Model, placed: ops.PlacedLayer, grid: Grid) -> ir.Value:
    """The layer's result has changed its type. Give its readers the type that they had."""
    y, last = placed.y, placed.nodes[-1]
    copy = ir.node("Identity", [None])
    last.append(copy)
    replace_value(y, copy.outputs[0])
    writer = Int8Writer(model, copy, placed.name)
    converted = (writer.dequantize if y.dtype == ir.DataType.UINT8 else writer.quantize)(y, grid)
    copy.outputs[0].type = converted.type
    replace_value(copy.outputs[0], converted)
    model.graph.remove(copy, safe=True)
    return converted


def _without_rounding(model: ir.Model, real: ir.Value) -> ir.Value | None:
    """If `real` is a float tensor quantised and dequantised again, that tensor only saturated."""
    dequantizer = real.producer()
    if dequantizer is None or (grid := activation_grid(dequantizer, "DequantizeLinear")) is None:
        return None
    quantizer = data_input(dequantizer).producer()
    if quantizer is None or activation_grid(quantizer, "QuantizeLinear") != grid:
        return None
    x = data_input(quantizer)
    return None if activation_grid(x.producer(), "DequantizeLinear") else _saturated(model, dequantizer, x, grid)


def _saturated(model: ir.Model, anchor: ir.Node, x: ir.Value, grid: Grid) -> ir.Value:
    ends = (np.array([0, 255], np.float32) - grid.zero) * np.float32(grid.step)
    y = insert_node(anchor, "Clip", [x, *(add_constant(model.graph, "saturation", end) for end in ends)])
    y.type, y.shape = x.type, x.shape
    return y


def _widen_weights(model: ir.Model, op_types: tuple[str, ...]) -> bool:
    """Make float32 the int8 and float16 constants of such nodes, where they compute in float32."""
    found = False
    for node in list(model.graph):
        if standard_op(node) in op_types and (weight := _widened(operand(node, 1))) is not None:
            name, found = quantized_name(node), True
            # The float32 weights take over the name, which is the layer's.
            stored = _origin(data_input(node, 1))
            stored.name = free_name(model.graph, f"{stored.name}_narrow")
            node.replace_input_with(1, add_constant(model.graph, f"{name}.weight", weight))
            for owner in (node, sole_reader(node.outputs[0], "Add")):
                for index, value in enumerate(owner.inputs if owner else ()):
                    if owner and (bias := _widened(value)) is not None:
                        owner.replace_input_with(index, add_constant(model.graph, f"{name}.bias", bias))
    return found


def _origin(value: ir.Value) -> ir.Value:
    while (node := value.producer()) is not None:
        value = data_input(node)
    return value


def _widened(value: ir.Value | None) -> Array | None:
    if value is None or value.dtype != ir.DataType.FLOAT:
        return None
    if is_dequantized_constant(value) and isinstance(scaled := read_scaled(value), Scaled):
        return scaled.real()
    node = value.producer()
    narrow = constant(node.inputs[0]) if node and standard_op(node) == "Cast" else None
    return None if narrow is None else narrow.astype(np.float32)
