"""The static cost model that chooses how each layer's weights are stored in an ONNX file."""

from __future__ import annotations

from dataclasses import replace

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.ops.sparse import MOST_INPUTS, index_type, most_expanded

# A sparse kernel's time for a kept weight, and for an input or a neuron, in units of the dense kernel's time for
# a weight. A file does not know its batch or CPU, so these leave room beyond what tools/benchmark_sparse.py shows.
_COST_OF_KEPT = {"mam": 9, "gemm": 8}
# The dense int8 Gemm is twice as fast as the float32 one.
_COST_OF_KEPT_IN_INT8_GEMM = 17
_COST_OF_EDGE = 16
# For one sample, the rows that share a vector with the longest are padded to its length.
_PADDED_ROWS = 8
# What a layer must save to repay the nodes and the function that expand it.
_OVERHEAD_BYTES = 1024


def choose_storage(model: ir.Model) -> None:
    """Store each layer in the fastest way and, where speed is equal, in the smallest. Nothing is lost."""
    for placed in ops.find_layers(model):
        layer = placed.layer
        storage: ops.Storage = "dense"
        if _is_smaller_sparse(layer):
            layer = replace(layer, weight=layer.sparse())
            storage = _sparse_storage(layer, placed.shares_weights())
        if storage != placed.storage:
            ops.replace_layer(model, placed, layer, storage)


def _is_smaller_sparse(layer: ops.Layer) -> bool:
    if layer.inputs > MOST_INPUTS:
        return False
    value_bytes, index_bytes = layer.weight.dtype.itemsize, index_type(layer.inputs - 1).itemsize
    sparse_bytes = layer.nonzero() * (value_bytes + index_bytes) + layer.neurons * index_bytes
    return layer.neurons * layer.inputs * value_bytes - sparse_bytes > _OVERHEAD_BYTES


def _sparse_storage(layer: ops.Layer, shares_weights: bool) -> ops.Storage:
    weights = layer.neurons * layer.inputs
    if _sparse_cost(layer) < weights or weights > most_expanded(layer.nonzero()):
        return "sparse"
    return "dense" if shares_weights else "expanded"


def _sparse_cost(layer: ops.Layer) -> int:
    lengths = layer.sparse().row_lengths
    each = _COST_OF_KEPT_IN_INT8_GEMM if layer.quantization and layer.kind == "gemm" else _COST_OF_KEPT[layer.kind]
    visited = max(int(lengths.sum()), _PADDED_ROWS * int(lengths.max()))
    return each * visited + _COST_OF_EDGE * (layer.inputs + layer.neurons)
