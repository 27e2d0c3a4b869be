"""Hidden neurons whose majority is +1 on every normalised row, found greedily.

A row's margin is the sum of the neurons' votes on it. Each round adds the neuron with the best vote under the row
weights `exp(-rate·margin)`. If no two rows are opposite, some neuron always has an edge under any weights, and at a
rate below that edge the weights' sum falls every round, until all margins are positive. So the rate is halved until
it works. Nothing here reads a clock.
"""

from __future__ import annotations

import numpy as np

from mamdeploy.builders.grids import product
from mamdeploy.graph import Array

MOST_NEURONS = 10_001
# Up to so many inputs, every neuron is tried.
MOST_LISTED_INPUTS = 13

_RATES = 0.5 ** np.arange(9)
# Rounds without progress, after which a rate is given up.
_PATIENCE = 64
_CLIMBERS = 16
_MOST_REPAIRS = 300
# Rows times candidates times steps: what the swaps that narrow a finished layer may take.
_NARROWING_WORK = 1 << 31
_SEPARATING_ROUNDS = 32
# Whole numbers that add up to less than 2^24 have the same float32 sum in any order, and so on any CPU.
_WEIGHT_TOTAL = 1 << 23


def votes_of(neurons: Array, z: Array) -> Array:
    """`[neurons, rows]` of ±1, float32."""
    return np.sign(neurons.astype(np.float32) @ z.T.astype(np.float32))


class Voters:
    """Finds the neuron with the best weighted vote: among all of them, or for many inputs by local search."""

    def __init__(self, z: Array) -> None:
        self.z, self.rng = z.astype(np.float32), np.random.default_rng(0)
        self.is_exhaustive = z.shape[1] <= MOST_LISTED_INPUTS
        if self.is_exhaustive:
            # The others are their negatives.
            self.half = product([np.ones(1, np.int8), *[np.array([1, -1], np.int8)] * (z.shape[1] - 1)])
            self.half_votes = votes_of(self.half, z)
        self.work = self.half_votes.size if self.is_exhaustive else _CLIMBERS * z.size * z.shape[1]

    def best(self, margins: Array, rate: float) -> tuple[Array, Array]:
        """The neuron and its votes."""
        shares = np.exp(rate * (margins.min() - margins.astype(np.float64)))
        weights = np.floor(shares * (_WEIGHT_TOTAL / shares.sum()) + 0.25).astype(np.float32)
        if not self.is_exhaustive:
            neuron = self._climb(weights)
            return neuron, votes_of(neuron, self.z)
        scores = self.half_votes @ weights
        index = np.argmax(np.abs(scores))
        side = 1 if scores[index] >= 0 else -1
        return side * self.half[index], side * self.half_votes[index]

    def separating(self) -> Array | None:
        """A neuron that is right on every row. If the search is exhaustive, None means that there is none."""
        margins = np.zeros(len(self.z), np.float32)
        for _ in range(1 if self.is_exhaustive else _SEPARATING_ROUNDS):
            neuron, votes = self.best(margins, 0.5)
            if votes.min() > 0:
                return neuron
            margins += votes
        return None

    def _climb(self, weights: Array) -> Array:
        """From the weighted mean of the rows, and from noisy copies of it, flip the best weight until none helps."""
        z, climbers = self.z, np.arange(_CLIMBERS)
        mean = (weights @ z).astype(np.float64)
        noise = self.rng.uniform(-2, 2, (_CLIMBERS, len(mean))) * climbers[:, None] / _CLIMBERS
        neurons = np.where(mean + noise * (np.abs(mean).mean() + 1) >= 0, np.float32(1), np.float32(-1))
        while True:
            sums = neurons @ z.T
            # Only a row whose sum is ±1 can change sides, and it does if the flipped term has that sign.
            on_edge = np.where(np.abs(sums) == 1, weights, np.float32(0))
            gains = -(on_edge * sums).sum(axis=1, keepdims=True) - (on_edge @ z) * neurons
            flips = gains.argmax(axis=1)
            rising = gains[climbers, flips] > 0
            if not rising.any():
                return np.asarray(neurons[np.argmax(np.sign(sums) @ weights)], np.int8)
            neurons[climbers[rising], flips[rising]] *= -1


def boost(voters: Voters) -> Array | None:
    """An odd number of neurons, `[neurons, inputs]`; None if it would take more than `MOST_NEURONS`."""
    best: Array | None = None
    for rate in _RATES:
        found = _grow(voters, rate, MOST_NEURONS if best is None else len(best) - 2)
        if found is None and best is not None:
            break
        best = best if found is None else found
    return None if best is None else _narrowed(voters, best)


def _grow(voters: Voters, rate: float, most: int) -> Array | None:
    neurons: list[Array] = []
    margins, least, waited = np.zeros(len(voters.z), np.float32), np.inf, 0
    while len(neurons) < most and waited < _PATIENCE:
        neuron, votes = voters.best(margins, rate)
        neurons.append(neuron)
        margins += votes
        if margins.min() > 0:
            return np.array(neurons, np.int8)
        potential = np.exp(-rate * margins.astype(np.float64)).sum()
        least, waited = (potential, 0) if potential < least * 0.999 else (least, waited + 1)
    return None


def _narrowed(voters: Voters, neurons: Array) -> Array:
    """Drops two neurons, and swaps others for better ones until the layer is right again, for as long as that works."""
    steps = _NARROWING_WORK // (voters.work + len(neurons) * len(voters.z))
    while len(neurons) > 3:
        trial, votes = neurons, votes_of(neurons, voters.z)
        for _ in range(2):
            spare = np.argmin(votes @ (votes.sum(axis=0) <= 1))
            trial, votes = np.delete(trial, spare, axis=0), np.delete(votes, spare, axis=0)
        margins, pressure = votes.sum(axis=0), np.zeros(len(voters.z), np.float32)
        for _ in range(min(steps, _MOST_REPAIRS, 10 * len(trial))):
            if margins.min() > 0:
                break
            # Rows that stay wrong weigh ever more, which leads out of local optima.
            pressure += (margins < 0) / np.float32(4)
            index = voters.rng.integers(len(trial))
            margins -= votes[index]
            trial[index], votes[index] = voters.best(margins - pressure, 0.5)
            margins += votes[index]
            steps -= 1
        if margins.min() <= 0:
            break
        neurons = trial
    return neurons
