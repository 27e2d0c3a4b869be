"""How much each weight matters.

`magnitude` is |w|. `selection` is the mean |w·x| that a weight adds to its neuron: in a MAM layer only on the samples
where it wins, and in a Gemm, where every product counts, on all of them. Each layer's are divided by their root mean
square, or a layer with small activations would lose all its weights to the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import Probe
from mamdeploy.compress.matrices import Matrix, row_blocks
from mamdeploy.compress.targets import find_prunable, real_layer
from mamdeploy.data import Samples
from mamdeploy.graph import Array
from mamdeploy.ops import SparseMatrix

# Winners are found by brute force, so a layer stops looking after this many products, or these few rows.
MOST_PRODUCTS = 1 << 31
FEWEST_ROWS = 64
CACHED_ELEMENTS = 1 << 16
# Weights that never won are ranked by their products, and those of inputs that were always 0 by magnitude.
TIE_BREAK = np.float32(1e-6)


@dataclass(frozen=True)
class Scores:
    """A layer's scores are `|w|·factors + wins`, made block by block. A sparse layer has them for its values only."""

    layer: ops.Layer
    factors: Array | None = None
    wins: Array | None = None

    def blocks(self) -> Iterator[tuple[Matrix, Array]]:
        """Rows of weights, with their float32 scores. Only a weight of 0 scores 0."""
        weight = self.layer.weight
        if isinstance(weight, SparseMatrix):
            yield weight, self._of(weight.values, slice(None), weight.columns)
        else:
            for rows, block in row_blocks(weight):
                yield block, self._of(block, rows, slice(None))

    def normalised(self) -> Scores:
        """These, changed in place to a root mean square of 1."""
        squares = sum(np.square(block, dtype=np.float64).sum() for _, block in self.blocks())
        typical = float(np.sqrt(squares / (self.layer.neurons * self.layer.inputs))) or 1.0
        for array in (self.factors, self.wins):
            if array is not None:
                array /= typical
        return self

    def _of(self, weights: Array, rows: slice, columns: Array | slice) -> Array:
        scores: Array = np.abs(weights)
        if self.factors is not None:
            scores *= self.factors[columns]
            if self.wins is not None:
                scores += self.wins[rows]
            np.maximum(scores, np.finfo(np.float32).tiny, out=scores, where=weights != 0)
        return scores


def selection_scores(model: ir.Model, indices: Sequence[int], probe: Probe, samples: Samples) -> list[Scores]:
    layers = find_prunable(model)
    tallies = [_Tally(real_layer(layers[index])) for index in indices]
    for batch in probe.stream(probe.inputs(model, indices), samples, "Scoring weights"):
        for tally, x in zip(tallies, batch, strict=True):
            tally.add(x)
    return [tally.scores() for tally in tallies]


def winners(weights: Array, x: Array, starts: Sequence[Array]) -> Iterator[tuple[Array, Array, Array]]:
    """For the max and then the min, as `[samples, neurons]`: the column, its product, and whether it beat the start."""
    products = np.multiply(x[:, None, :], weights, order="C")
    for find, beats, start in zip((np.argmax, np.argmin), (np.greater, np.less), starts, strict=True):
        columns = find(products, axis=2)
        best = np.take_along_axis(products, columns[..., None], axis=2)[..., 0]
        yield columns, best, beats(best, start)


class _Tally:
    def __init__(self, layer: ops.Layer) -> None:
        self.layer = layer
        self.rows = self.contests = 0
        self.magnitudes = np.zeros(layer.inputs)
        stored = layer.weight.values if isinstance(layer.weight, SparseMatrix) else layer.weight
        self.wins = np.zeros(stored.shape, np.float32) if layer.kind == "mam" else None

    def add(self, x: Array) -> None:
        self.rows += len(x)
        self.magnitudes += np.abs(x).sum(axis=0, dtype=np.float64)
        if self.wins is None:
            return
        x = x[: max(FEWEST_ROWS, MOST_PRODUCTS // max(self.wins.size, 1)) - self.contests]
        self.contests += len(x)
        if isinstance(weight := self.layer.weight, SparseMatrix):
            self._count_sparse_wins(self.wins, weight, x, self.layer.sparse_starts())
        elif len(x):
            for rows, block in row_blocks(weight, CACHED_ELEMENTS // len(x)):
                self._count_wins(self.wins[rows], block, x, [start[rows] for start in self.layer.starts()])

    @staticmethod
    def _count_sparse_wins(wins: Array, weight: SparseMatrix, x: Array, starts: Sequence[Array]) -> None:
        rows, step = weight.rows(), max(1, CACHED_ELEMENTS // max(wins.size, 1))
        for first in range(0, len(x), step):
            products = x[first : first + step, weight.columns] * weight.values
            for extreme, beats, start in zip((np.maximum, np.minimum), (np.greater, np.less), starts, strict=True):
                won = (products == weight.reduce_rows(extreme, products)[:, rows]) & beats(products, start[rows])
                wins += (np.abs(products) * won).sum(axis=0)

    @staticmethod
    def _count_wins(wins: Array, weights: Array, x: Array, starts: Sequence[Array]) -> None:
        offsets = np.arange(len(weights)) * weights.shape[1]
        for columns, products, won in winners(weights, x, starts):
            gains = np.abs(products) * won
            wins += np.bincount((columns + offsets).ravel(), gains.ravel(), wins.size).reshape(wins.shape)

    def scores(self) -> Scores:
        means = (self.magnitudes / max(self.rows, 1)).astype(np.float32)
        factors = means + TIE_BREAK * (means.mean() or np.float32(1))
        if self.wins is not None:
            self.wins /= max(self.contests, 1)
            factors *= TIE_BREAK
        return Scores(self.layer, factors, self.wins).normalised()
