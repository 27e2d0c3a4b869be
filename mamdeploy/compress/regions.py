"""Which nodes of a float graph will work on uint8.

Convolutions always give uint8, and the sums, pools and moves that follow them keep to it. A fully connected layer
gives uint8 only where int8 layers alone need its result: float32 is more exact, and costs it nothing.

Activations, joins and selections stay float32 nodes. Between uint8 tensors, C and TFLite do them on bytes.
"""

from __future__ import annotations

import math

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import can_watch
from mamdeploy.compress.convolutions import Convolution, convolution_name, find_convolutions
from mamdeploy.graph import constant, describe, sole_reader
from mamdeploy.ops.int8_reading import AVERAGES, Pool, adds_like_tensors, data_input, is_move, next_move, read_average

_SQUASHES = ("HardSigmoid", "Sigmoid", "Tanh")
_CURVES = (*_SQUASHES, "Abs", "Elu", "Erf", "Gelu", "HardSwish", "LeakyRelu", "Neg")
_ARITHMETIC = ("Add", "Div", "Max", "Min", "Mul", "PRelu", "Sub")
_SELECTIONS = ("Concat", "Gather", "GlobalMaxPool", "ReduceMax", "Slice", "Split")
# Beyond these inputs, the result changes by less than half a step of a uint8.
_RESPONSIVE = {
    "Elu": (-6.4, math.inf),
    "Erf": (-2.1, 2.1),
    "Gelu": (-4.0, math.inf),
    "HardSwish": (-3.0, math.inf),
    "Sigmoid": (-6.4, 6.4),
    "Tanh": (-3.2, 3.2),
}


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
        # Floats that follow from uint8 by activations, joins and selections, and so are cheap to quantise again.
        self._derived: set[ir.Value] = set()
        # Each with its reason, for the user.
        self.left_float = [
            f"{placed.name} (inside an If or a Loop)" for placed in found if not can_watch(model, placed)
        ]
        self.left_float += [f"{convolution_name(n)} ({why})" for n, why in convolutions.items() if isinstance(why, str)]
        self._entries = {(node, 0) for node in (*self.layers, *self.convolutions)}
        within_layers = {node for placed in self.layers.values() for node in placed.nodes[1:]}
        self._for_layers = self._needed_by_layers(model.graph)
        for node in model.graph:
            if node not in within_layers:
                self._visit(node)

    def _visit(self, node: ir.Node) -> None:
        if node in self.layers:
            self._read(data_input(node))
            if self.layers[node].y in self._for_layers:
                self._give(self.layers[node].y)
        elif node in self.convolutions:
            self._read(self._before_moves(data_input(node)))
            self._give(node.outputs[0])
        elif any(map(self._is_near_integers, node.inputs)) and not node.domain:
            self._follow(node)

    def _is_near_integers(self, value: ir.Value | None) -> bool:
        return value in self.integers or value in self._derived

    def _follow(self, node: ir.Node) -> None:
        if is_move(node) and node.inputs[0] in self.integers:
            self._add_move(node)
        elif is_move(node) or _selects(node) or (node.op_type != "Add" and _is_curve(node)):
            self._derived.update(node.outputs)
        elif node.op_type in AVERAGES:
            if isinstance(pool := read_average(node), str):
                self.left_float.append(f"{describe(node)} ({pool})")
            else:
                self.pools[node] = pool
                self._read(data_input(node))
                self._give(node.outputs[0])
        elif node.op_type == "Add":
            terms = [data_input(node, index) for index in (0, 1)]
            if not adds_like_tensors(node) or any(constant(term) is not None for term in terms):
                self.left_float.append(f"{describe(node)} (an input is broadcast or constant)")
                self._derived.update(node.outputs if _is_curve(node) else ())
            elif not all(self._is_near_integers(term) or self._entries.intersection(term.uses()) for term in terms):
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

    def _needed_by_layers(self, graph: ir.Graph) -> set[ir.Value]:
        """The values that only int8 layers need in the end."""
        found: set[ir.Value] = set()
        for value in (value for node in reversed(graph) for value in node.outputs if not value.is_graph_output()):
            readers = [use.node for use in value.uses() if use not in self._entries and use.node.op_type != "Shape"]
            if all(
                node.graph is graph and self._passes_on(node, value) and all(y in found for y in node.outputs)
                for node in readers
            ):
                found.add(value)
        return found

    def _passes_on(self, node: ir.Node, value: ir.Value) -> bool:
        if node.domain:
            return False
        if node.op_type in _SQUASHES:
            # Only there can `responsive` keep the steps fine.
            return any(value is placed.y for placed in self.layers.values())
        if node.op_type in AVERAGES:
            return isinstance(read_average(node), Pool)
        is_sum = node.op_type == "Add" and adds_like_tensors(node)
        return is_sum or is_move(node) or _selects(node) or _is_curve(node)

    def _add_move(self, node: ir.Node) -> None:
        self.moves.add(node)
        self.integers.add(node.outputs[0])

    def _read(self, value: ir.Value) -> None:
        if value not in self.integers:
            self.gridded[value] = None

    def _give(self, value: ir.Value) -> None:
        self.integers.add(value)
        self.gridded[value] = None

    def reads_floats(self, node: ir.Node) -> bool:
        groups = self.layers, self.convolutions, self.pools, self.sums, self.moves
        return node.op_type != "Shape" and not any(node in group for group in groups)

    def watched(self, value: ir.Value) -> ir.Value:
        """Where to measure the range of a gridded value: what a Relu, Clip or MaxPool drops needs no room.

        Results that are joined share a grid, so that none is rounded twice.
        """
        is_result = value in self.integers
        while True:
            move, join = next_move(value), sole_reader(value, "Concat")
            if move and (is_result or move in self.moves):
                value = move.outputs[0]
            elif join and is_result and join.outputs[0] in self._for_layers:
                value = join.outputs[0]
            else:
                return value


def responsive(value: ir.Value) -> tuple[float, float]:
    """The range outside which the value's readers hardly tell its numbers apart."""
    node = sole_reader(value, *_RESPONSIVE, "HardSigmoid")
    if node and node.op_type == "HardSigmoid":
        alpha, beta = node.attributes.get_float("alpha", 0.2), node.attributes.get_float("beta", 0.5)
        if alpha > 0 and 0 <= beta <= 1:
            return -beta / alpha, (1 - beta) / alpha
    return _RESPONSIVE.get(node.op_type if node else "", (-math.inf, math.inf))


def _selects(node: ir.Node) -> bool:
    has_constants = node.op_type == "Concat" or all(x is None or constant(x) is not None for x in node.inputs[1:])
    return node.op_type in _SELECTIONS and has_constants


def _is_curve(node: ir.Node) -> bool:
    """Whether the node applies one function to each value of one tensor, such as the product in `x·sigmoid(x)`."""
    if node.op_type not in _ARITHMETIC:
        return node.op_type in _CURVES
    computed = [value for value in node.inputs if value is not None and constant(value) is None]
    if node.op_type == "Mul" and len(computed) == 2:
        gates = (value.producer() for value in computed)
        return any(gate and gate.op_type in _SQUASHES and gate.inputs[0] in computed for gate in gates)
    return len(computed) == 1 and all(array is None or array.size == 1 for array in map(constant, node.inputs))
