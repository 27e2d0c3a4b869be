"""The static cost model that chooses how each layer's weights are stored in an ONNX file."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array, dims, tidy
from mamdeploy.ops.dynamic import could_overflow
from mamdeploy.ops.dynamic_layers import DynamicLayer, find_dynamic_layers, store_dynamic_layer
from mamdeploy.ops.sparse import MOST_INPUTS, index_type, most_expanded

# A sparse kernel's time for a kept weight, and for an input or a neuron, in units of the dense kernel's time for
# a weight. A file does not know its batch or CPU, so these leave room beyond what tools/benchmark_sparse.py shows.
_COST_OF_KEPT = {"mam": 9, "gemm": 8}
# The dense int8 Gemm is twice as fast as the float32 one.
_COST_OF_KEPT_IN_INT8_GEMM = 17
_COST_OF_EDGE = 16
# A dynamically quantised layer pays for a whole block of rows, however few it gets.
_COSTS_IN_DYNAMIC_GEMM = 24, 128
# On a sequence every call has many rows, which share each kept weight. This holds for float32 and dynamic Gemms.
_COSTS_ON_SEQUENCES = 3, _COST_OF_EDGE
_SHORTEST_SEQUENCE = 32
# For one sample, the rows that share a vector with the longest are padded to its length.
_PADDED_ROWS = 8
# What a layer must save to repay the nodes and the function that expand it.
_OVERHEAD_BYTES = 1024


def choose_storage(model: ir.Model) -> None:
    """Store each layer in the fastest way and, where speed is equal, in the smallest. Nothing is lost."""
    for placed in ops.find_layers(model):
        layer = placed.layer
        storage: ops.Storage = "dense"
        if _is_smaller_sparse(layer.weight, layer.nonzero()):
            layer = replace(layer, weight=layer.sparse())
            storage = _sparse_storage(layer, placed.shares_weights(), _is_sequence(model, placed.x))
        if storage != placed.storage:
            ops.replace_layer(model, placed, layer, storage)
    dynamic = find_dynamic_layers(model)
    for quantized in dynamic:
        if (storage := dynamic_storage(model, quantized)) != quantized.storage:
            store_dynamic_layer(model, quantized, quantized.centred(), storage)
    if dynamic:
        tidy(model)


def dynamic_storage(model: ir.Model, layer: DynamicLayer) -> ops.Storage:
    """What `choose_storage` gives a dynamically quantised layer."""
    (neurons, inputs), kept = layer.weight.shape, layer.nonzero()
    if layer.storage == "sparse" or not _is_smaller_sparse(layer.weight, kept):
        return layer.storage
    each, edge = _COSTS_ON_SEQUENCES if _is_sequence(model, layer.x) else _COSTS_IN_DYNAMIC_GEMM
    is_faster = each * kept + edge * (inputs + neurons) < neurons * inputs
    # Verification must hand the layer its source's input, which it cannot do inside an If or a Loop.
    if is_faster and layer.nodes[0].graph is model.graph and not could_overflow(layer.centred()):
        return "sparse"
    can_expand = layer.zero.dtype == np.int8 and not layer.zero.any() and not layer.shares_weights()
    return "expanded" if can_expand else layer.storage


def _is_sequence(model: ir.Model, x: ir.Value) -> bool:
    """Whether `x` has many rows for each sample. A decoder that is given its past reads one token at a time."""
    if any("past" in str(value.name) for value in model.graph.inputs):
        return False
    shape = dims(x)
    if shape is None:
        # Shape inference stops at onnxruntime's own ops, which its optimiser writes into transformers.
        return "com.microsoft" in model.opset_imports
    rows = (size if isinstance(size, int) else _SHORTEST_SEQUENCE for size in shape[1:-1])
    return math.prod(rows) >= _SHORTEST_SEQUENCE


def _is_smaller_sparse(weight: Array | ops.SparseMatrix, kept: int) -> bool:
    neurons, inputs = map(int, weight.shape)
    if inputs > MOST_INPUTS:
        return False
    value_bytes, index_bytes = weight.dtype.itemsize, index_type(inputs - 1).itemsize
    sparse_bytes = kept * (value_bytes + index_bytes) + neurons * index_bytes
    return neurons * inputs * value_bytes - sparse_bytes > _OVERHEAD_BYTES


def _sparse_storage(layer: ops.Layer, shares_weights: bool, on_sequences: bool) -> ops.Storage:
    weights = layer.neurons * layer.inputs
    if _sparse_cost(layer, on_sequences) < weights or weights > most_expanded(layer.nonzero()):
        return "sparse"
    return "dense" if shares_weights else "expanded"


def _sparse_cost(layer: ops.Layer, on_sequences: bool) -> int:
    if on_sequences and layer.kind == "gemm" and not layer.quantization:
        each, edge = _COSTS_ON_SEQUENCES
        return each * layer.nonzero() + edge * (layer.inputs + layer.neurons)
    lengths = layer.sparse().row_lengths
    each = _COST_OF_KEPT_IN_INT8_GEMM if layer.quantization and layer.kind == "gemm" else _COST_OF_KEPT[layer.kind]
    visited = max(int(lengths.sum()), _PADDED_ROWS * int(lengths.max()))
    return each * visited + _COST_OF_EDGE * (layer.inputs + layer.neurons)
