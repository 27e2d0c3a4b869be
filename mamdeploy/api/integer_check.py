"""Whether the integer entry's outputs stand for the other entry's."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.runtime.compare import differing
from mamdeploy.writers.plan import Plan, steps
from mamdeploy.writers.plan.steps import Grid, Tensor


def stands_for(q: Array, grid: Grid | None, expected: Array, plan: Plan, output: Tensor) -> bool:
    """Whether the omitted ops can make `expected`, the `output` of `plan`, of numbers within a step of `q`."""
    if grid is None:
        return not differing(expected, q).any()
    real = np.atleast_1d(q.squeeze()).astype(np.float64) - grid.zero
    low, high = np.asarray((real - 1) * grid.scale), np.asarray((real + 1) * grid.scale)
    for op in grid.omitted:
        if op == "QuantizeLinear":
            step, zero = _quantizer(plan, output)
            low, high = np.floor(low / step) + zero, np.ceil(high / step) + zero
        else:
            low, high = _BOUNDS[op](low, high), _BOUNDS[op](high, low)
    expected = expected.reshape(low.shape)
    nearest = np.clip(expected, low, high)
    if expected.dtype.kind != "f":
        nearest = np.clip(np.rint(nearest), np.iinfo(expected.dtype).min, np.iinfo(expected.dtype).max)
    return not differing(expected, nearest.astype(expected.dtype)).any()


def _quantizer(plan: Plan, output: Tensor) -> tuple[float, int]:
    """The step and the zero of the last quantiser in front of `output`, in that one's type."""
    producers = {step.y: step for step in plan.steps}
    step = producers[output]
    while not isinstance(step, steps.Quantize):
        step = producers[step.x]
    return step.step, step.zero + np.iinfo(output.dtype).min - np.iinfo(step.y.dtype).min


def _log_softmax(x: Array, others: Array) -> Array:
    return np.asarray(np.minimum(x - np.logaddexp.reduce(others, axis=-1, keepdims=True), 0))


# One bound of an op's result, from that bound of its input and the opposite one.
_BOUNDS: dict[str, Callable[[Array, Array], Array]] = {
    "LogSoftmax": _log_softmax,
    "Softmax": lambda x, others: np.exp(_log_softmax(x, others)),
    "Sigmoid": lambda x, _: np.exp(-np.logaddexp(0, -x)),
    "Tanh": lambda x, _: np.tanh(x),
}
