"""A plan as a TFLite file of built-in ops, for tflite-runtime 2.14, LiteRT and TFLite Micro."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mamdeploy.writers.plan.steps import Plan
from mamdeploy.writers.tflite.arena import arena_bytes
from mamdeploy.writers.tflite.encoding import encode
from mamdeploy.writers.tflite.lowering import lower

__all__ = ["TfliteFacts", "write_tflite"]


@dataclass(frozen=True)
class TfliteFacts:
    # Whether the results are the plan's, up to float rounding. If not, an int8 op may round the other way.
    exact: bool
    # An arena in which TFLite Micro runs the file; None if it lacks an op for one of the file's integer types.
    arena_bytes: int | None
    # What a `MicroMutableOpResolver` must hold.
    operators: Sequence[str]


def write_tflite(plan: Plan, path: Path) -> TfliteFacts:
    graph = lower(plan)
    path.write_bytes(encode(graph))
    return TfliteFacts(graph.exact, arena_bytes(graph), sorted({operator.kind for operator in graph.operators}))
