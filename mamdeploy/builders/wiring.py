"""A graph that may branch, wired node by node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import BASE_IR_VERSION, BASE_OPSET, Array, add_constant, dims, tidy
from mamdeploy.ops.fully_connected import VARIANTS

_SPARSE_MAM = VARIANTS["SparseMAM"]


class Wiring:
    """From `input` to `output`. Every tensor between them is `[batch, width]`."""

    def __init__(self, inputs: int) -> None:
        self.input = ir.val("input", ir.DataType.FLOAT, ["batch", inputs])
        self.graph = ir.Graph([self.input], [], nodes=[], opset_imports={"": BASE_OPSET}, name="network")

    def append(self, node: ir.Node) -> ir.Value:
        node.outputs[0].name = f"{node.name}.output"
        self.graph.append(node)
        return node.outputs[0]

    def standard(
        self, op_type: str, name: str, inputs: Sequence[ir.Value | Array], width: int | None = None, **attributes: Any
    ) -> ir.Value:
        """A float32 result, as wide as the first input unless `width` is given. Arrays become constants."""
        values = [x if isinstance(x, ir.Value) else add_constant(self.graph, f"{name}.weight", x) for x in inputs]
        node = ir.node(op_type, values, attributes, name=name)
        node.outputs[0].dtype = ir.DataType.FLOAT
        node.outputs[0].shape = ir.Shape(["batch", width or (dims(values[0]) or ())[-1]])
        return self.append(node)

    def mam_relu(self, name: str, x: ir.Value, weight: ops.SparseMatrix, bias: Array) -> ir.Value:
        """Starting values of 0 make a full row act as a pruned one, so that a lone weight never counts twice."""
        zero = np.zeros(1, np.float32)
        layer = ops.Layer("mam", weight, bias.astype(np.float32), zero, zero, relu=True)
        arrays, attributes = _SPARSE_MAM.store(layer)
        stored = _SPARSE_MAM.store_weights(layer) | arrays
        constants = [add_constant(self.graph, f"{name}.{role}", array) for role, array in stored.items()]
        return self.append(_SPARSE_MAM.op.node([x, *constants], name, **attributes))

    def build(self) -> onnx.ModelProto:
        return finished(self.graph, "output")


def finished(graph: ir.Graph, output_name: str) -> onnx.ModelProto:
    """The model that gives the last node's result. `graph` becomes part of it."""
    graph.outputs.append(graph[-1].outputs[0])
    graph.outputs[0].name = output_name
    ir_version = BASE_IR_VERSION if graph.opset_imports[""] == BASE_OPSET else 9
    model = ir.Model(graph, ir_version=ir_version, producer_name="mamdeploy")
    ops.fuse_relus(model)
    tidy(model)
    ops.attach_bodies(model)
    return ir.serde.serialize_model(model)
