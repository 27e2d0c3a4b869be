"""Checking C or TFLite against the ONNX file of the same graph."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mamdeploy.data import Samples
from mamdeploy.runtime.compare import Classes, Comparison, compare_outputs, differing, unequal
from mamdeploy.runtime.generate import Shapes
from mamdeploy.runtime.runner import Runner, feeds_of, fixed_batch, input_specs
from mamdeploy.writers.plan import Plan, make_plan
from mamdeploy.writers.plan.rounding import Rounding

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
    return make_plan(model, shapes)


def agreement(
    expected: Runner, actual: Runner, samples: Samples, rounding: Rounding, classes: Classes | None = None
) -> Agreement:
    """Both get the same calls, in the shapes that `actual` takes."""
    expected = replace(expected, inputs=actual.inputs)
    calls = list(samples.batches(actual.batch_size(samples)))
    pairs = [(expected.run_once(batch), actual.run_once(batch)) for batch in calls]
    comparison = compare_outputs(expected.outputs, pairs, samples, classes)
    arrays = [[(first[name], second[name]) for name in expected.outputs] for first, second in pairs]
    same_bits = not any(unequal(*pair).any() for call in arrays for pair in call)
    if same_bits or (comparison.equal and rounding != "exact"):
        return Agreement(comparison, same_bits, None)
    if comparison.equal:
        largest = max(output.max_error for output in comparison.outputs)
        return Agreement(comparison, False, f"the outputs should have the same bits, but differ by up to {largest:.3g}")
    tipped = sum(any(differing(*pair).any() for pair in call) for call in arrays)
    is_slight = tipped <= _SHARE_THAT_MAY_TIP * len(calls) or comparison.relative_error <= _ERROR_OF_TIPPED_STEPS
    if rounding == "tipping" and is_slight:
        return Agreement(comparison.as_near_ties(), False, None)
    return Agreement(comparison, False, comparison.describe_mismatch())
