from __future__ import annotations

import gc
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from mamdeploy import manifest, ops
from mamdeploy.api import drafts
from mamdeploy.api.benchmarking import rotating_feeds
from mamdeploy.api.c_export import Budget, CExport, CReport
from mamdeploy.api.conformance import plan_for
from mamdeploy.api.devices import Placement
from mamdeploy.api.drafts import Footprint
from mamdeploy.api.dynamic import compress_any
from mamdeploy.api.image_export import ImageExport, ImagesReport
from mamdeploy.api.inspection import LayerSummary, measure_outside, summarize_layers
from mamdeploy.api.outside import Outside
from mamdeploy.api.sources import CHECKED_SAMPLES, ModelSource, Source, data_files
from mamdeploy.api.tflite_export import TfliteReport, write_verified_tflite
from mamdeploy.api.tflite_source import SourceCheck
from mamdeploy.api.verification import affordable, verify
from mamdeploy.compress import Compression, Metric, Probe, Progress, Settings, parse_share
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import UsageError
from mamdeploy.extras import needs_extra
from mamdeploy.files import staged, temporary_path
from mamdeploy.folders import staged_folder
from mamdeploy.images.preprocessing import Preprocessing
from mamdeploy.recognize import Skipped, recognize
from mamdeploy.recognize.tflite.ports import port_grids
from mamdeploy.runtime.compare import Classes, Comparison, compare
from mamdeploy.runtime.generate import Shapes
from mamdeploy.runtime.library import instruction_set
from mamdeploy.runtime.runner import Runner, fixed_batch
from mamdeploy.runtime.timing import measure
from mamdeploy.writers import choose_storage, weights_files, write_onnx
from mamdeploy.writers.c import c_prefix
from mamdeploy.writers.plan import Plan

if TYPE_CHECKING:
    from torch.nn import Module

FORMATS = ("onnx", "portable", "tflite", "c")
_SUFFIXES = {".onnx": "onnx", ".tflite": "tflite"}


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
    c: CReport | None = None
    tflite: TfliteReport | None = None
    images: ImagesReport | None = None
    # For a TFLite source; its comparison is `verification`.
    tflite_source: SourceCheck | None = None
    # Of the written file, for the format `onnx`.
    outside: Outside | None = None


def export(
    model: ModelSource | Module,
    output: str | os.PathLike[str],
    *,
    format: str | None = None,
    example_input: Any = None,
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
    images: bool | Preprocessing = False,
    target: str | None = None,
    flash: str | int | None = None,
    ram: str | int | None = None,
    compiler: str | None = None,
    prefix: str | None = None,
    progress: Progress | None = None,
) -> ExportReport:
    """Fuse the model's layers and write it to `output`, which appears only once it is verified.

    `format` is `onnx`, `portable` for runtimes without model-local functions, `tflite`, or `c` for a folder.
    Verification uses `data`, or else generated inputs, whose dynamic axes `shapes` fixes by input name.
    A PyTorch module needs an `example_input`. With `images`, the file takes the bytes of a JPEG or PNG image.

    C is tuned for `target` and measured on it, built by `compiler`; it must fit `flash` and `ram` (`"64k"`, or
    bytes). Its symbols start with `prefix`, or else with the folder's name.

    Nothing is lost unless `quantize="int8"` is given, or one of three ways to prune: `keep` a share of the weights
    (`"2%"` or `0.02`), or as few as stay within `max_drop` points of accuracy, or within `max_error`. That is the
    relative error of the outputs, or `metric(expected, actual, labels)`. `progress(stage, done, total)` is called
    as the work goes on.
    """
    path, placement = Path(output), Placement.of(target, None, compiler)
    format, budget = _choose_format(format, output), Budget.of(flash, ram, placement)
    if format != "c" and (placement or prefix is not None):
        raise UsageError("--target and --prefix are for --format c")
    share = None if keep is None else parse_share(keep)
    settings = Settings(share, max_drop, max_error, metric, score, layers, per_layer, recover, quantize)
    source = Source.open(_from_module(model, example_input))
    front = ImageExport.of(images, source, data, format)
    samples = source.samples(front.data, shapes, CHECKED_SAMPLES)
    outdated = weights_files(path)
    with (staged_folder if format == "c" else staged)(path, [*source.files, *data_files(data)]) as draft:
        if source.tflite:
            source.tflite.check(samples)
        skipped = recognize(source.model)
        graph, compression, samples = compress_any(source.model, settings, Probe(drafts.load, progress), samples)
        source = replace(source, model=graph)
        choose_storage(graph)
        # Graphs are cyclic, so the weights that were replaced would outlive the sessions that open next.
        gc.collect()
        if format in ("onnx", "portable"):
            written = _write_onnx(source, draft, samples, settings, portable=format == "portable")
        else:
            plan = plan_for(graph, samples, shapes)
            with temporary_path() as twin:
                written = _write_onnx(source, twin, samples, settings)
            if format == "c":
                name = c_prefix(path.resolve().name) if prefix is None else prefix
                job = CExport(plan, name, written.runner, affordable(source, samples), placement or Placement(), budget)
                written = _with_c(written, job.write(draft))
            else:
                written = _with_tflite(written, source, plan, draft, samples, settings)
        if origin := _against_tflite(source, written.runner, samples, settings):
            written = replace(written, verification=origin.comparison)
        if decoding := front.rewrite(draft, graph, written.runner):
            written = replace(written, after=replace(written.after, bytes=drafts.written_bytes(draft)))
        before = Footprint(source.bytes, _source_latency(source, samples))
        after, is_profiled = written.after, format == "onnx"
        outside = measure_outside(graph, after.bytes, lambda: samples, after.latency_us) if is_profiled else None
    for file in outdated - weights_files(path) - {file.resolve() for file in source.files}:
        with suppress(OSError):
            file.unlink()
    kernel = instruction_set() if format == "onnx" and ops.custom_nodes(graph) else None
    facts = summarize_layers(graph), skipped, compression, written.verification, written.c, written.tflite
    return ExportReport(
        source.name, os.fspath(output), format, before, after, kernel, *facts, decoding, origin, outside
    )


@dataclass(frozen=True)
class _Written:
    runner: Runner
    verification: Comparison
    after: Footprint
    c: CReport | None = None
    tflite: TfliteReport | None = None


def _write_onnx(source: Source, path: Path, samples: Samples, settings: Settings, portable: bool = False) -> _Written:
    write_onnx(source.model, path, portable=portable)
    verification = verify(source, path, samples, lossless=settings.lossless)
    runner = Runner.onnxruntime(path, source.model, "the exported model")
    return _Written(runner, verification, Footprint(drafts.written_bytes(path), drafts.latency(runner, samples)))


def _with_c(twin: _Written, report: CReport) -> _Written:
    entry = report.entries[0]
    size = entry.flash_bytes or sum(layer.flash_bytes for layer in entry.layers)
    return replace(twin, after=Footprint(size, report.host_latency_us), c=report)


def _with_tflite(
    twin: _Written, source: Source, plan: Plan, path: Path, samples: Samples, settings: Settings
) -> _Written:
    few = affordable(source, samples)
    report, runner = write_verified_tflite(plan, path, twin.runner, few, port_grids(source.model))
    verification = twin.verification
    if not report.check.equal:
        measured = few if settings.lossless or samples.generated else samples
        verification = compare(source.reference(), runner, measured, Classes.find(source.model, measured))
    after = Footprint(path.stat().st_size, _tflite_latency(path, runner, few))
    return _Written(runner, verification, after, tflite=report)


def _tflite_latency(path: Path, runner: Runner, samples: Samples) -> float:
    size = (samples.batched and fixed_batch(runner.inputs)) or 1
    return measure(path, runner.name, rotating_feeds(samples, size), 1, False, drafts.TIMING_SECONDS).median_us


def _source_latency(source: Source, samples: Samples) -> float:
    if source.tflite:
        return _tflite_latency(source.tflite.path, source.interface, affordable(source, samples))
    return drafts.latency(source.runner(), samples)


def _against_tflite(source: Source, written: Runner, samples: Samples, settings: Settings) -> SourceCheck | None:
    """The checks so far went op by op. This measures what their roundings add up to."""
    if source.tflite is None:
        return None
    measured = affordable(source, samples) if settings.lossless or samples.generated else samples
    check = source.tflite.compare(written, measured, Classes.find(source.model, measured))
    return replace(check, comparison=check.comparison.as_near_ties()) if settings.lossless else check


def _from_module(model: ModelSource | Module, example_input: Any) -> ModelSource:
    # By its attributes, so that other models never import PyTorch.
    if not hasattr(model, "named_modules"):
        if example_input is not None:
            raise UsageError("example_input is for a PyTorch module")
        return model
    if example_input is None:
        raise UsageError("a PyTorch module needs an example_input")
    with needs_extra("torch", "exporting a PyTorch module"):
        from mamdeploy.torch.exporting import to_onnx

    return to_onnx(cast("Module", model), example_input)


def _choose_format(format: str | None, output: str | os.PathLike[str]) -> str:
    if format is None:
        is_folder = os.fspath(output).endswith(os.sep) or Path(output, manifest.FILE_NAME).exists()
        format = "c" if is_folder else _SUFFIXES.get(Path(output).suffix.lower())
    if format is None:
        raise UsageError(
            f"cannot tell the format from the name {Path(output).name!r}; end it in .onnx or .tflite, or give a format"
        )
    if format not in FORMATS:
        raise UsageError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    return format
