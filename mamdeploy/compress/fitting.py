"""Closed-form fits of one layer to target outputs. A weight that is 0 stays 0.

Each is ridge regression on the change, so where the samples say nothing the weights stay as they were.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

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
_MOST_GEMM_WEIGHTS = 1 << 26
_MOST_GEMM_WORK = 1 << 36
_MOST_MAM_PRODUCTS = 1 << 28
# A MAM neuron's few frequent winners carry its output, and so small a system is solved on one thread.
_MOST_MAM_UNKNOWNS = 64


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
    if layer.inputs > _MOST_GEMM_INPUTS or layer.neurons * layer.inputs > _MOST_GEMM_WEIGHTS:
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
    matrix, bias = layer.sparse(), layer.bias.copy()
    values, inputs = matrix.values.copy(), np.ascontiguousarray(x.T)
    penalty = _MAM_RIDGE * (float(np.square(x).mean()) or 1.0)
    high, low = replace(layer, weight=matrix).sparse_starts()
    ends = np.cumsum(matrix.row_lengths, dtype=np.int64)
    for index in np.flatnonzero(matrix.row_lengths):
        stored = slice(ends[index] - matrix.row_lengths[index], ends[index])
        own = np.ascontiguousarray(inputs[matrix.columns[stored]].T)
        neuron = _MamNeuron(
            own, target[:, index], matrix.values[stored], (high[index], low[index]), layer.relu, penalty
        )
        for _ in range(_MAM_ROUNDS):
            weights, offset = neuron.improve(values[stored], bias[index])
            # Once nothing moves, as in a neuron that never passes its ReLU, another round would repeat this one.
            if np.float32(offset) == bias[index] and np.array_equal(weights, values[stored]):
                break
            values[stored], bias[index] = weights, offset
    return replace(layer, weight=replace(matrix, values=values), bias=bias)


@dataclass(frozen=True)
class _MamNeuron:
    # [rows, kept weights]
    x: Array
    target: Array
    old_weights: Array
    starts: tuple[float, float]
    relu: bool
    penalty: float

    def improve(self, weights: Array, bias: float) -> tuple[Array, float]:
        """One Gauss-Newton step: given each row's two winners, the neuron is linear in its weights and bias."""
        products, rows = self.x * weights, np.arange(len(self.x))
        winners = np.stack([products.argmax(axis=1), products.argmin(axis=1)])
        best = products[rows, winners]
        extremes = np.stack([np.maximum(best[0], self.starts[0]), np.minimum(best[1], self.starts[1])])
        output = extremes.sum(axis=0) + bias
        visible = (output > 0) | (self.target > 0) | (not self.relu)
        slopes = self.x[rows, winners].astype(np.float64) * (best == extremes) * visible

        influence = np.bincount(winners.ravel(), np.square(slopes).ravel(), len(weights))
        free = np.argsort(-influence, kind="stable")[:_MOST_MAM_UNKNOWNS]
        # The unknowns are those weights, then the bias; one more slot takes the other weights, and is dropped.
        count, size = len(free), len(free) + 2
        slot_of = np.full(len(weights), count + 1)
        slot_of[free] = np.arange(count)
        slots, slopes = np.vstack([slot_of[winners], np.full(len(rows), count)]), np.vstack([slopes, visible])
        gram = np.bincount((slots[:, None] * size + slots).ravel(), (slopes[:, None] * slopes).ravel(), size * size)
        moments = np.bincount(slots.ravel(), (slopes * (self.target - output)).ravel(), size)[:-1]
        ridge, moved = np.append(np.full(count, self.penalty), 1), np.append((weights - self.old_weights)[free], 0)
        step = np.linalg.solve(gram.reshape(size, size)[:-1, :-1] + np.diag(ridge), moments - ridge * moved)
        improved = weights.copy()
        improved[free] += step[:-1]
        return improved, bias + step[-1]
