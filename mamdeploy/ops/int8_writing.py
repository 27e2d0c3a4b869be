"""Writing the uint8 parts of a graph, for the quantiser and for models that come quantised."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from mamdeploy.graph import Array, Dim, add_constant, constant, dims, insert_node
from mamdeploy.ops.definition import Op
from mamdeploy.ops.fully_connected import Variant
from mamdeploy.ops.int8 import INT8_ADD, INT8_AVERAGE_POOL, INT8_CONV
from mamdeploy.ops.int8_reading import (
    Pool,
    clip_bounds,
    data_input,
    padding,
    permutation,
    read_window,
    scalar_input,
)
from mamdeploy.ops.layer import Layer
from mamdeploy.ops.windows import Window

_SMALLEST_STEP = 1e-20


@dataclass(frozen=True)
class Grid:
    """The uint8 `q` stands for `(q - zero) · step`. The int8 `q - 128` stands for the same."""

    step: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> Grid:
        step = float(np.float32(max((high - low) / 255, _SMALLEST_STEP)))
        return cls(step, round(-low / step))

    def quantize(self, real: npt.ArrayLike) -> Array:
        """As QuantizeLinear does."""
        with np.errstate(over="ignore", invalid="ignore"):
            steps = np.rint(np.asarray(real, np.float32) / np.float32(self.step))
            return np.asarray(np.clip(steps + self.zero, 0, 255)).astype(np.uint8)


@dataclass(frozen=True)
class Gridded:
    """A uint8 tensor, and what it stands for."""

    value: ir.Value
    grid: Grid


@dataclass(frozen=True)
class Int8Writer:
    """Puts new nodes just before `anchor`, and changes none that exist: `graph.tidy` drops those left unread."""

    model: ir.Model
    anchor: ir.Node
    # Of the layer, for its node and its constants.
    name: str

    def quantize(self, x: ir.Value, grid: Grid, *, signed: bool = False) -> ir.Value:
        scale, zero = self.grid_constants(grid, signed=signed)
        return self._standard("QuantizeLinear", [x, scale, zero], dims(x), dtype=zero.dtype)

    def dequantize(self, x: ir.Value, grid: Grid) -> ir.Value:
        constants = self.grid_constants(grid, signed=x.dtype == ir.DataType.INT8)
        return self._standard("DequantizeLinear", [x, *constants], dims(x), dtype=ir.DataType.FLOAT)

    def grid_constants(self, grid: Grid, *, signed: bool = False) -> list[ir.Value]:
        zero = np.int8(grid.zero - 128) if signed else np.uint8(grid.zero)
        return self._constants(x_scale=np.float32(grid.step), x_zero=zero)

    def recenter(self, x: ir.Value) -> ir.Value:
        """int8 to uint8 by adding 128, or back."""
        return self.quantize(self.dequantize(x, Grid(1, 0)), Grid(1, 0), signed=x.dtype != ir.DataType.INT8)

    def fully_connected(self, x: ir.Value, layer: Layer) -> ir.Value:
        variant = Variant(layer.kind, sparse=False, int8=True)
        arrays, attributes = variant.store(layer)
        return self._ours(variant.op, [x, *self._constants(**variant.store_weights(layer), **arrays)], **attributes)

    def convolve(self, x: ir.Value, layer: Layer, window: Window, group: int, *, is_1d: bool) -> ir.Value:
        """Each of the int8 `layer`'s neurons is a filter, its inputs in the order (channel, row, column)."""
        quantization = layer.quantization
        assert quantization is not None
        x, window = self._absorb_pad(x, window, quantization.x_zero, pool=False)
        weight = layer.dense().reshape(layer.neurons, -1, *window.shape)
        y = self._ours(
            INT8_CONV,
            [
                self._as_2d(x) if is_1d else x,
                *self._constants(weight=weight, bias=layer.bias, scale=quantization.scale),
            ],
            **dict(relu=int(layer.relu), x_zero=quantization.x_zero, y_zero=quantization.y_zero, group=group),
            **window.conv_attributes(),
        )
        return self._as_1d(y) if is_1d else y

    def add(self, a: Gridded, b: Gridded, weights: Sequence[int], scale: float, y_zero: int, relu: bool) -> ir.Value:
        zeros = dict(a_zero=a.grid.zero, b_zero=b.grid.zero, y_zero=y_zero)
        inputs = [a.value, b.value, *self._constants(scale=np.float32(scale))]
        return self._ours(INT8_ADD, inputs, a_weight=weights[0], b_weight=weights[1], relu=int(relu), **zeros)

    def average(self, x: Gridded, pool: Pool, scale: float, y_zero: int) -> ir.Value:
        """The anchor is the node that `pool` was read from."""
        rank = len(dims(x.value) or ()) or 2 + len(self.anchor.attributes.get_ints("kernel_shape") or ())
        image = self._transpose(x.value, [0, rank - 1, *range(1, rank - 1)]) if pool.channels_last else x.value
        image, window = self._absorb_pad(image, pool.window, x.grid.zero, pool=True)
        y = self._ours(
            INT8_AVERAGE_POOL,
            [self._as_2d(image) if rank == 3 else image, *self._constants(scale=np.float32(scale))],
            **dict(x_zero=x.grid.zero, y_zero=y_zero, kernel_shape=window.shape, strides=window.strides),
            pads=window.pads,
        )
        if not pool.keeps_axes:
            return self._standard("Flatten", [y], dims(self.anchor.outputs[0]))
        y = self._as_1d(y) if rank == 3 else y
        return self._transpose(y, [0, *range(2, rank), 1]) if pool.channels_last else y

    def move(self, node: ir.Node, x: Gridded) -> Gridded:
        """What `node`, for which `is_move` holds, does to the numbers that `x` stands for."""
        return Gridded(self._moved(node, x.value, x.grid), x.grid)

    def _moved(self, node: ir.Node, x: ir.Value, grid: Grid) -> ir.Value:
        op, shape = node.op_type, dims(node.outputs[0])
        if op == "Dropout":
            return x
        if op == "Transpose" and (order := permutation(node)):
            return self._transpose(x, order)
        if op in ("Relu", "Clip"):
            low, high = grid.quantize(clip_bounds(node))
            is_needed = low > 0 or high < 255
            return self._standard("Clip", [x, *self._constants(low=low, high=high)], shape) if is_needed else x
        if op == "Pad":
            pads, fill = np.array(padding(node), np.int64).T.ravel(), grid.quantize(scalar_input(node, 2, 0))
            return self._standard(op, [x, *self._constants(pads=pads, fill=fill)], shape)
        if op == "MaxPool" and len(kernel := node.attributes["kernel_shape"].as_ints()) == 2:
            # No uint8 is less than 0, so a padding of 0 never wins.
            window = read_window(node, kernel)
            if isinstance(window, Window) and (absorbed := self._absorb_pad(x, window, 0, pool=True))[0] is not x:
                return self._standard(op, [absorbed[0]], shape, **absorbed[1].conv_attributes())
        attributes: dict[str, Any] = dict(node.attributes)
        return self._standard(op, [x, *(value for value in node.inputs[1:] if value is not None)], shape, **attributes)

    def _absorb_pad(self, x: ir.Value, window: Window, fill: int, *, pool: bool) -> tuple[ir.Value, Window]:
        """`x` before a Pad that the window can do instead, if there is one, and the window that then does."""
        transpose = _producer(x, "Transpose")
        pad = _producer(data_input(transpose) if transpose else x, "Pad")
        if pad is None or (pads := padding(pad)) is None or scalar_input(pad, 2, 0) != fill:
            return x, window
        order = permutation(transpose) if transpose else list(range(len(pads)))
        pads = [pads[axis] for axis in order]
        (top, bottom), (left, right) = [(0, 0), *pads[2:]][-2:]
        wider = replace(window, pads=tuple(np.add(window.pads, (top, left, bottom, right)).tolist()))
        if pads[:2] != [(0, 0), (0, 0)] or wider.fault(pool=pool):
            return x, window
        inner = self._transpose(data_input(pad), order)
        return (x, window) if wider.misfit((1, *(dims(inner) or ())[2:])[-2:], pool=pool) else (inner, wider)

    def _transpose(self, x: ir.Value, order: list[int]) -> ir.Value:
        if (earlier := _producer(x, "Transpose")) and (first := permutation(earlier)):
            x, order = data_input(earlier), [first[axis] for axis in order]
        if order == sorted(order):
            return x
        shape = dims(x)
        return self._standard("Transpose", [x], shape and [shape[axis] for axis in order], perm=order)

    def _as_2d(self, x: ir.Value) -> ir.Value:
        squeeze = _producer(x, "Squeeze")
        if squeeze and (axes := constant(squeeze.inputs[-1])) is not None and axes.tolist() == [2]:
            return data_input(squeeze)
        shape = dims(x)
        return self._standard("Unsqueeze", [x, *self._height_axis()], shape and (*shape[:2], 1, shape[2]))

    def _as_1d(self, x: ir.Value) -> ir.Value:
        shape = dims(x)
        return self._standard("Squeeze", [x, *self._height_axis()], shape and (*shape[:2], shape[3]))

    def _height_axis(self) -> list[ir.Value]:
        return self._constants(axes=np.array([2], np.int64))

    def _constants(self, **arrays: npt.ArrayLike) -> list[ir.Value]:
        return [add_constant(self.model.graph, f"{self.name}.{role}", array) for role, array in arrays.items()]

    def _standard(
        self,
        op_type: str,
        inputs: Sequence[ir.Value],
        shape: Sequence[Dim] | None,
        /,
        dtype: ir.DataType | None = None,
        **attributes: Any,
    ) -> ir.Value:
        value = insert_node(self.anchor, op_type, inputs, attributes)
        value.dtype, value.shape = dtype or ir.DataType.UINT8, None if shape is None else ir.Shape(shape)
        return value

    def _ours(self, op: Op, inputs: Sequence[ir.Value], **attributes: Any) -> ir.Value:
        node = op.node(inputs, self.name, **attributes)
        self.anchor.prepend(node)
        return node.outputs[0]


def _producer(value: ir.Value, op_type: str) -> ir.Node | None:
    node = value.producer()
    return node if node and node.op_identifier()[:2] == ("", op_type) else None
