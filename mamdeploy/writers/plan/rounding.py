"""Which outputs of a plan have the same bits in every right implementation."""

from __future__ import annotations

from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Step, Tensor


def exact_outputs(plan: Plan) -> set[str]:
    rounded: set[Tensor] = set()
    for step in plan.steps:
        if _rounds(step) or not rounded.isdisjoint(step.inputs):
            rounded.add(step.y)
    return {output.name for output in plan.outputs if output not in rounded}


def _rounds(step: Step) -> bool:
    """Float sums come in any order, and runtimes regroup element-wise arithmetic."""
    if isinstance(step, steps.Lookup):
        return step.may_tip
    if step.x.dtype != "float32":
        return False
    if isinstance(step, steps.FullyConnected):
        return step.layer.kind == "gemm"
    if isinstance(step, steps.Activation):
        return step.kind not in ("leaky_relu", "round", "floor", "abs", "sign")
    sums = steps.Convolution, steps.BinaryDense, steps.BinaryConvolution, steps.AveragePool, steps.Reduce
    return isinstance(step, (*sums, steps.Elementwise, steps.Softmax))
