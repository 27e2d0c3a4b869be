from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from mamdeploy import ops
from mamdeploy.api.benchmarking import rotating_feeds
from mamdeploy.api.inspection import LayerSummary, summarize_layers
from mamdeploy.api.sources import ModelSource, Source, data_files
from mamdeploy.api.verification import verify
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import UsageError
from mamdeploy.files import staged
from mamdeploy.recognize import Skipped, recognize
from mamdeploy.runtime.compare import Comparison
from mamdeploy.runtime.generate import Shapes
from mamdeploy.runtime.library import instruction_set
from mamdeploy.runtime.runner import Runner, fixed_batch
from mamdeploy.runtime.timing import time_calls
from mamdeploy.writers import choose_storage, weights_files, write_onnx

FORMATS = ("onnx", "portable")

_GENERATED_SAMPLES = 48
_TIMING_SECONDS = 0.03


@dataclass(frozen=True)
class Footprint:
    bytes: int
    # The median for one call on the smallest batch, on one thread.
    latency_us: float


@dataclass(frozen=True)
class ExportReport:
    source: str
    output: str
    format: str
    before: Footprint
    after: Footprint
    # The instruction set of our kernels; None if the file has no node of ours.
    kernel: str | None
    layers: Sequence[LayerSummary]
    not_recognized: Sequence[Skipped]
    verification: Comparison


def export(
    model: ModelSource,
    output: str | os.PathLike[str],
    *,
    format: str | None = None,
    data: DataSource | None = None,
    shapes: Shapes | None = None,
) -> ExportReport:
    """Fuse the model's MAM layers and write it to `output`, which appears only once it is verified.

    `format` is `onnx`, or `portable` for runtimes without model-local functions. Verification uses `data`,
    or else generated inputs, whose dynamic axes `shapes` fixes by input name.
    """
    target = Path(output)
    format = _choose_format(format, target)
    source = Source.open(model)
    samples = source.samples(data, shapes, _GENERATED_SAMPLES)
    outdated = weights_files(target)
    with staged(target, [*source.files, *data_files(data)]) as draft:
        skipped = recognize(source.model)
        choose_storage(source.model)
        write_onnx(source.model, draft, portable=format == "portable")
        kernel = instruction_set() if format == "onnx" and ops.custom_nodes(source.model) else None
        verification = verify(source, draft, samples, lossless=True)
        reference, written = source.runner(), Runner.onnxruntime(draft, source.model, "the exported model")
        before = Footprint(source.bytes, _latency(reference, samples))
        after = Footprint(sum(file.stat().st_size for file in draft.parent.iterdir()), _latency(written, samples))
    for file in outdated - weights_files(target) - {file.resolve() for file in source.files}:
        with suppress(OSError):
            file.unlink()
    layers = summarize_layers(source.model)
    return ExportReport(source.name, os.fspath(output), format, before, after, kernel, layers, skipped, verification)


def _choose_format(format: str | None, target: Path) -> str:
    if format is None and target.suffix.lower() != ".onnx":
        raise UsageError(f"cannot tell the format from the name {target.name!r}; end it in .onnx, or give a format")
    if format not in (None, *FORMATS):
        raise UsageError(f"the format must be {' or '.join(FORMATS)}, not {format!r}")
    return format or "onnx"


def _latency(runner: Runner, samples: Samples) -> float:
    size = (samples.batched and fixed_batch(runner.inputs)) or 1
    return median(time_calls(runner.execute, rotating_feeds(samples, size), _TIMING_SECONDS))
