"""Checking C or TFLite against the ONNX file of the same graph."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mamdeploy.api.ties import Ties
from mamdeploy.data import Samples
from mamdeploy.ops.ports import port_grids
from mamdeploy.runtime.compare import Classes, Comparison, compare_outputs, unequal
from mamdeploy.runtime.generate import Shapes
from mamdeploy.runtime.runner import Outputs, Runner, feeds_of, fixed_batch, input_specs
from mamdeploy.writers.plan import Plan, make_plan
from mamdeploy.writers.plan.steps import Grid


@dataclass(frozen=True)
class Agreement:
    comparison: Comparison
    same_bits: bool
    fault: str | None


def plan_for(model: ir.Model, samples: Samples, shapes: Shapes | None) -> Plan:
    """The plan for the user's shapes, or else for the smallest batch of the user's samples."""
    if not samples.generated or shapes:
        batch = (samples.batched and (fixed_batch(input_specs(model)) or samples.most_at_once)) or 1
        shapes = {name: array.shape for name, array in feeds_of(samples.take(np.zeros(batch, int))).items()}
    plan, grids = make_plan(model, shapes), port_grids(model)
    return replace(plan, grids={x: Grid(*grids[x.name]) for x in (*plan.inputs, *plan.outputs) if x.name in grids})


def agreement(
    expected: Runner,
    actual: Runner,
    samples: Samples,
    classes: Classes | None = None,
    *,
    exact: Collection[str] = (),
    ties: Ties | None = None,
) -> Agreement:
    """The `exact` outputs must have the same bits. The others must be equal up to rounding, or shown to be ties."""
    calls = _calls(expected, actual, samples)
    comparison = compare_outputs(expected.outputs, (call[1:] for call in calls), samples, classes)
    changed = {name for _, first, second in calls for name in first if unequal(first[name], second[name]).any()}
    for output in comparison.outputs:
        if output.name in changed and output.name in exact:
            fault = f"output {output.name!r} should have the same bits, but differs by up to {output.max_error:.3g}"
            return Agreement(comparison, False, fault)
    if comparison.equal:
        return Agreement(comparison, not changed, None)
    if ties and all(ties.explain(*call) for call in calls):
        return Agreement(comparison.as_near_ties(), False, None)
    return Agreement(comparison, False, comparison.describe_mismatch())


def paired_results(expected: Runner, actual: Runner, samples: Samples) -> list[tuple[Outputs, Outputs]]:
    return [call[1:] for call in _calls(expected, actual, samples)]


def _calls(expected: Runner, actual: Runner, samples: Samples) -> list[tuple[Samples, Outputs, Outputs]]:
    """Both get the same calls, unless each has a fixed batch of its own."""
    if samples.batched and len({fixed_batch(expected.inputs), fixed_batch(actual.inputs)} - {None}) > 1:
        return [(samples, expected.run(samples), actual.run(samples))]
    inputs = expected.inputs if fixed_batch(expected.inputs) else actual.inputs
    expected, actual = replace(expected, inputs=inputs), replace(actual, inputs=inputs)
    batches = samples.batches(actual.batch_size(samples))
    return [(batch, expected.run_once(batch), actual.run_once(batch)) for batch in batches]
