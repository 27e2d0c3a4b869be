"""Which nodes of a float graph will work on uint8.

Convolutions always give uint8, and the sums, pools and moves that follow them keep to it. A fully connected layer
gives uint8 only where int8 layers alone need its result: float32 is more exact, and costs it nothing.
"""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import can_watch
from mamdeploy.compress.convolutions import Convolution, convolution_name, find_convolutions
from mamdeploy.graph import constant, describe
from mamdeploy.ops.int8_reading import AVERAGES, Pool, adds_like_tensors, data_input, is_move, next_move, read_average


class Regions:
    def __init__(self, model: ir.Model) -> None:
        found, convolutions = ops.find_layers(model), find_convolutions(model)
        self.layers = {placed.nodes[0]: placed for placed in found if can_watch(model, placed)}
        self.convolutions = {node: conv for node, conv in convolutions.items() if isinstance(conv, Convolution)}
        self.pools: dict[ir.Node, Pool] = {}
        self.sums: set[ir.Node] = set()
        self.moves: set[ir.Node] = set()
        # The values that need a grid of their own, in running order: results, and floats that are quantised.
        self.gridded: dict[ir.Value, None] = {}
        # Those that will be computed as uint8.
        self.integers: set[ir.Value] = set()
        # Each with its reason, for the user.
        self.left_float = [
            f"{placed.name} (inside an If or a Loop)" for placed in found if not can_watch(model, placed)
        ]
        self.left_float += [f"{convolution_name(n)} ({why})" for n, why in convolutions.items() if isinstance(why, str)]
        self._entries = {(node, 0) for node in (*self.layers, *self.convolutions)}
        within_layers = {node for placed in self.layers.values() for node in placed.nodes[1:]}
        for node in model.graph:
            if node not in within_layers:
                self._visit(node)

    def _visit(self, node: ir.Node) -> None:
        if node in self.layers:
            self._read(data_input(node))
            if self._only_layers_need(self.layers[node].y):
                self._give(self.layers[node].y)
        elif node in self.convolutions:
            self._read(self._before_moves(data_input(node)))
            self._give(node.outputs[0])
        elif self.integers.intersection(node.inputs) and not node.domain:
            self._follow(node)

    def _follow(self, node: ir.Node) -> None:
        if is_move(node):
            self._add_move(node)
        elif node.op_type in AVERAGES:
            if isinstance(pool := read_average(node), str):
                self.left_float.append(f"{describe(node)} ({pool})")
            else:
                self.pools[node] = pool
                self._give(node.outputs[0])
        elif node.op_type == "Add":
            terms = [data_input(node, index) for index in (0, 1)]
            if not adds_like_tensors(node) or any(constant(term) is not None for term in terms):
                self.left_float.append(f"{describe(node)} (an input is broadcast or constant)")
            elif not all(term in self.integers or self._entries.intersection(term.uses()) for term in terms):
                self.left_float.append(f"{describe(node)} (an input comes from a float32 node)")
            else:
                self.sums.add(node)
                for term in terms:
                    self._read(term)
                self._give(node.outputs[0])

    def _before_moves(self, x: ir.Value) -> ir.Value:
        """Quantising before transposes makes them cheaper, and before a Pad lets the convolution absorb it."""
        while x not in self.integers and len(x.uses()) == 1 and not x.is_graph_output():
            move = x.producer()
            if move is None or not is_move(move) or any(move in placed.nodes for placed in self.layers.values()):
                break
            self._add_move(move)
            x = data_input(move)
        return x

    def _only_layers_need(self, value: ir.Value) -> bool:
        return not value.is_graph_output() and all(
            use in self._entries
            or (self.convolutions and use.node.graph is value.graph and self._leads_to_layers(use.node))
            for use in value.uses()
        )

    def _leads_to_layers(self, node: ir.Node) -> bool:
        return is_move(node) and self._only_layers_need(node.outputs[0])

    def _add_move(self, node: ir.Node) -> None:
        self.moves.add(node)
        self.integers.add(node.outputs[0])

    def _read(self, value: ir.Value) -> None:
        if value not in self.integers:
            self.gridded[value] = None

    def _give(self, value: ir.Value) -> None:
        self.integers.add(value)
        self.gridded[value] = None

    def watched(self, value: ir.Value) -> ir.Value:
        """Where to measure the range of a gridded value: what a Relu, Clip or MaxPool drops needs no room."""
        while (move := next_move(value)) in self.moves and move is not None:
            value = move.outputs[0]
        return value
