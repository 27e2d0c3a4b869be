"""How far two right implementations of a plan can differ."""

from __future__ import annotations

from typing import Literal

from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Step, Tensor

# Not at all; by float rounding; also by a sign or a choice that such rounding tips in a rare sample; or also by
# quantisers, or so many signs, that any sample may have some tipped.
Rounding = Literal["exact", "rounded", "tipping", "stepping"]
_MOST_RARE_TIPS = 10_000


def rounding(plan: Plan) -> Rounding:
    rounded: set[Tensor] = set()
    may_tip = 0
    for step in plan.steps:
        if _rounds(step) or not rounded.isdisjoint(step.inputs):
            kind = step.kind if isinstance(step, steps.Activation) else None
            if step.y.dtype == "sign" or kind == "sign" or isinstance(step, steps.ArgMax):
                may_tip += step.y.size
            elif step.y.dtype != "float32" or kind in ("round", "floor"):
                return "stepping"
            else:
                rounded.add(step.y)
    if may_tip:
        return "tipping" if may_tip <= _MOST_RARE_TIPS else "stepping"
    return "rounded" if rounded else "exact"


def inexact_rounding(plan: Plan) -> Rounding:
    """For an implementation that need not give the same bits."""
    return "rounded" if (kind := rounding(plan)) == "exact" else kind


def _rounds(step: Step) -> bool:
    """Float sums come in any order, and runtimes regroup element-wise arithmetic."""
    if step.x.dtype != "float32":
        return False
    if isinstance(step, steps.FullyConnected):
        return step.layer.kind == "gemm"
    if isinstance(step, steps.Activation):
        return step.kind in ("sigmoid", "tanh")
    sums = steps.Convolution, steps.BinaryDense, steps.BinaryConvolution, steps.AveragePool, steps.Reduce
    return isinstance(step, (*sums, steps.Elementwise, steps.Softmax))
