"""Writing a plan as a TFLite file that is verified by running it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mamdeploy.api.conformance import agreement
from mamdeploy.data import Samples
from mamdeploy.errors import VerificationError
from mamdeploy.recognize.tflite.ports import PortGrid
from mamdeploy.runtime.compare import Comparison
from mamdeploy.runtime.runner import Runner
from mamdeploy.runtime.tflite import open_tflite, runtime_name
from mamdeploy.writers.plan import Plan
from mamdeploy.writers.plan.rounding import inexact_rounding
from mamdeploy.writers.tflite import write_tflite

# TFLite's int8 ops round in their own way, which moves some activations by a step in every layer.
_ERROR_OF_INT8_OPS = 0.15


@dataclass(frozen=True)
class TfliteReport:
    runtime: str
    # What TFLite Micro needs: an arena, or None if it cannot run the file, and the ops to register.
    arena_bytes: int | None
    operators: Sequence[str]
    # The file in `runtime`, against the same graph in onnxruntime; `exact` if only float rounding may differ.
    check: Comparison
    exact: bool


def write_verified_tflite(
    plan: Plan, path: Path, expected: Runner, samples: Samples, grids: Mapping[str, PortGrid]
) -> tuple[TfliteReport, Runner]:
    """`grids` are those of the source's inputs and outputs, which users' code reads from the file."""
    facts = write_tflite(plan, path)
    runner = open_tflite(path, "the exported model")
    if changed := [name for name, grid in grids.items() if runner.quantization.get(name) != grid]:
        raise VerificationError(f"the export would change the scale of {changed[0]!r}; nothing was written")
    result = agreement(expected, runner, samples, inexact_rounding(plan))
    if result.fault and (facts.exact or not result.comparison.relative_error <= _ERROR_OF_INT8_OPS):
        raise VerificationError(f"the export is wrong in {runtime_name()}: {result.fault}; nothing was written")
    return TfliteReport(runtime_name(), facts.arena_bytes, facts.operators, result.comparison, facts.exact), runner
