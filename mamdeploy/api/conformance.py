"""Checking C or TFLite against the ONNX file of the same graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mamdeploy.data import Samples
from mamdeploy.graph import Array
from mamdeploy.recognize.tflite.ports import port_grids
from mamdeploy.runtime.compare import Classes, Comparison, compare_outputs, differing, unequal
from mamdeploy.runtime.generate import Shapes
from mamdeploy.runtime.runner import Outputs, Runner, feeds_of, fixed_batch, input_specs
from mamdeploy.writers.plan import Plan, make_plan
from mamdeploy.writers.plan.rounding import Rounding
from mamdeploy.writers.plan.steps import Grid

# A tipped sign changes a few samples much, and tipped quantisers change many a little. A fault does both.
_SHARE_THAT_MAY_TIP = 0.05
_ERROR_OF_TIPPED_STEPS = 0.01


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
    expected: Runner, actual: Runner, samples: Samples, rounding: Rounding, classes: Classes | None = None
) -> Agreement:
    pairs = paired_results(expected, actual, samples)
    comparison = compare_outputs(expected.outputs, pairs, samples, classes)
    arrays = [[(first[name], second[name]) for name in expected.outputs] for first, second in pairs]
    same_bits = not any(unequal(*pair).any() for call in arrays for pair in call)
    if same_bits or (comparison.equal and rounding != "exact"):
        return Agreement(comparison, same_bits, None)
    if comparison.equal:
        largest = max(output.max_error for output in comparison.outputs)
        return Agreement(comparison, False, f"the outputs should have the same bits, but differ by up to {largest:.3g}")
    tipped = sum(_differing_samples(call) for call in arrays)
    is_rare = rounding in ("tipping", "stepping") and tipped <= _SHARE_THAT_MAY_TIP * len(samples)
    if is_rare or (rounding == "stepping" and comparison.relative_error <= _ERROR_OF_TIPPED_STEPS):
        return Agreement(comparison.as_near_ties(), False, None)
    return Agreement(comparison, False, comparison.describe_mismatch())


def paired_results(expected: Runner, actual: Runner, samples: Samples) -> list[tuple[Outputs, Outputs]]:
    """Both get the same calls, unless each has a fixed batch of its own."""
    if samples.batched and len({fixed_batch(expected.inputs), fixed_batch(actual.inputs)} - {None}) > 1:
        return [(expected.run(samples), actual.run(samples))]
    inputs = expected.inputs if fixed_batch(expected.inputs) else actual.inputs
    expected, actual = replace(expected, inputs=inputs), replace(actual, inputs=inputs)
    return [(expected.run_once(batch), actual.run_once(batch)) for batch in samples.batches(actual.batch_size(samples))]


def _differing_samples(call: Sequence[tuple[Array, Array]]) -> int:
    """Axis 0 of each output counts the call's samples, unless the model mixes them."""
    marks = (np.atleast_1d(differing(*pair)) for pair in call)
    return len({int(row) for wrong in marks for row in np.nonzero(wrong)[0]})
