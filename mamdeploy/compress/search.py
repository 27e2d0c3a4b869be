"""Choosing the share of weights to keep, and the samples that each step may see."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy.compress.calibration import Probe, runnable
from mamdeploy.compress.cleanup import remove_idle_neurons
from mamdeploy.compress.gemms import split_gemms
from mamdeploy.compress.pipeline import Compression, Compressor, Search
from mamdeploy.compress.settings import Settings
from mamdeploy.compress.splitting import Shuffle
from mamdeploy.data import Samples
from mamdeploy.errors import DataError, ModelError, UsageError
from mamdeploy.runtime.compare import Classes, compare, compare_outputs
from mamdeploy.runtime.runner import Runner

# More samples than these change no choice; each part is copied, so its size is bounded too.
_MOST_SAMPLES = 10_000
_MOST_BYTES = 1 << 30
_FEWEST_HELD_OUT = 5
# The search ends when the shares that pass and fail are within this ratio.
_RESOLUTION = 1.03
# A denser layer gains nothing from a lossless export.
_WORTH_SPLITTING = 0.5
# The most error against an output's spread that an offset may hide from --max-error.
_MOST_SPREAD_ERROR = 0.5


def split_samples(samples: Samples, *shares: float) -> list[Samples]:
    """Parts in a seeded random order, with no input in two of them."""
    if len(shares) > 1 and len(samples) < (fewest := math.ceil(_FEWEST_HELD_OUT / min(shares))):
        raise DataError(f"to hold some samples out, the data must have at least {fewest}; it has {len(samples)}")
    sample_bytes = sum(array[:1].nbytes for array in samples.arrays.values())
    most = max(1, min(_MOST_SAMPLES, _MOST_BYTES // max(sample_bytes, 1)))
    if len(shares) == 1:
        return [samples.take(np.random.default_rng(0).permutation(len(samples))[:most])]
    shuffle = Shuffle(samples, 0)
    parts = shuffle.parts(np.rint(np.cumsum(shares)[:-1] * shuffle.distinct).astype(int).tolist())
    if not all(map(len, parts)):
        raise DataError(f"to hold some samples out, the data must have more distinct inputs than {shuffle.distinct}")
    return [samples.take(part[:most]) for part in parts]


def compress(
    model: ir.Model, settings: Settings, probe: Probe, samples: Samples
) -> tuple[ir.Model, Compression, Samples]:
    """The compressed model, what was done, and the samples to report on. `model` may be changed."""
    if settings.lossless:
        split_gemms(model, most_density=_WORTH_SPLITTING)
        return model, Compression(neurons_removed=remove_idle_neurons(model)), samples
    if samples.generated:
        settings.refuse_without_data()
    classes = Classes.find(model, samples)
    if not settings.searches:
        calibration = None if samples.generated else split_samples(samples, 1)[0]
        return *Compressor(model, settings, probe, calibration).at(settings.keep), samples
    source = probe.load(model)
    if settings.max_drop is not None:
        _require_accuracy(source, samples, classes)
    calibration, *measuring = split_samples(samples, 0.5, 0.25, 0.25)
    searched, held_out = (runnable(source, part) for part in measuring)
    judge = _Judge(source, settings, probe, classes)
    best, compression, value = _sparsest(Compressor(model, settings, probe, calibration), judge, searched)
    search = Search(judge.name, judge.limit, len(searched), value, len(held_out), judge.measure(best, held_out)[0])
    return best, replace(compression, search=search), held_out


def _require_accuracy(source: Runner, samples: Samples, classes: Classes) -> None:
    """A model cannot lose an accuracy that it never had, so the search would empty it."""
    (some,) = split_samples(samples, 1)
    pairs = ((outputs, outputs) for outputs in source.stream(some))
    result = None if classes.of(samples) is None else compare_outputs(source.outputs, pairs, some, classes)
    if result is None or result.accuracy is None:
        raise UsageError(
            "--max-drop needs an output that gives classes, and class labels in the data's array 'y'; "
            "otherwise use --max-error"
        )
    if result.at_chance:
        raise DataError(
            f"the source's accuracy on these labels, {result.accuracy:.2f}%, is no better than chance, so --max-drop "
            "has nothing to hold; check the labels and the inputs' scale, or use --max-error"
        )


class _Judge:
    def __init__(self, source: Runner, settings: Settings, probe: Probe, classes: Classes) -> None:
        self._reference, self._probe, self._metric = source, probe, settings.metric
        self._classes, self._by_accuracy = classes, settings.max_drop is not None
        self.name = "accuracy drop" if self._by_accuracy else "metric" if self._metric else "relative error"
        self.limit = settings.max_drop or settings.max_error or 0.0

    def measure(self, model: ir.Model, samples: Samples) -> tuple[float, float]:
        """The loss against the source, and the margin that it must leave: infinite for a model that is of no use."""
        candidate = self._probe.load(model)
        if self._metric:
            outputs = [runner.run(samples) for runner in (self._reference, candidate)]
            expected, actual = (next(iter(named.values())) if len(named) == 1 else named for named in outputs)
            return float(self._metric(expected, actual, samples.labels)), 0
        result = compare(self._reference, candidate, samples, self._classes)
        if not self._by_accuracy:
            is_hidden = (result.hidden_error or 0) > max(self.limit, _MOST_SPREAD_ERROR)
            return result.relative_error, math.inf if is_hidden or result.lost_outputs else 0
        if result.accuracy is None or result.reference_accuracy is None or result.top1_agreement is None:
            raise DataError(
                f"the source predicts the labels of {len(samples)} samples no better than chance; give more"
            )
        # One standard error. Without it, the search would favour whichever model was lucky on these samples.
        margin = 10 * math.sqrt((100 - result.top1_agreement) / len(samples))
        return result.reference_accuracy - result.accuracy, math.inf if result.lost_outputs else margin


def _sparsest(compressor: Compressor, judge: _Judge, samples: Samples) -> tuple[ir.Model, Compression, float]:
    """Bisection on the logarithm of the share. A loss that is not monotonic may hide a sparser model."""
    failing, passing, best = 1 / (compressor.weights + 1), 1.0, None
    steps = math.ceil(math.log2(math.log(1 / failing, _RESOLUTION)))
    for step in range(steps):
        compressor.probe.report("Searching", step, steps)
        share = math.sqrt(failing * passing)
        model, compression = compressor.at(share)
        value, margin = judge.measure(model, samples)
        if value + margin <= judge.limit:
            passing, best = share, (model, compression, value)
        else:
            failing = share
    compressor.probe.report("Searching", steps, steps)
    if best:
        return best
    model, compression = compressor.at(1)
    value, _ = judge.measure(model, samples)
    if not value <= judge.limit:
        raise ModelError(
            f"even with every weight kept, the {judge.name} is {value:.3g}, over the limit {judge.limit:g}"
        )
    return model, compression, value
