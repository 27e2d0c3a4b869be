"""Removes what training code leaves around a binariser, since each piece is one more reader of the sum before it.

A straight-through estimator `x + (s - x)` becomes `s`. For `s = ±1` with the sign of `x` that is exact in float32
up to `|x| = 2^24`: the difference is exact from `|x| = 1/2`, and below that its error rounds away in the sum.
`ones_like(x)` and `bias.expand_as(x)` become the constants that they repeat.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, add_constant, tidy
from mamdeploy.recognize.binary.constants import COMPARISONS, broadcast_constant, computed_constant
from mamdeploy.recognize.binary.steps import Elementwise
from mamdeploy.recognize.editing import operands, standard_op
from mamdeploy.recognize.shapes import Shapes

_BROADCASTING_OPS = ("Add", "Div", "Max", "Min", "Mul", "Sub", "Where", *COMPARISONS)
# No spelling of a binariser has more nodes after its comparison or its last Sign.
_LONGEST_BINARIZER = 6


def remove_training_idioms(model: ir.Model, shapes: Shapes) -> None:
    for node in list(model.graph.all_nodes()):
        if standard_op(node) in _BROADCASTING_OPS and shapes[node.outputs[0]] is not None:
            _shrink_constants(model.graph, node, shapes)
            _cancel_estimator(node, shapes)
    tidy(model)


def _shrink_constants(graph: ir.Graph, node: ir.Node, shapes: Shapes) -> None:
    inputs = operands(node)
    arrays = [broadcast_constant(value) for value in inputs]
    varying = [shapes[value] for value, array in zip(inputs, arrays, strict=True) if array is None]
    if shapes[node.outputs[0]] not in varying:
        return
    for place, (value, array) in enumerate(zip(inputs, arrays, strict=True)):
        if array is not None:
            least = _without_repeats(array)
            if least.shape != shapes[value]:
                node.replace_input_with(place, add_constant(graph, f"{value.name}_once", least))


def _without_repeats(array: Array) -> Array:
    """Exporters fold an Expand of fixed size, which leaves a constant as large as the activations."""
    for axis in range(array.ndim if array.size else 0):
        first = array.take([0], axis)
        if np.broadcast_to(first, array.shape).tobytes() == array.tobytes():
            array = first
    return array


def _cancel_estimator(node: ir.Node, shapes: Shapes) -> None:
    result = node.outputs[0]
    if node.op_type != "Add" or result.is_graph_output() or result.dtype != ir.DataType.FLOAT:
        return
    for x, other in (operands(node), reversed(operands(node))):
        difference = other.producer()
        if difference and standard_op(difference) == "Sub" and difference.inputs[1] is x:
            signs = operands(difference)[0]
            if shapes[signs] == shapes[result] and _ends_a_binarizer(signs) and computed_constant(x) is None:
                result.replace_all_uses_with(signs)
                return


def _ends_a_binarizer(value: ir.Value) -> bool:
    for _ in range(_LONGEST_BINARIZER):
        node = value.producer()
        if node is None or (elementwise := Elementwise.of(node)) is None:
            return False
        if elementwise.binarizes:
            return True
        value = elementwise.x
    return False
