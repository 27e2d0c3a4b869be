"""Float steps between integers, as tables.

A float tensor that comes from one narrow integer tensor by element-wise steps has so few possible values that all
can be worked out now, in the same float32 arithmetic. Quantising it is then a lookup. Quantising never reverses an
order, so it can also go before steps that only move or select values.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops.windows import Window
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import DType, Grid, Step, Tensor

# Each takes 256 bytes of flash.
_MOST_CHANNELS = 32
# How near to a tie, in steps of the result, another runtime's last bits could reach.
_DOUBT = 2e-4
_MOVES = (steps.Transpose, steps.Slice)
_FUNCTIONS: dict[str, Any] = {
    **dict(add=np.add, sub=np.subtract, mul=np.multiply, div=np.divide, max=np.maximum, min=np.minimum),
    **dict(round=np.rint, floor=np.floor, abs=np.abs, sign=np.sign),
    "tanh": lambda x: np.tanh(x, dtype=np.float64),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x, dtype=np.float64)),
}


@dataclass(frozen=True)
class _Tabled:
    """A float tensor that is `values[channel, q - lowest]` for each `q` of `source`, seen as `[n, channels, inner]`."""

    source: Tensor
    grid: Grid | None
    values: Array
    inner: int = 1
    # Whether runtimes may differ in the values' last bits.
    rounded: bool = False
    # Whether that could tip a quantiser on the way.
    may_tip: bool = False

    @property
    def channels(self) -> int:
        return len(self.values)

    @property
    def rises(self) -> bool:
        return bool((self.values[:, 1:] >= self.values[:, :-1]).all())

    def quantized(self, step: steps.Quantize) -> _Tabled:
        may_tip = self.rounded and bool((np.abs(self.values / step.step % 1 - 0.5) < _DOUBT).any())
        return replace(self, values=_levels(self.values, step), rounded=False, may_tip=self.may_tip or may_tip)


def with_tables(given: Iterable[Step], dtypes: Sequence[DType]) -> dict[Tensor, Step]:
    """Each tensor's step, with tables for what comes from integers of these types. Unneeded steps remain."""
    rewrite = _Rewrite(dtypes)
    with np.errstate(all="ignore"):
        for step in given:
            rewrite.visit(step)
    return rewrite.producers


class _Rewrite:
    def __init__(self, dtypes: Sequence[DType]) -> None:
        self.dtypes = dtypes
        self.producers: dict[Tensor, Step] = {}
        self.tabled: dict[Tensor, _Tabled] = {}
        # Bytes that are tabled, so that two tables in a row become one.
        self.tabled_bytes: dict[Tensor, _Tabled] = {}
        # Floats that are moved or selected from tabled ones, among others.
        self.selected: set[Tensor] = set()

    def visit(self, step: Step) -> None:
        x = self.tabled.get(step.x)
        if isinstance(step, steps.Quantize) and self.is_near_table(step.x):
            if x and x.channels == 1 and x.source.dtype != "int16":
                self.tabled_bytes[step.y] = x.quantized(step)
            step = steps.Reshape(step.name, self.quantized(step), step.y)
        elif isinstance(step, steps.Sign) and x and x.grid is None and x.channels == 1 and x.rises:
            first = np.iinfo(x.source.dtype).min + np.count_nonzero(x.values < np.float32(step.threshold))
            step = replace(step, x=self.shaped(x.source, step.x.shape), threshold=float(first))
        elif step.y.dtype == "float32":
            if tabled := self.tabulate(step):
                self.tabled[step.y] = tabled
            elif _selects(step) and any(map(self.is_near_table, step.inputs)):
                self.selected.add(step.y)
        self.producers[step.y] = step

    def is_near_table(self, tensor: Tensor) -> bool:
        return tensor in self.tabled or tensor in self.selected

    def tabulate(self, step: Step) -> _Tabled | None:
        if isinstance(step, steps.Dequantize | steps.Cast) and step.x.dtype in self.dtypes:
            limits = np.iinfo(step.x.dtype)
            levels = np.arange(limits.min, limits.max + 1, dtype=np.float32)[None]
            if isinstance(step, steps.Cast):
                return _Tabled(step.x, None, levels)
            whole = self.tabled_bytes.get(step.x) or _Tabled(step.x, Grid(step.step, step.zero), levels)
            return replace(whole, values=(whole.values.astype(np.float32) - step.zero) * np.float32(step.step))
        if isinstance(step, steps.Elementwise):
            return self.combined(step)
        if (x := self.tabled.get(step.x)) is None or isinstance(step, steps.Reshape):
            return x
        if isinstance(step, steps.Clip):
            return replace(x, values=np.minimum(np.maximum(x.values, np.float32(step.low)), np.float32(step.high)))
        if isinstance(step, steps.Activation):
            if step.kind == "leaky_relu":
                return replace(x, values=np.where(x.values < 0, x.values * np.float32(step.alpha), x.values))
            return replace(x, values=_FUNCTIONS[step.kind](x.values).astype(np.float32), rounded=True)
        if x.channels == 1 and (isinstance(step, _MOVES) or (_takes_largest(step) and _pools(x))):
            return replace(x, source=self.on_integers(step, [x.source]))
        return None

    def combined(self, step: steps.Elementwise) -> _Tabled | None:
        computed = [self.tabled.get(tensor) for tensor in step.inputs if tensor.data is None]
        if not computed or (first := computed[0]) is None:
            return None
        operands: list[tuple[Array, int]] = []
        for tensor in step.inputs:
            if tensor.data is not None and (column := _by_channel(tensor, step.y.shape)):
                operands.append(column)
            elif (x := self.tabled.get(tensor)) and x.source is first.source and tensor.shape == step.y.shape:
                operands.append((x.values, x.inner))
            else:
                return None
        layouts = {(len(values), inner) for values, inner in operands if len(values) > 1} or {(1, 1)}
        if len(layouts) > 1:
            return None
        values = _FUNCTIONS[step.kind](operands[0][0], operands[1][0])
        values, may_tip = np.maximum(values, 0) if step.relu else values, any(x and x.may_tip for x in computed)
        return replace(first, values=values, inner=min(layouts)[1], rounded=True, may_tip=may_tip)

    def quantized(self, quantize: steps.Quantize) -> Tensor:
        """The step's result, by quantising as early as can be."""
        done: dict[Tensor, Tensor] = {}
        waiting = [quantize.x]
        while waiting:
            tensor = waiting.pop()
            if tensor in done:
                continue
            if tensor not in self.selected:
                done[tensor] = self.quantized_here(tensor, quantize)
            elif missing := [x for x in self.producers[tensor].inputs if x not in done]:
                waiting += [tensor, *missing]
            else:
                step = self.producers[tensor]
                done[tensor] = self.on_integers(step, [done[x] for x in step.inputs])
        return done[quantize.x]

    def quantized_here(self, tensor: Tensor, quantize: steps.Quantize) -> Tensor:
        y, x = replace(tensor, dtype=quantize.y.dtype, data=None), self.tabled.get(tensor)
        if tensor.data is not None:
            return replace(y, data=_levels(tensor.data, quantize))
        if x is None or (x.source.dtype == "int16" and not x.rises):
            return self.add(replace(quantize, x=tensor, y=y))
        x = x.quantized(quantize)
        table = x.values
        if x.source.dtype == y.dtype and (table == np.arange(256) + np.iinfo(y.dtype).min).all():
            return x.source
        source = self.shaped(x.source, (y.size // (x.channels * x.inner), x.channels, x.inner))
        y = replace(y, shape=source.shape)
        if source.dtype == "int16":
            above = np.arange(1, 256) + np.iinfo(y.dtype).min
            bounds = np.array([np.searchsorted(row, above) for row in table]) + np.iinfo(np.int16).min
            return self.add(steps.Staircase(quantize.name, source, y, bounds.astype(np.int32)))
        grids = x.grid, Grid(quantize.step, quantize.zero)
        return self.add(steps.Lookup(quantize.name, source, y, table, *grids, x.may_tip))

    def on_integers(self, step: Step, inputs: Sequence[Tensor]) -> Tensor:
        """A step that moves or selects values, on these in place of its floats."""
        x, *others = (self.shaped(new, old.shape) for new, old in zip(inputs, step.inputs, strict=True))
        y = replace(step.y, dtype=x.dtype)
        if isinstance(step, steps.Concatenate):
            return self.add(replace(step, x=x, y=y, other=others[0]))
        if not _takes_largest(step):
            return self.add(replace(step, x=x, y=y))
        if isinstance(step, steps.Reduce):
            outer, count, inner = x.shape
            image, y = self.shaped(x, (outer, 1, count, inner)), replace(y, shape=(outer, 1, 1, inner))
            step = steps.MaxPool(step.name, image, y, Window((1, count)))
            x = image
        pooled = self.add(replace(step, x=self.recentered(x, "uint8"), y=replace(y, dtype="uint8")))
        return self.recentered(pooled, y.dtype)

    def recentered(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else self.add(steps.Recenter(x.name, x, replace(x, dtype=dtype)))

    def shaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x if x.shape == shape else self.add(steps.Reshape(x.name, x, replace(x, shape=shape)))

    def add(self, step: Step) -> Tensor:
        self.producers[step.y] = step
        return step.y


def _takes_largest(step: Step) -> bool:
    return isinstance(step, steps.MaxPool) or (isinstance(step, steps.Reduce) and step.kind == "max")


def _pools(x: _Tabled) -> bool:
    return x.source.dtype != "int16" and x.rises


def _selects(step: Step) -> bool:
    return isinstance(step, (*_MOVES, steps.Reshape, steps.Concatenate)) or _takes_largest(step)


def _by_channel(constant: Tensor, shape: tuple[int, ...]) -> tuple[Array, int] | None:
    """A constant that changes along one axis at most, as a column, and how many values each of its own covers."""
    assert constant.data is not None
    numbers = constant.data.reshape(-1, 1)
    if (numbers == numbers[0]).all():
        return numbers[:1], 1
    if constant.size > _MOST_CHANNELS or constant.size not in constant.shape:
        return None
    return numbers, math.prod(shape[constant.shape.index(constant.size) + 1 :])


def _levels(values: Array, quantize: steps.Quantize) -> Array:
    """NaN gives the lowest."""
    limits, rounded = np.iinfo(quantize.y.dtype), np.rint(values / np.float32(quantize.step)) + quantize.zero
    return np.asarray(np.fmin(np.fmax(rounded, limits.min), limits.max)).astype(quantize.y.dtype)
