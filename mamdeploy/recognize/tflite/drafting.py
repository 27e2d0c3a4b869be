"""The ONNX graph while it is being written, and the value in it of each TFLite tensor.

TFLite's images are channels last, and ONNX's windows want them channels first. A tensor stays as its producer left
it, and is transposed only for a reader that needs the other layout.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

from mamdeploy.graph import Array
from mamdeploy.ops.binary_layer import CHANNELS_FIRST, CHANNELS_LAST
from mamdeploy.recognize.tflite.parsing import Operator, Scaling, Tensor

# By the number of a fused activation.
_BOUNDS = {2: (-1, 1), 3: (0, 6)}
_ACTIVATIONS = {1: "Relu", 4: "Tanh"}


@dataclass(frozen=True)
class Held:
    name: str
    channels_first: bool = False


class Draft:
    def __init__(self, reserved: Sequence[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.held: dict[Tensor, Held] = {}
        # For the result of a DEQUANTIZE or DENSIFY on a constant: that constant.
        self.aliases: dict[Tensor, Tensor] = {}
        # Of the op that is being written.
        self.name = ""
        self._names = dict.fromkeys(reserved, 0)
        self._given: set[str] = set()
        self._made: dict[tuple[object, ...], str] = {}

    def unique(self, name: str) -> str:
        free = name
        while free in self._names:
            self._names[name] += 1
            free = f"{name}_{self._names[name]}"
        self._names[free] = 0
        return free

    def node(self, op_type: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x, "operand") for x in inputs]
        output = self.unique(f"{self.name}/{op_type}")
        self.nodes.append(helper.make_node(op_type, names, [output], output, **attributes))
        return output

    def constant(self, array: npt.ArrayLike, role: str) -> str:
        name = self.unique(f"{self.name}.{role}")
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def cast(self, value: str, dtype: str) -> str:
        return self.node("Cast", value, to=onnx_type(dtype))

    def stored(self, tensor: Tensor) -> Tensor:
        return self.aliases.get(tensor, tensor)

    def known(self, tensor: Tensor) -> Array:
        """An input that has to be constant."""
        if (data := self.stored(tensor).data) is None:
            raise ValueError(f"its input {tensor.name!r} is computed, and has to be constant")
        return data

    def indices(self, tensor: Tensor) -> str | Array:
        """A list of sizes or positions, in the type that ONNX wants."""
        return self.cast(self.raw(tensor), "int64") if tensor.data is None else int64(tensor.data)

    def is_first(self, tensors: Sequence[Tensor]) -> bool:
        """Whether an op that works in either layout should take these channels first."""
        computed = [tensor for tensor in tensors if tensor in self.held]
        is_first = any(self.held[tensor].channels_first for tensor in computed)
        return is_first and all(len(x.shape) == 4 for x in computed) and all(len(x.shape) <= 4 for x in tensors)

    def raw(self, tensor: Tensor, first: bool = False) -> str:
        """In its own type."""
        if (stored := self.stored(tensor)).dtype != tensor.dtype:
            return self.real(tensor, first)
        if (data := stored.data) is not None:
            return self._once((stored, first), lambda: self.constant(_arranged(data, first), "value"))
        if tensor not in self.held:
            raise ValueError(f"it reads {tensor.name!r}, which no earlier op gives")
        held, order = self.held[tensor], CHANNELS_FIRST if first else CHANNELS_LAST
        if held.channels_first == first:
            return held.name
        return self._once((tensor, first), lambda: self.node("Transpose", held.name, perm=order))

    def real(self, tensor: Tensor, first: bool = False) -> str:
        """As the numbers that it stands for."""
        stored = self.stored(tensor)
        if first and stored.data is not None and stored.data.size > 1:
            return self.weights(tensor, CHANNELS_FIRST, "value")
        return self._once((stored, first, "real"), lambda: self.widened(self.raw(stored, first), stored))

    def weights(self, tensor: Tensor, order: Sequence[int], role: str = "weight") -> str:
        """A constant's real numbers, with its axes in `order`. The file keeps them in their own type."""
        data, stored = self.known(tensor), self.stored(tensor)
        missing = len(order) - data.ndim
        moved = data.reshape(*[1] * missing, *data.shape).transpose(order)
        axis = order.index(stored.scaling.axis + missing) if stored.scaling else 0
        return self._once((stored, *order, role), lambda: self.widened(self.constant(moved, role), stored, axis))

    def widened(self, value: str, like: Tensor, axis: int | None = None) -> str:
        if scaling := like.scaling:
            along = {"axis": scaling.axis if axis is None else axis} if scaling.scales.size > 1 else {}
            return self.node("DequantizeLinear", value, *self._grid(scaling), **along)
        return self.cast(value, "float32") if like.dtype == "float16" else value

    def give(self, op: Operator, real: str, first: bool = False) -> None:
        """`real` is the op's result before its fused activation and its quantiser."""
        y, activation = op.outputs[0], op.options.get("activation", 0)
        if activation in _BOUNDS:
            real = self.node("Clip", real, *(np.array(bound, np.float32) for bound in _BOUNDS[activation]))
        elif activation in _ACTIVATIONS:
            real = self.node(_ACTIVATIONS[activation], real)
        elif activation:
            raise ValueError(f"its fused activation {activation} is unknown")
        self.put(y, self.node("QuantizeLinear", real, *self._grid(y.scaling)) if y.scaling else real, first)

    def put(self, tensor: Tensor, value: str, first: bool = False) -> None:
        if tensor in self.held or self.stored(tensor).data is not None:
            raise ValueError(f"it overwrites {tensor.name!r}")
        # Each tensor gets a value of its own, even from an op that changes nothing.
        is_new = value not in self._given and bool(self.nodes) and self.nodes[-1].output[0] == value
        self.held[tensor] = Held(value if is_new else self.node("Identity", value), first)
        self._given.add(self.held[tensor].name)

    def _grid(self, scaling: Scaling) -> list[str]:
        shape = () if scaling.scales.size == 1 else (-1,)
        scale = self._once((scaling, "scale"), lambda: self.constant(scaling.scales.reshape(shape), "scale"))
        return [scale, self._once((scaling, "zero"), lambda: self.constant(scaling.zeros.reshape(shape), "zero"))]

    def _once(self, key: tuple[object, ...], make: Callable[[], str]) -> str:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


# Raises ValueError, with a reason for the user, on an op that is invalid or has no ONNX form.
Rule: TypeAlias = Callable[[Draft, Operator], None]


def int64(numbers: npt.ArrayLike) -> Array:
    return np.asarray(numbers, np.int64).reshape(-1)


def onnx_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def held_axis(axis: int, tensor: Tensor, first: bool) -> int:
    """Where an axis of `tensor` lies in its value."""
    if not -len(tensor.shape) <= axis < len(tensor.shape):
        raise ValueError(f"its axis {axis} is out of range")
    return CHANNELS_LAST[axis] if first else axis % len(tensor.shape)


def _arranged(data: Array, first: bool) -> Array:
    if not first:
        return data
    return data.reshape(()) if data.size == 1 else data.transpose(CHANNELS_FIRST)
