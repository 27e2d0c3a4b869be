"""The same network between integer tensors, for processors without floating point.

On an input `q`, the integer plan gives what the plan gives on `(q - zero)·scale`, to within its output's scale.
Normalising the input, and scaling the output by one number, go into those scales. A last Softmax, Sigmoid or Tanh is
left to the caller, unless other steps follow it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops import SparseMatrix
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.endings import Late, completed, in_integers
from mamdeploy.writers.plan.lowering import finished
from mamdeploy.writers.plan.steps import DType, Grid, Plan, Step, Tensor
from mamdeploy.writers.plan.tables import with_tables
from mamdeploy.writers.plan.views import inverse

_MOVES = (steps.Reshape, steps.Transpose)
_BINARY = (steps.BinaryDense, steps.BinaryConvolution)
_LARGEST_INT16 = 32767
_RESULT_BITS = 30


class _NeedsFloats(Exception):
    pass


@dataclass(frozen=True)
class _Early:
    """A float tensor that is `gain·input + shift`, moved about."""

    input: Tensor
    moves: tuple[Step, ...] = ()
    gain: float | Array = 1.0
    shift: float | Array = 0.0

    def unmoved(self, array: Array) -> Array:
        """An array in this tensor's shape, as it would lie in the input."""
        for move in reversed(self.moves):
            if isinstance(move, steps.Slice):
                raise _NeedsFloats
            if isinstance(move, steps.Transpose):
                array = array.transpose(inverse(move.order))
            array = array.reshape(move.x.shape)
        return array


def integer_plan(plan: Plan, largest_input: float | Mapping[str, Array]) -> Plan | None:
    """None if the layers need floats. A binary network takes int16 that reaches `largest_input`, which may be given
    for each element of each input.
    """
    result = _converted(plan, largest_input) if _has_floats(plan) else None
    return result if isinstance(result, Plan) else None


def integer_obstacle(plan: Plan) -> str | None:
    """Why an int8 or binary network has no integer plan; None if it has one, needs none, or is neither."""
    if not (_has_floats(plan) and any(isinstance(step, _BINARY) or steps.quantization_of(step) for step in plan.steps)):
        return None
    result = _converted(plan, 1.0)
    return result if isinstance(result, str) else None


def _has_floats(plan: Plan) -> bool:
    return any(tensor.dtype == "float32" for step in plan.steps for tensor in (*step.inputs, step.y))


def _converted(plan: Plan, largest_input: float | Mapping[str, Array]) -> Plan | str:
    if any(tensor.dtype == "int16" for tensor in plan.inputs):
        # Where there are floats, they quantise an int16 faster than a search does.
        plan = finished(plan.inputs, [(y.name, y) for y in plan.outputs], with_tables(plan.steps, ("int16",)))
    conversion = _Conversion(plan, largest_input)
    for step in plan.steps:
        try:
            conversion.convert(step)
        except _NeedsFloats:
            return f"{step.name!r} ({getattr(step, 'kind', type(step).__name__)}) needs floats"
    try:
        return conversion.result()
    except _NeedsFloats:
        return "a float input reaches no int8 or binary layer, or an output comes from none"


class _Conversion:
    def __init__(self, plan: Plan, largest_input: float | Mapping[str, Array]) -> None:
        self.plan, self.largest_input = plan, largest_input
        self.early = {tensor: _Early(tensor) for tensor in plan.inputs if tensor.dtype == "float32"}
        self.late: dict[Tensor, Late] = {}
        self.same = {tensor: tensor for tensor in plan.inputs if tensor not in self.early}
        self.inputs: dict[Tensor, tuple[Tensor, Grid]] = {}
        self.producers: dict[Tensor, Step] = {}

    def result(self) -> Plan:
        plan = self.plan
        inputs = [self.inputs[tensor][0] if tensor in self.inputs else self.integer(tensor) for tensor in plan.inputs]
        late = [self.late.get(tensor) for tensor in plan.outputs]
        results = [(y.name, end.tensor if end else self.integer(y)) for y, end in zip(plan.outputs, late, strict=True)]
        result = finished(inputs, results, self.producers)
        grids = dict(self.inputs.values()) | {y: end.grid for y, end in zip(result.outputs, late, strict=True) if end}
        return replace(result, grids=grids, omitted=[name for end in late if end for name in end.grid.omitted])

    def integer(self, tensor: Tensor) -> Tensor:
        if tensor.data is not None and tensor.dtype != "float32":
            return tensor
        if tensor not in self.same:
            raise _NeedsFloats
        return self.same[tensor]

    def add(self, step: Step, x: Tensor, dtype: DType | None = None) -> Tensor:
        return self.keep(replace(step, x=x, y=replace(step.y, dtype=dtype or x.dtype)))

    def keep(self, step: Step) -> Tensor:
        self.producers[step.y] = step
        return step.y

    def convert(self, step: Step) -> None:
        if step.x in self.early:
            self.convert_early(step, self.early[step.x])
        elif step.x in self.late:
            self.convert_late(step, self.late[step.x])
        else:
            if isinstance(step, steps.TwoInputStep):
                step = replace(step, other=self.integer(step.other))
            self.convert_layer(step, self.integer(step.x))

    def convert_early(self, step: Step, x: _Early) -> None:
        if isinstance(step, (*_MOVES, steps.Slice)):
            self.early[step.y] = replace(x, moves=(*x.moves, step))
        elif (line := _line(step)) is not None:
            gain, shift = (a if a.ndim == 0 else x.unmoved(np.broadcast_to(a, step.y.shape)) for a in line)
            self.early[step.y] = replace(x, gain=x.gain * gain, shift=x.shift * gain + shift)
        elif isinstance(step, steps.Quantize):
            self.same[step.y] = self.entered(x, step.y.dtype, step.step, step.zero)
        else:
            largest = (
                self.largest_input[x.input.name] if isinstance(self.largest_input, Mapping) else self.largest_input
            )
            reach = float(np.max(np.abs(x.gain) * largest + np.abs(x.shift)))
            if isinstance(step, steps.Sign):
                unit = _power_above(max(reach, min(abs(step.threshold), 1e37)) / _LARGEST_INT16)
                step = replace(step, threshold=float(np.ceil(step.threshold / unit)))
            elif isinstance(step, _BINARY) and step.signs.shape[1] < 1 << 16:
                unit = _power_above(reach / _LARGEST_INT16)
                step = _in_units(step, unit)
            else:
                raise _NeedsFloats
            self.convert_layer(step, self.entered(x, "int16", unit, 0))

    def entered(self, x: _Early, dtype: DType, unit: float, zero: int) -> Tensor:
        """`x / unit + zero`, from a new input on the grid that makes it so."""
        grid = _compact_grid(unit / x.gain, zero + x.shift / unit)
        tensor, chosen = self.inputs.setdefault(x.input, (replace(x.input, dtype=dtype), grid))
        is_same = np.array_equal(chosen.scale, grid.scale) and np.array_equal(chosen.zero, grid.zero)
        if tensor.dtype != dtype or not is_same:
            raise _NeedsFloats
        for move in x.moves:
            tensor = self.add(move, tensor)
        return tensor

    def shaped(self, tensor: Tensor, like: Tensor) -> Tensor:
        return tensor if tensor.shape == like.shape else self.add(steps.Reshape(like.name, tensor, like), tensor)

    def convert_layer(self, step: Step, x: Tensor) -> None:
        if step.y.dtype != "float32":
            self.same[step.y] = self.add(step, x, step.y.dtype)
        elif isinstance(step, steps.Dequantize):
            self.late[step.y] = Late(x, Grid(step.step, step.zero))
        elif isinstance(step, steps.Cast) and x.dtype == "sign":
            self.late[step.y] = Late(self.add(step, x, "int8"), Grid(1, 0))
        elif isinstance(step, _BINARY):
            largest = step.signs.shape[1] * (1 if x.dtype == "sign" else _LARGEST_INT16 + 1)
            self.rescale(step, x, step.scale, step.offset, largest)
        elif isinstance(step, steps.FullyConnected) and (quantization := step.layer.quantization):
            middle = np.maximum(step.layer.bias, 0) if step.layer.relu else step.layer.bias
            self.rescale(step, x, quantization.scale, np.zeros(1), _largest_sums(step), middle)
        else:
            raise _NeedsFloats

    def rescale(
        self, step: Step, x: Tensor, scale: Array, offset: Array, largest: Array | int, middle: Array | int = 0
    ) -> None:
        """The accumulators, each with its own `scale` and `offset`, on one grid. Each lies around its `middle`."""
        scale, offset = np.broadcast_arrays(scale.astype(np.float64), offset.astype(np.float64))
        reach = float((largest * np.abs(scale) + np.abs(offset)).max())
        if not math.isfinite(reach):
            raise _NeedsFloats
        unit = _power_above(reach / 2**_RESULT_BITS)
        shift = int(np.clip(_RESULT_BITS - np.frexp(np.abs(scale).max() / unit)[1], 0, 31))
        exact, offsets = (np.ldexp(array / unit, shift) for array in (scale, offset))
        multipliers = np.rint(exact)
        # A neuron that is nearly all bias has a tiny scale, whose rounding its huge accumulator would magnify.
        offsets = np.rint(offsets + (exact - multipliers) * middle)
        rows = replace(step.y, shape=(step.y.size // len(scale), len(scale)))
        sums = self.shaped(self.add(step, x, "int32"), rows)
        terms = multipliers.astype(np.int32), offsets.astype(np.int64) + (1 << shift >> 1), shift
        y = self.add(steps.Rescale(step.name, sums, rows, *terms), sums)
        self.late[step.y] = Late(self.shaped(y, step.y), Grid(unit, 0))

    def convert_late(self, step: Step, x: Late) -> None:
        omitted = x.grid.omitted
        # An omitted Softmax must stay along the last axis that is longer than 1.
        keeps_rows = isinstance(step, steps.Reshape) and _row(step.x) == _row(step.y)
        if isinstance(step, _MOVES) and (keeps_rows or not {"Softmax", "LogSoftmax"}.intersection(omitted)):
            self.late[step.y] = replace(x, tensor=self.add(step, x.tensor))
        elif (line := _line(step)) is not None and line[0].ndim == 0 and line[0] > 0 and not omitted:
            scale = x.grid.scale * float(line[0])
            self.late[step.y] = replace(x, grid=Grid(scale, x.grid.zero - float(line[1]) / scale))
        elif isinstance(step, steps.ArgMax) and x.tensor.dtype != "int8" and x.same_ties:
            self.same[step.y] = self.add(step, x.tensor, "int64")
        elif isinstance(step, steps.Softmax):
            self.late[step.y] = x.omitting("LogSoftmax" if step.log else "Softmax", step)
        elif isinstance(step, steps.Activation) and step.kind in ("sigmoid", "tanh"):
            self.late[step.y] = x.omitting(step.kind.capitalize(), step)
        elif isinstance(step, steps.Quantize) and omitted:
            self.late[step.y] = x.omitting("QuantizeLinear", step)
        elif isinstance(step, steps.Recenter):
            self.late[step.y] = x
        elif result := in_integers(x, step, self.keep):
            self.late[step.y] = result
        elif result := completed(x, self.keep):
            self.convert_late(step, result)
        else:
            raise _NeedsFloats


def _row(tensor: Tensor) -> int:
    return next((size for size in reversed(tensor.shape) if size > 1), 1)


def _line(step: Step) -> tuple[Array, Array] | None:
    """The gain and shift of a step that is one, with no gain of 0. Single numbers have rank 0."""
    if not isinstance(step, steps.Elementwise) or step.other.data is None or step.relu or step.x.shape != step.y.shape:
        return None
    numbers = step.other.data.astype(np.float64).reshape(() if step.other.size == 1 else step.other.shape)
    ones, zeros = np.ones_like(numbers), np.zeros_like(numbers)
    if not np.isfinite(numbers).all():
        return None
    if step.kind in ("add", "sub"):
        return ones, numbers if step.kind == "add" else -numbers
    if step.kind in ("mul", "div") and numbers.all():
        return numbers if step.kind == "mul" else 1 / numbers, zeros
    return None


def _compact_grid(scale: float | Array, zero: float | Array) -> Grid:
    """With size 1 on each axis along which nothing changes."""
    both = np.stack(np.broadcast_arrays(scale, zero))
    for axis in range(1, both.ndim):
        if (both == (first := both.take([0], axis))).all():
            both = first
    return Grid(*both.ravel().tolist()) if both.size == 2 else Grid(*both)


def _power_above(number: float) -> float:
    return math.ldexp(1, math.frexp(number)[1]) if number else 1.0


def _in_units(step: steps.BinaryDense | steps.BinaryConvolution, unit: float) -> Step:
    with np.errstate(over="ignore"):
        if step.y.dtype == "sign":
            return replace(step, offset=np.ceil(step.offset.astype(np.float64) / unit).astype(np.float32))
        return replace(step, scale=step.scale * np.float32(unit))


def _largest_sums(step: steps.FullyConnected) -> Array:
    layer, weight = step.layer, step.layer.weight
    if layer.kind == "mam":
        sums = np.full(layer.neurons, 1 << 16)
    elif isinstance(weight, SparseMatrix):
        sums = 255 * weight.reduce_rows(np.add, np.abs(weight.values, dtype=np.float64))
    else:
        sums = 255 * np.abs(weight, dtype=np.int16).sum(axis=1)
    return np.asarray(sums + np.abs(layer.bias, dtype=np.float64))
