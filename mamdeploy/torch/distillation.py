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

BATCH = 128
_TEMPERATURE = 2.0
_LABEL_WEIGHT = 0.3
# A softmax ignores a shift of all its scores, but whoever reads raw scores does not.
_SHIFT_WEIGHT = 0.01
_MIXED = 0.5


class Lessons:
    """`classes` or `targets` are the rows' labels. Those that the original does not predict are left out: they mean
    something else, as classes do beside an embedding, or 0 and 1 beside a logit."""

    def __init__(self, original: TailFunction, rows: Array, classes: Array | None, targets: Array | None) -> None:
        self._original, self._rows, self._squash = original, torch.from_numpy(rows), original.tail.squash
        answers = torch.from_numpy(np.concatenate([original(rows[i : i + 1024]) for i in range(0, len(rows), 1024)]))
        self._answers, self._labels = answers, None
        self._unit = float(answers.double().var(dim=0).mean().sqrt()) or 1.0
        if classes is not None:
            chance = np.bincount(classes, minlength=answers.shape[1]) @ _shares(answers.argmax(dim=1), answers.shape[1])
            if (answers.argmax(dim=1).numpy() == classes).sum() > chance + (len(classes) - chance) / 10:
                self._labels, self._squash = torch.from_numpy(classes), self._squash or "softmax"
        elif targets is not None and self._squash != "softmax":
            labels = torch.from_numpy(targets).float()
            predicted = answers.sigmoid() if self._squash else answers
            in_range = not self._squash or bool(labels.min() >= 0 and labels.max() <= 1)
            if in_range and (predicted - labels).double().square().mean() < labels.double().var(dim=0).mean():
                self._labels = labels

    @property
    def uses_labels(self) -> bool:
        return self._labels is not None

    def batches(self) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
        """Without end: rows, the original's answers, and labels for the first of them. The others are mixtures of two
        rows, so that a few samples go a long way."""
        count, order = len(self._rows), torch.empty(0, dtype=torch.int64)
        real = round(BATCH * (1 - _MIXED))
        while True:
            if len(order) < BATCH:
                order = torch.cat([order, *(torch.randperm(count) for _ in range(math.ceil(BATCH / count)))])
            chosen, order = order[:BATCH], order[BATCH:]
            x, answers = self._rows[chosen], self._answers[chosen]
            if real < BATCH:
                others = self._rows[torch.randint(count, (BATCH - real,))]
                x[real:].lerp_(others, torch.rand(BATCH - real, 1) * 0.75 - 0.25)
                answers[real:] = torch.from_numpy(self._original(x[real:].numpy()))
            yield x, answers, None if self._labels is None else self._labels[chosen[:real]]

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
        return ((y - wanted) / self._unit).square().mean()


def _shares(classes: Tensor, count: int) -> Array:
    return np.bincount(classes.numpy(), minlength=count) / len(classes)
