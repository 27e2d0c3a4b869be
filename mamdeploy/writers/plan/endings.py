"""The last steps of an integer plan: what an integer tensor stands for, and integer forms of the float steps on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Grid, Step, Tensor

# Beyond ±5, tanh is within 1e-4 of ±1. Between knots 1/16 apart, it is within 4e-4 of a line.
_TANH_REACH, _TANH_SPACING = 5, 1 / 16
_TANH_BITS, _KNOT_FRACTION = 9, 8
_LONGEST_SOFTMAX = 256
# A probability that is rounded to 255ths is still within one of these steps.
_FINEST_PROBABILITY = 1 / 384


@dataclass(frozen=True)
class Late:
    """A tensor that the integer `tensor` stands for."""

    tensor: Tensor
    grid: Grid
    # The steps of `grid.omitted`.
    omitted_steps: tuple[Step, ...] = ()
    # Whether the integers tie just where the floats do, so that both have the same ArgMax.
    same_ties: bool = True

    def omitting(self, op: str, step: Step) -> Late:
        grid = replace(self.grid, omitted=(*self.grid.omitted, op))
        # The other ops saturate or round.
        same_ties = self.same_ties and isinstance(step, steps.Softmax)
        return Late(self.tensor, grid, (*self.omitted_steps, step), same_ties)


def in_integers(x: Late, step: Step, add: Callable[[Step], Tensor]) -> Late | None:
    """The result of a step on `x`, if it has an integer form."""
    if isinstance(step, steps.Clip):
        return _clipped(x, step, add)
    return _dequantized(x, step, add) if isinstance(step, steps.Dequantize) else None


def _clipped(x: Late, step: steps.Clip, add: Callable[[Step], Tensor]) -> Late | None:
    """None unless the integers can hold what the bounds leave."""
    if x.grid.omitted or x.tensor.dtype == "int8":
        return None
    limits = np.iinfo(x.tensor.dtype)
    low, high = np.array([step.low, step.high]) / x.grid.scale + x.grid.zero
    if np.rint(low) > limits.max or np.rint(high) < limits.min:
        return None
    exact = np.clip([low, high], limits.min, limits.max)
    y = add(steps.Clip(step.name, x.tensor, replace(x.tensor), *np.rint(exact).tolist()))
    # A bound between two bytes comes to tie with one of them. The steps of an int32 are finer than float32's.
    on_grid = y.dtype == "int32" or np.allclose(exact, np.rint(exact), rtol=0)
    return replace(x, tensor=y, same_ties=x.same_ties and on_grid)


def _dequantized(x: Late, step: steps.Dequantize, add: Callable[[Step], Tensor]) -> Late | None:
    """An omitted Softmax and its quantiser, done in integers, on the grid that `step` gives them."""
    match x.omitted_steps:
        case steps.Softmax(log=False) as softmax, steps.Quantize() as quantize if quantize.step >= _FINEST_PROBABILITY:
            if (shares := _softmax_in_255ths(x, softmax, add)) is None:
                return None
            levels = np.rint(np.arange(256) / 255 / quantize.step) + quantize.zero - np.iinfo(quantize.y.dtype).min
            y = _looked_up(step.name, shares, np.clip(levels, 0, 255), add)
            return Late(y, Grid(step.step, step.zero - np.iinfo(step.x.dtype).min), same_ties=False)
    return None


def completed(x: Late, add: Callable[[Step], Tensor]) -> Late | None:
    """With its one omitted op done in integers, for a step that must come after it."""
    if len(x.omitted_steps) != 1:
        return None
    (op,), (omitted,), tensor, scale = x.grid.omitted, x.omitted_steps, x.tensor, float(x.grid.scale)
    if op == "Softmax" and (shares := _softmax_in_255ths(x, omitted, add)):
        return Late(shares, Grid(1 / 255, 0), same_ties=False)
    if op not in ("Tanh", "Sigmoid"):
        return None
    # sigmoid(x) = (tanh(x / 2) + 1) / 2
    is_tanh, zero = op == "Tanh", float(x.grid.zero)
    scale = scale if is_tanh else scale / 2
    if tensor.dtype == "int32":
        if (curve := _tanh_curve(omitted.name, tensor, scale, zero)) is None:
            return None
        y, unit, middle = add(curve), 2**-_TANH_BITS, 0
    else:
        levels, unit, middle = np.arange(256) + np.iinfo(tensor.dtype).min, 1 / 127, 128
        y = _looked_up(omitted.name, tensor, np.rint(np.tanh((levels - zero) * scale) / unit) + middle, add)
    return Late(y, Grid(unit, middle) if is_tanh else Grid(unit / 2, middle - 1 / unit), same_ties=False)


def _softmax_in_255ths(x: Late, softmax: Step, add: Callable[[Step], Tensor]) -> Tensor | None:
    if x.tensor.dtype == "int32" or softmax.x.shape[1] > _LONGEST_SOFTMAX:
        return None
    name, tensor = softmax.name, x.tensor
    if tensor.dtype == "int8":
        tensor = add(steps.Recenter(name, tensor, replace(tensor, dtype="uint8")))
    rows = add(steps.Reshape(name, tensor, replace(tensor, shape=softmax.x.shape)))
    shares = add(steps.ByteSoftmax(name, rows, replace(rows), float(x.grid.scale)))
    return add(steps.Reshape(name, shares, replace(tensor)))


def _looked_up(name: str, x: Tensor, table: Array, add: Callable[[Step], Tensor]) -> Tensor:
    flat = add(steps.Reshape(name, x, replace(x, shape=(x.size, 1, 1))))
    y = add(steps.Lookup(name, flat, replace(flat, dtype="uint8"), table.astype(np.uint8)[None]))
    return add(steps.Reshape(name, y, replace(x, dtype="uint8")))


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
