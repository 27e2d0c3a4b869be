"""Dividing samples so that no input is in two parts, however often the data repeats it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from mamdeploy.data import Samples
from mamdeploy.graph import Array


class Shuffle:
    """The samples in a seeded random order, since files are often sorted by class. Without a seed, as they are."""

    def __init__(self, samples: Samples, seed: int | None) -> None:
        self._order = np.arange(len(samples)) if seed is None else np.random.default_rng(seed).permutation(len(samples))
        seen: dict[bytes, int] = {}
        originals = np.array([seen.setdefault(_digest(samples, index), index) for index in range(len(samples))])
        # An input has the place of its first copy in the file, so that frequent ones do not crowd the front.
        self._ranks = np.unique(np.argsort(self._order)[originals[self._order]], return_inverse=True)[1]
        self.distinct = len(seen)

    def parts(self, ends: Sequence[int]) -> list[Array]:
        """The indices in each part. `ends` count distinct inputs; the last part takes the rest."""
        part = np.searchsorted(ends, self._ranks, side="right")
        return [self._order[part == number] for number in range(len(ends) + 1)]


def _digest(samples: Samples, index: int) -> bytes:
    digest = hashlib.sha256()
    for array in samples.arrays.values():
        row = array[index : index + 1]
        digest.update(repr(row.tolist()).encode() if row.dtype == object else row.tobytes())
    return digest.digest()
