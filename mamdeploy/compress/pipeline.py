"""One model at any share of its weights: prune, recover, clean up, quantise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import Probe, can_watch
from mamdeploy.compress.cleanup import remove_idle_neurons
from mamdeploy.compress.convolutions import Convolution, find_convolutions
from mamdeploy.compress.dequantization import dequantize
from mamdeploy.compress.gemms import split_gemms
from mamdeploy.compress.gradients import gradient_scores
from mamdeploy.compress.pruning import prune
from mamdeploy.compress.quantization import quantize
from mamdeploy.compress.recovery import Recovery
from mamdeploy.compress.requantization import quantize_after_bytes, requantize
from mamdeploy.compress.scores import Scores, selection_scores
from mamdeploy.compress.settings import Settings
from mamdeploy.compress.targets import choose_layers, find_prunable, real_layer, store_pruned
from mamdeploy.data import Samples
from mamdeploy.errors import ModelError
from mamdeploy.graph import tidy


@dataclass(frozen=True)
class Pruning:
    layers: Sequence[str]
    score: str
    per_layer: bool
    # Of those layers, before neurons are removed.
    weights: int
    kept_weights: int
    kept: float
    # Layers that pruning left without a weight, so that their outputs are constant.
    emptied: Sequence[str]
    # By layer name: "bias" or "refit".
    recovery: Mapping[str, str]


@dataclass(frozen=True)
class Search:
    # "accuracy drop" (in points), "relative error" or "metric".
    measure: str
    limit: float
    samples: int
    value: float
    # Samples that neither calibration nor the search saw.
    held_out_samples: int
    held_out_value: float


@dataclass(frozen=True)
class Compression:
    lossless: bool = True
    neurons_removed: int = 0
    pruning: Pruning | None = None
    quantization: str | None = None
    # Layers that quantisation could not reach, inside an If or a Loop.
    left_float: Sequence[str] = field(default_factory=list)
    calibration_samples: int = 0
    search: Search | None = None


def _with_mapped_weights(model: ir.Model) -> ir.Model:
    """A copy with plain views of the external tensors: saving one closes its file, which fails while layers see it."""
    model = model.clone()
    for value in model.graph.initializers.values():
        if isinstance(tensor := value.const_value, ir.ExternalTensor):
            value.const_value = ir.Tensor(tensor.numpy(), tensor.dtype, name=value.name)
    return model


def _has_float_layers(model: ir.Model) -> bool:
    """Also true without any layer, which `quantize` has an error for."""
    layers = [bool(placed.layer.quantization) for placed in ops.find_layers(model)]
    return not layers or not all(layers) or any(isinstance(x, Convolution) for x in find_convolutions(model).values())


class Compressor:
    """Scores `model` once, and never changes it. `samples` are real and shuffled, if there are any."""

    def __init__(self, model: ir.Model, settings: Settings, probe: Probe, samples: Samples | None) -> None:
        model = _with_mapped_weights(model)
        self._scales = dequantize(model, widen_filters=bool(settings.quantize))
        split_gemms(model)
        self.model, self.settings, self.probe, self.samples = model, settings, probe, samples
        if int8 := next((placed.name for placed in ops.find_layers(model) if placed.layer.quantization), None):
            raise ModelError(f"layer {int8!r} is int8 inside an If or a Loop; compress the float model instead")
        layers = find_prunable(model)
        self._targets = choose_layers(model, layers, settings.layers) if settings.prunes else []
        hidden = [layers[index].name for index in self._targets if not can_watch(model, layers[index])]
        self._score = settings.score or ("magnitude" if samples is None or hidden else "selection")
        if self._score == "selection" and hidden:
            raise ModelError(f"layer {hidden[0]!r} is inside an If or a Loop, so only --score magnitude can prune it")
        if self._score == "selection" and self._targets and samples is not None:
            self._scores = selection_scores(model, self._targets, probe, samples)
        elif self._score == "gradient" and samples is not None:
            self._scores = gradient_scores(model, self._targets, probe, samples)
        else:
            self._scores = [Scores(real_layer(layers[index])) for index in self._targets]
        self.weights = sum(scores.layer.neurons * scores.layer.inputs for scores in self._scores)
        recovers = settings.prunes and settings.recover
        self._recovery = Recovery(model, probe, samples) if recovers and samples is not None else None

    def at(self, share: float | None) -> tuple[ir.Model, Compression]:
        model, pruning = (self.model.clone(), None) if share is None else self._pruned(share)
        removed, left_float = remove_idle_neurons(model), []
        requantize(model, self._scales)
        if self.settings.quantize and self.samples is not None:
            quantize_after_bytes(model, self.probe, self.samples)
            if _has_float_layers(model):
                left_float = quantize(model, self.probe, self.samples)
        calibrates = self.settings.quantize or self.settings.recover or self._score != "magnitude"
        used = len(self.samples) if self.samples is not None and calibrates else 0
        return model, Compression(False, removed, pruning, self.settings.quantize, left_float, used)

    def _pruned(self, share: float) -> tuple[ir.Model, Pruning]:
        model, settings = self.model.clone(), self.settings
        groups = [[scores] for scores in self._scores] if settings.per_layer else [self._scores]
        pruned = [layer for group in groups for layer in prune(group, share)]
        layers, changed, emptied = find_prunable(model), set(), []
        for index, scores, layer in zip(self._targets, self._scores, pruned, strict=True):
            if layer.nonzero() < scores.layer.nonzero():
                store_pruned(model, layers[index], layer)
                changed.add(index)
                if layer.nonzero() == 0:
                    emptied.append(layers[index].name)
        tidy(model)
        model, recovery = self._recovery.recover(model, changed) if self._recovery else (model, {})
        names, kept = [layers[index].name for index in self._targets], sum(layer.nonzero() for layer in pruned)
        counts = self.weights, kept, kept / self.weights
        return model, Pruning(names, self._score, settings.per_layer, *counts, emptied, recovery)
