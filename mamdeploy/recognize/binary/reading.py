"""Reads Gemm, MatMul, Conv, MaxPool and Pad nodes, and says why one cannot become part of a binary node."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, constant, layer_name
from mamdeploy.ops.binary import MOST_INPUTS
from mamdeploy.ops.binary_layer import split_signs
from mamdeploy.ops.windows import Window
from mamdeploy.recognize.binary.constants import computed_constant, latent_weight
from mamdeploy.recognize.binary.traces import Padding
from mamdeploy.recognize.editing import integer, operand, operands
from mamdeploy.recognize.shapes import Shapes
from mamdeploy.recognize.sizes import Shape

LAYER_OPS = ("Gemm", "MatMul", "Conv", "ConvTranspose", "Einsum")


class NotBinaryError(Exception):
    """Its text is a sentence for the user."""


@dataclass(frozen=True)
class SourceLayer:
    """`gain·Σ signs·x + bias`, with a gain and a bias for each neuron."""

    name: str
    signs: Array
    gain: Array
    bias: Array
    kernel: Window | None
    # False if the source's weights are ±α only up to rounding.
    is_exact: bool


def has_two_valued_weights(node: ir.Node) -> bool:
    """Also true of ±α by row or by column, but not where that is an accident: one weight a row, or one sign."""
    weights = (computed_constant(value) for value in operands(node)[:2])
    weight = next((array for array in weights if array is not None), None)
    if weight is None or weight.size == 0 or weight.dtype.kind != "f":
        return False
    rows = weight.reshape(len(weight), -1) if weight.ndim else weight.reshape(1, 1)
    # Ordinary weights fail each test on their first row or column, so a large file is not read.
    if any(m.shape[1] > 1 and split_signs(m) is not None for m in (rows, rows.T)) and rows.min() < 0 < rows.max():
        return True
    is_two_valued = all(((m == m.min()) | (m == m.max())).all() for m in (rows[0], rows))
    return bool(is_two_valued and rows.size > 2 and rows.min() < rows.max())


def read_layer(node: ir.Node, shapes: Shapes) -> SourceLayer:
    op = node.op_type
    if op in ("ConvTranspose", "Einsum"):
        raise NotBinaryError(f"{op} has no binary form")
    x, weight_value, *_ = operands(node)
    weight = computed_constant(weight_value)
    if weight is None:
        raise NotBinaryError("its second operand is not a constant")
    if weight.dtype != np.float32:
        raise NotBinaryError(f"it works in {weight.dtype}, not float32")
    if weight.ndim not in ((3, 4) if op == "Conv" else (2,)):
        raise NotBinaryError(f"its weights have rank {weight.ndim}; only matrices and 1-D or 2-D kernels are packed")
    if integer(node, "transA", 0):
        raise NotBinaryError("it transposes its input")
    if op != "Conv" and not integer(node, "transB", 0):
        weight = weight.T
    before, after = shapes[x], shapes[node.outputs[0]]
    if not before or not after or 0 in (*before, *after) or after[1 if op == "Conv" else -1] != len(weight):
        raise NotBinaryError("the shape of its input is unknown or empty")
    if (split := split_signs(weight)) is None:
        raise NotBinaryError("the weights of each neuron are not +α and -α for one α")
    signs, sizes = split
    if signs.shape[1] > MOST_INPUTS:
        raise NotBinaryError(f"a neuron has over {MOST_INPUTS:,} inputs")
    kernel = _window(node, weight.shape[2:], shapes) if op == "Conv" else None
    gain = sizes * np.float32(node.attributes.get_float("alpha", 1.0))
    is_exact = bool((np.abs(weight).reshape(signs.shape) == sizes[:, None]).all())
    name = layer_name(latent_weight(weight_value), node)
    return SourceLayer(name, signs, gain, _bias(node, len(signs)), kernel, is_exact)


def _bias(node: ir.Node, neurons: int) -> Array:
    value = operand(node, 2)
    bias = np.zeros(1, np.float32) if value is None else computed_constant(value)
    if bias is None or bias.shape not in ((), (1,), (1, 1), (neurons,), (1, neurons)):
        raise NotBinaryError("its bias is not one constant a neuron")
    return np.broadcast_to(bias.reshape(-1) * np.float32(node.attributes.get_float("beta", 1.0)), neurons)


def read_pool(node: ir.Node, shapes: Shapes) -> Window | None:
    """None for a MaxPool with indices or dilation, or whose padding depends on a size that is not known."""
    shape = tuple(node.attributes.get_ints("kernel_shape") or ())
    if len(node.outputs) != 1 or len(shape) not in (1, 2):
        return None
    try:
        window = _window(node, shape, shapes)
    except NotBinaryError:
        return None
    return window if window.dilations == (1, 1) and not window.fault(pool=True) else None


def _window(node: ir.Node, shape: tuple[int, ...], shapes: Shapes) -> Window:
    """With `auto_pad` and `ceil_mode` turned into pads. A 1-D window becomes one pixel wide."""
    rank = len(shape)
    strides, dilations = (tuple(node.attributes.get_ints(name) or [1] * rank) for name in ("strides", "dilations"))
    given = list(node.attributes.get_ints("pads") or [0] * 2 * rank)
    before, after = shapes[node.inputs[0]] or (), shapes[node.outputs[0]] or ()
    if not len(before) == len(after) == len(strides) + 2 == len(dilations) + 2 == rank + 2 or len(given) != 2 * rank:
        raise NotBinaryError("its attributes do not fit the rank of its input")
    window = Window((*shape, 1)[:2], (*strides, 1)[:2], dilations=(*dilations, 1)[:2])
    mode, pads = node.attributes.get_string("auto_pad", "NOTSET"), [0] * 4
    for axis, stride in enumerate(strides):
        if mode != "VALID":
            pads[axis], pads[axis + 2] = given[axis], given[axis + rank]
        if not mode.startswith("SAME") and (stride == 1 or not integer(node, "ceil_mode", 0)):
            continue
        size, count = (1, 1) if stride == 1 else (before[axis + 2], after[axis + 2])
        if not isinstance(size, int) or not isinstance(count, int):
            if mode != "NOTSET":
                raise NotBinaryError("its padding depends on an image size that is not fixed")
            # Rounding up is rounding down with this much more padding.
            pads[axis + 2] += stride - 1
            continue
        needed = max(0, (count - 1) * stride + window.reach(axis) - size)
        if mode.startswith("SAME"):
            pads[axis] = (needed + (mode == "SAME_LOWER")) // 2
        pads[axis + 2] = max(0, needed - pads[axis])
    window = replace(window, pads=tuple(pads))
    if fault := window_fault(window, before):
        raise NotBinaryError(fault)
    return window


def window_fault(window: Window, shape: Shape) -> str | None:
    """Why the kernels would refuse this window on a source image of this shape, whose dynamic sizes may be 1."""
    sizes = [size if isinstance(size, int) else 1 for size in (*shape, 1)[2:4]]
    return window.fault(pool=False) or ("its pads are too large for the image" if window.overpads(sizes) else None)


def read_padding(node: ir.Node, rank: int) -> Padding | None:
    """None unless the Pad only adds one constant."""
    pads, fill, axes = (constant(operand(node, index)) for index in (1, 2, 3))
    is_known = all(constant(value) is not None for value in operands(node)[1:])
    if not is_known or pads is None or pads.min(initial=0) < 0 or (fill is not None and fill.size != 1):
        return None
    if node.attributes.get_string("mode", "constant") != "constant":
        return None
    padded_axes = range(rank) if axes is None else axes.tolist()
    if len(pads) != 2 * len(padded_axes) or not all(-rank <= axis < rank for axis in padded_axes):
        return None
    margins = [(0, 0)] * rank
    for axis, (before, after) in zip(padded_axes, pads.reshape(2, -1).T.tolist(), strict=True):
        margins[axis] = before, after
    return Padding(tuple(margins), 0.0 if fill is None else float(fill.item()))
