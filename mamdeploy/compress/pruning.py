"""Keeping exactly the best-scored share of weights, in three passes over blocks and without a sort.

Non-negative floats order as their bits do, so two histograms, of the upper and the lower 16 bits, give the threshold.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mamdeploy.compress.matrices import stack, take_values
from mamdeploy.compress.scores import Scores
from mamdeploy.graph import Array
from mamdeploy.ops import Layer, SparseMatrix

_BUCKETS = 1 << 16


def prune(group: Sequence[Scores], share: float) -> list[Layer]:
    """The layers with `share` of all their weights kept, or with every non-zero one if there are fewer of those."""
    total = sum(scores.layer.neurons * scores.layer.inputs for scores in group)
    count = max(1, round(share * total))
    if count >= sum(scores.layer.nonzero() for scores in group):
        return [scores.layer for scores in group]
    threshold, ties, wanted_ties = _threshold(group, count)
    layers, ties_seen = [], 0
    for scores in group:
        parts = []
        for weights, block in scores.blocks():
            bits = block.view(np.uint32)
            kept = bits > threshold
            # Ties are kept at even intervals, so that equal weights do not all go to the first neurons.
            tied = np.flatnonzero(bits == threshold)
            ranks = ties_seen + np.arange(len(tied) + 1)
            ties_seen = int(ranks[-1])
            kept.flat[tied] = np.diff(ranks * wanted_ties // ties) > 0
            parts.append(take_values(weights, kept) if isinstance(weights, SparseMatrix) else _take(weights, kept))
        layers.append(replace(scores.layer, weight=stack(parts)))
    return layers


def _take(weights: Array, kept: Array) -> SparseMatrix:
    rows, columns = np.divmod(np.flatnonzero(kept), weights.shape[1])
    lengths = np.bincount(rows, minlength=len(weights))
    return SparseMatrix(weights[rows, columns], columns.astype(np.int32), lengths, weights.shape[1])


def _threshold(group: Sequence[Scores], count: int) -> tuple[int, int, int]:
    """The bits of the `count`-th highest score, how many scores equal it, and how many of those are in the count."""

    def blocks() -> Iterator[Array]:
        return (block.view(np.uint32).ravel(order="K") for scores in group for _, block in scores.blocks())

    upper, _, count = _bucket_of((bits >> 16 for bits in blocks()), count)
    lower, ties, count = _bucket_of((bits[bits >> 16 == upper] & 0xFFFF for bits in blocks()), count)
    return upper << 16 | lower, ties, count


def _bucket_of(digits: Iterator[Array], rank: int) -> tuple[int, int, int]:
    """The `rank`-th highest digit, how often it occurs, and the rank that is left among those."""
    histogram = np.zeros(_BUCKETS, np.int64)
    for block in digits:
        histogram += np.bincount(block, minlength=_BUCKETS)
    digit = _BUCKETS - 1 - int(np.searchsorted(np.cumsum(histogram[::-1]), rank))
    return digit, int(histogram[digit]), rank - int(histogram[digit + 1 :].sum())
