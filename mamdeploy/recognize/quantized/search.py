"""Replaces float nodes between DequantizeLinear and QuantizeLinear with nodes on uint8.

Moves commute with quantising. So those before a node are done on its input's bytes, and those after it on its result's.
int8 activations become uint8 by adding 128, which changes no result.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, add_constant, insert_node, replace_value, sole_reader
from mamdeploy.ops.int8 import LARGEST_ADD_WEIGHT
from mamdeploy.ops.int8_reading import (
    AVERAGES,
    adds_like_tensors,
    clip_bounds,
    data_input,
    is_move,
    next_move,
    read_average,
    read_window,
    scalar_input,
)
from mamdeploy.ops.int8_writing import Grid, Gridded, Int8Writer
from mamdeploy.recognize.editing import integer, standard_op
from mamdeploy.recognize.quantized.layers import has_quantized_weights, quantized_name, read_bias, read_weights
from mamdeploy.recognize.quantized.ties import Requantized
from mamdeploy.recognize.quantized.weights import activation_grid, is_stored

# On it, an int8 stands for itself.
_SIGNED = Grid(1, 128)
# In steps. onnxruntime's QLinearSoftmax rounds its scale down, and its sigmoid is a close fit, not exact.
_DRIFT_OF_OPERATOR = {"Softmax": 1.0, "Sigmoid": 2**-10}


class Search:
    def __init__(self, model: ir.Model, spelled: Mapping[ir.Node, str]) -> None:
        """`spelled` has the quantisers that stand for the end of a quantised operator."""
        self._model, self._spelled = model, spelled
        # For an int8 tensor, the same as uint8.
        self._unsigned: dict[ir.Value, ir.Value] = {}
        # For a float tensor, the bytes that it stands for exactly, if there are any.
        self._bytes: dict[ir.Value, Gridded | None] = {}
        self._places = {node: place for place, node in enumerate(model.graph)}
        self.results: dict[ir.Value, Requantized] = {}

    def run(self) -> dict[ir.Node, str]:
        """Gives the layers and pools that stay as they are, each with the reason."""
        skipped = {node: reason for node in self._places if (reason := self._visit(node))}
        for node in self._places:
            self._read_unsigned(node)
        inner = (node for body in self._model.graph.subgraphs() for node in body if has_quantized_weights(node))
        return skipped | dict.fromkeys(inner, "it is inside an If or a Loop")

    def _visit(self, node: ir.Node) -> str | None:
        op = standard_op(node)
        if has_quantized_weights(node):
            return self._layer(node)
        if op in AVERAGES:
            return self._average(node)
        if adds_like_tensors(node):
            self._sum(node)
        elif (grid := activation_grid(node, "QuantizeLinear")) and _is_needed(node.outputs[0]):
            self._quantizer(node, grid)
        return None

    def _layer(self, node: ir.Node) -> str | None:
        weights = read_weights(node)
        if isinstance(weights, str):
            return weights
        if (x := self._as_bytes(data_input(node))) is None:
            return "only its weights are int8, not its input"
        if (biased := read_bias(node, len(weights.rows))) is None:
            return "its bias is not one constant for each neuron"
        bias, last = biased
        writer, (y, relu) = Int8Writer(self._model, node, quantized_name(node)), _rectified(last)
        grid = _coming_grid(y)
        found = weights.layer(bias, x.grid, grid, relu)
        if node.op_type == "Conv":
            window = read_window(node, weights.kernel)
            if grid is None:
                return "its result is not quantised, and an int8 convolution gives no floats"
            if isinstance(window, str) or isinstance(found, str):
                return window if isinstance(window, str) else str(found)
            is_1d, (layer, drift) = len(weights.kernel) == 1, found
            result = writer.convolve(x.value, layer, window, integer(node, "group", 1), is_1d=is_1d)
            self._finish(y, result, Requantized(grid, drift, layer, _with_height))
        elif isinstance(found, str):
            found = weights.layer(np.zeros_like(bias), x.grid, None, relu=False)
            if isinstance(found, str):
                return found
            floats = add_constant(self._model.graph, f"{writer.name}.float_bias", bias.astype(np.float32))
            replace_value(last, insert_node(node, "Add", [writer.fully_connected(x.value, found[0]), floats]))
        elif grid:
            self._finish(y, writer.fully_connected(x.value, found[0]), Requantized(grid, found[1], found[0]))
        else:
            replace_value(y, writer.fully_connected(x.value, found[0]))
        return None

    def _average(self, node: ir.Node) -> str | None:
        x, grid = self._as_bytes(data_input(node)), _coming_grid(node.outputs[0])
        if x is None or grid is None:
            return None
        if isinstance(pool := read_average(node), str):
            return pool
        result = self._writer(node).average(x, pool, x.grid.step / grid.step / pool.pixels, grid.zero)
        reshape = _with_height if node.op_type == "AveragePool" else _as_one_pixel
        self._finish(node.outputs[0], result, Requantized(grid, reshape=reshape))
        return None

    def _sum(self, node: ir.Node) -> None:
        (y, relu), (a, b) = _rectified(node.outputs[0]), (self._as_bytes(data_input(node, at)) for at in (0, 1))
        if a is None or b is None or (grid := _coming_grid(y)) is None:
            return
        coarse, fine = sorted((a.grid.step, b.grid.step), reverse=True)
        ratio = Fraction(fine / coarse).limit_denominator(LARGEST_ADD_WEIGHT)
        weights = (ratio.denominator, ratio.numerator)[:: 1 if a.grid.step == coarse else -1]
        result = self._writer(node).add(a, b, weights, coarse / ratio.denominator / grid.step, grid.zero, relu)
        self._finish(y, result, Requantized(grid, 255 * abs(fine / coarse * ratio.denominator - ratio.numerator)))

    def _quantizer(self, node: ir.Node, grid: Grid) -> None:
        """One that no layer, sum or pool has taken."""
        writer, real = self._writer(node), data_input(node)
        if (x := self._as_bytes(real)) and x.grid == grid:
            self._replace(node.outputs[0], x.value)
        elif x:
            rescaled = writer.add(x, x, (1, 0), x.grid.step / grid.step, grid.zero, relu=False)
            self._finish(real, rescaled, Requantized(grid), node)
        elif node in self._spelled:
            drift = _DRIFT_OF_OPERATOR.get(self._spelled[node], 0.0)
            self._finish(real, writer.quantize(real, grid), Requantized(grid, drift), node)
        elif pad := _pad_before(node):
            # On bytes, the convolution that follows can absorb it.
            start = self._writer(pad).quantize(data_input(pad), grid)
            self._move_to_quantizer([pad, *_moves_after(pad.outputs[0])[0]], Gridded(start, grid), node)

    def _finish(self, y: ir.Value, result: ir.Value, known: Requantized, quantizer: ir.Node | None = None) -> None:
        """`result` is the float `y`, quantised. Do on it the moves from `y` to its quantiser, and replace that."""
        moves, end = ([], y) if quantizer else _moves_after(y)
        quantizer = quantizer or end.consumers()[0]
        core = result
        while (reshaping := core.producer()) and is_move(reshaping):
            core = data_input(reshaping)
        self.results[core] = replace(known, source_name=str((y if moves else quantizer.outputs[0]).name))
        self._move_to_quantizer(moves, Gridded(result, known.grid), quantizer)

    def _move_to_quantizer(self, moves: list[ir.Node], new: Gridded, quantizer: ir.Node) -> None:
        for move in moves:
            new = self._writer(move).move(move, new)
        self._replace(quantizer.outputs[0], new.value)

    def _replace(self, old: ir.Value, new: ir.Value) -> None:
        """`old` is a quantiser's result, and `new` the same as uint8."""
        quantizer = old.producer()
        assert quantizer is not None
        if old.dtype == ir.DataType.INT8:
            signed = self._writer(quantizer).recenter(new)
            self._unsigned[signed], new = new, signed
        if not old.is_graph_output():
            old.replace_all_uses_with(new)
            return
        if new.is_graph_input() or new.is_graph_output():
            new = insert_node(quantizer, "Identity", [new])
        replace_value(old, new)

    def _as_bytes(self, value: ir.Value) -> Gridded | None:
        if value not in self._bytes:
            node, found = value.producer(), None
            if node and (grid := activation_grid(node, "DequantizeLinear")) and not is_stored(value):
                found = Gridded(self._as_unsigned(data_input(node), node), grid)
            elif node and is_move(node) and (x := self._as_bytes(data_input(node))) and _keeps_grid(node, x.grid):
                found = self._writer(node).move(node, x)
            self._bytes[value] = found
        return self._bytes[value]

    def _as_unsigned(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        if value.dtype == ir.DataType.INT8 and value not in self._unsigned:
            node = value.producer()
            if node and (grid := activation_grid(node, "QuantizeLinear")):
                unsigned = self._writer(node).quantize(data_input(node), grid)
            elif node and is_move(node):
                x = Gridded(self._as_unsigned(data_input(node), node), _SIGNED)
                unsigned = self._writer(node).move(node, x).value
            else:
                readers = (other for other in value.consumers() if other in self._places)
                unsigned = self._writer(min(readers, key=self._places.__getitem__, default=reader)).recenter(value)
            self._unsigned[value] = unsigned
        return self._unsigned.get(value, value)

    def _read_unsigned(self, node: ir.Node) -> None:
        """Let a node that stays read the uint8 form of its input, so that no int8 copy is kept just for it."""
        if standard_op(node) == "Shape" and (found := self._bytes.get(data_input(node))):
            node.replace_input_with(0, found.value)
        elif grid := activation_grid(node, "DequantizeLinear"):
            origin = x = data_input(node)
            while origin not in self._unsigned and (move := origin.producer()) and is_move(move):
                origin = data_input(move)
            if origin in self._unsigned:
                inputs = [self._as_unsigned(x, node), *self._writer(node).grid_constants(grid)]
                node.resize_inputs(3)
                for index, value in enumerate(inputs):
                    node.replace_input_with(index, value)

    def _writer(self, node: ir.Node) -> Int8Writer:
        return Int8Writer(self._model, node, node.name or node.op_type)


def _is_needed(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def _with_height(image: Array) -> Array:
    return image[:, :, None] if image.ndim == 3 else image


def _as_one_pixel(means: Array) -> Array:
    return means.reshape(len(means), -1, 1, 1)


def _rectified(y: ir.Value) -> tuple[ir.Value, bool]:
    relu = sole_reader(y, "Relu")
    return (relu.outputs[0], True) if relu and relu.graph is y.graph else (y, False)


def _moves_after(y: ir.Value) -> tuple[list[ir.Node], ir.Value]:
    moves = []
    while move := next_move(y):
        moves.append(move)
        y = move.outputs[0]
    return moves, y


def _pad_before(quantizer: ir.Node) -> ir.Node | None:
    """The Pad whose result only moves lead to `quantizer`."""
    reader = quantizer
    while (move := data_input(reader).producer()) and is_move(move) and sole_reader(move.outputs[0], reader.op_type):
        if move.op_type == "Pad":
            return move
        reader = move
    return None


def _coming_grid(y: ir.Value) -> Grid | None:
    """That of the quantiser which alone reads `y`, perhaps after moves."""
    quantizer = sole_reader(_moves_after(y)[1], "QuantizeLinear")
    return activation_grid(quantizer, "QuantizeLinear") if quantizer and quantizer.graph is y.graph else None


def _keeps_grid(move: ir.Node, grid: Grid) -> bool:
    """Whether each number that a Clip or a Pad may bring in is one of the grid's."""
    levels = (np.arange(256, dtype=np.float32) - grid.zero) * np.float32(grid.step)
    if move.op_type == "Clip":
        low, high = clip_bounds(move)
        return bool((low <= levels[0] or low in levels) and (high >= levels[-1] or high in levels))
    return move.op_type != "Pad" or scalar_input(move, 2, 0) in levels
