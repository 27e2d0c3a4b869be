from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from mamdeploy.api.artifacts import Artifact
from mamdeploy.api.conformance import Agreement, agreement
from mamdeploy.api.devices import Placement, affordable_calls, calls_of, device_runner
from mamdeploy.api.onnx_export import Job
from mamdeploy.api.opening import TfliteFile, as_c, open_artifact, placement_of
from mamdeploy.api.segments import excuse_ties, find_cuts, first_fault, source_for
from mamdeploy.api.sources import CHECKED_SAMPLES, ModelSource, Source
from mamdeploy.api.tflite_source import TfliteOrigin
from mamdeploy.api.verification import affordable
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.graph import TensorSpec, format_shape
from mamdeploy.images.preprocessing import Preprocessing
from mamdeploy.recognize import recognize
from mamdeploy.runtime.compare import Classes, Comparison, compare, unequal
from mamdeploy.runtime.generate import Shapes
from mamdeploy.runtime.mcu import Build
from mamdeploy.runtime.runner import Runner, input_specs, takes_images
from mamdeploy.writers import choose_storage

_OP_BY_OP = "equal op by op, up to the rounding of TFLite's kernels"


@dataclass(frozen=True)
class ValidateReport:
    reference: str
    candidate: str
    passed: bool
    # What was checked, or why it failed.
    verdict: str
    comparison: Comparison


def validate(
    reference: ModelSource,
    candidate: ModelSource,
    data: DataSource | None = None,
    *,
    shapes: Shapes | None = None,
    max_error: float | None = None,
    target: str | None = None,
    port: str | None = None,
    compiler: str | None = None,
) -> ValidateReport:
    """Compare two models. They pass if equal up to float rounding or, with `max_error`, within that relative error.

    With a `target`, or a board's `port`, the candidate runs as C there.
    """
    if max_error is not None and not max_error >= 0:
        raise UsageError(f"the error to allow must be 0 or more, not {max_error}")
    placement = Placement.of(target, port, compiler)
    expected, actual = open_artifact(reference), open_artifact(candidate, placement)
    if isinstance(expected, TfliteFile) and not isinstance(actual, TfliteFile):
        expected = _readable(expected) or expected
    expected, actual = _decoding_like(expected, actual), _decoding_like(actual, expected)
    _require_same_interface(expected, actual)
    if data is None:
        data = expected.own_data or actual.own_data
    samples = expected.samples(data, shapes, CHECKED_SAMPLES)
    if origin := _origin(expected):
        origin.check(samples)
    pair = _Pair(expected, actual, samples, Classes.find(expected.model, samples), strict=max_error is None)
    if placement := placement_of(actual, placement):
        with as_c(actual, placement, samples, shapes) as folder, placement.build(folder) as build:
            finding = pair.on_device(build)
            if placement != Placement() and (fault := _integer_fault(build, samples)):
                return ValidateReport(expected.name, actual.name, False, fault, finding.comparison)
    elif isinstance(expected, Source) and isinstance(actual, Source):
        finding = pair.by_segments(expected, actual)
    else:
        finding = pair.by_outputs()
    if max_error is not None:
        finding = _within(finding.comparison, max_error)
    verdict = finding.fault or finding.verdict
    if finding.fault and max_error is None:
        verdict += "; to compare a pruned or quantised model, give --max-error"
    return ValidateReport(expected.name, actual.name, not finding.fault, verdict, finding.comparison)


@dataclass(frozen=True)
class _Finding:
    comparison: Comparison
    fault: str | None
    # What to say if there is no fault.
    verdict: str = "equal up to float rounding"


@dataclass(frozen=True)
class _Pair:
    expected: Artifact
    actual: Artifact
    samples: Samples
    classes: Classes | None
    # Whether they must be equal, and not only near.
    strict: bool

    def on_device(self, build: Build) -> _Finding:
        with self._reference() as reference, build.open() as device:
            runner = device_runner(device, self.actual.name)
            result = _agreement(self.expected, reference, runner, self.samples, self.classes)
            finding = _Finding(result.comparison, result.fault)
            if result.same_bits and not _origin(self.expected):
                finding = replace(finding, verdict="the same bits")
            return self._against_origin(finding, runner)

    def by_segments(self, expected: Source, actual: Source) -> _Finding:
        runner, fault = actual.reference(), None
        comparison = compare(expected.reference(), runner, self.samples, self.classes)
        if self.strict and not (fault := _find_fault(expected, actual, self.samples, comparison)):
            comparison = comparison.as_near_ties()
        return self._against_origin(_Finding(comparison, fault), runner)

    def by_outputs(self) -> _Finding:
        expected, samples = self.expected, self.samples
        with self._reference() as reference:
            result = _agreement(expected, reference, self.actual.reference(), samples, self.classes)
            if result.fault and self.strict and (translated := _translated(self.actual, samples)):
                reading = _translated(expected, samples)
                exact = reading.reference() if reading else reference
                if not _agreement(reading or expected, exact, translated.reference(), samples).fault:
                    return _Finding(result.comparison.as_near_ties(), None, _OP_BY_OP)
        return _Finding(result.comparison, result.fault)

    @contextmanager
    def _reference(self) -> Iterator[Runner]:
        expected = self.expected
        if expected.file.is_dir():
            with Placement().open(expected.file) as host:
                yield device_runner(host, expected.name)
        else:
            # onnxruntime would fuse quantisers into kernels that round otherwise.
            yield expected.reference(optimize=False) if isinstance(expected, Source) else expected.reference()

    def _against_origin(self, finding: _Finding, runner: Runner) -> _Finding:
        """With the figures against LiteRT, if the reference was read from a TFLite file."""
        if (origin := _origin(self.expected)) is None:
            return finding
        comparison = origin.compare(runner, self.samples, self.classes).comparison
        verdict = finding.verdict if comparison.equal else _OP_BY_OP
        return _Finding(
            comparison.as_near_ties() if self.strict and not finding.fault else comparison, finding.fault, verdict
        )


def _within(comparison: Comparison, max_error: float) -> _Finding:
    error = f"relative error {comparison.relative_error:.3g}"
    if not comparison.relative_error <= max_error:
        return _Finding(comparison, f"{error} is over {max_error:g}")
    verdict = f"{error} is within {max_error:g}"
    if lost := [output.name for output in comparison.outputs if output.is_lost and output.mismatches]:
        return _Finding(comparison, f"{verdict}, but output {lost[0]!r} is no better than a constant")
    return _Finding(comparison, None, verdict)


def _decoding_like(artifact: Artifact, other: Artifact) -> Artifact:
    """Beside a file that takes images, a model that takes pixels gets them as that file says it prepares them."""
    if not isinstance(artifact, Source) or takes_images(artifact.model) or not takes_images(other.model):
        return artifact
    settings = Preprocessing.from_metadata(other.model.metadata_props)
    return artifact.with_decoder(settings) if settings else artifact


def _origin(artifact: Artifact) -> TfliteOrigin | None:
    return artifact.tflite if isinstance(artifact, Source) else None


def _readable(file: TfliteFile) -> Source | None:
    """A file with ops that only LiteRT knows can still be compared by its outputs."""
    try:
        return Source.open(file.file)
    except ModelError:
        return None


def _translated(artifact: Artifact, samples: Samples) -> Source | None:
    """A TFLite file's ops with exact rounding, once each is known to be within a step of LiteRT's."""
    source = _readable(artifact) if isinstance(artifact, TfliteFile) else None
    if source is None or source.tflite is None:
        return None
    source.tflite.check(samples)
    return source


def _agreement(
    reference: Artifact, expected: Runner, actual: Runner, samples: Samples, classes: Classes | None = None
) -> Agreement:
    """C and TFLite cannot be cut into segments. Where they differ, they are held to the fused graph, as in `export`."""
    result = agreement(expected, actual, samples, classes)
    if not result.fault or not isinstance(reference, Source):
        return result
    fused = replace(reference, model=reference.model.clone())
    recognize(fused.model)
    choose_storage(fused.model)
    twin = Job(fused, samples, lossless=True).twin()
    if agreement(twin.runner, actual, samples, ties=twin.ties).fault:
        return result
    return Agreement(result.comparison.as_near_ties(), False, None)


def _integer_fault(build: Build, samples: Samples) -> str | None:
    """The integer entry must give the host's bits, which export checked."""
    if (entry := build.manifest.integer_entry) is None:
        return None
    with Placement().open(build.folder, integer=True) as host, build.open(integer=True) as device:
        for call in calls_of(entry, samples, affordable_calls(entry)):
            for argument, *pair in zip(entry.outputs, host.run(call).outputs, device.run(call).outputs, strict=True):
                if unequal(*pair).any():
                    return f"the integer entry's output {argument.name!r} differs from the host's"
    return None


def _find_fault(reference: Source, candidate: Source, samples: Samples, comparison: Comparison) -> str | None:
    """An export keeps the names of its source's tensors, so it is checked segment by segment, as `export` did."""
    cuts = []
    if candidate.model.producer_name == "mamdeploy":
        recognize(reference.model)
        cuts = find_cuts(reference, among=candidate.tensors)
    if not comparison.equal and not excuse_ties(cuts):
        return comparison.describe_mismatch()
    if not cuts:
        return None
    # A mismatch is excused only if its own sample passes.
    samples = affordable(reference, samples, cuts) if comparison.equal else samples
    runner = source_for(reference, cuts)
    feeds = map(runner.feeds, samples.batches(runner.batch_size(samples)))
    calls = ((feed, runner.call(feed)) for feed in feeds)
    return first_fault(candidate.file, candidate.interface, cuts, calls)


def _require_same_interface(reference: Artifact, candidate: Artifact) -> None:
    def interface(source: Artifact) -> tuple[list[str], list[str]]:
        inputs = sorted(f"{spec.name} {spec.dtype}" for spec in input_specs(source.model))
        return inputs, sorted(TensorSpec.of(value).name for value in source.model.graph.outputs)

    for role, expected, actual in zip(("inputs", "outputs"), interface(reference), interface(candidate), strict=True):
        if expected != actual:
            raise ModelError(
                f"the models' {role} differ: {reference.name} has {format_shape(expected)}, "
                f"and {candidate.name} has {format_shape(actual)}"
            )
