from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from mamdeploy.api import drafts
from mamdeploy.api.plotting import check_plot, save_plot
from mamdeploy.api.sources import ModelSource, Source, data_files
from mamdeploy.compress import Compressor, Probe, Progress, Settings, parse_share, split_samples
from mamdeploy.compress.calibration import runnable
from mamdeploy.compress.settings import GENERAL_SCORES
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import UsageError
from mamdeploy.files import staged, temporary_path
from mamdeploy.recognize import recognize
from mamdeploy.runtime.compare import Classes, compare
from mamdeploy.runtime.runner import Runner
from mamdeploy.writers import choose_storage, write_onnx

_SHARES = ("100%", "50%", "20%", "10%", "5%", "3%", "2%", "1%", "0.5%")


@dataclass(frozen=True)
class SweepPoint:
    score: str
    # The share of weights asked for.
    keep: float
    kept_weights: int
    # In percent; None without class scores and labels.
    accuracy: float | None
    relative_error: float
    bytes: int
    latency_us: float
    # The error against the outputs' spread across samples, where the relative error understates it.
    spread_error: float | None = None


@dataclass(frozen=True)
class SweepReport:
    model: str
    source_bytes: int
    source_accuracy: float | None
    calibration_samples: int
    held_out_samples: int
    points: Sequence[SweepPoint]
    plot: str | None
    # Why labels that were given measured nothing.
    unused_labels: str | None = None


def sweep(
    model: ModelSource,
    data: DataSource | None = None,
    *,
    keep: str | float | Sequence[str | float] = (),
    score: str | Sequence[str] = (),
    layers: str | Sequence[str] = (),
    per_layer: bool = False,
    recover: bool = True,
    quantize: str | None = None,
    plot: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> SweepReport:
    """What `export` gives at each share in `keep` and for each `score`; by default, 100% to 0.5%.

    The default scores are `magnitude` and `selection`, which work on any model.
    Half of `data` calibrates, and the other half measures. `plot` names a picture to write.
    """
    given = [keep] if isinstance(keep, str | int | float) else list(keep) or _SHARES
    shares = sorted({parse_share(share) for share in given}, reverse=True)
    plans = [
        Settings(keep=1, score=name, layers=layers, per_layer=per_layer, recover=recover, quantize=quantize)
        for name in dict.fromkeys([score] if isinstance(score, str) else score or GENERAL_SCORES)
    ]
    if plot is not None:
        check_plot(Path(plot))
    source = Source.open(model)
    if (samples := source.read_samples(data)) is None:
        raise UsageError("a sweep needs real samples; give them with --data")
    classes = Classes.find(source.model, samples)
    calibration, held_out = split_samples(samples, 0.5, 0.5)
    with ExitStack() as stack:
        draft = None if plot is None else stack.enter_context(staged(Path(plot), [*source.files, *data_files(data)]))
        recognize(source.model)
        reference, points, accuracy = drafts.load(source.model), [], None
        held_out, probe = runnable(reference, held_out), Probe(drafts.load, progress)
        for name, share, kept, pruned in _models(source.model, plans, shares, probe, calibration):
            with temporary_path() as path:
                choose_storage(pruned)
                write_onnx(pruned, path)
                runner, size = Runner.onnxruntime(path, pruned, "the pruned model"), drafts.written_bytes(path)
            result = compare(reference, runner, held_out, classes)
            accuracy, latency = result.reference_accuracy, drafts.latency(runner, held_out)
            figures = result.accuracy, result.relative_error, size, latency, result.hidden_error
            points.append(SweepPoint(name, share, kept, *figures))
        counts = len(calibration), len(held_out)
        report = SweepReport(source.name, source.bytes, accuracy, *counts, points, None, result.unused_labels)
        if draft:
            save_plot(report, draft)
    return report if plot is None else replace(report, plot=os.fspath(plot))


def _models(
    model: ir.Model, plans: Sequence[Settings], shares: Sequence[float], probe: Probe, samples: Samples
) -> Iterator[tuple[str, float, int, ir.Model]]:
    """One at a time, each with its score, its share and its count of kept weights."""
    for settings in plans:
        compressor, stage = Compressor(model, settings, probe, samples), f"Sweeping by {settings.score}"
        for step, share in enumerate(shares):
            probe.report(stage, step, len(shares))
            pruned, compression = compressor.at(share)
            assert compression.pruning is not None
            yield compression.pruning.score, share, compression.pruning.kept_weights, pruned
        probe.report(stage, len(shares), len(shares))
