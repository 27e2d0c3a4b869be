from __future__ import annotations

import gc
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mamdeploy import ops
from mamdeploy.api import drafts
from mamdeploy.api.drafts import Footprint
from mamdeploy.api.inspection import LayerSummary, summarize_layers
from mamdeploy.api.sources import CHECKED_SAMPLES, ModelSource, Source, data_files
from mamdeploy.api.verification import verify
from mamdeploy.compress import Compression, Metric, Probe, Progress, Settings, compress, parse_share
from mamdeploy.data import DataSource
from mamdeploy.errors import UsageError
from mamdeploy.files import staged
from mamdeploy.recognize import Skipped, recognize
from mamdeploy.runtime.compare import Comparison
from mamdeploy.runtime.generate import Shapes
from mamdeploy.runtime.library import instruction_set
from mamdeploy.runtime.runner import Runner
from mamdeploy.writers import choose_storage, weights_files, write_onnx

FORMATS = ("onnx", "portable")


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
    compression: Compression
    verification: Comparison


def export(
    model: ModelSource,
    output: str | os.PathLike[str],
    *,
    format: str | None = None,
    data: DataSource | None = None,
    shapes: Shapes | None = None,
    keep: str | float | None = None,
    max_drop: float | None = None,
    max_error: float | None = None,
    metric: Metric | None = None,
    score: str | None = None,
    layers: str | Sequence[str] = (),
    per_layer: bool = False,
    recover: bool = True,
    quantize: str | None = None,
    progress: Progress | None = None,
) -> ExportReport:
    """Fuse the model's layers and write it to `output`, which appears only once it is verified.

    `format` is `onnx`, or `portable` for runtimes without model-local functions. Verification uses `data`,
    or else generated inputs, whose dynamic axes `shapes` fixes by input name.

    Nothing is lost unless `quantize="int8"` is given, or one of three ways to prune: `keep` a share of the weights
    (`"2%"` or `0.02`), or as few as stay within `max_drop` points of accuracy, or within `max_error`. That is the
    relative error of the outputs, or `metric(expected, actual, labels)`. `progress(stage, done, total)` is called
    as the work goes on.
    """
    target = Path(output)
    format = _choose_format(format, target)
    share = None if keep is None else parse_share(keep)
    settings = Settings(share, max_drop, max_error, metric, score, layers, per_layer, recover, quantize)
    source = Source.open(model)
    samples = source.samples(data, shapes, CHECKED_SAMPLES)
    outdated = weights_files(target)
    with staged(target, [*source.files, *data_files(data)]) as draft:
        skipped = recognize(source.model)
        graph, compression, samples = compress(source.model, settings, Probe(drafts.load, progress), samples)
        source = replace(source, model=graph)
        choose_storage(graph)
        # Graphs are cyclic, so the weights that were replaced would outlive the sessions that open next.
        gc.collect()
        write_onnx(graph, draft, portable=format == "portable")
        kernel = instruction_set() if format == "onnx" and ops.custom_nodes(graph) else None
        verification = verify(source, draft, samples, lossless=settings.lossless)
        before = Footprint(source.bytes, drafts.latency(source.runner(), samples))
        written = Runner.onnxruntime(draft, graph, "the exported model")
        after = Footprint(drafts.written_bytes(draft), drafts.latency(written, samples))
    for file in outdated - weights_files(target) - {file.resolve() for file in source.files}:
        with suppress(OSError):
            file.unlink()
    summaries = summarize_layers(graph)
    return ExportReport(
        source.name, os.fspath(output), format, before, after, kernel, summaries, skipped, compression, verification
    )


def _choose_format(format: str | None, target: Path) -> str:
    if format is None and target.suffix.lower() != ".onnx":
        raise UsageError(f"cannot tell the format from the name {target.name!r}; end it in .onnx, or give a format")
    if format not in (None, *FORMATS):
        raise UsageError(f"the format must be {' or '.join(FORMATS)}, not {format!r}")
    return format or "onnx"
