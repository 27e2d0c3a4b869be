"""The static cost model that chooses how each layer's weights are stored in an ONNX file."""

from __future__ import annotations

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
        storage = _best_storage(placed)
        if storage != placed.storage:
            ops.replace_layer(model, placed, placed.layer, storage)


def _best_storage(placed: ops.PlacedLayer) -> ops.Storage:
    layer = placed.layer
    weights, kept = layer.neurons * layer.inputs, layer.nonzero()
    if layer.inputs > MOST_INPUTS:
        return "dense"
    value_bytes, index_bytes = layer.weight.dtype.itemsize, index_type(layer.inputs - 1).itemsize
    saved_bytes = weights * value_bytes - kept * (value_bytes + index_bytes) - layer.neurons * index_bytes
    if saved_bytes <= _OVERHEAD_BYTES:
        return "dense"
    if _sparse_cost(layer) < weights or weights > most_expanded(kept):
        return "sparse"
    return "dense" if placed.shares_weights() else "expanded"


def _sparse_cost(layer: ops.Layer) -> int:
    lengths = layer.sparse().row_lengths
    each = _COST_OF_KEPT_IN_INT8_GEMM if layer.quantization and layer.kind == "gemm" else _COST_OF_KEPT[layer.kind]
    visited = max(int(lengths.sum()), _PADDED_ROWS * int(lengths.max()))
    return each * visited + _COST_OF_EDGE * (layer.inputs + layer.neurons)
