"""Steps for convolutions and pools. A sequence is an image of height 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array, attributes_of, sole_reader
from mamdeploy.ops.windows import Window
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.arithmetic import batch_norm_terms, reduced
from mamdeploy.writers.plan.drafting import Draft
from mamdeploy.writers.plan.movement import pad_widths
from mamdeploy.writers.plan.steps import Tensor
from mamdeploy.writers.plan.views import View

_STEPS = ("strides", "dilations")
_PER_CHANNEL = ("Add", "Mul", "BatchNormalization")


def slid(window: Window, shape: Sequence[int], channels: int | None = None) -> tuple[int, ...]:
    """The shape that a window makes of a channels-last image."""
    height, width = (window.output_size(axis, shape[axis + 1]) or 0 for axis in (0, 1))
    return shape[0], height, width, channels or shape[3]


def _image(draft: Draft, view: View) -> Tensor:
    rank = len(view.shape)
    if rank not in (3, 4):
        draft.refuse("only windows over one or two axes are supported")
    last = draft.transposed(view, (0, *range(2, rank), 1))
    return draft.arranged(last, (last.shape[0], *[1] * (4 - rank), *last.shape[1:]))


def _channels_first(image: Tensor, rank: int) -> View:
    batch, *sizes, channels = image.shape
    return View.of(image, (batch, channels, *sizes[4 - rank :]), (0, *range(2, rank), 1))


def _window(draft: Draft, node: ir.Node, x: Tensor, kernel: Sequence[int], *, pool: bool) -> Window:
    """With `auto_pad` and `ceil_mode` turned into pads."""
    given, lead = attributes_of(node), 2 - len(kernel)
    shape, strides, dilations = (
        (*[1] * lead, *sizes) for sizes in (kernel, *(given.get(key, [1] * len(kernel)) for key in _STEPS))
    )
    pads = given.get("pads", [0] * 2 * len(kernel))
    before, after = ([*[0] * lead, *half] for half in (pads[: len(kernel)], pads[len(kernel) :]))
    window, mode = Window(shape, strides, (*before, *after), dilations), given.get("auto_pad", "NOTSET")
    if fault := window.fault(pool=False):
        draft.refuse(fault)
    for axis, size in enumerate(x.shape[1:3]):
        stride, reach = strides[axis], window.reach(axis)
        if mode.startswith("SAME"):
            total = max(0, (size - 1) // stride * stride + reach - size)
            before[axis] = (total + (mode == "SAME_LOWER")) // 2
            after[axis] = total - before[axis]
        elif given.get("ceil_mode"):
            more = -(size + before[axis] + after[axis] - reach) % stride
            # A window may not start in the padding.
            after[axis] += more * (after[axis] + more < reach)
    window = replace(window, pads=(*before, *after))
    if pool and dilations != (1, 1):
        draft.refuse("dilated pools are not supported")
    if fault := window.fault(pool=pool) or window.misfit(x.shape[1:3], pool=pool):
        draft.refuse(fault)
    return window


def conv(draft: Draft, node: ir.Node) -> None:
    """Takes in a zero Pad before it, and the per-channel arithmetic and the Relu after it."""
    weight, bias = draft.required(node, 1, "weight"), draft.parameter(node, 2, "bias")
    view, (top, left, bottom, right) = _unpadded(draft, node)
    x, rank = _image(draft, view), len(view.shape)
    padded = replace(x, shape=(x.shape[0], top + x.shape[1] + bottom, left + x.shape[2] + right, x.shape[3]))
    window = _window(draft, node, padded, weight.shape[2:], pool=False)
    window = replace(window, pads=tuple(map(int, np.add(window.pads, (top, left, bottom, right)))))
    gain, shift, result = np.ones(len(weight)), np.zeros(len(weight)) if bias is None else bias, node.outputs[0]
    while (terms := _channel_terms(draft, result, len(weight), rank)) is not None:
        gain, shift = gain * terms[0], shift * terms[0] + terms[1]
        result = draft.absorb(result, *_PER_CHANNEL) or result
    weight = (weight.reshape(*weight.shape[:2], *window.shape) * gain[:, None, None, None]).astype(np.float32)
    relu = draft.absorb(result, "Relu")
    y = _convolve(draft, node, x, weight, shift.astype(np.float32), window, relu is not None, None)
    draft.values[relu or result] = _channels_first(y, rank)


def _convolve(
    draft: Draft,
    node: ir.Node,
    x: Tensor,
    weight: Array,
    bias: Array,
    window: Window,
    relu: bool,
    quantization: ops.Quantization | None,
) -> Tensor:
    group = node.attributes.get_int("group", 1)
    if weight.shape[1] * group != x.shape[3] or len(weight) % group or bias.shape != (len(weight),):
        draft.refuse(f"its weights {list(weight.shape)} do not fit {x.shape[3]} channels in {group} groups")
    fields = np.ascontiguousarray(weight.transpose(0, 2, 3, 1)), bias, window, group, relu, quantization
    return draft.emit(steps.Convolution, x, x.dtype, slid(window, x.shape, len(weight)), *fields)


def _unpadded(draft: Draft, node: ir.Node) -> tuple[View, tuple[int, ...]]:
    view, pad = draft.view(node.inputs[0], "float32"), node.inputs[0] and node.inputs[0].producer()
    if pad and pad.op_identifier()[:2] == ("", "Pad") and len(view.shape) in (3, 4):
        widths, fill = pad_widths(draft, pad, len(view.shape))
        if fill == 0 and not widths[:2].any() and widths.min() >= 0:
            spatial = np.vstack([np.zeros((4 - len(view.shape), 2), int), widths[2:]])
            return draft.view(pad.inputs[0], "float32"), tuple(map(int, spatial.T.ravel()))
    return view, (0, 0, 0, 0)


def _channel_terms(draft: Draft, value: ir.Value, channels: int, rank: int) -> tuple[Array, Array] | None:
    """The finite gain and shift of each channel, if that is all that the value's only reader applies."""
    node = sole_reader(value, *_PER_CHANNEL)
    if node is None:
        return None
    others = [draft.known(other) for other in node.inputs if other is not value]
    if any(other is None or not np.isfinite(other).all() for other in others):
        return None
    if node.op_type == "BatchNormalization":
        return batch_norm_terms(draft, node)
    assert others[0] is not None
    shape = (1,) * (rank - others[0].ndim) + others[0].shape
    if len(shape) != rank or math.prod(shape) not in (1, channels) or math.prod(shape) != shape[1]:
        return None
    numbers = others[0].ravel()
    return (np.ones(1), numbers) if node.op_type == "Add" else (numbers, np.zeros(1))


def _quantization(draft: Draft, node: ir.Node, scale_input: int) -> ops.Quantization:
    given = attributes_of(node)
    return ops.Quantization(given["x_zero"], draft.required(node, scale_input, "scale").ravel(), given["y_zero"])


def int8_conv(draft: Draft, node: ir.Node) -> View:
    x, given = _image(draft, draft.view(node.inputs[0], "uint8")), attributes_of(node)
    weight, bias = draft.required(node, 1, "weight"), draft.required(node, 2, "bias")
    window, quantization = _window(draft, node, x, weight.shape[2:], pool=False), _quantization(draft, node, 3)
    return _channels_first(_convolve(draft, node, x, weight, bias, window, bool(given["relu"]), quantization), 4)


def max_pool(draft: Draft, node: ir.Node) -> View:
    view = draft.view(node.inputs[0], "float32", "uint8", "sign")
    x = _image(draft, view)
    window = _window(draft, node, x, node.attributes["kernel_shape"].as_ints(), pool=True)
    return _channels_first(draft.emit(steps.MaxPool, x, x.dtype, slid(window, x.shape), window), len(view.shape))


def average_pool(draft: Draft, node: ir.Node) -> View:
    is_int8, given = node.domain == ops.DOMAIN, attributes_of(node)
    view = draft.view(node.inputs[0], "uint8" if is_int8 else "float32")
    x = _image(draft, view)
    window = _window(draft, node, x, given["kernel_shape"], pool=True)
    counts_pads = is_int8 or bool(given.get("count_include_pad"))
    rounds_up = given.get("ceil_mode") and not given.get("auto_pad", "").startswith("SAME")
    if counts_pads and rounds_up and sum(window.pads) != sum(given.get("pads", ())):
        if any(given.get("pads", ())):
            draft.refuse("runtimes disagree on the divisor of ceil_mode with count_include_pad")
        counts_pads = False
    fields = window, counts_pads, _quantization(draft, node, 1) if is_int8 else None
    y = draft.emit(steps.AveragePool, x, x.dtype, slid(window, x.shape), *fields)
    return _channels_first(y, len(view.shape))


def global_pool(draft: Draft, node: ir.Node) -> View:
    view = draft.view(node.inputs[0], "float32")
    return reduced(draft, view, "max" if node.op_type == "GlobalMaxPool" else "mean", range(2, len(view.shape)))


RULES = {
    "AveragePool": average_pool,
    "Conv": conv,
    "GlobalAveragePool": global_pool,
    "GlobalMaxPool": global_pool,
    "MaxPool": max_pool,
}
OWN_RULES = {"Int8AveragePool": average_pool, "Int8Conv": int8_conv}
