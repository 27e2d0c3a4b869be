"""Writing a plan as a TFLite file that is verified by running it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mamdeploy.api.benchmarking import rotating_feeds
from mamdeploy.api.conformance import agreement
from mamdeploy.api.drafts import TIMING_SECONDS, Footprint
from mamdeploy.api.onnx_export import Job, Written
from mamdeploy.data import Samples
from mamdeploy.errors import VerificationError
from mamdeploy.ops.ports import port_grids
from mamdeploy.runtime.compare import Comparison
from mamdeploy.runtime.runner import Runner, fixed_batch
from mamdeploy.runtime.tflite import open_tflite, runtime_name
from mamdeploy.runtime.timing import measure
from mamdeploy.writers.plan import Plan
from mamdeploy.writers.tflite import write_tflite

# TFLite's int8 ops round in their own way, which moves some activations by a step in every layer.
_ERROR_OF_INT8_OPS = 0.05


@dataclass(frozen=True)
class TfliteReport:
    runtime: str
    # What TFLite Micro needs: an arena, or None if it cannot run the file, and the ops to register.
    arena_bytes: int | None
    operators: Sequence[str]
    # The file in `runtime`, against the same graph in onnxruntime; `exact` if only float rounding may differ.
    check: Comparison
    exact: bool


def export_tflite(job: Job, plan: Plan, path: Path) -> tuple[Written, TfliteReport]:
    twin, facts = job.twin(), write_tflite(plan, path)
    runner = open_tflite(path, "the exported model")
    # Users' code reads these from the file.
    if changed := [
        name for name, grid in port_grids(job.source.model).items() if runner.quantization.get(name) != grid
    ]:
        raise VerificationError(f"the export would change the scale of {changed[0]!r}; nothing was written")
    result = agreement(twin.runner, runner, job.few, ties=twin.ties)
    if result.fault and (facts.exact or not result.comparison.relative_error <= _ERROR_OF_INT8_OPS):
        raise VerificationError(f"the export is wrong in {runtime_name()}: {result.fault}; nothing was written")
    verification = job.against_source(runner) if result.fault else job.once_equal(runner, twin)
    after = Footprint(path.stat().st_size, tflite_latency(path, runner, job.few))
    report = TfliteReport(runtime_name(), facts.arena_bytes, facts.operators, result.comparison, facts.exact)
    return job.written(after, runner, verification), report


def tflite_latency(path: Path, interface: Runner, samples: Samples) -> float:
    size = (samples.batched and fixed_batch(interface.inputs)) or 1
    return measure(path, interface.name, rotating_feeds(samples, size), 1, False, TIMING_SECONDS).median_us
