"""What a retrained tail learns from: batches of rows, the original's answers to them, and the labels if they fit."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mamdeploy.compress.tail_rows import TailFunction
from mamdeploy.graph import Array
from mamdeploy.runtime.readings import beats_chance

BATCH = 128
# The rows of a batch that are not mixed.
_REAL = 64
_TEMPERATURE = 2.0
_LABEL_WEIGHT = 0.3
# A softmax ignores a shift of all its scores, but whoever reads raw scores does not.
_SHIFT_WEIGHT = 0.01
_ROWS_AN_INPUT = 2
# In standard deviations of each input.
_NOISE = 0.5
_ROUNDING = 1e-5


class Lessons:
    """`classes` or `targets` are the rows' labels. Those that the original does not predict are left out: they mean
    something else, as classes do beside an embedding."""

    def __init__(self, original: TailFunction, rows: Array, classes: Array | None, targets: Array | None) -> None:
        self._original, self._rows, self._squash = original, torch.from_numpy(rows), original.tail.squash
        answers = torch.from_numpy(np.concatenate([original(rows[i : i + 1024]) for i in range(0, len(rows), 1024)]))
        self._answers, self._labels = answers, None
        if classes is not None and answers.shape[1] > 1:
            if beats_chance(answers.argmax(dim=1).numpy(), classes):
                self._labels, self._squash = torch.from_numpy(classes), self._squash or "softmax"
        elif targets is not None and self._squash != "softmax":
            labels = torch.from_numpy(targets).float()
            predicted = answers.sigmoid() if self._squash else answers
            in_range = not self._squash or bool(labels.min() >= 0 and labels.max() <= 1)
            if in_range and (predicted - labels).double().square().mean() < labels.double().var(dim=0).mean():
                self._labels = labels
        may_be_logit = self._labels is None and answers.shape[1] == 1
        if may_be_logit and classes is not None and beats_chance((answers[:, 0] > 0).long().numpy(), classes):
            self._labels, self._squash = torch.from_numpy(classes).float()[:, None], "sigmoid"
        self._units = _units(answers, each_its_own=not original.tail.widens)

    @property
    def uses_labels(self) -> bool:
        return self._labels is not None

    def batches(self) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
        """Without end: rows, the original's answers, and labels for the first of them. The others are mixtures of two
        rows, so that a few samples go a long way."""
        count, order = len(self._rows), torch.empty(0, dtype=torch.int64)
        least, greatest = self._rows.aminmax(dim=0)
        # Mixtures stay in the space that the rows span. With few rows for their width, noise must show the rest.
        noise = _NOISE * self._rows.std(dim=0) if count < _ROWS_AN_INPUT * len(least) else None
        while True:
            if len(order) < BATCH:
                order = torch.cat([order, *(torch.randperm(count) for _ in range(math.ceil(BATCH / count)))])
            chosen, order = order[:BATCH], order[BATCH:]
            x, answers = self._rows[chosen], self._answers[chosen]
            mixed = x[_REAL:]
            # A negative share moves away from the other row, or mixtures would crowd the middle of the data.
            shares = torch.empty(len(mixed), 1).uniform_(-0.25, 0.5)
            mixed.lerp_(self._rows[torch.randint(count, (len(mixed),))], shares)
            if noise is not None:
                mixed.addcmul_(torch.randn_like(mixed), noise)
            mixed.clamp_(least, greatest)
            answers[_REAL:] = torch.from_numpy(self._original(mixed.numpy()))
            yield x, answers, None if self._labels is None else self._labels[chosen[:_REAL]]

    def loss(self, y: Tensor, answers: Tensor, labels: Tensor | None) -> Tensor:
        if self._squash == "softmax":
            soft = functional.cross_entropy(y / _TEMPERATURE, (answers / _TEMPERATURE).softmax(dim=1))
            loss = _TEMPERATURE**2 * soft + _SHIFT_WEIGHT * (y - answers).mean(dim=1).square().mean()
        else:
            loss = self._distance(y, answers.sigmoid() if self._squash else answers)
        if labels is None:
            return loss
        return loss.lerp(self._distance(y[: len(labels)], labels), _LABEL_WEIGHT)

    def _distance(self, y: Tensor, wanted: Tensor) -> Tensor:
        if self._squash == "softmax":
            return functional.cross_entropy(y, wanted)
        if self._squash == "sigmoid":
            wanted = wanted if wanted.is_floating_point() else functional.one_hot(wanted, y.shape[1]).float()
            return functional.binary_cross_entropy_with_logits(y, wanted)
        return ((y - wanted) / self._units).square().mean()


def _units(answers: Tensor, each_its_own: bool) -> Tensor:
    """What errors are measured in. A few outputs may each have their own unit; the many of an image share one."""
    least, greatest = answers.aminmax(dim=0)
    spans = (greatest - least) / 4
    shared = spans.mean() if spans.any() else torch.tensor(1.0)
    varies = spans > _ROUNDING * greatest.abs()
    return torch.where(varies & each_its_own, spans, shared)
