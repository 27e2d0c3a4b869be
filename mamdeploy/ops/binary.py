"""`BinaryGemm`, `BinaryConv` and `BinaryMaxPool`: layers with ±1 weights, a bit each.

The accumulator is `Σ w·x`, after `x` has gone through `Sign` unless `binarize` is 0, and then max-pooled.
A float32 `scale` gives `acc·scale + offset`, rounded twice. An int8 `scale` of ±1 gives `scale` where
`acc >= offset` and `-scale` elsewhere, so activations pass between binary nodes as int8 ±1.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, Dim, attributes_of, constant
from mamdeploy.ops.binary_bodies import CONV_BODY, GEMM_BODY, MAX_POOL_BODY
from mamdeploy.ops.definition import Op, expect, layer_output_shape, refuse
from mamdeploy.ops.rounding import just_below, sum_rounding
from mamdeploy.ops.sign import SIGN
from mamdeploy.ops.windows import Window

# Up to here, float32 holds every sum of ±1 exactly.
MOST_INPUTS = 1 << 24
# The key in `node.meta` of an array `[2, neurons]`: the least and the greatest accumulator for which rounding
# in the graph that the node replaced could have gone either way.
DOUBT = "doubt"

_FLOAT, _INT8 = ir.DataType.FLOAT, ir.DataType.INT8


def pack(rows: Array) -> Array:
    """The `weight` input for the signs of `rows` `[neurons, inputs]`."""
    return np.packbits(rows > 0, axis=1, bitorder="little")


def unpack(weight: Array, inputs: int) -> Array:
    """The int8 ±1 rows of a `weight` input."""
    return np.unpackbits(weight, axis=1, count=inputs, bitorder="little").view(np.int8) * np.int8(2) - np.int8(1)


def row_length(attributes: Mapping[str, Any]) -> int:
    """How many weights one neuron of a BinaryGemm or BinaryConv has."""
    if "inputs" in attributes:
        return int(attributes["inputs"])
    return int(math.prod(attributes["kernel_shape"]) * (attributes["channels"] // attributes["group"]))


def undecided(node: ir.Node, x: Array) -> Array:
    """Which of a binary node's results for `x` rounding could turn over, here or in the graph that it replaced.

    Float outputs have none. Integer accumulators have none, except those that the node's `DOUBT` names.
    """
    attributes = attributes_of(node)
    if BINARY_MAX_POOL.matches(node):
        return np.zeros(_max_pool(x, **attributes).shape, bool)
    sums, magnitudes = _sums_and_magnitudes(node, x)
    is_real, mask = not attributes["binarize"], np.zeros(sums.shape, bool)
    if _stored(node, 2).dtype == np.int8 and (is_real or DOUBT in node.meta):
        offset = _stored(node, 3)
        least, greatest = node.meta.get(DOUBT, [offset, just_below(offset)])
        slack = magnitudes * sum_rounding(row_length(attributes)) * is_real
        mask = (sums + slack >= least) & (sums - slack <= greatest)
    return _arranged(mask, attributes)


def _stored(node: ir.Node, index: int) -> Array:
    array = constant(node.inputs[index])
    if array is None:
        refuse(node, "its weight, scale and offset are not constants")
    return array


def _sums_and_magnitudes(node: ir.Node, x: Array) -> tuple[Array, Array]:
    attributes, weight = attributes_of(node), _stored(node, 1)
    sums = _sums(x, weight, attributes)
    if attributes["binarize"]:
        x = np.ones_like(x)
    positive = {**attributes, "pad_value": abs(attributes.get("pad_value", 0))}
    return sums, _sums(np.abs(x), np.full_like(weight, 255), positive)


def _sums(x: Array, weight: Array, attributes: Mapping[str, Any]) -> Array:
    """The pooled accumulator, with neurons on the last axis."""
    if attributes["binarize"]:
        x = SIGN.reference(x, zero=attributes["binarize"])
    x, rows = x.astype(np.float64), unpack(weight, row_length(attributes)).astype(np.float64)
    if "inputs" in attributes:
        return x @ rows.T
    image = x if attributes["x_channels_last"] else x.transpose(0, 2, 3, 1)
    groups, depth = attributes["group"], attributes["channels"] // attributes["group"]
    filters = rows.reshape(groups, len(rows) // groups, -1, depth).transpose(2, 0, 3, 1)
    return _pooled(Window.of_conv(attributes).convolve(image, filters, attributes["pad_value"]), -np.inf, attributes)


def _pooled(image: Array, lowest: float, attributes: Mapping[str, Any]) -> Array:
    return functools.reduce(np.maximum, Window.of_pool(attributes).taps(image, lowest))


def _arranged(array: Array, attributes: Mapping[str, Any]) -> Array:
    return array if attributes.get("y_channels_last", 1) else array.transpose(0, 3, 1, 2)


def _layer(x: Array, weight: Array, scale: Array, offset: Array, **attributes: Any) -> Array:
    sums = _sums(x, weight, attributes).astype(np.float32)
    y = np.where(sums >= offset, scale, -scale) if scale.dtype == np.int8 else sums * scale + offset
    return _arranged(y, attributes)


def _max_pool(x: Array, **attributes: Any) -> Array:
    return _pooled(x, np.iinfo(np.int8).min, attributes)


def _check_choice(node: ir.Node, name: str, choices: tuple[int, ...]) -> None:
    if (given := node.attributes.get_int(name)) not in choices:
        refuse(node, f"{name} must be {' or '.join(map(str, choices))}, not {given}")


def _check_layer(node: ir.Node) -> tuple[ir.DataType, Dim]:
    """What BinaryGemm and BinaryConv share. Gives the output's type and the number of neurons."""
    attributes = attributes_of(node)
    _check_choice(node, "binarize", (-1, 0, 1))
    expect(node, 0, "x", [_FLOAT, _INT8] if attributes["binarize"] else [_FLOAT])
    if not 0 < (inputs := row_length(attributes)) <= MOST_INPUTS:
        refuse(node, f"a neuron must have between 1 and {MOST_INPUTS:,} inputs, not {inputs:,}")
    neurons, _ = expect(node, 1, "weight", [ir.DataType.UINT8], [None, -(-inputs // 8)]) or [None, None]
    if neurons == 0:
        refuse(node, "it has no neurons")
    expect(node, 2, "scale", [_FLOAT, _INT8], [neurons])
    expect(node, 3, "offset", [_FLOAT], [neurons])
    assert node.inputs[2] is not None
    dtype, scale, offset = node.inputs[2].dtype or _FLOAT, constant(node.inputs[2]), constant(node.inputs[3])
    if dtype == _INT8 and scale is not None and (np.abs(scale) != 1).any():
        refuse(node, "each int8 scale must be -1 or 1")
    if offset is not None and np.isnan(offset).any():
        refuse(node, "its offset holds NaN")
    return dtype, neurons


def _slide(node: ir.Node, window: Window, sizes: Sequence[Dim], *, pool: bool) -> list[Dim]:
    if fault := window.fault(pool=pool) or window.misfit(sizes, pool=pool):
        refuse(node, fault)
    return [window.output_size(axis, size) for axis, size in enumerate(sizes)]


def _infer_gemm(node: ir.Node) -> tuple[ir.DataType, Sequence[Dim] | None]:
    dtype, neurons = _check_layer(node)
    return dtype, layer_output_shape(node, row_length(attributes_of(node)), neurons)


def _infer_conv(node: ir.Node) -> tuple[ir.DataType, Sequence[Dim] | None]:
    attributes = attributes_of(node)
    channels, groups = attributes["channels"], attributes["group"]
    if groups < 1 or channels < 1 or channels % groups:
        refuse(node, f"its {channels} channels cannot form {groups} groups")
    _check_choice(node, "pad_value", (-1, 0, 1))
    _check_choice(node, "x_channels_last", (0, 1))
    _check_choice(node, "y_channels_last", (0, 1))
    dtype, neurons = _check_layer(node)
    if isinstance(neurons, int) and neurons % groups:
        refuse(node, f"its {neurons} neurons cannot form {groups} groups")
    is_last = attributes["x_channels_last"]
    expected = [None, None, None, channels] if is_last else [None, channels, None, None]
    shape = expect(node, 0, "x", [_FLOAT, _INT8], expected) or expected
    sizes = _slide(node, Window.of_conv(attributes), shape[1:3] if is_last else shape[2:], pool=False)
    sizes = _slide(node, Window.of_pool(attributes), sizes, pool=True)
    return dtype, (shape[0], *sizes, neurons) if attributes["y_channels_last"] else (shape[0], neurons, *sizes)


def _infer_max_pool(node: ir.Node) -> tuple[ir.DataType, Sequence[Dim] | None]:
    shape = expect(node, 0, "x", [_INT8], [None] * 4) or [None] * 4
    return _INT8, (shape[0], *_slide(node, Window.of_pool(attributes_of(node)), shape[1:3], pool=True), shape[3])


_INPUTS = ("x", "weight", "scale", "offset")
_POOL = (("pool_shape", 2), ("pool_strides", 2), ("pool_pads", 4))

BINARY_GEMM = Op("BinaryGemm", _INPUTS, ("inputs", "binarize"), _layer, GEMM_BODY, _infer_gemm)
BINARY_CONV = Op(
    "BinaryConv",
    _INPUTS,
    ("binarize", "channels", "group", "pad_value", "x_channels_last", "y_channels_last"),
    _layer,
    CONV_BODY,
    _infer_conv,
    (("kernel_shape", 2), ("strides", 2), ("dilations", 2), ("pads", 4), *_POOL),
)
BINARY_MAX_POOL = Op("BinaryMaxPool", ("x",), (), _max_pool, MAX_POOL_BODY, _infer_max_pool, _POOL)
