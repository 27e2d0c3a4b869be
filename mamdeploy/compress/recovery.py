"""Winning accuracy back without training: layer by layer, fit what pruning changed to what the source computes.

A fit is used only if it measurably helps on samples that it was not fitted on.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import Probe, can_watch
from mamdeploy.compress.fitting import correct_bias, refits, residuals
from mamdeploy.compress.targets import affected_by
from mamdeploy.data import Samples
from mamdeploy.graph import Array, tidy
from mamdeploy.runtime.compare import compare

_FEWEST_SAMPLES = 20
# One sample in so many is kept for checking.
_CHECKED = 5
_MOST_CHECKED_OUTPUTS = 1000
# Of one layer's inputs and outputs, held at a time.
_MOST_ELEMENTS = 1 << 24
_MOST_PRODUCTS = 1 << 34
_STANDARD_ERRORS = 2
_STAGE = "Recovering accuracy"


def recover(
    source: ir.Model, pruned: ir.Model, changed: Sequence[int], probe: Probe, samples: Samples
) -> tuple[ir.Model, dict[str, str]]:
    """The better model, and by layer name what was done: `bias` or `refit`. `samples` must be shuffled."""
    if len(samples) < _FEWEST_SAMPLES:
        return pruned, {}
    model, done = pruned.clone(), {}
    layers = ops.find_layers(model)
    indices = [index for index in affected_by(model, layers, changed) if can_watch(model, layers[index])]
    parts = samples.take(slice(len(samples) // _CHECKED, None)), samples.take(slice(len(samples) // _CHECKED))
    for step, index in enumerate(indices):
        probe.report(_STAGE, step, len(indices))
        placed = layers[index]
        targets = [output for _, output in _observe(source, index, placed.layer, probe, parts)]
        fitting, checking = _observe(model, index, placed.layer, probe, parts)
        if best := _best_fit(placed.layer, (*fitting, targets[0]), (*checking, targets[1])):
            done[placed.name] = best[0]
            ops.replace_layer(model, placed, best[1])
    probe.report(_STAGE, len(indices), len(indices))
    if not done:
        return pruned, {}
    tidy(model)
    # Layers that are each closer to the source need not add up to a closer model.
    reference, checked = probe.load(source), parts[1].take(slice(_MOST_CHECKED_OUTPUTS))
    before, after = (compare(reference, probe.load(x), checked, None).relative_error for x in (pruned, model))
    return (model, done) if after <= before else (pruned, {})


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
    layer: ops.Layer, fitting: tuple[Array, Array, Array], checking: tuple[Array, Array, Array]
) -> tuple[str, ops.Layer] | None:
    """Each triple is inputs, outputs and targets."""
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
        if gains.mean() > _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains)):
            best, least = (method, candidate), least - gains
    return best
