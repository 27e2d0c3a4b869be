"""The nodes of a graph whose output jumps, or stands still, while their input moves a little or not at all."""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import constant

_BINARY = (ops.SIGN, ops.BINARY_GEMM, ops.BINARY_CONV, ops.BINARY_MAX_POOL)
_QUANTIZING = {
    *("Ceil", "Floor", "Round", "Sign", "QuantizeLinear"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
}
_CHOOSING = {"ArgMax", "ArgMin", "DynamicQuantizeLinear", "Hardmax", "TopK"}
_SATURATING = {"Clip", "HardSigmoid", "Sigmoid", "Softmax", "Tanh"}
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_LAYERS = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}


def is_binary(node: ir.Node | None) -> bool:
    return node is not None and any(op.matches(node) for op in _BINARY)


def is_random(node: ir.Node) -> bool:
    if node.op_type == "Dropout" and not node.domain and len(node.inputs) > 2 and node.inputs[2]:
        training = constant(node.inputs[2])
        return training is None or bool(training.any())
    return node.op_type in _RANDOM and not node.domain


def quantizes(node: ir.Node) -> bool:
    """Whether the node puts real numbers on fixed levels."""
    if is_binary(node):
        return node.outputs[0].dtype == ir.DataType.INT8 or ops.SIGN.matches(node)
    if node.domain or not node.inputs or not _is_float(node.inputs[0]) or _quantizes_weights(node):
        return False
    return node.op_type in _QUANTIZING or (node.op_type == "Cast" and not _is_float(node.outputs[0]))


def after_last_layer(graph: ir.Graph) -> set[ir.Node]:
    last: set[ir.Node] = set()
    for node in reversed(graph):
        is_read_last = any(value.is_graph_output() or last.intersection(value.consumers()) for value in node.outputs)
        if is_read_last and not node.domain and node.op_type not in _LAYERS:
            last.add(node)
    return last


def hides_errors(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that quantise or choose, and those that saturate after the last layer."""
    last = after_last_layer(graph)
    return [
        node
        for node in graph
        if is_binary(node)
        or quantizes(node)
        or (not node.domain and node.op_type in _CHOOSING)
        or (node in last and node.op_type in _SATURATING)
    ]


def _quantizes_weights(node: ir.Node) -> bool:
    return node.op_type == "QuantizeLinear" and constant(node.inputs[0]) is not None


def _is_float(value: ir.Value | None) -> bool:
    return value is not None and value.dtype is not None and value.dtype.is_floating_point()
