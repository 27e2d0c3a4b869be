"""`Int8Conv`, `Int8Add` and `Int8AveragePool`, from uint8 to uint8. Only the sum has a kernel.

Each forms an integer accumulator, and ends as the int8 layers of `layer.py` do:
`y = clip(round_half_even(float32(accumulator) · scale) + y_zero, 0, 255)`, after `relu`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, Dim, attributes_of, constant
from mamdeploy.ops import int8_bodies as bodies
from mamdeploy.ops.definition import Op, expect, refuse
from mamdeploy.ops.fully_connected import accumulator_reach
from mamdeploy.ops.windows import Window

# Up to these, float32 holds the accumulator exactly.
LARGEST_ADD_WEIGHT = 1 << 15
LARGEST_POOL = 1 << 16

_UINT8 = ir.DataType.UINT8
_RANGES = {
    "relu": (0, 1),
    **dict.fromkeys(("x_zero", "a_zero", "b_zero", "y_zero"), (0, 255)),
    **dict.fromkeys(("a_weight", "b_weight"), (-LARGEST_ADD_WEIGHT, LARGEST_ADD_WEIGHT)),
}


def window_of(attributes: dict[str, Any]) -> Window:
    """That of an Int8Conv or an Int8AveragePool."""
    return Window.of_conv({"dilations": (1, 1), **attributes})


def requantize(accumulator: Array, scale: Array, y_zero: int, relu: int = 0) -> Array:
    with np.errstate(over="ignore"):
        real = accumulator.astype(np.float32) * scale
    return np.asarray(np.clip(np.rint(real) + y_zero, y_zero * relu, 255)).astype(np.uint8)


def centred(x: Array, zero: int) -> Array:
    """In float64, which holds every sum exactly."""
    return np.asarray(x.astype(np.float64) - zero)


def _channels_last(x: Array) -> Array:
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1))


def conv_sums(x: Array, weight: Array, attributes: dict[str, Any]) -> Array:
    """The accumulator for a centred `x`, without the bias."""
    groups, (neurons, depth) = attributes["group"], weight.shape[:2]
    filters = weight.reshape(groups, neurons // groups, depth, -1).transpose(3, 0, 2, 1).astype(np.float64, order="C")
    return window_of(attributes).convolve(_channels_last(x), filters, 0).transpose(0, 3, 1, 2)


def pool_sums(x: Array, attributes: dict[str, Any]) -> Array:
    """The accumulator for a centred `x`."""
    return np.asarray(sum(window_of(attributes).taps(_channels_last(x), 0))).transpose(0, 3, 1, 2)


def add_sums(a: Array, b: Array, attributes: dict[str, Any]) -> Array:
    a, b = centred(a, attributes["a_zero"]), centred(b, attributes["b_zero"])
    return np.asarray(attributes["a_weight"] * a + attributes["b_weight"] * b)


def _conv(x: Array, weight: Array, bias: Array, scale: Array, **attributes: Any) -> Array:
    sums = conv_sums(centred(x, attributes["x_zero"]), weight, attributes)
    return requantize(sums + bias[:, None, None], scale[:, None, None], attributes["y_zero"], attributes["relu"])


def _add(a: Array, b: Array, scale: Array, **attributes: Any) -> Array:
    return requantize(add_sums(a, b, attributes), scale, attributes["y_zero"], attributes["relu"])


def _average_pool(x: Array, scale: Array, **attributes: Any) -> Array:
    return requantize(pool_sums(centred(x, attributes["x_zero"]), attributes), scale, attributes["y_zero"])


def _check_numbers(node: ir.Node, scale_shape: Sequence[Dim]) -> None:
    for name, (least, most) in _RANGES.items():
        if not least <= node.attributes.get_int(name, 0) <= most:
            refuse(node, f"{name} must be between {least} and {most}")
    expect(node, len(node.inputs) - 1, "scale", [ir.DataType.FLOAT], scale_shape)
    scale = constant(node.inputs[-1])
    if scale is not None and not np.isfinite(scale).all():
        refuse(node, "scale holds NaN or infinity")


def _slide(node: ir.Node, channels: Dim, *, pool: bool) -> tuple[Dim, Dim, list[Dim]]:
    """The batch, the input's channels, and the output's height and width."""
    expected = [None, channels, None, None]
    batch, channels, *sizes = expect(node, 0, "x", [_UINT8], expected) or expected
    window = window_of(attributes_of(node))
    if fault := window.fault(pool=pool) or window.misfit(sizes, pool=pool):
        refuse(node, fault)
    return batch, channels, [window.output_size(axis, size) for axis, size in enumerate(sizes)]


def _infer_conv(node: ir.Node) -> tuple[ir.DataType, Sequence[Dim] | None]:
    attributes = attributes_of(node)
    groups, expected = attributes["group"], [None, None, *attributes["kernel_shape"]]
    neurons, depth, *_ = expect(node, 1, "weight", [ir.DataType.INT8], expected) or expected
    if 0 in (neurons, depth):
        refuse(node, "it has no neurons or no inputs")
    if groups < 1 or (isinstance(neurons, int) and neurons % groups):
        refuse(node, f"its {neurons} neurons cannot form {groups} groups")
    expect(node, 2, "bias", [ir.DataType.INT32], [neurons])
    _check_numbers(node, [neurons])
    batch, _, sizes = _slide(node, depth * groups if isinstance(depth, int) else None, pool=False)
    weight, bias = constant(node.inputs[1]), constant(node.inputs[2])
    if weight is not None and bias is not None:
        reach = accumulator_reach("gemm", weight.reshape(len(weight), -1)) + np.abs(bias.astype(np.int64))
        if (reach >= 2**31).any():
            refuse(node, "its accumulator could overflow int32")
    return _UINT8, (batch, neurons, *sizes)


def _infer_add(node: ir.Node) -> tuple[ir.DataType, Sequence[Dim] | None]:
    _check_numbers(node, [])
    shape = expect(node, 0, "a", [_UINT8])
    other = expect(node, 1, "b", [_UINT8], shape)
    return _UINT8, other if shape is None else shape


def _infer_average_pool(node: ir.Node) -> tuple[ir.DataType, Sequence[Dim] | None]:
    _check_numbers(node, [])
    batch, channels, sizes = _slide(node, None, pool=True)
    if math.prod(attributes_of(node)["kernel_shape"]) > LARGEST_POOL:
        refuse(node, f"its pool may cover at most {LARGEST_POOL:,} pixels")
    return _UINT8, (batch, channels, *sizes)


_WINDOW = (("kernel_shape", 2), ("strides", 2), ("pads", 4))

INT8_CONV = Op(
    "Int8Conv",
    ("x", "weight", "bias", "scale"),
    ("relu", "x_zero", "y_zero", "group"),
    _conv,
    bodies.FAST_CONV,
    _infer_conv,
    (*_WINDOW, ("dilations", 2)),
    bodies.PLAIN_CONV,
)
INT8_ADD = Op(
    "Int8Add",
    ("a", "b", "scale"),
    ("a_zero", "b_zero", "a_weight", "b_weight", "y_zero", "relu"),
    _add,
    bodies.FAST_ADD,
    _infer_add,
    portable_body=bodies.PLAIN_ADD,
)
INT8_AVERAGE_POOL = Op(
    "Int8AveragePool",
    ("x", "scale"),
    ("x_zero", "y_zero"),
    _average_pool,
    bodies.FAST_AVERAGE_POOL,
    _infer_average_pool,
    _WINDOW,
    bodies.PLAIN_AVERAGE_POOL,
)
