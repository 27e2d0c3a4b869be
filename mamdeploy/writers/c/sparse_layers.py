"""Calls of the kernels for MAM layers, and for Gemm layers that store only the weights that are not 0."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops import Layer, SparseMatrix
from mamdeploy.ops.sparse import index_type
from mamdeploy.targets import Target
from mamdeploy.writers.c.calls import Call, Field
from mamdeploy.writers.c.layer_costs import estimate
from mamdeploy.writers.c.ranks import ranks
from mamdeploy.writers.c.requantization import Requantization, requantization
from mamdeploy.writers.plan.steps import FullyConnected, Step

# An encoding with so many more elements than the layer has weights could not be the better choice.
_MOST_GROWTH, _SMALL_LAYER = 16, 1 << 16
# As in mam_int8.c and column_mam_int8.c.
_DENSE_TILE, _SLOT_BITS = 8, 9
_COLUMN_TILES = (256, 128, 64, 32)
# Of the inputs after a ReLU or in an image, about this share is not 0.
_ACTIVE_SHARE = 0.55


def encodings(step: Step, target: Target) -> list[Call]:
    if not isinstance(step, FullyConnected):
        return []
    layer = step.layer
    # Indices would double the size of such a Gemm, and make it no faster.
    if layer.kind == "gemm" and 2 * layer.nonzero() > layer.neurons * layer.inputs:
        return []
    step = replace(step, layer=replace(layer, weight=layer.sparse()))
    if layer.kind == "gemm":
        return [(_int8_gemm if layer.quantization else _float_gemm)(step, target)]
    encoders = (
        (_int8_mam_rows, _int8_mam_columns, _int8_mam_dense)
        if layer.quantization
        else (_float_mam_rows, _float_mam_dense)
    )
    return [call for encoder in encoders if (call := encoder(step, target))]


def _is_affordable(layer: Layer, elements: int) -> bool:
    return elements <= max(_SMALL_LAYER, _MOST_GROWTH * (layer.nonzero() + layer.neurons))


def _sizes(step: FullyConnected) -> dict[str, Field]:
    return {"rows": step.x.shape[0], "inputs": step.layer.inputs, "neurons": step.layer.neurons}


def _sparse_rows(matrix: SparseMatrix) -> dict[str, Field]:
    size = index_type(max(matrix.inputs - 1, int(matrix.row_lengths.max()))).itemsize
    dtype = np.dtype(f"u{size}")
    return {"lengths": matrix.row_lengths.astype(dtype), "columns": matrix.columns.astype(dtype), "index_bytes": size}


def _shared(starts: Array) -> tuple[Array, int]:
    """The rows of `starts` and the step between them, which is 0 if they are all alike."""
    return (starts[0], 0) if (starts == starts[0]).all() else (starts, starts[0].size)


def _row_counts(step: FullyConnected) -> dict[str, float]:
    """The work on sparse rows. Helium takes 8 weights at a time, but only one with 32-bit indices."""
    matrix, rows = step.layer.sparse(), step.x.shape[0]
    if step.layer.quantization is None:
        return {"input": step.x.size, "neuron": step.y.size, "weight": rows * len(matrix.values)}
    vectors = int(np.sum(-(-matrix.row_lengths.astype(np.int64) // 8)))
    if _sparse_rows(matrix)["index_bytes"] == 4:
        vectors = len(matrix.values)
    return {"neuron": step.y.size, "weight": rows * len(matrix.values), "vector": rows * vectors}


def _float_layer(step: FullyConnected) -> dict[str, Field]:
    return {"bias": step.layer.bias, **_sizes(step), "relu": int(step.layer.relu)}


def _float_starts(layer: Layer) -> dict[str, Field]:
    starts, spacing = _shared(ranks(np.stack(layer.sparse_starts(), axis=1)))
    return {"ranks": starts, "step": spacing}


def _float_gemm(step: FullyConnected, target: Target) -> Call:
    matrix = step.layer.sparse()
    fields: dict[str, Field] = {"layer": _float_layer(step), "matrix": _sparse_rows(matrix), "values": matrix.values}
    kernel = "sparse_gemm_float"
    return Call(kernel, fields, estimate(kernel, target, **_row_counts(step)), encoding="sparse rows")


def _records(step: FullyConnected, lengths: Array) -> float:
    """About how often a product beats those before it, in random order."""
    return step.x.shape[0] * float(np.log1p(lengths.astype(np.float64) / 4).sum())


def _float_mam_rows(step: FullyConnected, target: Target) -> Call:
    matrix, kernel = step.layer.sparse(), "sparse_mam_float"
    fields: dict[str, Field] = {"layer": _float_layer(step), "matrix": _sparse_rows(matrix), "values": matrix.values}
    instructions = estimate(kernel, target, **_row_counts(step), record=_records(step, matrix.row_lengths))
    return Call(kernel, {**fields, "starts": _float_starts(step.layer)}, instructions, encoding="sparse rows")


def _float_mam_dense(step: FullyConnected, target: Target) -> Call | None:
    layer = step.layer
    if not _is_affordable(layer, layer.neurons * layer.inputs):
        return None
    fields: dict[str, Field] = {"layer": _float_layer(step), "weights": layer.dense(), "starts": _float_starts(layer)}
    # Until a neuron has had a product of each sign, zeros take the slow way too.
    waits = layer.inputs / (1 + layer.sparse().row_lengths.astype(np.float64) / 4)
    counts = {**_row_counts(step), "weight": step.y.size * layer.inputs, "wait": step.x.shape[0] * float(waits.sum())}
    instructions = estimate("mam_float", target, **counts, record=_records(step, layer.sparse().row_lengths))
    return Call("mam_float", fields, instructions, encoding="dense")


def _output(step: FullyConnected) -> Requantization:
    layer = step.layer
    assert layer.quantization
    reach = np.abs(layer.bias.astype(np.int64))
    if layer.kind == "mam":
        reach += 1 << 16
    else:
        matrix = layer.sparse()
        reach += 255 * matrix.reduce_rows(np.add, np.abs(matrix.values.astype(np.int64)))
    return requantization(layer.quantization, step.y.dtype, layer.relu, reach)


def _x_zero(layer: Layer) -> int:
    assert layer.quantization
    return int(layer.quantization.x_zero)


def _active_share(layer: Layer) -> float:
    return 1 if _x_zero(layer) else _ACTIVE_SHARE


def _int8_instructions(kernel: str, step: FullyConnected, target: Target, **counts: float) -> int:
    return estimate(kernel, target, **counts) + _output(step).instructions(target) * step.y.size


def _int8_rows(step: FullyConnected, bias: Array) -> dict[str, Field]:
    matrix = step.layer.sparse()
    weights: dict[str, Field] = {"matrix": _sparse_rows(matrix), "values": matrix.values, "bias": bias}
    return {**weights, **_sizes(step), "output": _output(step).fields}


def _int8_gemm(step: FullyConnected, target: Target) -> Call:
    layer, matrix, kernel = step.layer, step.layer.sparse(), "sparse_gemm_int8"
    bias = layer.bias - _x_zero(layer) * matrix.reduce_rows(np.add, matrix.values, np.int64)
    instructions = _int8_instructions(kernel, step, target, **_row_counts(step))
    return Call(kernel, {"layer": _int8_rows(step, bias.astype(np.int32))}, instructions, encoding="sparse rows")


def _int8_mam_rows(step: FullyConnected, target: Target) -> Call:
    layer, kernel = step.layer, "sparse_mam_int8"
    starts, spacing = _shared(np.stack(layer.sparse_starts(), axis=1))
    fields: dict[str, Field] = {"layer": _int8_rows(step, layer.bias), "starts": starts, "start_step": spacing}
    instructions = _int8_instructions(kernel, step, target, **_row_counts(step))
    return Call(kernel, {**fields, "x_zero": _x_zero(layer)}, instructions, encoding="sparse rows")


def _int8_mam_dense(step: FullyConnected, target: Target) -> Call | None:
    layer = step.layer
    if not _is_affordable(layer, layer.neurons * layer.inputs):
        return None
    spare = ((0, -layer.neurons % _DENSE_TILE), (0, 0))

    def tiled(rows: Array) -> Array:
        return np.pad(rows, spare, "edge").reshape(-1, _DENSE_TILE, rows.shape[1]).swapaxes(1, 2)

    weights = tiled(layer.dense())
    starts, spacing = _shared(tiled(np.stack(layer.sparse_starts(), axis=1)))
    fields: dict[str, Field] = {"weights": weights, "starts": starts, "bias": layer.bias, **_sizes(step)}
    fields |= {"start_step": spacing, "x_zero": _x_zero(layer), "output": _output(step).fields}
    tiles = step.x.shape[0] * len(weights)
    counts = {"tile": tiles, "input": tiles * layer.inputs, "active": tiles * layer.inputs * _active_share(layer)}
    return Call("mam_int8", fields, _int8_instructions("mam_int8", step, target, **counts), encoding="dense")


def _int8_mam_columns(step: FullyConnected, target: Target) -> Call | None:
    layer, matrix, kernel = step.layer, step.layer.sparse(), "column_mam_int8"
    high, low = (start.astype(np.int32) for start in layer.sparse_starts())
    # A slot has 15 bits, and a magnitude 7.
    if (high < 0).any() or (low > 0).any() or (low == -1 << 15).any() or (matrix.values == -128).any():
        return None
    neurons = matrix.rows()
    tile = next((tile for tile in _COLUMN_TILES if np.bincount(neurons // tile).max(initial=0) < 1 << 16), None)
    if tile is None or not _is_affordable(layer, (tiles := -(-layer.neurons // tile)) * layer.inputs):
        return None
    lists = neurons // tile * layer.inputs + matrix.columns
    entries = np.abs(matrix.values).astype(np.int64) << _SLOT_BITS | neurons % tile * 2 | (matrix.values < 0)
    lengths = np.bincount(lists, minlength=tiles * layer.inputs).reshape(tiles, -1)
    starts, bias = (np.pad(array, (0, -layer.neurons % 4)) for array in (high | -low << 16, layer.bias))
    fields: dict[str, Field] = {
        "entries": entries[np.argsort(lists, kind="stable")].astype(np.uint16),
        "bounds": np.pad(lengths.cumsum(axis=1), ((0, 0), (1, 0))).astype(np.uint16),
        "starts": starts.astype(np.uint32) if starts.any() else None,
        "bias": bias,
        **_sizes(step),
        "tile": tile,
        "x_zero": _x_zero(layer),
        "output": _output(step).fields,
    }
    share, columns = _active_share(layer), tiles * step.x.size
    counts = {"column": columns, "weight": share * step.x.shape[0] * len(entries)}
    if _x_zero(layer):
        counts = {"signed_column": columns, "signed_weight": counts["weight"]}
    instructions = _int8_instructions(kernel, step, target, neuron=step.y.size, **counts)
    # With one tile, a row is written only when all of it has been read.
    in_place = tiles == 1 and (step.x.shape[0] == 1 or (step.y.dtype == "uint8" and layer.neurons <= layer.inputs))
    return Call(kernel, fields, instructions, 4 * min(tile, len(bias)), in_place, "sparse columns")
