"""A plan while it is being made: the steps so far, and where each value of the graph lies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias

import numpy as np
import onnx_ir as ir

from mamdeploy.errors import ModelError
from mamdeploy.graph import Array, constant, describe, format_shape, sole_reader
from mamdeploy.ops.binary_layer import LARGEST_FLOAT, first_true
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import DType, Step, Tensor
from mamdeploy.writers.plan.views import View, inverse

MOST_ELEMENTS = 1 << 26
_MOST_TRANSPOSED_AXES = 5
_ARITHMETIC: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


class Draft:
    def __init__(self, remedy: str) -> None:
        # What a refusal advises.
        self.remedy = remedy
        self.producers: dict[Tensor, Step] = {}
        self.values: dict[ir.Value, View | Array] = {}
        # The node that is being lowered, its steps' name, and the nodes that an earlier one took in.
        self.node: ir.Node | None = None
        self.name = ""
        self.absorbed: set[ir.Node] = set()
        self._made: dict[tuple[object, ...], Tensor] = {}

    def refuse(self, reason: str) -> NoReturn:
        what = describe(self.node) if self.node else f"output {self.name!r}"
        raise ModelError(f"{what} cannot be written as C or TFLite: {reason}; {self.remedy}")

    def check_size(self, shape: Sequence[int]) -> None:
        if min(shape, default=1) < 1 or math.prod(shape) > MOST_ELEMENTS:
            self.refuse(f"its result is {format_shape(shape)}, and must hold from 1 to {MOST_ELEMENTS:,} values")

    def emit(self, kind: type[Step], x: Tensor, dtype: DType, shape: Sequence[int], *fields: Any) -> Tensor:
        y = Tensor(self.name, dtype, tuple(map(int, shape)))
        self.check_size(y.shape)
        self.producers[y] = kind(self.name, x, y, *fields)
        return y

    def known(self, value: ir.Value | None) -> Array | None:
        """The value's array, if it is the same for every input."""
        found = None if value is None else self.values.get(value)
        return found if isinstance(found, np.ndarray) else constant(value)

    def parameter(self, node: ir.Node, index: int, role: str) -> Array | None:
        """An input that must be constant, or None if it is left out."""
        if index >= len(node.inputs) or node.inputs[index] is None:
            return None
        if (array := self.known(node.inputs[index])) is None:
            self.refuse(f"its {role} is computed at run time")
        return array

    def required(self, node: ir.Node, index: int, role: str) -> Array:
        if (array := self.parameter(node, index, role)) is None:
            self.refuse(f"it has no {role}")
        return array

    def view(self, value: ir.Value | None, *dtypes: DType) -> View:
        """A computed value of one of these types. Signs become float32 unless they are asked for."""
        view = None if value is None else self.values.get(value)
        if not isinstance(view, View):
            self.refuse("it reads a constant where it needs a computed value")
        if view.tensor.dtype == "sign" and "sign" not in dtypes and "float32" in dtypes:
            view = self.mapped(view, steps.Cast, "float32")
        if dtypes and view.tensor.dtype not in dtypes:
            self.refuse(f"it works on {view.tensor.dtype}, not {' or '.join(d for d in dtypes if d != 'sign')}")
        return view

    def absorb(self, value: ir.Value, *op_types: str) -> ir.Value | None:
        """The result of the only node that reads `value`, if it is of these types; the caller does its work."""
        if node := sole_reader(value, *op_types):
            self.absorbed.add(node)
        return node.outputs[0] if node else None

    def mapped(self, view: View, kind: type[Step], dtype: DType, *fields: Any) -> View:
        """A step on each element, which so keeps their arrangement."""
        key = (view.tensor, kind, dtype, *fields)
        if key not in self._made:
            self._made[key] = self.emit(kind, view.tensor, dtype, view.tensor.shape, *fields)
        return replace(view, tensor=self._made[key])

    def transposed(self, view: View, order: Sequence[int]) -> View:
        if (axes := view.axes()) is None:
            view, axes = View.of(self.arranged(view)), tuple(range(len(order)))
        places = inverse(order)
        return View.of(view.tensor, [view.shape[axis] for axis in order], [places[axis] for axis in axes])

    def arranged(self, view: View, shape: Sequence[int] | None = None) -> Tensor:
        """A tensor of `shape` that holds the value's elements in their own order."""
        shape, tensor = view.shape if shape is None else shape, view.tensor
        if view.is_plain:
            return self.reshaped(tensor, shape)
        if tensor.dtype == "sign":
            floats = self.arranged(self.mapped(view, steps.Cast, "float32"), shape)
            return self.mapped(View.of(floats), steps.Sign, "sign", 0.0).tensor
        sizes, order = view.transposition()
        if len(order) > _MOST_TRANSPOSED_AXES:
            self.refuse(f"it needs a transpose of over {_MOST_TRANSPOSED_AXES} axes")
        if (key := (tensor, sizes, order)) not in self._made:
            moved = [sizes[axis] for axis in order]
            self._made[key] = self.emit(steps.Transpose, self.reshaped(tensor, sizes), tensor.dtype, moved, order)
        return self.reshaped(self._made[key], shape)

    def reshaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if math.prod(shape) != tensor.size:
            self.refuse(f"{format_shape(tensor.shape)} does not fit the shape {format_shape(shape)}")
        if tensor.shape != tuple(shape):
            tensor = self.unshaped(tensor)
        return tensor if tensor.shape == tuple(shape) else self.emit(steps.Reshape, tensor, tensor.dtype, shape)

    def unshaped(self, tensor: Tensor) -> Tensor:
        step = self.producers.get(tensor)
        return step.x if isinstance(step, steps.Reshape) else tensor

    def signs(self, view: View, zero: int) -> View:
        """The signs of a value, with `zero` for 0. Rising arithmetic in front moves the threshold instead."""
        if view.tensor.dtype == "sign":
            return view
        tensor, threshold = view.tensor, 0.0 if zero > 0 else float(np.finfo(np.float32).smallest_subnormal)
        while isinstance(step := self.producers.get(self.unshaped(tensor)), steps.Elementwise):
            if (number := _scalar_operand(step)) is None or (step.kind in ("mul", "div") and number <= 0):
                break
            tensor, threshold = step.x, _threshold_before(_ARITHMETIC[step.kind], number, threshold)
        return self.mapped(replace(view, tensor=tensor), steps.Sign, "sign", threshold)


# Gives a node's first result, or else records its results itself.
Rule: TypeAlias = Callable[[Draft, ir.Node], "View | Array | None"]


def _scalar_operand(step: steps.Elementwise) -> float | None:
    """The one finite number that a step adds to, takes from, multiplies or divides its `x` by, if so."""
    data = step.other.data
    if data is None or data.size != 1 or step.relu or step.kind not in _ARITHMETIC or not np.isfinite(data).all():
        return None
    return float(data.item())


def _threshold_before(operation: np.ufunc, number: float, threshold: float) -> float:
    with np.errstate(all="ignore"):
        least = first_true(lambda x: operation(x, np.float32(number)) >= np.float32(threshold), 1, LARGEST_FLOAT)
    # Even where every finite number passes, -inf does not.
    return max(float(least[0]), -LARGEST_FLOAT)
