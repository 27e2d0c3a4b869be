"""Infers types and shapes node by node, following dynamic sizes through the graph's own shape arithmetic.

Weights are never serialised. Only the main graph's inputs are believed: where inference fails, as after a
foreign node, a declared shape counts for its rank alone, since exporters and editors leave stale ones behind.
Refuses standard nodes that break their schema, and inconsistent nodes of ours.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.errors import ModelError
from mamdeploy.graph import Array, Dim, constant, describe, dims
from mamdeploy.recognize.editing import integer, operand, operands, standard_op, subgraphs
from mamdeploy.recognize.evaluating import MOVES, evaluate
from mamdeploy.recognize.sizes import Dynamic, Shape, Size, product, quotient, static

# No list of sizes, axes or scales is longer than this, except the sizes that Split takes.
SMALL = 64

_Partial = Sequence[Size | None]


@functools.cache
def find_schema(op_type: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


class Shapes:
    """What is known about a model's values. Inferring a node also annotates its outputs."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._shapes: dict[ir.Value, Shape] = {}
        # Small int64 tensors as object arrays of sizes, with None for an unknown element.
        self._contents: dict[ir.Value, Array] = {}
        # For each symbol, a value and an axis that have that size.
        self.origins: list[tuple[ir.Value, int]] = []
        self._names: dict[Size, str] = {}
        self._by_label: dict[str, Size] = {}
        named: dict[Dim, Size] = {}
        for value in model.graph.inputs:
            if (declared := dims(value)) is not None and isinstance(value.type, ir.TensorType):
                self._shapes[value] = tuple(
                    self._input_size(value, axis, dim, named) for axis, dim in enumerate(declared)
                )

    @classmethod
    def of(cls, model: ir.Model) -> Shapes:
        shapes = cls(model)
        for node in shapes.walk(model.graph):
            shapes.infer(node)
        return shapes

    def walk(self, graph: ir.Graph) -> Iterator[ir.Node]:
        """The nodes in an order fit for `infer`: each after those of its subgraphs."""
        for node in list(graph):
            for body in subgraphs(node):
                for value in body.inputs:
                    self._keep_rank(value)
                yield from self.walk(body)
            yield node

    def __getitem__(self, value: ir.Value | None) -> Shape | None:
        if value is None:
            return None
        if value.const_value is not None:
            return tuple(value.const_value.shape.numpy())
        return self._shapes.get(value)

    def contents(self, value: ir.Value | None) -> Array | None:
        """The elements of a small integer or bool tensor: sizes, or None where they are unknown."""
        shape = self[value]
        if value is None or shape is None or value.dtype not in (*_SIZE_TYPES, ir.DataType.BOOL):
            return None
        if value in self._contents:
            return self._contents[value]
        known = static(shape)
        if known is None or math.prod(known) > SMALL:
            return None
        array = constant(value)
        return np.full(known, None) if array is None else array.astype(object)

    def infer(self, node: ir.Node) -> None:
        inferred: Sequence[_Partial | None] | None
        if node.domain == ops.DOMAIN and node.op_type in ops.OPS:
            inferred = [self._infer_ours(node)]
        elif (node.domain, node.op_type) == ("ai.onnx.ml", "Scaler"):
            # ONNX infers nothing for it, and it stands before every layer of a scikit-learn pipeline.
            inferred, node.outputs[0].dtype = [self[operand(node, 0)]], ir.DataType.FLOAT
        elif subgraphs(node):
            inferred = self._infer_control_flow(node)
        else:
            inferred = self._infer_by_schema(node)
            if (refined := self._infer_reshaping(node)) is not None:
                inferred = [refined]
        for index, value in enumerate(node.outputs):
            shape = inferred[index] if inferred and index < len(inferred) else None
            if shape is None:
                self._keep_rank(value)
            else:
                self._record(value, shape)
            if value in self._shapes and value.type is not None and (shape is not None or not node.domain):
                value.shape = ir.Shape(
                    [size if isinstance(size, int) else self._names.get(size) for size in self._shapes[value]]
                )
            if inferred is None:
                # No pattern follows a value without a shape, so none meets the node's faulty axes.
                self._shapes.pop(value, None)
        if node.outputs and self.contents(node.outputs[0]) is not None:
            contents = self._infer_contents(node)
            if contents is not None and contents.shape == self[node.outputs[0]]:
                self._contents[node.outputs[0]] = contents.astype(object)

    def _input_size(self, value: ir.Value, axis: int, dim: Dim, named: dict[Dim, Size]) -> Size:
        if isinstance(dim, int) and dim >= 0:
            return dim
        if not isinstance(dim, str) or dim in ("", "?", "None"):
            return self._new_symbol(value, axis)
        if dim not in named:
            named[dim] = self._new_symbol(value, axis)
            self._names[named[dim]] = dim
        return named[dim]

    def _new_symbol(self, value: ir.Value, axis: int) -> Size:
        self.origins.append((value, axis))
        return Dynamic(1, (len(self.origins) - 1,))

    def _record(self, value: ir.Value, shape: _Partial) -> None:
        self._shapes[value] = tuple(
            self._new_symbol(value, axis) if size is None else size for axis, size in enumerate(shape)
        )

    def _keep_rank(self, value: ir.Value) -> None:
        if value.shape is not None and isinstance(value.type, ir.TensorType):
            self._record(value, [None] * len(value.shape))

    def _labels(self, value: ir.Value) -> list[int | str] | None:
        """A shape in terms that inference outside this class can pass along; `_sizes` translates back."""
        shape = self[value]
        if shape is None:
            return None
        self._by_label.update({str(size): size for size in shape if isinstance(size, Dynamic)})
        return [size if isinstance(size, int) else str(size) for size in shape]

    def _sizes(self, labels: Sequence[Dim]) -> _Partial:
        return [dim if isinstance(dim, int) and dim >= 0 else self._by_label.get(str(dim)) for dim in labels]

    def _infer_ours(self, node: ir.Node) -> _Partial | None:
        op = ops.OPS[node.op_type]
        for value in node.outputs:
            if not value.is_graph_output():
                value.shape = None
        op.check(node)
        declared = {value: value.shape for value in operands(node)}
        for value in declared:
            labels = self._labels(value)
            value.shape = None if labels is None else ir.Shape(labels)
        _, shape = op.infer(node)
        for value, original in declared.items():
            value.shape = original
        return None if shape is None else self._sizes(shape)

    def _infer_control_flow(self, node: ir.Node) -> list[_Partial | None]:
        op, bodies = standard_op(node), subgraphs(node)
        if op not in ("If", "Loop", "Scan"):
            return []
        # A Loop's body returns its condition first.
        results = [list(body.outputs)[op == "Loop" :] for body in bodies]
        shapes: list[_Partial | None] = []
        for index, (output, *candidates) in enumerate(zip(node.outputs, *results, strict=False)):
            output.type = candidates[0].type or output.type
            first, other = self[candidates[0]], self[candidates[-1]]
            if op == "Loop":
                other = self[operand(node, index + 2)]
            if op == "Scan" or first is None or other is None or len(first) != len(other):
                shapes.append(None)
            else:
                shapes.append([a if a == b else None for a, b in zip(first, other, strict=True)])
        return shapes

    def _infer_by_schema(self, node: ir.Node) -> list[_Partial | None] | None:
        """None if the node does not fit its inputs."""
        imports = self._model.opset_imports
        schema = find_schema(node.op_type, imports.get(node.domain, 1), node.domain)
        if schema is None:
            return []
        inputs = {f"input {index}": value for index, value in enumerate(node.inputs) if value is not None}
        proto = onnx.NodeProto(
            op_type=node.op_type,
            domain=node.domain,
            input=["" if value is None else f"input {index}" for index, value in enumerate(node.inputs)],
            output=[f"output {index}" if value.name else "" for index, value in enumerate(node.outputs)],
            attribute=[ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values()],
        )
        data = {
            name: ir.serde.serialize_tensor(value.const_value)
            for name, value in inputs.items()
            if value.const_value is not None and _may_steer_shapes(value.const_value)
        }
        try:
            if any(value.type is None for value in inputs.values()):
                _check_signature(proto, schema)
                return []
            types = {name: self._type_proto(value) for name, value in inputs.items()}
            results = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
        except onnx.checker.ValidationError as error:
            raise ModelError(f"{describe(node)} is invalid: {str(error).splitlines()[0]}") from error
        except (onnx.shape_inference.InferenceError, ValueError):
            # Not fatal: the node may sit in a branch that never runs.
            return None
        return [self._adopt(value, results.get(name)) for value, name in zip(node.outputs, proto.output, strict=True)]

    def _type_proto(self, value: ir.Value) -> onnx.TypeProto:
        assert value.type is not None
        if isinstance(value.type, ir.TensorType):
            return onnx.helper.make_tensor_type_proto(value.type.dtype, self._labels(value))
        return ir.serde.serialize_type(value.type)

    def _adopt(self, value: ir.Value, inferred: onnx.TypeProto | None) -> _Partial | None:
        if inferred is None or inferred.WhichOneof("value") not in ("tensor_type", "sequence_type"):
            return None
        value.type = ir.serde.deserialize_type_proto_for_type(inferred) or value.type
        if not inferred.tensor_type.HasField("shape"):
            return None
        axes = inferred.tensor_type.shape.dim
        return self._sizes([dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in axes])

    def _infer_reshaping(self, node: ir.Node) -> _Partial | None:
        """The ops for which onnx gives up as soon as one size is dynamic."""
        op = standard_op(node)
        if op == "ConstantOfShape" and (sizes := self.contents(node.inputs[0])) is not None:
            return [None if isinstance(size, int) and size < 0 else size for size in sizes.flat]
        if op not in ("Flatten", "Reshape", "Expand", "Tile"):
            return None
        shape, contents = self[node.inputs[0]], self.contents(operand(node, 1))
        if op == "Flatten" and shape is not None:
            axis = integer(node, "axis", 1)
            return [product(shape[:axis]), product(shape[axis:])]
        if contents is None or contents.ndim != 1:
            return None
        if op == "Reshape":
            return _reshaped(shape, contents.tolist(), copies=not integer(node, "allowzero", 0))
        if shape is None:
            return None
        rank = max(len(shape), len(contents))
        pairs = zip([*[1] * rank, *shape][-rank:], [*[1] * rank, *contents][-rank:], strict=True)
        return [_broadcast(a, b) if op == "Expand" else _multiply(a, b) for a, b in pairs]

    def _infer_contents(self, node: ir.Node) -> Array | None:
        op = standard_op(node)
        if op in ("Shape", "Size") and (shape := self[node.inputs[0]]) is not None:
            part = shape[integer(node, "start", 0) : integer(node, "end", len(shape))]
            return np.array(part if op == "Shape" else product(shape), object)
        inputs = [self.contents(value) for value in node.inputs]
        if op in MOVES and op != "Concat":
            inputs[1:] = map(constant, node.inputs[1:])
        if not inputs or any(a is None and v is not None for a, v in zip(inputs, node.inputs, strict=True)):
            return None
        first = inputs[0]
        if op in MOVES and op != "Split":
            results = evaluate(node, inputs)
            return results[0] if results else None
        if op == "Cast" and operands(node)[0].dtype == node.outputs[0].dtype:
            return first
        if op == "Cast" and first is not None and {operands(node)[0].dtype, node.outputs[0].dtype} == _SIZE_TYPES:
            # tf2onnx computes shapes in int32.
            return None if any(isinstance(size, int) and abs(size) >= 2**31 for size in first.flat) else first
        if (
            op == "ReduceProd"
            and first is not None
            and first.ndim == 1
            and first.size
            and self[node.outputs[0]] != first.shape
        ):
            total = functools.reduce(_multiply, first.tolist())
            return np.full((1,) * integer(node, "keepdims", 1), total, object)
        if op in _ON_SIZES:
            return np.asarray(np.frompyfunc(_ON_SIZES[op], len(inputs), 1)(*inputs), object)
        return None


def _may_steer_shapes(tensor: ir.TensorProtocol) -> bool:
    return len(tensor.shape) <= 1 and tensor.size <= (SMALL**2 if tensor.dtype.is_integer() else SMALL)


def _check_signature(proto: onnx.NodeProto, schema: onnx.defs.OpSchema) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {proto.domain: schema.since_version}
    onnx.checker.check_node(proto, context)


def _reshaped(shape: Shape | None, target: list[Size | None], *, copies: bool) -> _Partial:
    for axis, size in enumerate(target):
        if size == 0 and copies:
            target[axis] = shape[axis] if shape is not None and axis < len(shape) else None
        elif isinstance(size, int) and size < 0:
            target[axis] = None
    if shape is not None and target.count(None) == 1:
        target[target.index(None)] = quotient(product(shape), product(s for s in target if s is not None))
    return target


def _broadcast(a: Size | None, b: Size | None) -> Size | None:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    return next((size for size in (a, b) if isinstance(size, int)), None)


def _multiply(a: Size | None, b: Size | None) -> Size | None:
    if a is None or b is None:
        return None
    result = product([a, b])
    return None if isinstance(result, Dynamic) and result.factor < 0 else result


def _equal(a: Size | None, b: Size | None) -> bool | None:
    if a is None or b is None:
        return None
    if a == b or static([a, b]):
        return a == b
    # Exporters compare sizes with -1 to spell `expand`.
    return False if any(isinstance(size, int) and size < 0 for size in (a, b)) else None


_SIZE_TYPES = {ir.DataType.INT32, ir.DataType.INT64}
_ON_SIZES: dict[str, Any] = {
    "Div": lambda a, b: None if a is None or b is None else quotient(a, b),
    "Equal": _equal,
    "Mul": _multiply,
    "Where": lambda condition, a, b: None if condition is None else a if condition else b,
}
