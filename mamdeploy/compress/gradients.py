"""The score `gradient`: the mean over samples of |w·∂loss/∂w|, for the layers of a model's tail.

The loss is the tail's output along a random direction for each sample, so the score says how far a weight moves the
output, and needs no labels. As with `selection`, each layer's scores are divided by their root mean square.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import Probe
from mamdeploy.compress.matrices import row_blocks
from mamdeploy.compress.scores import CACHED_ELEMENTS, FEWEST_ROWS, MOST_PRODUCTS, TIE_BREAK, Scores, winners
from mamdeploy.compress.tail import find_tail
from mamdeploy.compress.tail_rows import TailFunction, trunk_rows
from mamdeploy.data import Samples
from mamdeploy.graph import Array

_BATCH = 64
_STAGE = "Scoring weights"


def gradient_scores(model: ir.Model, indices: Sequence[int], probe: Probe, samples: Samples) -> list[Scores]:
    tail = find_tail(model, "--score gradient")
    positions = tail.positions(model, indices, "--score gradient")
    layers = [link.placed.layer for link in tail.links]
    contested = sum(layer.neurons * layer.inputs for layer in layers if layer.kind == "mam")
    rows = trunk_rows(model, tail, probe, samples)[: max(FEWEST_ROWS, MOST_PRODUCTS // max(contested, 1))]
    function, weights = TailFunction(model, tail, probe), [layer.dense() for layer in layers]
    sums, rng = [np.zeros(weight.shape, np.float32) for weight in weights], np.random.default_rng(0)
    for first in range(0, len(rows), _BATCH):
        probe.report(_STAGE, first, len(rows))
        trace = list(function.trace(rows[first : first + _BATCH]))
        gradient = rng.choice(np.array([-1, 1], np.float32), trace[-1][-1].shape)
        for position in reversed(range(min(positions), len(layers))):
            (x, *values), layer = trace[position], layers[position]
            for bridge, value in reversed(list(zip(function.bridges[position], values, strict=False))):
                gradient = bridge.backward(value, gradient)
            gradient = gradient * (values[0] > 0) if layer.relu else gradient
            gradient = _backward(layer, weights[position], x, gradient, sums[position])
    probe.report(_STAGE, len(rows), len(rows))
    return [_scores(layers[position], sums[position]) for position in positions]


def _backward(layer: ops.Layer, weight: Array, x: Array, gradient: Array, sums: Array) -> Array:
    """Add each sample's |w·∂loss/∂w| to `sums`, and return the gradient at `x`."""
    if layer.kind == "gemm":
        sums += np.abs(weight) * (np.abs(gradient).T @ np.abs(x))
        return np.asarray(gradient @ weight)
    result, samples = np.zeros_like(x), np.arange(len(x))[:, None]
    for rows, block in row_blocks(weight, CACHED_ELEMENTS // len(x)):
        neurons = np.arange(len(block))
        for columns, products, won in winners(block, x, [start[rows] for start in layer.starts()]):
            share = gradient[:, rows] * won
            np.add.at(sums[rows], (neurons, columns), np.abs(share * products))
            np.add.at(result, (samples, columns), share * block[neurons, columns])
    return result


def _scores(layer: ops.Layer, sums: Array) -> Scores:
    """Weights that never mattered are ranked by magnitude, below the others."""
    weight = layer.weight
    stored = sums[weight.rows(), weight.columns] if isinstance(weight, ops.SparseMatrix) else sums
    largest = np.abs(weight.values if isinstance(weight, ops.SparseMatrix) else weight).max(initial=0)
    tie_break = TIE_BREAK * (sums.mean() or 1) / (largest or 1)
    return Scores(layer, np.full(layer.inputs, tie_break, np.float32), stored).normalised()
