"""Small helpers over `onnx_ir`, the one graph type that flows through every stage."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
from onnx_ir.passes import common as passes

from mamdeploy.errors import ModelError

Array: TypeAlias = npt.NDArray[Any]
# A known size, the name of a dynamic axis, or None for an axis that has neither.
Dim: TypeAlias = int | str | None

# The lowest pair that has the bitwise ops and that every runtime reads.
BASE_OPSET = 18
BASE_IR_VERSION = 8


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a model."""

    name: str
    dtype: str
    shape: tuple[Dim, ...] | None

    @classmethod
    def of(cls, value: ir.Value) -> TensorSpec:
        if value.dtype is None or not isinstance(value.type, ir.TensorType):
            raise ModelError(f"{value.name!r} is not a tensor; only tensors can be inputs and outputs")
        return cls(value.name or "", value.dtype.numpy().name, dims(value))

    @property
    def fixed_batch(self) -> int | None:
        return self.shape[0] if self.shape and isinstance(self.shape[0], int) else None

    @property
    def has_sample_axis(self) -> bool:
        """Axis 0 counts samples, except in a scalar or a plain vector of fixed length."""
        return self.shape is None or len(self.shape) > 1 or (len(self.shape) == 1 and self.fixed_batch is None)


def first_axis_recurs(inputs: Sequence[TensorSpec]) -> bool:
    """Whether an input's axis 0 is also a later axis, as in `[nodes, nodes]`. Then it cannot be cut into batches."""
    later = {dim for spec in inputs for dim in (spec.shape or ())[1:] if isinstance(dim, str)}
    return any(spec.shape[0] in later for spec in inputs if spec.shape)


def constant(value: ir.Value | None) -> Array | None:
    """The array behind an initializer or a Constant node, else None."""
    if value is None or value.is_graph_input():
        return None
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def free_name(graph: ir.Graph, name: str) -> str:
    """`name`, or the first variant of it that no initializer of `graph` has."""
    unique, count = name, len(graph.initializers)
    while unique in graph.initializers:
        unique, count = f"{name}_{count}", count + 1
    return unique


def add_constant(graph: ir.Graph, name: str, array: npt.ArrayLike) -> ir.Value:
    """Register `array` as an initializer, under `name` or the first free variant of it."""
    unique = free_name(graph, name)
    tensor = ir.tensor(np.asarray(array, order="C"), name=unique)
    value = ir.val(unique, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
    graph.register_initializer(value)
    return value


def insert_node(
    anchor: ir.Node, op_type: str, inputs: Sequence[ir.Value], attributes: Mapping[str, Any] | None = None
) -> ir.Value:
    """Put a standard node with one output just before `anchor`, and return that output."""
    node = ir.node(op_type, inputs, attributes)
    anchor.prepend(node)
    return node.outputs[0]


def replace_value(old: ir.Value, new: ir.Value) -> None:
    """Make every reader of `old` read the fresh value `new`, which takes over its name, type and shape."""
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    new.name, old.name = old.name, f"{old.name}_replaced"
    new.type = old.type or new.type
    new.shape = old.shape if old.shape is not None else new.shape


def sole_reader(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that reads `value`, if it is a standard node of these types and nothing else needs the value."""
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return None
    node = next(iter(uses)).node
    return node if node.domain == "" and node.op_type in op_types else None


def tidy(model: ir.Model) -> None:
    """Drop what nothing reads and make names unique; inputs and outputs keep theirs."""
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)


def dims(value: ir.Value) -> tuple[Dim, ...] | None:
    """The shape of `value` in plain Python terms, or None where even the rank is unknown."""
    if value.shape is None:
        return None
    # Some exporters write a dynamic axis as -1.
    return tuple((dim if dim >= 0 else None) if isinstance(dim, int) else dim.value for dim in value.shape)


def format_shape(shape: Sequence[Dim] | None) -> str:
    if shape is None:
        return "[...]"
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


def node_name(node: ir.Node) -> str:
    """Its own or, since a name that `tidy` made up is in no file, its result's."""
    if node.name and not re.fullmatch(r"node(_\d+)?", node.name):
        return node.name
    return next((output.name for output in node.outputs if output.name), "")


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def describe(node: ir.Node) -> str:
    """A node as messages name it."""
    return f"{node.op_type} node {node_name(node)!r}"


def layer_name(weight: ir.Value, node: ir.Node | None = None) -> str:
    """What users call the layer that owns `weight`: `encoder.fc1.weight` belongs to `encoder.fc1`.

    Exporters number a weight that they transposed; then the name of its `node` says more. PyTorch's
    pruning leaves a weight as the product of `weight_orig` and `weight_mask`.
    """
    name = weight.name or "layer"
    if node and node.name and re.fullmatch(r"(onnx::\w+|val)_\d+\w*", name):
        return node.name.removesuffix(f"/{node.op_type}").strip("/").replace("/", ".") or name
    return re.sub(r"\.weight(_mask|_orig)?$", "", name)


def initializer_tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    tensors = (value.const_value for graph in model.graphs() for value in graph.initializers.values())
    return [tensor for tensor in tensors if tensor is not None]
