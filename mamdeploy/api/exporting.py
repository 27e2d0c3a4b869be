from __future__ import annotations

import gc
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from mamdeploy import manifest, ops
from mamdeploy.api import drafts
from mamdeploy.api.c_export import Budget, CReport, export_c
from mamdeploy.api.conformance import plan_for
from mamdeploy.api.devices import Placement
from mamdeploy.api.drafts import Footprint
from mamdeploy.api.image_export import ImageExport, ImagesReport
from mamdeploy.api.inspection import LayerSummary, measure_outside, summarize_layers
from mamdeploy.api.onnx_export import Job, Written
from mamdeploy.api.outside import Outside
from mamdeploy.api.sources import CHECKED_SAMPLES, ModelSource, Source, data_files
from mamdeploy.api.tflite_export import TfliteReport, export_tflite, tflite_latency
from mamdeploy.api.tflite_source import SourceCheck
from mamdeploy.api.unchanged import write_if_best_unchanged
from mamdeploy.compress import Compression, Metric, Probe, Progress, Settings, compress, parse_share
from mamdeploy.data import DataSource
from mamdeploy.errors import UsageError
from mamdeploy.extras import needs_extra
from mamdeploy.files import staged
from mamdeploy.folders import staged_folder
from mamdeploy.images.preprocessing import Preprocessing
from mamdeploy.recognize import Skipped, recognize
from mamdeploy.recognize.dynamic import note_unpacked_layers
from mamdeploy.recognize.reading import STATE_DICT_RECIPE
from mamdeploy.runtime.compare import Comparison
from mamdeploy.runtime.generate import Shapes
from mamdeploy.runtime.library import instruction_set
from mamdeploy.writers import choose_storage, weights_files
from mamdeploy.writers.c import c_prefix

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
    # Whether the file has the source's own nodes, because they are dense int8 already.
    unchanged: bool = False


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
    format, budget = choose_format(format, output, placement), Budget.of(flash, ram, placement)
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
        graph, compression, samples = compress(source.model, settings, Probe(drafts.load, progress), samples)
        source = replace(source, model=graph)
        job = Job(source, samples, settings.lossless)
        choose_storage(graph)
        # Graphs are cyclic, so the weights that were replaced would outlive the sessions that open next.
        gc.collect()
        c = tflite = decoding = outside = unchanged = None
        may_keep_nodes = format == "onnx" and not images and not compression.neurons_removed
        if format == "c":
            name = c_prefix(path.resolve().name) if prefix is None else prefix
            written, c = export_c(job, plan_for(graph, samples, shapes), draft, name, placement or Placement(), budget)
        elif format == "tflite":
            written, tflite = export_tflite(job, plan_for(graph, samples, shapes), draft)
        elif may_keep_nodes and (unchanged := write_if_best_unchanged(job, draft)):
            written = unchanged
        else:
            written, decoding = _export_onnx(job, front, draft, portable=format == "portable")
        before = Footprint(source.bytes, _source_latency(job))
        if format == "onnx":
            outside = measure_outside(graph, written.after.bytes, lambda: samples, written.after.latency_us)
    for file in outdated - weights_files(path) - {file.resolve() for file in source.files}:
        with suppress(OSError):
            file.unlink()
    return ExportReport(
        source=source.name,
        output=os.fspath(output),
        format=format,
        before=before,
        after=written.after,
        kernel=instruction_set() if format == "onnx" and ops.custom_nodes(graph) and not unchanged else None,
        layers=summarize_layers(graph),
        not_recognized=[*skipped, *note_unpacked_layers(graph)],
        compression=compression,
        verification=written.verification,
        c=c,
        tflite=tflite,
        images=decoding,
        tflite_source=written.tflite_source,
        outside=outside,
        unchanged=unchanged is not None,
    )


def _export_onnx(job: Job, front: ImageExport, path: Path, *, portable: bool) -> tuple[Written, ImagesReport | None]:
    """Its session, which holds a copy of the weights, ends with it."""
    written, runner = job.write_onnx(path, portable=portable)
    if decoding := front.rewrite(path, job.source.model, runner):
        written = replace(written, after=replace(written.after, bytes=drafts.written_bytes(path)))
    return written, decoding


def _source_latency(job: Job) -> float:
    if origin := job.source.tflite:
        return tflite_latency(origin.path, job.source.interface, job.few)
    return drafts.latency(job.source.runner(), job.samples)


def _from_module(model: ModelSource | Module, example_input: Any) -> ModelSource:
    if isinstance(model, Mapping):
        raise UsageError(f"a state dict holds weights but no network; {STATE_DICT_RECIPE}")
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


def choose_format(format: str | None, output: str | os.PathLike[str], placement: Placement | None) -> str:
    if format is None:
        is_folder = os.fspath(output).endswith(os.sep) or Path(output, manifest.FILE_NAME).exists()
        format = "c" if is_folder else _SUFFIXES.get(Path(output).suffix.lower(), "c" if placement else None)
    if format is None:
        raise UsageError(
            f"cannot tell the format from the name {Path(output).name!r}; "
            "end it in .onnx, in .tflite, or in / for C, or give a format"
        )
    if format not in FORMATS:
        raise UsageError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    return format
