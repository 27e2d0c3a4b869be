"""Traces a value back through reshapes, transposes, repeats and negations to the tensor that it shows.

Two spellings of one operand thereby become equal. The trace ends where a layout cannot be followed.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from mamdeploy.graph import constant
from mamdeploy.recognize.editing import operands, standard_op
from mamdeploy.recognize.layouts import REARRANGEMENTS, Index, Layout, Run, extent, padded, rearranged, whole
from mamdeploy.recognize.shapes import Shapes
from mamdeploy.recognize.sizes import Shape, Size, quotient

_REPEATS = ("Expand", "Tile")
# Keeps the time linear when many layers hang on one long chain.
_LONGEST_TRACE = 32


@dataclass(frozen=True)
class View:
    base: ir.Value
    base_shape: Shape
    layout: Layout
    sign: int = 1


def negated_operand(node: ir.Node) -> ir.Value | None:
    """`x`, if the node computes `-x` in any of the usual ways."""
    op, inputs = standard_op(node), operands(node)
    if op == "Neg":
        return inputs[0]
    # Op: the places where a constant may stand, and the value that it must have.
    places, number = {"Mul": ((0, 1), -1), "Div": ((1,), -1), "Sub": ((0,), 0)}.get(op, ((), 0))
    for place in places:
        tensor = inputs[place].const_value
        if tensor is not None and tensor.size == 1 and constant(inputs[place]) == number:
            return inputs[1 - place]
    return None


def trace(value: ir.Value, shapes: Shapes, stops: Container[ir.Value], assumed: Mapping[Size, int]) -> View | None:
    """`value` as a view, not looking behind `stops`, with the `assumed` numbers for some dynamic sizes."""

    def shape_of(value: ir.Value) -> Shape:
        return tuple(assumed.get(size, size) for size in shapes[value] or ())

    def can_be_base(value: ir.Value) -> bool:
        shape = shapes[value]
        return shape is not None and 0 not in shape and all(size in shape for size in assumed)

    if not can_be_base(value):
        return None
    chain: list[ir.Node] = []
    while value not in stops and len(chain) < _LONGEST_TRACE and (node := value.producer()) is not None:
        moves = standard_op(node) in (*REARRANGEMENTS, *_REPEATS)
        source = node.inputs[0] if moves else negated_operand(node)
        if source is None or not can_be_base(source):
            break
        chain.append(node)
        value = source
    view = _whole(value, shape_of(value))
    for node in reversed(chain):
        shape = shape_of(node.outputs[0])
        view = _follow(view, node, shape) or _whole(node.outputs[0], shape)
    return view


def _whole(value: ir.Value, shape: Shape) -> View:
    return View(value, shape, whole(shape))


def _follow(view: View, node: ir.Node, shape: Shape) -> View | None:
    if node.op_type in REARRANGEMENTS:
        layout = rearranged(view.layout, node, shape)
        return None if layout is None else replace(view, layout=layout)
    if len(view.layout) > len(shape):
        return None
    axes = []
    for axis, size in zip(padded(view.layout, len(shape)), shape, strict=True):
        copies = quotient(size, extent(axis))
        if copies is None:
            return None
        axes.append(axis if copies == 1 else (Run(Index.COPY, copies), *axis))
    return replace(view, layout=tuple(axes), sign=view.sign if node.op_type in _REPEATS else -view.sign)
