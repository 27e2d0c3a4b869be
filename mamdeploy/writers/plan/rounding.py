"""How far two right implementations of a plan can differ."""

from __future__ import annotations

from typing import Literal

from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Step, Tensor

# Not at all; by float rounding; or also by a sign, a quantiser or a choice that such rounding tips.
Rounding = Literal["exact", "rounded", "tipping"]
_STEPPED = ("round", "floor", "sign")


def rounding(plan: Plan) -> Rounding:
    rounded: set[Tensor] = set()
    for step in plan.steps:
        if _rounds(step) or not rounded.isdisjoint(step.inputs):
            if step.y.dtype != "float32" or (isinstance(step, steps.Activation) and step.kind in _STEPPED):
                return "tipping"
            rounded.add(step.y)
    return "rounded" if rounded else "exact"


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
