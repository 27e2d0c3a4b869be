"""One walk that infers shapes, folds shape arithmetic, and removes Identity and duplicate nodes.

Random nodes, nodes with subgraphs and nodes of other domains are never merged.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, add_constant, constant, replace_value
from mamdeploy.recognize.editing import (
    integer,
    operand,
    operands,
    remove,
    replace_with_constant,
    standard_op,
    subgraphs,
)
from mamdeploy.recognize.evaluating import can_evaluate, evaluate
from mamdeploy.recognize.shapes import SMALL, Shapes, find_schema
from mamdeploy.recognize.sizes import constant_target, static


def simplify(model: ir.Model) -> None:
    shapes = Shapes(model)
    seen: dict[Hashable, ir.Node] = {}
    for node in shapes.walk(model.graph):
        _resolve_cast_like(node)
        _resolve_sequence_at(model.graph, node, shapes)
        shapes.infer(node)
        if _is_identity(node):
            _remove_identity(node)
        elif (arrays := _small_results(node, shapes)) is not None:
            for value, array in zip(node.outputs, arrays, strict=True):
                replace_with_constant(model, value, ir.tensor(np.asarray(array, order="C")))
            remove(node)
        else:
            if standard_op(node) == "Reshape":
                _fix_reshape_target(model.graph, node, shapes)
            if _can_merge(node, model.opset_imports[""]):
                _merge(node, seen.setdefault(_signature(node), node))


def is_small(value: ir.Value) -> bool:
    """Whether `value` is a scalar or a list of sizes, which costs less to store than a node that makes it."""
    shape = None if value.shape is None else static(d if isinstance(d, int) else None for d in value.shape)
    limit = SMALL if value.dtype == ir.DataType.INT64 else 1
    return shape is not None and math.prod(shape) <= limit


def _resolve_cast_like(node: ir.Node) -> None:
    if standard_op(node) == "CastLike" and len(operands(node)) == 2:
        dtype = operands(node)[1].dtype
        if dtype is not None:
            node.op_type = "Cast"
            node.attributes["to"] = ir.AttrInt64("to", int(dtype))
            node.resize_inputs(1)


def _resolve_sequence_at(graph: ir.Graph, node: ir.Node, shapes: Shapes) -> None:
    """Turn a piece of a SplitToSequence, which is how PyTorch exports `chunk`, into a Slice."""
    if standard_op(node) != "SequenceAt" or len(operands(node)) != 2:
        return
    split, position = operands(node)[0].producer(), constant(node.inputs[1])
    if split is None or standard_op(split) != "SplitToSequence" or position is None or position.size != 1:
        return
    shape, lengths, axis = shapes[split.inputs[0]], constant(operand(split, 1)), integer(split, "axis", 0)
    if shape is None or lengths is None or not -len(shape) <= axis < len(shape) or not lengths.any():
        return
    size, index = shape[axis], position.item()
    if not isinstance(size, int):
        return
    bounds = [0, *np.cumsum(lengths).tolist()] if lengths.ndim else [*range(0, size, lengths.item()), size]
    pieces = list(itertools.pairwise(bounds))
    if -len(pieces) <= index < len(pieces):
        node.op_type = "Slice"
        node.resize_inputs(4)
        node.replace_input_with(0, split.inputs[0])
        for place, number in enumerate((*pieces[index], axis), start=1):
            argument = add_constant(graph, f"{node.outputs[0].name}_{place}", np.array([number], np.int64))
            node.replace_input_with(place, argument)


def _is_identity(node: ir.Node) -> bool:
    op, inputs = standard_op(node), operands(node)
    if op == "Cast":
        return inputs[0].dtype == node.attributes.get_int("to")
    if op == "Slice" and all(value.const_value is not None for value in inputs[1:]):
        starts, ends, _, steps = (constant(operand(node, index)) for index in range(1, 5))
        is_endless = ends is not None and np.all(ends == np.iinfo(np.int64).max)
        return bool(is_endless and np.all(starts == 0) and (steps is None or np.all(steps == 1)))
    return op == "Identity" or (op == "Sum" and len(inputs) == 1)


def _remove_identity(node: ir.Node) -> None:
    source, result = operands(node)[0], node.outputs[0]
    if not result.is_graph_output():
        result.replace_all_uses_with(source)
    elif source.producer() is not None and source.graph is node.graph and not source.is_graph_output():
        replace_value(result, source)
    else:
        return
    remove(node)


def _small_results(node: ir.Node, shapes: Shapes) -> list[Array] | None:
    if not node.outputs or not standard_op(node):
        return None
    contents, dtype = shapes.contents(node.outputs[0]), node.outputs[0].dtype
    if len(node.outputs) == 1 and contents is not None and dtype is not None and static(contents.flat):
        return [contents.astype(dtype.numpy())]
    is_constant = all(value.const_value is not None for value in operands(node))
    if is_constant and can_evaluate(node) and all(map(is_small, node.outputs)):
        return evaluate(node, [constant(value) for value in node.inputs])
    return None


def _fix_reshape_target(graph: ir.Graph, node: ir.Node, shapes: Shapes) -> None:
    """Replace a computed target with a constant, so that nothing is kept alive only for its shape."""
    data, target = operands(node)
    before, after = shapes[data], shapes[node.outputs[0]]
    if target.const_value is not None or before is None or after is None:
        return
    if (sizes := constant_target(before, after)) is not None:
        node.replace_input_with(1, add_constant(graph, f"{target.name}_fixed", np.array(sizes, np.int64)))
        node.attributes.pop("allowzero", None)


def _can_merge(node: ir.Node, opset: int) -> bool:
    schema = find_schema(standard_op(node), opset)
    # Every random op takes a seed.
    return schema is not None and "seed" not in schema.attributes and not subgraphs(node)


def _signature(node: ir.Node) -> Hashable:
    attributes = sorted(ir.serde.serialize_attribute(a).SerializeToString() for a in node.attributes.values())
    inputs = [
        (value.dtype, str(value.shape), value.const_value.tobytes())
        if value is not None and value.const_value is not None and is_small(value) and not _is_text(value)
        else value
        for value in node.inputs
    ]
    outputs = [bool(value.name) for value in node.outputs]
    return id(node.graph), node.op_type, tuple(attributes), tuple(inputs), tuple(outputs)


def _is_text(value: ir.Value) -> bool:
    return value.dtype == ir.DataType.STRING


def _merge(node: ir.Node, first: ir.Node) -> None:
    if first is not node and not any(value.is_graph_output() for value in node.outputs):
        ir.convenience.replace_all_uses_with(node.outputs, first.outputs)
        remove(node)
