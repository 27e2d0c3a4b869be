"""Winning accuracy back without training: layer by layer, fit what pruning changed to what the source computes.

A fit is used only if it measurably helps on samples that it was not fitted on.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import Probe, can_watch, runnable
from mamdeploy.compress.fitting import correct_bias, refits, residuals
from mamdeploy.compress.splitting import Shuffle
from mamdeploy.compress.targets import affected_by, find_prunable
from mamdeploy.data import Samples
from mamdeploy.graph import Array, tidy
from mamdeploy.runtime.compare import compare
from mamdeploy.runtime.runner import Runner

_FEWEST_SAMPLES = 20
# One distinct input in so many is kept for checking.
_CHECKED = 5
_MOST_CHECKED_OUTPUTS = 1000
# Of one layer's inputs and outputs held at a time, and of the source's outputs kept for the next share.
_MOST_ELEMENTS = 1 << 24
_MOST_PRODUCTS = 1 << 34
_STANDARD_ERRORS = 2
_STAGE = "Recovering accuracy"


class Recovery:
    """Fits any number of pruned copies of `source`, which it watches once. `samples` must be shuffled."""

    def __init__(self, source: ir.Model, probe: Probe, samples: Samples) -> None:
        self._source, self._probe = source, probe
        shuffle = Shuffle(samples, None)
        self._distinct = shuffle.distinct
        self._checking, self._fitting = map(samples.take, shuffle.parts([shuffle.distinct // _CHECKED]))
        self._targets: dict[int, list[Array]] = {}

    def recover(self, pruned: ir.Model, changed: set[int]) -> tuple[ir.Model, dict[str, str]]:
        """The better model, and by layer name what was done: `bias` or `refit`."""
        if self._distinct < _FEWEST_SAMPLES or not changed:
            return pruned, {}
        model, done = pruned.clone(), {}
        layers = find_prunable(model)
        affected = {index: layers[index] for index in affected_by(model, layers, changed)}
        fitted = {index: x for index, x in affected.items() if isinstance(x, ops.PlacedLayer) and can_watch(model, x)}
        for step, (index, placed) in enumerate(fitted.items()):
            self._probe.report(_STAGE, step, len(fitted))
            if best := self._fit(model, index, placed.layer):
                done[placed.name] = best[0]
                ops.replace_layer(model, placed, best[1])
            self._probe.report(_STAGE, step + 1, len(fitted))
        if not done:
            return pruned, {}
        tidy(model)
        # Layers that are each closer to the source need not add up to a closer model.
        return (model, done) if self._error(model) <= self._error(pruned) else (pruned, {})

    def _fit(self, model: ir.Model, index: int, layer: ops.Layer) -> tuple[str, ops.Layer] | None:
        parts = self._fitting, self._checking
        if (targets := self._targets.get(index)) is None:
            targets = [output for _, output in _observe(self._source, index, layer, self._probe, parts)]
            if sum(array.size for arrays in (targets, *self._targets.values()) for array in arrays) <= _MOST_ELEMENTS:
                self._targets[index] = targets
        fitting, checking = _observe(model, index, layer, self._probe, parts)
        copies = len(self._checking) / (self._distinct // _CHECKED)
        return _best_fit(layer, (*fitting, targets[0]), (*checking, targets[1]), copies)

    @cached_property
    def _reference(self) -> Runner:
        return self._probe.load(self._source)

    def _error(self, model: ir.Model) -> float:
        checked = runnable(self._reference, self._checking.take(slice(_MOST_CHECKED_OUTPUTS)))
        return compare(self._reference, self._probe.load(model), checked, None).relative_error


def _observe(
    model: ir.Model, index: int, layer: ops.Layer, probe: Probe, parts: Sequence[Samples]
) -> list[tuple[Array, Array]]:
    """For each part, the layer's inputs and its outputs before the ReLU, on as many rows as the limits allow."""
    runner, observed = probe.around(model, index), []
    most = min(_MOST_ELEMENTS // (layer.inputs + layer.neurons), _MOST_PRODUCTS // (layer.inputs * layer.neurons))
    for part in parts:
        batches, room = [], max(most, _FEWEST_SAMPLES)
        for arrays in probe.stream(runner, part):
            batches.append([array[:room] for array in arrays])
            if (room := room - len(arrays[0])) <= 0:
                break
        x, output = map(np.concatenate, zip(*batches, strict=True))
        observed.append((x, output))
    return observed


def _best_fit(
    layer: ops.Layer, fitting: tuple[Array, Array, Array], checking: tuple[Array, Array, Array], copies: float
) -> tuple[str, ops.Layer] | None:
    """Each triple is inputs, outputs and targets. An input's `copies` in `checking` count as one sample."""
    x, output, target = checking
    if len(fitting[0]) == 0 or len(x) < 2 or fitting[1].shape != fitting[2].shape or output.shape != target.shape:
        return None

    def errors(outputs: Array) -> Array:
        return np.asarray(np.square(residuals(layer, outputs, target), dtype=np.float64).sum(axis=1))

    corrected = correct_bias(layer, *fitting[1:])
    candidates = [("bias", corrected, output + (corrected.bias - layer.bias))]
    candidates += [("refit", refit, replace(refit, relu=False).apply(x)) for refit in refits(layer, *fitting)]
    best, least = None, errors(output)
    for method, candidate, outputs in candidates:
        gains = least - errors(outputs)
        if gains.mean() > _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains) / copies):
            best, least = (method, candidate), least - gains
    return best
