"""The last steps of an integer plan: what an integer tensor stands for, and integer forms of the float steps on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Grid, Step, Tensor

# Beyond ±5, tanh is within 1e-4 of ±1. Between knots 1/16 apart, it is within 4e-4 of a line.
_TANH_REACH, _TANH_SPACING = 5, 1 / 16
_TANH_BITS, _KNOT_FRACTION = 9, 8
_LONGEST_SOFTMAX = 256


@dataclass(frozen=True)
class Late:
    """A tensor that the integer `tensor` stands for."""

    tensor: Tensor
    grid: Grid
    # The step of `grid.omitted[-1]`.
    last: Step | None = None

    def omitting(self, op: str, step: Step) -> Late:
        return replace(self, grid=replace(self.grid, omitted=(*self.grid.omitted, op)), last=step)


def clipped(x: Late, step: steps.Clip, add: Callable[[Step], Tensor]) -> Late | None:
    """None unless the integers can hold what the bounds leave."""
    if x.grid.omitted or x.tensor.dtype == "int8":
        return None
    limits = np.iinfo(x.tensor.dtype)
    low, high = np.rint(np.array([step.low, step.high]) / x.grid.scale + x.grid.zero).tolist()
    if low > limits.max or high < limits.min:
        return None
    bounds = max(low, limits.min), min(high, limits.max)
    return replace(x, tensor=add(steps.Clip(step.name, x.tensor, replace(x.tensor), *bounds)))


def completed(x: Late, add: Callable[[Step], Tensor]) -> Late | None:
    """With its one omitted op done in integers, for a step that must come after it."""
    if x.last is None or len(x.grid.omitted) != 1:
        return None
    (op,), name, tensor, scale = x.grid.omitted, x.last.name, x.tensor, float(x.grid.scale)
    if op == "Softmax" and tensor.dtype == "uint8" and x.last.x.shape[1] <= _LONGEST_SOFTMAX:
        rows = add(steps.Reshape(name, tensor, replace(tensor, shape=x.last.x.shape)))
        shares = add(steps.ByteSoftmax(name, rows, replace(rows), scale))
        return Late(add(steps.Reshape(name, shares, replace(tensor))), Grid(1 / 255, 0))
    if op not in ("Tanh", "Sigmoid"):
        return None
    # sigmoid(x) = (tanh(x / 2) + 1) / 2
    is_tanh, zero = op == "Tanh", float(x.grid.zero)
    scale = scale if is_tanh else scale / 2
    if tensor.dtype == "int32":
        if (curve := _tanh_curve(name, tensor, scale, zero)) is None:
            return None
        y, unit, middle = add(curve), 2**-_TANH_BITS, 0
    else:
        levels, unit, middle = np.arange(256) + np.iinfo(tensor.dtype).min, 1 / 127, 128
        table = (np.rint(np.tanh((levels - zero) * scale) / unit) + middle).astype(np.uint8)[None]
        flat = add(steps.Reshape(name, tensor, replace(tensor, shape=(tensor.size, 1, 1))))
        looked_up = add(steps.Lookup(name, flat, replace(flat, dtype="uint8"), table))
        y = add(steps.Reshape(name, looked_up, replace(tensor, dtype="uint8")))
    return Late(y, Grid(unit, middle) if is_tanh else Grid(unit / 2, middle - 1 / unit))


def _tanh_curve(name: str, x: Tensor, scale: float, zero: float) -> Step | None:
    limits = np.iinfo(np.int32)
    spacing = int(np.clip(math.frexp(_TANH_SPACING / scale)[1] - 1, 0, 30))
    start, end = (int(np.clip(zero + side * _TANH_REACH / scale + side, limits.min, limits.max)) for side in (-1, 1))
    # The integers are themselves rounded, which must not show in the result.
    if scale > 2 ** -(_TANH_BITS + 1):
        return None
    places = start + (np.arange(((end - start) >> spacing) + 2) << spacing)
    knots = np.rint(np.ldexp(np.tanh((places - zero) * scale), _TANH_BITS + _KNOT_FRACTION)).astype(np.int32)
    return steps.Interpolate(name, x, replace(x), start, spacing, knots, _KNOT_FRACTION)
