"""Choosing the share of weights to keep, and the samples that each step may see."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy.compress.calibration import Probe
from mamdeploy.compress.cleanup import remove_idle_neurons
from mamdeploy.compress.gemms import split_gemms
from mamdeploy.compress.pipeline import Compression, Compressor, Search
from mamdeploy.compress.settings import Settings
from mamdeploy.data import Samples
from mamdeploy.errors import DataError, ModelError, UsageError
from mamdeploy.runtime.compare import Classes, compare

# More samples than these change no choice; each part is copied, so its size is bounded too.
_MOST_SAMPLES = 10_000
_MOST_BYTES = 1 << 30
_FEWEST_HELD_OUT = 5
# The search ends when the shares that pass and fail are within this ratio.
_RESOLUTION = 1.03
# A denser layer gains nothing from a lossless export.
_WORTH_SPLITTING = 0.5


def split_samples(samples: Samples, *shares: float) -> list[Samples]:
    """Disjoint parts in a seeded random order, since files are often sorted by class."""
    if len(shares) > 1 and len(samples) < (fewest := math.ceil(_FEWEST_HELD_OUT / min(shares))):
        raise DataError(f"to hold some samples out, the data must have at least {fewest}; it has {len(samples)}")
    sample_bytes = sum(array[:1].nbytes for array in samples.arrays.values())
    most = max(1, min(_MOST_SAMPLES, _MOST_BYTES // max(sample_bytes, 1)))
    order = np.random.default_rng(0).permutation(len(samples))
    ends = np.rint(np.cumsum(shares)[:-1] * len(samples)).astype(int)
    return [samples.take(part[:most]) for part in np.split(order, ends)]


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
    if settings.max_drop is not None and (classes is None or classes.of(samples) is None):
        raise UsageError(
            "--max-drop needs class scores as the output and class labels in the data; otherwise use --max-error"
        )
    calibration, searched, held_out = split_samples(samples, 0.5, 0.25, 0.25)
    judge = _Judge(model, settings, probe, classes)
    best, compression, value = _sparsest(Compressor(model, settings, probe, calibration), judge, searched)
    search = Search(judge.name, judge.limit, len(searched), value, len(held_out), judge.measure(best, held_out)[0])
    return best, replace(compression, search=search), held_out


class _Judge:
    def __init__(self, model: ir.Model, settings: Settings, probe: Probe, classes: Classes | None) -> None:
        self._reference, self._probe, self._metric = probe.load(model), probe, settings.metric
        self._classes = None if settings.max_drop is None else classes
        self.name = "accuracy drop" if self._classes else "metric" if self._metric else "relative error"
        self.limit = settings.max_drop or settings.max_error or 0.0

    def measure(self, model: ir.Model, samples: Samples) -> tuple[float, float]:
        """The loss against the source, and the margin that chance calls for."""
        candidate = self._probe.load(model)
        if self._metric:
            outputs = [runner.run(samples) for runner in (self._reference, candidate)]
            expected, actual = (next(iter(named.values())) if len(named) == 1 else named for named in outputs)
            return float(self._metric(expected, actual, samples.labels)), 0
        result = compare(self._reference, candidate, samples, self._classes)
        if result.accuracy is None or result.reference_accuracy is None or result.top1_agreement is None:
            return result.relative_error, 0
        # One standard error. Without it, the search would favour whichever model was lucky on these samples.
        return result.reference_accuracy - result.accuracy, 10 * math.sqrt((100 - result.top1_agreement) / len(samples))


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
