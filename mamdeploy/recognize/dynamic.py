"""Dynamically quantised layers. They keep their nodes until `choose_storage` finds that a sparse op is faster."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import constant, node_name
from mamdeploy.ops.dynamic import could_overflow
from mamdeploy.ops.dynamic_layers import ZERO_INPUTS, DynamicLayer, find_dynamic_layers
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


def note_unpacked_layers(model: ir.Model) -> list[Skipped]:
    """List the layers that `choose_storage` left dense, though most of their weights are pruned."""
    return [
        Skipped(layer.name, f"most of its weights are pruned, but it stays dense: {_why_dense(layer)}")
        for layer in find_dynamic_layers(model)
        # `note_dynamic_layers` lists those in subgraphs.
        if layer.storage == "dense"
        and layer.nodes[0].graph is model.graph
        and 2 * layer.nonzero() < math.prod(layer.weight.shape)
    ]


def _why_dense(layer: DynamicLayer) -> str:
    if layer.zero.dtype == np.uint8 or layer.zero.any():
        obstacle = "only int8 weights with zero points of 0 (onnxruntime's QInt8) can be expanded on loading"
    elif layer.shares_weights():
        obstacle = "another node needs the same matrix"
    else:
        return "sparse weights would save next to nothing"
    kernel = "could overflow" if could_overflow(layer.centred()) else "would gain nothing"
    return f"the sparse kernel {kernel}, and {obstacle}"
