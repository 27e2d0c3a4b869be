from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from mamdeploy.api.artifacts import Artifact
from mamdeploy.api.conformance import Agreement, agreement
from mamdeploy.api.devices import Placement, affordable_calls, calls_of, device_runner
from mamdeploy.api.onnx_export import Job
from mamdeploy.api.opening import TfliteFile, as_c, open_artifact, placement_of
from mamdeploy.api.segments import find_cuts, first_fault, source_for
from mamdeploy.api.sources import CHECKED_SAMPLES, ModelSource, Source
from mamdeploy.api.verification import affordable
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.graph import TensorSpec, format_shape
from mamdeploy.manifest import Manifest
from mamdeploy.recognize import recognize
from mamdeploy.runtime.compare import Classes, Comparison, compare, unequal
from mamdeploy.runtime.generate import Shapes
from mamdeploy.runtime.runner import Runner, input_specs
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
    _require_same_interface(expected, actual)
    if data is None:
        data = expected.own_data or actual.own_data
    samples = expected.samples(data, shapes, CHECKED_SAMPLES)
    classes, fault, verdict = Classes.find(expected.model, samples), None, "equal up to float rounding"
    origin = expected.tflite if isinstance(expected, Source) else None
    if origin:
        origin.check(samples)
    with ExitStack() as stack:
        placement = placement_of(actual, placement)
        if isinstance(expected, Source) and (placement or not isinstance(actual, Source)):
            # onnxruntime would fuse quantisers into kernels that round otherwise.
            runner = expected.reference(optimize=False)
        else:
            runner = expected.reference()
        if expected.file.is_dir():
            runner = device_runner(stack.enter_context(Placement().open(expected.file)), expected.name)
        if placement:
            folder = stack.enter_context(as_c(actual, placement, samples, shapes))
            with placement.open(folder) as device:
                on_device = device_runner(device, actual.name)
                result = _agreement(expected, runner, on_device, samples, classes)
                check = origin and origin.compare(on_device, samples, classes)
            comparison, fault = result.comparison, result.fault
            verdict = "the same bits" if result.same_bits and not origin else verdict
            if integer_fault := _integer_fault(folder, placement, samples):
                return ValidateReport(expected.name, actual.name, False, integer_fault, comparison)
        elif isinstance(expected, Source) and isinstance(actual, Source):
            comparison = compare(runner, actual.reference(), samples, classes)
            if max_error is None and not (fault := _find_fault(expected, actual, samples, comparison)):
                comparison = comparison.as_near_ties()
            check = origin and origin.compare(actual.reference(), samples, classes)
        else:
            result, check = _agreement(expected, runner, actual.reference(), samples, classes), None
            comparison, fault = result.comparison, result.fault
            if fault and max_error is None and (translated := _translated(actual, samples)):
                reading = _translated(expected, samples)
                exact = reading.reference() if reading else runner
                fault = _agreement(reading or expected, exact, translated.reference(), samples).fault and fault
                comparison, verdict = comparison if fault else comparison.as_near_ties(), _OP_BY_OP
    if check:
        comparison = check.comparison if fault or max_error is not None else check.comparison.as_near_ties()
        verdict = verdict if check.comparison.equal else _OP_BY_OP
    if max_error is None:
        return ValidateReport(expected.name, actual.name, fault is None, fault or verdict, comparison)
    passed = comparison.relative_error <= max_error
    verdict = f"relative error {comparison.relative_error:.3g} is {'within' if passed else 'over'} {max_error:g}"
    return ValidateReport(expected.name, actual.name, passed, verdict, comparison)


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


def _integer_fault(folder: Path, placement: Placement, samples: Samples) -> str | None:
    """The integer entry must give the host's bits, which export checked."""
    if placement == Placement() or (entry := Manifest.read(folder).integer_entry) is None:
        return None
    with Placement().open(folder, integer=True) as host, placement.open(folder, integer=True) as device:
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
    if not cuts:
        return None if comparison.equal else comparison.describe_mismatch()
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
