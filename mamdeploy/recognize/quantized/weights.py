"""Reads the constants of a quantised graph: integers behind a DequantizeLinear, and the grids of activations."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, constant
from mamdeploy.ops.int8_reading import RESHAPES, data_input
from mamdeploy.ops.int8_writing import Grid
from mamdeploy.ops.sparse import DENSIFY
from mamdeploy.recognize.editing import integer, operand, standard_op
from mamdeploy.recognize.evaluating import evaluate

BYTES = (ir.DataType.INT8, ir.DataType.UINT8)
_ARRANGING = (*RESHAPES, "Transpose")


@dataclass(frozen=True)
class Scaled:
    """A constant as `integers · scales`. Both have its shape, and the zero point is already taken away."""

    integers: Array
    scales: Array

    def real(self) -> Array:
        return np.asarray(self.integers.astype(np.float32) * self.scales)


def activation_grid(node: ir.Node | None, op_type: str) -> Grid | None:
    """That of a QuantizeLinear or DequantizeLinear, if it goes between float32 and bytes with one scale."""
    if node is None or standard_op(node) != op_type:
        return None
    ends = data_input(node).dtype, node.outputs[0].dtype
    real, stored = ends if op_type == "QuantizeLinear" else ends[::-1]
    parameters = _parameters(node)
    if parameters is None or real != ir.DataType.FLOAT or stored not in BYTES:
        return None
    scale, zero = parameters
    if scale.size != 1 or zero.size != 1 or scale.dtype != np.float32 or not 0 < scale.item() < np.inf:
        return None
    return Grid(scale.item(), zero.item() + 128 * (stored == ir.DataType.INT8))


def is_stored(value: ir.Value) -> bool:
    """Whether `value` is a constant, perhaps expanded, quantised, clipped, dequantised and rearranged."""
    while (node := value.producer()) is not None:
        if DENSIFY.matches(node):
            return all(constant(part) is not None for part in node.inputs)
        if standard_op(node) not in (*_ARRANGING, "Clip", "QuantizeLinear", "DequantizeLinear"):
            return False
        value = data_input(node)
    return constant(value) is not None


def is_dequantized_constant(value: ir.Value | None) -> bool:
    while value and (node := value.producer()) and standard_op(node) in _ARRANGING:
        value = node.inputs[0]
    node = value.producer() if value else None
    return node is not None and standard_op(node) == "DequantizeLinear" and is_stored(data_input(node))


def read_scaled(value: ir.Value) -> Scaled | str:
    """The constant for which `is_dequantized_constant` holds, or why it cannot be read."""
    node = value.producer()
    assert node is not None
    if node.op_type != "DequantizeLinear":
        inner = read_scaled(data_input(node))
        if isinstance(inner, str):
            return inner
        integers, scales = _evaluated(node, inner.integers), _evaluated(node, inner.scales)
        return "its weights' shape is computed" if integers is None or scales is None else Scaled(integers, scales)
    dtype = data_input(node).dtype
    if dtype not in (*BYTES, ir.DataType.INT32):
        return f"its weights are {str(dtype).lower()}, and only 8-bit ones have an int8 form"
    if value.dtype != ir.DataType.FLOAT:
        return f"it computes in {str(value.dtype).lower()}, and only float32 layers are compressed"
    stored = _integers(data_input(node))
    if stored is None or (parameters := _along_axis(node, stored.shape)) is None:
        return "its weights' scales are computed, are given for blocks, or do not fit their axis"
    scale, zero = parameters
    wide = np.int16 if stored.itemsize == 1 else np.int64
    return Scaled(stored.astype(wide) - zero.astype(wide), np.broadcast_to(scale.astype(np.float32), stored.shape))


def _integers(value: ir.Value) -> Array | None:
    node = value.producer()
    if node is None:
        return constant(value)
    if DENSIFY.matches(node):
        return DENSIFY.reference(*map(constant, node.inputs), inputs=integer(node, "inputs", 0))
    if node.op_type != "QuantizeLinear":
        inner = _integers(data_input(node))
        return None if inner is None else _evaluated(node, inner)
    real = constant(node.inputs[0])
    if real is None or value.dtype is None or (parameters := _along_axis(node, real.shape)) is None:
        return None
    with np.errstate(all="ignore"):
        steps = np.rint(real / parameters[0]) + parameters[1]
        return np.asarray(np.clip(steps, value.dtype.min, value.dtype.max).astype(value.dtype.numpy()))


def _evaluated(node: ir.Node, first: Array) -> Array | None:
    if node.op_type == "DequantizeLinear" or any(value and constant(value) is None for value in node.inputs[1:]):
        return None
    results = evaluate(node, [first, *map(constant, node.inputs[1:])])
    return results[0] if results else None


def _parameters(node: ir.Node) -> tuple[Array, Array] | None:
    scale = constant(node.inputs[1])
    zero = np.zeros((), np.uint8) if operand(node, 2) is None else constant(node.inputs[2])
    return None if scale is None or zero is None or integer(node, "block_size", 0) else (scale, zero)


def _along_axis(node: ir.Node, shape: tuple[int, ...]) -> tuple[Array, Array] | None:
    """The node's scale and zero point, shaped to broadcast against weights of `shape`."""
    parameters = _parameters(node)
    along = [size if axis == integer(node, "axis", 1) % len(shape) else 1 for axis, size in enumerate(shape)]
    if parameters is None or any(array.size not in (1, math.prod(along)) for array in parameters):
        return None
    scale, zero = (array.reshape(() if array.size == 1 else along) for array in parameters)
    return scale, zero
