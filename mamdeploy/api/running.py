from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mamdeploy.api.segments import find_cuts, first_fault, source_for
from mamdeploy.api.sources import CHECKED_SAMPLES, ModelSource, Source, data_files
from mamdeploy.api.verification import affordable
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.files import staged
from mamdeploy.graph import Array, TensorSpec, format_shape
from mamdeploy.recognize import recognize
from mamdeploy.runtime.compare import Classes, Comparison, compare
from mamdeploy.runtime.generate import Shapes
from mamdeploy.runtime.runner import input_specs


@dataclass(frozen=True)
class RunReport:
    model: str
    samples: int
    # By the model's output names.
    outputs: Mapping[str, Array] = field(repr=False)
    path: str | None


@dataclass(frozen=True)
class ValidateReport:
    reference: str
    candidate: str
    passed: bool
    # What was checked, or why it failed.
    verdict: str
    comparison: Comparison


def run(model: ModelSource, data: DataSource | None = None, output: str | os.PathLike[str] | None = None) -> RunReport:
    """The model's outputs for every sample of `data`, also saved as `.npz` if `output` is given."""
    source = Source.open(model)
    samples = source.read_samples(data, finite=False)
    if samples is None:
        raise UsageError("only a zoo model can run without data")
    if output is None:
        return RunReport(source.name, len(samples), source.runner().run(samples), None)
    with staged(Path(output), [*source.files, *data_files(data)]) as draft:
        outputs = source.runner().run(samples)
        _save_arrays(draft, outputs)
    return RunReport(source.name, len(samples), outputs, os.fspath(output))


def _save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # np.savez takes names as keywords, so it cannot save an output named `file`.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)


def validate(
    reference: ModelSource,
    candidate: ModelSource,
    data: DataSource | None = None,
    *,
    shapes: Shapes | None = None,
    max_error: float | None = None,
) -> ValidateReport:
    """Compare two models. They pass if equal up to float rounding or, with `max_error`, within that relative error."""
    if max_error is not None and not max_error >= 0:
        raise UsageError(f"the error to allow must be 0 or more, not {max_error}")
    expected, actual = Source.open(reference), Source.open(candidate)
    _require_same_interface(expected, actual)
    if data is None and not shapes:
        data = expected.own_data or actual.own_data
    samples = expected.samples(data, shapes, CHECKED_SAMPLES)
    comparison = compare(expected.reference(), actual.reference(), samples, Classes.find(expected.model, samples))
    if max_error is None:
        fault = _find_fault(expected, actual, samples, comparison)
        passed, verdict = fault is None, fault or "equal up to float rounding"
        comparison = comparison if fault else comparison.as_near_ties()
    else:
        passed = comparison.relative_error <= max_error
        verdict = f"relative error {comparison.relative_error:.3g} is {'within' if passed else 'over'} {max_error:g}"
    return ValidateReport(expected.name, actual.name, passed, verdict, comparison)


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


def _require_same_interface(reference: Source, candidate: Source) -> None:
    def interface(source: Source) -> tuple[list[str], list[str]]:
        inputs = sorted(f"{spec.name} {spec.dtype}" for spec in input_specs(source.model))
        return inputs, sorted(TensorSpec.of(value).name for value in source.model.graph.outputs)

    for role, expected, actual in zip(("inputs", "outputs"), interface(reference), interface(candidate), strict=True):
        if expected != actual:
            raise ModelError(
                f"the models' {role} differ: {reference.name} has {format_shape(expected)}, "
                f"and {candidate.name} has {format_shape(actual)}"
            )
