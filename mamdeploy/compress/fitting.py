"""Closed-form fits of one layer to target outputs. A weight that is 0 stays 0.

Each is ridge regression on the change, so where the samples say nothing the weights stay as they were.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops import Layer

# The penalty on a change, as the number of average rows that speak for the old weight.
_GEMM_RIDGES = (3.0, 100.0)
_MAM_RIDGE = 1.0
# Changing a MAM neuron's weights changes who wins, so its fit is repeated.
_MAM_ROUNDS = 3
# Beyond these, a refit takes more than seconds and only the bias is corrected.
_MOST_GEMM_INPUTS = 4096
_MOST_GEMM_WORK = 1 << 36
_MOST_MAM_PRODUCTS = 1 << 28
_LONGEST_MAM_ROW = 256


def residuals(layer: Layer, output: Array, target: Array) -> Array:
    """What is missing from `output`; both are before the ReLU, which hides any difference below 0."""
    return np.asarray(np.maximum(target, 0) - np.maximum(output, 0) if layer.relu else target - output)


def correct_bias(layer: Layer, output: Array, target: Array) -> Layer:
    visible = (output > 0) | (target > 0) if layer.relu else np.ones(output.shape, bool)
    shift = ((target - output) * visible).sum(axis=0, dtype=np.float64) / (visible.sum(axis=0) + 1)
    return replace(layer, bias=(layer.bias + shift).astype(np.float32))


def refits(layer: Layer, x: Array, output: Array, target: Array) -> Iterator[Layer]:
    """Candidates with new weights and bias; none if the layer is too large."""
    if layer.kind == "gemm":
        yield from _refit_gemm(layer, x, target - output)
    elif layer.nonzero() * len(x) <= _MOST_MAM_PRODUCTS:
        yield _refit_mam(layer, x, target)


def _refit_gemm(layer: Layer, x: Array, missing: Array) -> Iterator[Layer]:
    if layer.inputs > _MOST_GEMM_INPUTS:
        return
    weight = layer.dense()
    # Neurons with the same inputs share a solve; in an unpruned layer that is all of them.
    groups: dict[bytes, list[int]] = {}
    for neuron, row in enumerate(weight):
        groups.setdefault(np.packbits(row != 0).tobytes(), []).append(neuron)
    supports = [(np.flatnonzero(weight[neurons[0]]), np.array(neurons)) for neurons in groups.values()]
    if sum(len(columns) ** 3 for columns, _ in supports) > _MOST_GEMM_WORK:
        return
    mean = x.mean(axis=0, dtype=np.float64)
    centred = x - mean
    gram, moments = centred.T @ centred, centred.T @ missing
    variance = np.trace(gram) / centred.size or 1.0
    for ridge in _GEMM_RIDGES:
        change = np.zeros(weight.shape)
        for columns, neurons in supports:
            system = gram[np.ix_(columns, columns)] + ridge * variance * np.eye(len(columns))
            change[np.ix_(neurons, columns)] = np.linalg.solve(system, moments[np.ix_(columns, neurons)]).T
        bias = layer.bias + missing.mean(axis=0, dtype=np.float64) - change @ mean
        yield replace(layer, weight=(weight + change).astype(np.float32), bias=bias.astype(np.float32))


def _refit_mam(layer: Layer, x: Array, target: Array) -> Layer:
    """Given the winners of each row of `x`, a MAM neuron is linear in its weights."""
    matrix, bias = layer.sparse(), layer.bias.copy()
    values, inputs, targets = matrix.values.copy(), np.ascontiguousarray(x.T), np.ascontiguousarray(target.T)
    high, low = layer.starts()
    penalty = _MAM_RIDGE * (float(np.square(x).mean()) or 1.0)
    ends = np.cumsum(matrix.row_lengths, dtype=np.int64)
    for neuron, length in enumerate(map(int, matrix.row_lengths)):
        if length > _LONGEST_MAM_ROW:
            continue
        stored = slice(ends[neuron] - length, ends[neuron])
        own, wanted, old = inputs[matrix.columns[stored]], targets[neuron], matrix.values[stored]
        floor, ceiling = high[neuron], low[neuron]
        if length < layer.inputs:
            floor, ceiling = max(floor, 0), min(ceiling, 0)
        for _ in range(_MAM_ROUNDS):
            products = own * values[stored, None]
            highest, lowest = products.max(axis=0, initial=floor), products.min(axis=0, initial=ceiling)
            output = highest + lowest + bias[neuron]
            visible = (output > 0) | (wanted > 0) | (not layer.relu)
            wins = (products == highest).astype(np.float32) + (products == lowest)
            slopes = np.vstack([own * wins, np.ones_like(wanted)], dtype=np.float64) * visible
            ridge, moved = np.append(np.full(length, penalty), 1), np.append(values[stored] - old, 0)
            step = np.linalg.solve(slopes @ slopes.T + np.diag(ridge), slopes @ (wanted - output) - ridge * moved)
            values[stored] += step[:-1]
            bias[neuron] += step[-1]
    return replace(layer, weight=replace(matrix, values=values), bias=bias)
