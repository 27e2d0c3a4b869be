"""The static cost model that chooses how each layer's weights are stored in an ONNX file."""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.ops.sparse import MOST_INPUTS, index_type, most_expanded

# A sparse kernel's time for a kept weight, and for an input or a neuron, in units of the dense kernel's time for
# a weight. A file does not know its batch or CPU, so these leave room beyond what tools/benchmark_sparse.py shows.
_COST_OF_KEPT = {"mam": 9, "gemm": 8}
_COST_OF_EDGE = 16
# A function's body and an extra node, which a layer must save before it is worth storing sparsely.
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
    sparse_cost = _COST_OF_KEPT[layer.kind] * kept + _COST_OF_EDGE * (layer.inputs + layer.neurons)
    if sparse_cost < weights or weights > most_expanded(kept):
        return "sparse"
    return "dense" if placed.shares_weights() else "expanded"
