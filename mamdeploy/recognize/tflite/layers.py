"""Ops with weights, and pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops.binary_layer import CHANNELS_FIRST
from mamdeploy.ops.windows import Window
from mamdeploy.recognize.tflite.drafting import Draft, Rule, int64
from mamdeploy.recognize.tflite.parsing import Operator

_SAME, _VALID = range(2)


def _bias(draft: Draft, op: Operator, neurons: int) -> list[str]:
    """An integer one counts in the units of the accumulator, whatever scale the file gives it."""
    if len(op.inputs) < 3:
        return []
    x, weight, bias = op.inputs
    if math.prod(bias.shape) != neurons:
        raise ValueError(f"its bias does not have {neurons} values")
    if not (x.scaling and weight.scaling):
        return [draft.real(bias) if draft.stored(bias).data is None else draft.weights(bias, [0], "bias")]
    units = x.scaling.scales * weight.scaling.scales
    constants = draft.constant(draft.known(bias).reshape(-1), "bias"), units.reshape(() if units.size == 1 else -1)
    return [draft.node("DequantizeLinear", *constants, axis=0)]


def fully_connected(draft: Draft, op: Operator) -> None:
    x, weight = op.inputs[:2]
    (neurons, inputs), value = weight.shape, draft.raw(draft.stored(x))
    if op.options["weights_format"]:
        raise ValueError("its weights are shuffled")
    keeps_axes = op.options["keep_dims"] and len(x.shape) != 2
    if not keeps_axes and x.signature[1:] != (inputs,):
        is_one_row = math.prod(x.signature[1:]) == inputs
        value = draft.node("Reshape", value, int64([0 if is_one_row else -1, inputs]))
    value, bias = draft.widened(value, draft.stored(x)), _bias(draft, op, neurons)
    if draft.stored(weight).data is None:
        matrix = draft.node("Transpose", draft.real(weight)) if keeps_axes else draft.real(weight)
    else:
        matrix = draft.weights(weight, [1, 0] if keeps_axes else [0, 1])
    if keeps_axes:
        product = draft.node("MatMul", value, matrix)
        draft.give(op, draft.node("Add", product, *bias) if bias else product)
    else:
        draft.give(op, draft.node("Gemm", value, matrix, *bias, transB=1))


def batch_matmul(draft: Draft, op: Operator) -> None:
    operands = []
    for tensor, option in zip(op.inputs, ("adj_x", "adj_y"), strict=True):
        order = list(range(len(tensor.shape)))
        order[-2:] = order[:-3:-1] if op.options[option] else order[-2:]
        if draft.stored(tensor).data is not None:
            operands.append(draft.weights(tensor, order))
        else:
            real = draft.real(tensor)
            operands.append(draft.node("Transpose", real, perm=order) if op.options[option] else real)
    draft.give(op, draft.node("MatMul", *operands))


def _window(op: Operator, kernel: Sequence[int], *, pool: bool) -> dict[str, Any]:
    """As ONNX's attributes."""
    given, (_, *sizes, _) = op.options, op.inputs[0].signature
    dilations = given.get("dilation_h", 1), given.get("dilation_w", 1)
    window = Window(tuple(kernel), (given["stride_h"], given["stride_w"]), (0, 0, 0, 0), dilations)
    if fault := window.fault(pool=pool):
        raise ValueError(fault)
    if given["padding"] not in (_SAME, _VALID) or len(sizes) != 2:
        raise ValueError("its padding is unknown, or its input is no image")
    attributes = dict(kernel_shape=window.shape, strides=window.strides, **({} if pool else {"dilations": dilations}))
    if given["padding"] == _VALID:
        return attributes
    if any(size < 0 and stride > 1 for size, stride in zip(sizes, window.strides, strict=True)):
        return {**attributes, "auto_pad": "SAME_UPPER"}
    totals = [max(window.reach(axis) - 1 - (sizes[axis] - 1) % window.strides[axis], 0) for axis in (0, 1)]
    return {**attributes, "pads": [*(total // 2 for total in totals), *(total - total // 2 for total in totals)]}


def convolution(draft: Draft, op: Operator) -> None:
    x, weight = op.inputs[:2]
    order = (3, 0, 1, 2) if op.kind == "DEPTHWISE_CONV_2D" else CHANNELS_FIRST
    filters, depth, *kernel = (weight.shape[axis] for axis in order)
    group, rest = divmod(x.shape[3], depth or -1)
    if group < 1 or rest or filters % group:
        raise ValueError(f"its weights {list(weight.shape)} do not fit {x.shape[3]} channels")
    inputs = draft.real(x, first=True), draft.weights(weight, order), *_bias(draft, op, filters)
    draft.give(op, draft.node("Conv", *inputs, group=group, **_window(op, kernel, pool=False)), first=True)


def pool(draft: Draft, op: Operator) -> None:
    window = _window(op, (op.options["height"], op.options["width"]), pool=True)
    op_type = "MaxPool" if op.kind == "MAX_POOL_2D" else "AveragePool"
    draft.give(op, draft.node(op_type, draft.real(op.inputs[0], first=True), **window), first=True)


def hybrid_reach(draft: Draft, op: Operator) -> Array | None:
    """`Σ|w|` of each neuron, if the op takes floats and has 8-bit weights. TFLite then quantises its input itself."""
    if op.kind not in _NEURON_AXES or op.inputs[0].scaling or (scaling := op.inputs[1].scaling) is None:
        return None
    weight = draft.known(op.inputs[1]).astype(np.float32)
    along = [-1 if axis == scaling.axis else 1 for axis in range(weight.ndim)]
    magnitudes = np.abs(weight - scaling.zeros.reshape(along)) * scaling.scales.reshape(along)
    rows = np.moveaxis(magnitudes, -2 if op.options.get("adj_y") else _NEURON_AXES[op.kind], 0)
    return np.asarray(rows.reshape(len(rows), -1).sum(axis=1))


_NEURON_AXES = {"BATCH_MATMUL": -1, "CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}

RULES: dict[str, Rule] = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), pool),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), convolution),
    "BATCH_MATMUL": batch_matmul,
    "FULLY_CONNECTED": fully_connected,
}
