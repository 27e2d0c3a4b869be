"""Float32 convolutions, read as layers whose neurons are filters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import constant, layer_name
from mamdeploy.ops import Layer
from mamdeploy.ops.fully_connected import all_finite
from mamdeploy.ops.int8_reading import data_input, read_window
from mamdeploy.ops.windows import Window


@dataclass(frozen=True)
class Convolution:
    name: str
    layer: Layer
    window: Window
    group: int
    is_1d: bool


def find_convolutions(model: ir.Model) -> dict[ir.Node, Convolution | str]:
    """Each convolution, or why it has no int8 form."""
    nodes = (node for node in model.graph.all_nodes() if not node.domain and node.op_type in ("Conv", "ConvTranspose"))
    return {node: _read(node) if node.graph is model.graph else "inside an If or a Loop" for node in nodes}


def convolution_name(node: ir.Node) -> str:
    return layer_name(data_input(node, 1), node)


def _read(node: ir.Node) -> Convolution | str:
    if node.op_type != "Conv":
        return "a transposed convolution has no int8 form"
    weight, *biases = (constant(value) for value in node.inputs[1:] if value is not None)
    if weight is None or any(bias is None for bias in biases):
        return "its weights are not float32 constants"
    if weight.dtype != np.float32:
        return f"its weights are {weight.dtype}"
    bias = next((bias for bias in biases if bias is not None), np.zeros(len(weight), np.float32))
    if not (weight.size and all_finite(weight) and all_finite(bias)):
        return "its weights are empty, or hold NaN or infinity"
    window = read_window(node, weight.shape[2:])
    if isinstance(window, str):
        return window
    layer = Layer("gemm", weight.reshape(len(weight), -1), bias)
    return Convolution(convolution_name(node), layer, window, node.attributes.get_int("group", 1), weight.ndim == 3)
