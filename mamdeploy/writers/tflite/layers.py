"""Fully connected layers: MAM and Gemm, dense and sparse.

An int8 MAM or sparse layer multiplies whole numbers in float32. That is exact, where an int8 MUL would round each
product.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops import Layer, SparseMatrix
from mamdeploy.ops.fully_connected import accumulator_reach
from mamdeploy.writers.tflite import integers, linear
from mamdeploy.writers.tflite.graph import Graph, Scaling, Value, chunk_bytes, chunks
from mamdeploy.writers.tflite.schema import NONE, RELU

_REDUCTIONS = {"mam": ("REDUCE_MAX", "REDUCE_MIN"), "gemm": ("SUM",)}
# The ops of one more group of rows take about as long as gathering so many inputs, and as many bytes.
_GROUP_COST = 160
# Gathering is slow beside dense arithmetic, so it must at least halve the layer, and repay its ops.
_LEAST_SAVING = 2
_SPARSE_OVERHEAD_BYTES = 1024
# TFLite Micro gathers only by int32, and a CAST takes more of the file than fewer indices would save.
_FEWEST_NARROW_INDICES = 128


def fully_connected(graph: Graph, x: Value, layer: Layer, y: Scaling | None) -> Value:
    """`x` and the result may have any shape. A lone sample has no axis: TFLite Micro's kernels pay for each."""
    quantization, is_sparse = layer.quantization, _is_worth_gathering(layer)
    rows = x.size // layer.inputs
    layer = replace(layer, weight=layer.sparse() if is_sparse else layer.dense())
    activation = RELU if layer.relu else NONE
    if layer.kind == "gemm" and not is_sparse:
        x = graph.reshape(x, (rows, layer.inputs))
        if quantization:
            return linear.quantized_sums(graph, x, layer.dense(), layer.bias, None, quantization, layer.relu, y)
        return linear.weighted_sums(graph, x, layer.dense(), layer.bias, None, activation)
    x = graph.reshape(
        x, (layer.inputs,) if rows == 1 else (rows, layer.inputs) if is_sparse else (rows, 1, layer.inputs)
    )
    if quantization:
        x = integers.to_floats(graph, x, quantization.x_zero - integers.UINT8_OFFSET)
    sums = _sparse(graph, x, layer) if is_sparse else _dense_mam(graph, x, layer)
    if quantization:
        reach = accumulator_reach(layer.kind, layer.weight)
        return integers.requantize(graph, sums, reach, layer.bias, quantization, layer.relu, y)
    return graph.combine("ADD", sums, layer.bias, activation)


def _is_worth_gathering(layer: Layer) -> bool:
    size = layer.weight.dtype.itemsize
    sparse_bytes = (layer.nonzero() + layer.neurons) * (size + _index_type(layer.inputs).itemsize)
    return _LEAST_SAVING * sparse_bytes + _SPARSE_OVERHEAD_BYTES < layer.neurons * layer.inputs * size


def _index_type(count: int) -> np.dtype[np.signedinteger]:
    return next(np.dtype(kind) for kind in (np.int8, np.int16, np.int32) if count - 1 <= np.iinfo(kind).max)


def _dense_mam(graph: Graph, x: Value, layer: Layer) -> Value:
    weight, results = layer.dense(), []
    for part in chunks(layer.neurons, x.bytes + 4 * layer.inputs * (weight.dtype == np.int8)):
        products = graph.combine("MUL", x, integers.float_weights(graph, weight[part]))
        results.append([graph.reduce(kind, products, len(products.shape) - 1) for kind in _REDUCTIONS["mam"]])
    extremes = [graph.join(parts, len(parts[0].shape) - 1) for parts in zip(*results, strict=True)]
    return _max_plus_min(graph, extremes, layer, layer.starts())


def _sparse(graph: Graph, x: Value, layer: Layer) -> Value:
    """Rows of like length are padded to one, and go together. Samples are on the last axis, to be gathered at once."""
    rows, matrix = x.size // layer.inputs, layer.sparse()
    x, spread = (x, ...) if rows == 1 else (graph.transpose(x, (1, 0)), (..., None))
    order = np.argsort(-matrix.row_lengths.astype(np.int64), kind="stable")
    firsts = np.cumsum(matrix.row_lengths, dtype=np.int64) - matrix.row_lengths
    # An index, a weight in float32, and for each sample an input and a product; never all at once.
    bytes_each = 4 + 8 * rows
    results = []
    for part in _groups(np.maximum(matrix.row_lengths[order].astype(np.int64), 1), bytes_each):
        columns, weights = _padded(matrix, firsts[order[part]], matrix.row_lengths[order[part]], layer.kind == "mam")
        products = graph.combine("MUL", _gather(graph, x, columns), integers.float_weights(graph, weights[spread]))
        results.append([graph.reduce(kind, products, 0) for kind in _REDUCTIONS[layer.kind]])
    joined = [graph.join(parts, 0) for parts in zip(*results, strict=True)]
    if layer.kind == "mam":
        joined = [_max_plus_min(graph, joined, layer, [start[order][spread] for start in layer.sparse_starts()])]
    sums = _gather(graph, joined[0], np.argsort(order))
    return sums if rows == 1 else graph.transpose(sums, (1, 0))


def _groups(lengths: Array, bytes_each: int) -> Iterator[slice]:
    """Cuts falling `lengths` where padding and ops together cost least, then into chunks."""
    edges = np.append(np.flatnonzero(np.diff(lengths, prepend=0)), len(lengths))
    costs, ends = np.zeros(len(edges), np.int64), np.zeros(len(edges), np.int64)
    for first in reversed(range(len(edges) - 1)):
        options = costs[first + 1 :] + (edges[first + 1 :] - edges[first]) * lengths[edges[first]] + _GROUP_COST
        costs[first], ends[first] = options.min(), first + 1 + options.argmin()
    most_bytes, first = chunk_bytes(int(costs[0]) * bytes_each), 0
    while first < len(edges) - 1:
        start, first = int(edges[first]), int(ends[first])
        for part in chunks(int(edges[first]) - start, int(lengths[start]) * bytes_each, most_bytes):
            yield slice(start + part.start, start + part.stop)


def _padded(matrix: SparseMatrix, firsts: Array, lengths: Array, repeat: bool) -> tuple[Array, Array]:
    """Columns and weights, `[longest, rows]`. Short rows repeat their last weight, or go on with zeros."""
    lengths, places = lengths.astype(np.int64), np.arange(max(int(lengths.max()), 1))[:, None]
    stored = np.broadcast_to((0 if repeat else places) < lengths, (len(places), len(lengths)))
    positions = (firsts + np.minimum(places, lengths - 1))[stored]
    columns, weights = np.zeros(stored.shape, np.int32), np.zeros(stored.shape, matrix.dtype)
    columns[stored], weights[stored] = matrix.columns[positions], matrix.values[positions]
    return columns, weights


def _gather(graph: Graph, x: Value, indices: Array) -> Value:
    dtype = _index_type(x.shape[0]).name if indices.size >= _FEWEST_NARROW_INDICES else "int32"
    positions = graph.cast(graph.constant(indices, dtype), "int32")
    return graph.apply("GATHER", x, positions, shape=indices.shape + x.shape[1:])


def _max_plus_min(graph: Graph, extremes: Sequence[Value], layer: Layer, starts: Sequence[Array]) -> Value:
    neutrals = replace(layer, max_start=None, min_start=None).starts()
    high, low = (
        extreme if (start == neutral[0]).all() else graph.combine(kind, extreme, start)
        for kind, extreme, start, neutral in zip(("MAXIMUM", "MINIMUM"), extremes, starts, neutrals, strict=True)
    )
    return graph.combine("ADD", high, low)
