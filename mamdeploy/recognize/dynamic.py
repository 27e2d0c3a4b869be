"""Dynamically quantised layers. They keep their nodes until `choose_storage` finds that a sparse op is faster."""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy.graph import constant, node_name
from mamdeploy.ops.dynamic_layers import ZERO_INPUTS, find_dynamic_layers
from mamdeploy.recognize.skipped import Skipped

_UNKNOWN = "it is not a DynamicQuantizeLinear, a product with one matrix, and a scale for each neuron"
_HIDDEN = "it is inside an If or a Loop, where its quantiser cannot be verified, so it keeps its dense kernel"


def note_dynamic_layers(model: ir.Model) -> list[Skipped]:
    """List the integer products that cannot go sparse, and type the inputs of the others."""
    layers = {layer.nodes[0]: layer for layer in find_dynamic_layers(model)}
    for layer in layers.values():
        # Inference stops at onnxruntime's own ops, and verification cuts only at typed tensors.
        layer.x.dtype = ir.DataType.FLOAT
    return [
        Skipped(node_name(node), _HIDDEN if node in layers else _UNKNOWN)
        for node in model.graph.all_nodes()
        if (node.domain, node.op_type) in ZERO_INPUTS
        and constant(node.inputs[1]) is not None
        and not (node in layers and node.graph is model.graph)
    ]
