"""Each report as a person reads it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from mamdeploy.cli import building, converting, targets
from mamdeploy.cli.printing import line, table
from mamdeploy.cli.text import CHANGE_HEADERS, accuracy_rows, change_row, duration, size, written_path

if TYPE_CHECKING:
    from mamdeploy.api.benchmarking import BenchmarkReport, BenchmarkResult
    from mamdeploy.api.catalogue import ZooReport
    from mamdeploy.api.exporting import ExportReport
    from mamdeploy.api.inspection import InspectReport, LayerSummary
    from mamdeploy.api.outside import Outside
    from mamdeploy.api.running import RunReport
    from mamdeploy.api.sweeping import SweepReport
    from mamdeploy.api.validation import ValidateReport
    from mamdeploy.compress import Compression
    from mamdeploy.recognize import Skipped
    from mamdeploy.runtime.compare import Comparison
    from mamdeploy.runtime.timing import Timing

_NOTABLE_SHARE = 0.1


def show(report: object) -> None:
    # By name, because importing the reports' classes would import onnx for every command.
    _VIEWS[type(report).__name__](report)


def _layers(layers: Sequence[LayerSummary], skipped: Sequence[Skipped]) -> None:
    table(
        ["Layer", "Op", "Storage", "Inputs", "Neurons", "Weights", "Density", "Size"],
        (
            [
                x.name,
                x.op,
                x.storage,
                f"{x.inputs:,}",
                f"{x.neurons:,}",
                f"{x.nonzero_weights:,}",
                f"{x.density:.2%}",
                size(x.bytes),
            ]
            for x in layers
        ),
        text_columns=3,
    )
    for entry in skipped:
        line(f"Note on {entry.node}: {entry.reason}")


def _outside(outside: Outside, whose: str) -> None:
    if outside.time_share is None:
        time = f". Its share of the time is unknown, since {outside.time_unknown}"
    else:
        time = f" and {outside.time_share:.0%} of its time"
    share = f"{outside.bytes_share:.0%} of {whose} bytes ({size(outside.bytes)})"
    line(f"Outside the compressible layers: {share}{time}.")


def _samples(comparison: Comparison) -> str:
    return f"{comparison.samples:,} {comparison.data} sample{'s' * (comparison.samples != 1)}"


def _near_ties(comparison: Comparison) -> None:
    if comparison.near_ties:
        line(
            f"Near ties: {comparison.near_ties:,} of {sum(x.values for x in comparison.outputs):,} output values "
            "differ because rounding tipped a sign, a quantiser or a choice the other way."
        )


def _export(report: ExportReport) -> None:
    before, after, check = report.before, report.after, report.verification
    _layers(report.layers, report.not_recognized)
    rows = []
    if report.c is None:
        rows.append(change_row("File size", before.bytes, after.bytes, size))
        label = f"Latency ({report.kernel} kernels)" if report.kernel else "Latency"
        rows.append(change_row(label, before.latency_us, after.latency_us, duration, "faster", "slower"))
    table(CHANGE_HEADERS, [*rows, *accuracy_rows(check)])
    # Where nothing outside the layers is known to matter, that is for inspect to say.
    if report.outside and (report.outside.time_share is not None or report.outside.bytes_share >= _NOTABLE_SHARE):
        _outside(report.outside, "the export's")
    if report.unchanged:
        line(
            "Its layers are dense int8, which onnxruntime runs best as they are, so the file keeps the source's nodes."
        )
    _compression(report.compression)
    if report.compression.lossless:
        largest = max(output.max_error for output in check.outputs)
        line(f"Verified against the source on {_samples(check)}: largest difference {largest:.3g}.")
        _near_ties(check)
    else:
        _losses(report.compression, check)
    _doubts(check)
    if images := report.images:
        line(
            f"It takes JPEG or PNG bytes. On {images.generated_images + images.real_images:,} images, its pixels are "
            f"within {images.largest_difference} of 255 levels of Pillow's."
        )
    if origin := report.tflite_source:
        for x in origin.steps:
            line(f"Output {x.name} is {x.mean:.2g} steps from {origin.runtime}'s on average, and {x.largest} at most.")
    if report.c:
        targets.c_export(report.c, after.bytes, before.bytes)
    if report.tflite:
        targets.tflite_export(report.tflite)
    line(f"Wrote {written_path(report)}")


def _compression(done: Compression) -> None:
    if pruning := done.pruning:
        line(
            f"Kept {pruning.kept_weights:,} of {pruning.weights:,} weights ({100 * pruning.kept:.3g}%) by "
            f"{pruning.score}, {'in each of' if pruning.per_layer else 'over'} the layers {', '.join(pruning.layers)}."
        )
        if pruning.emptied:
            line(f"Warning: no weight is left in {', '.join(pruning.emptied)}; keep more, or use --per-layer.")
        for method, action in (("refit", "Refitted"), ("bias", "Corrected the bias of")):
            if names := [name for name, used in pruning.recovery.items() if used == method]:
                line(f"{action} the layers {', '.join(names)}.")
    if done.neurons_removed:
        line(f"Removed unread or constant neurons: {done.neurons_removed:,}.")
    if done.quantization:
        but = f", but for {', '.join(done.left_float)}" if done.left_float else ""
        line(f"Quantised to {done.quantization}{but}.")
    if search := done.search:
        over = ", which is over the limit" * (not search.held_out_value <= search.limit)
        line(
            f"Calibrated on {done.calibration_samples:,} samples. With a limit of {search.limit:g}, the "
            f"{search.measure} is {search.value:.3g} on the {search.samples:,} that the search used, and "
            f"{search.held_out_value:.3g} on {search.held_out_samples:,} held out{over}."
        )


def _losses(done: Compression, check: Comparison) -> None:
    seen = f" ({done.calibration_samples:,} of them also calibrated it)" if done.calibration_samples else ""
    line(f"Against the source on {_samples(check)}{' (held out)' if done.search else seen}: {check.describe()}.")


def _doubts(check: Comparison) -> None:
    if check.lost_outputs:
        line(f"Warning: output {', '.join(check.lost_outputs)} is no better than a constant.")
    if check.at_chance:
        line("Warning: the source predicts the labels no better than chance.")
    _unused_labels(check.unused_labels)


def _unused_labels(reason: str | None) -> None:
    if reason:
        line(f"The labels give no accuracy: {reason}.")


def _error(relative: float, of_spread: float | None) -> str:
    return f"{relative:.3g}" + (f" ({of_spread:.3g} of the spread)" if of_spread else "")


def _sweep(report: SweepReport) -> None:
    def accuracy(percent: float | None) -> list[str]:
        return [] if percent is None else [f"{percent:.2f}%"]

    rows = [["source", "", "", *accuracy(report.source_accuracy), "", size(report.source_bytes), ""]]
    for x in report.points:
        costs = _error(x.relative_error, x.spread_error), size(x.bytes), duration(x.latency_us)
        rows.append([x.score, f"{100 * x.keep:g}%", f"{x.kept_weights:,}", *accuracy(x.accuracy), *costs])
    quality = ["Relative error"] if report.source_accuracy is None else ["Accuracy", "Relative error"]
    table(["Score", "Kept", "Weights", *quality, "Size", "Latency"], rows)
    line(f"Calibrated on {report.calibration_samples:,} real samples, measured on {report.held_out_samples:,} others.")
    _unused_labels(report.unused_labels)
    if report.plot:
        line(f"Wrote {report.plot}")


def _inspect(report: InspectReport) -> None:
    from mamdeploy.graph import format_shape

    line(f"{report.model}: {size(report.bytes)}")
    for role, specs in (("Input", report.inputs), ("Output", report.outputs)):
        for spec in specs:
            line(f"{role} {spec.name}: {spec.dtype} {format_shape(spec.shape)}")
    line("Ops: " + ", ".join(f"{count} {op}" for op, count in report.ops.items()))
    click.echo()
    _layers(report.layers, report.not_recognized)
    _outside(report.outside, "the model's")


def _validate(report: ValidateReport) -> None:
    check = report.comparison
    table(
        ["Output", "Largest difference", "Relative error", "Cosine"],
        (
            [x.name, "-", f"{x.relative_error:.2%} differ", "-"]
            if x.cosine is None
            else [x.name, f"{x.max_error:.3g}", _error(x.relative_error, x.hidden_error), f"{x.cosine:.6f}"]
            for x in check.outputs
        ),
    )
    if check.top1_agreement is not None:
        line(f"Top-1 agreement: {check.top1_agreement:.2f}%")
    if check.accuracy is not None:
        line(f"Accuracy: {check.reference_accuracy:.2f}% (reference), {check.accuracy:.2f}% (candidate)")
    line(f"{'Passed' if report.passed else 'FAILED'} on {_samples(check)}: {report.verdict}.")
    _doubts(check)
    _near_ties(check)


def _run(report: RunReport) -> None:
    arrays = ", ".join(f"{name} {list(array.shape)}" for name, array in report.outputs.items())
    line(f"Wrote {report.path}: {arrays}")


def _benchmark(report: BenchmarkReport) -> None:
    from mamdeploy.api.benchmarking import BenchmarkResult, TargetResult

    if timed := [result for result in report.results if isinstance(result, BenchmarkResult)]:
        _timings(timed)
    for result in report.results:
        if isinstance(result, TargetResult):
            targets.target_result(result)


def _timings(results: Sequence[BenchmarkResult]) -> None:
    def row(model: str, kernel: str, batch: int, timing: Timing) -> list[str]:
        times = duration(timing.median_us), duration(timing.p95_us)
        return [model, kernel, str(batch), *times, size(timing.peak_memory_bytes)]

    rows = []
    for result in results:
        rows.append(row(result.model, result.kernel or "-", result.batch, result))
        if result.without_library:
            rows.append(row("  without our library", "-", result.batch, result.without_library))
    table(["Model", "Kernel", "Batch", "Median", "p95", "Peak memory"], rows, text_columns=2)
    threads, data = results[0].threads, " and ".join(sorted({result.data for result in results}))
    line(f"{threads} thread{'s' * (threads != 1)}, {data} inputs.")


def _zoo(report: ZooReport) -> None:
    table(
        ["Model", "Description", "Accuracy", "Size"],
        ([model.name, model.description, f"{model.accuracy:.2f}%", size(model.bytes)] for model in report.models),
        text_columns=2,
    )
    for credit in dict.fromkeys(model.credit for model in report.models):
        line(f"Data: {credit}")


_VIEWS: dict[str, Callable[[Any], None]] = {
    "BenchmarkReport": _benchmark,
    "BooleanReport": building.show_boolean,
    "ConvertReport": converting.show,
    "EntryCost": targets.account,
    "ExportReport": _export,
    "FunctionReport": building.show_function,
    "InspectReport": _inspect,
    "RunReport": _run,
    "SweepReport": _sweep,
    "ValidateReport": _validate,
    "ZooReport": _zoo,
}
