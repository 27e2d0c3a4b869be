"""Reading and editing nodes, for the passes of this package. Edits leave name clashes to `graph.tidy`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import onnx_ir as ir

from mamdeploy.graph import free_name


def standard_op(node: ir.Node) -> str:
    """The node's op, or "" if it belongs to another domain and so may mean anything."""
    return "" if node.domain else node.op_type


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def integer(node: ir.Node, attribute: str, default: int) -> int:
    return int(node.attributes.get_int(attribute, default))


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    graphs: list[ir.Graph] = []
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            graphs.append(attribute.as_graph())
        elif attribute.type == ir.AttributeType.GRAPHS:
            graphs.extend(attribute.as_graphs())
    return graphs


def remove(node: ir.Node) -> None:
    assert node.graph is not None
    node.graph.remove(node, safe=True)


def replace_with_constant(
    model: ir.Model, old: ir.Value, tensor: ir.TensorProtocol, name: str | None = None
) -> ir.Value:
    """Make everything that reads `old` read a new initializer of the main graph."""
    name = name or (f"{old.name}_value" if old.is_graph_output() else old.name) or "constant"
    tensor.name = free_name(model.graph, name)
    new = ir.val(tensor.name, tensor.dtype, ir.Shape(tensor.shape.numpy()), const_value=tensor)
    model.graph.register_initializer(new)
    source = new
    if old.is_graph_output():
        # A graph cannot return a value of an outer graph, and an output must keep its name.
        assert old.graph is not None
        source = ir.Value(name=old.name, type=old.type, shape=old.shape, doc_string=old.doc_string)
        old.graph.append(ir.node("Identity", [new], outputs=[source]))
    for reader, index in old.uses():
        reader.replace_input_with(index, new)
    old.replace_all_uses_with(source, replace_graph_outputs=True)
    return new


@contextmanager
def interface_kept(model: ir.Model) -> Iterator[None]:
    """Give the outputs their declarations back afterwards, even where inference knows better."""
    declared = [(value.type, value.shape, value.doc_string) for value in model.graph.outputs]
    yield
    for value, (declared_type, shape, doc_string) in zip(model.graph.outputs, declared, strict=True):
        value.type, value.shape, value.doc_string = declared_type or value.type, shape, doc_string
