"""Replaces the ops of QONNX and FINN with standard ops that do the same float arithmetic in the same order.

A quantiser with two levels becomes `Where(GreaterOrEqual(x, threshold), high, low)`, and a quantiser of weights
becomes a constant. Outputs keep their names. Refuses the other ops of those domains, and bit widths or thresholds
that are not constant.
"""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, format_shape
from mamdeploy.recognize.editing import integer
from mamdeploy.recognize.emitting import Emitter, Term
from mamdeploy.recognize.shapes import Shapes

_DOMAINS = re.compile(r"onnx\.brevitas|finn|(finn|qonnx)\.custom_op\..+")
_LOWERED = "lowered_qonnx"

_SIGNED_ROUNDINGS = {"ROUND": "Round", "HALF_EVEN": "Round", "CEIL": "Ceil", "FLOOR": "Floor"}
# These act on the magnitude: what to add to it, and the op that follows.
_MAGNITUDE_ROUNDINGS = {"UP": (0, "Ceil"), "DOWN": (0, "Floor"), "HALF_UP": (0.5, "Floor"), "HALF_DOWN": (-0.5, "Ceil")}


def lower_qonnx(model: ir.Model) -> bool:
    """Returns whether the model had such ops."""
    model.meta[_LOWERED] = any(_DOMAINS.fullmatch(node.domain) for node in model.graph.all_nodes())
    if not was_lowered(model):
        return False
    shapes = Shapes(model)
    for node in shapes.walk(model.graph):
        if not _DOMAINS.fullmatch(node.domain):
            shapes.infer(node)
            continue
        emit = Emitter(model, node, shapes)
        if node.op_type not in _RULES:
            emit.refuse(f"only {', '.join(_RULES)} can")
        try:
            emit.finish(_RULES[node.op_type](emit))
        except TypeError:
            emit.refuse("one of its attributes has the wrong type")
    return True


def was_lowered(model: ir.Model) -> bool:
    """Whether the file behind a loaded model holds ops that no ordinary runtime knows."""
    return bool(model.meta.get(_LOWERED))


def _binarize(emit: Emitter, x: Term, threshold: Term | float, high: Term, low: Term) -> Term:
    return emit("Where", emit("GreaterOrEqual", x, threshold), high, low)


def _bipolar_quant(emit: Emitter) -> Term:
    x, scale = emit.inputs("x", "scale")
    return _binarize(emit, x, 0, scale, emit("Neg", scale))


def _quant(emit: Emitter) -> Term:
    x, scale, zero, width = emit.inputs("x", "scale", "zero point", "bit width")
    bits = _bits(emit, width)
    if bits == 1 and integer(emit.node, "signed", 1):
        keeps_sign = (
            isinstance(scale, np.ndarray) and isinstance(zero, np.ndarray) and scale.min() > 0 and not zero.any()
        )
        high, low = (_dequantize(emit, np.array(level, emit.dtype), scale, zero) for level in (1, -1))
        return _binarize(emit, x if keeps_sign else _rescale(emit, x, scale, zero), 0, high, low)
    clipped = _clip(emit, _rescale(emit, x, scale, zero), bits, narrow_by_default=1)
    return _dequantize(emit, _round(emit, clipped, "ROUND"), scale, zero)


def _trunc(emit: Emitter) -> Term:
    """Version 1 drops low bits and keeps the scale. Version 2 has an output scale as well, and clips."""
    roles = ("x", "scale", "zero point", "input bit width")
    if len(emit.node.inputs) <= 5:
        x, scale, zero, before, after = emit.inputs(*roles, "output bit width")
        whole = emit("Round", _rescale(emit, x, scale, zero))
        shifted = emit.unless_neutral("Div", whole, 2.0 ** (_bits(emit, before) - _bits(emit, after)))
        return _dequantize(emit, _round(emit, shifted, "FLOOR"), scale, zero)
    x, scale, zero, _, output_scale, after = emit.inputs(*roles, "output scale", "output bit width")
    divisor = np.asarray(np.exp2(np.round(np.log2(emit.known(emit("Div", output_scale, scale), "scales")))))
    shifted = emit.unless_neutral("Div", emit("Round", _rescale(emit, x, scale, zero)), divisor)
    clipped = _clip(emit, shifted, _bits(emit, after), narrow_by_default=0)
    return _dequantize(emit, _round(emit, clipped, "FLOOR"), output_scale, emit("Div", zero, divisor))


def _bits(emit: Emitter, width: Term) -> int:
    bits = emit.known(width, "bit width")
    if bits.size != 1 or bits.item() not in range(1, 65):
        emit.refuse("its bit width must be one whole number from 1 to 64")
    return int(bits.item())


def _rescale(emit: Emitter, x: Term, scale: Term, zero: Term) -> Term:
    return emit.unless_neutral("Add", emit.unless_neutral("Div", x, scale), zero)


def _dequantize(emit: Emitter, level: Term, scale: Term, zero: Term) -> Term:
    return emit.unless_neutral("Mul", emit.unless_neutral("Sub", level, zero), scale)


def _clip(emit: Emitter, x: Term, bits: int, narrow_by_default: int) -> Term:
    narrow = bool(integer(emit.node, "narrow", narrow_by_default))
    if integer(emit.node, "signed", 1):
        return emit("Clip", x, narrow - 2.0 ** (bits - 1), 2.0 ** (bits - 1) - 1)
    return emit("Clip", x, 0, 2.0**bits - 1 - narrow)


def _round(emit: Emitter, x: Term, default: str) -> Term:
    mode = emit.node.attributes.get_string("rounding_mode", default).upper()
    if mode in _SIGNED_ROUNDINGS:
        return emit(_SIGNED_ROUNDINGS[mode], x)
    if mode not in _MAGNITUDE_ROUNDINGS:
        emit.refuse(f"its rounding mode {mode!r} is none of {', '.join([*_SIGNED_ROUNDINGS, *_MAGNITUDE_ROUNDINGS])}")
    offset, op_type = _MAGNITUDE_ROUNDINGS[mode]
    magnitude = emit(op_type, emit.unless_neutral("Add", emit("Abs", x), offset))
    return _binarize(emit, x, 0, magnitude, emit("Neg", magnitude))


def _multi_threshold(emit: Emitter) -> Term:
    x, given = emit.inputs("x", "thresholds")
    thresholds = emit.known(given, "thresholds")
    if thresholds.ndim != 2 or thresholds.size == 0:
        emit.refuse(f"its thresholds have shape {format_shape(thresholds.shape)}, not [channels, steps]")
    channels, steps = thresholds.shape
    by_channel = _channel_shape(emit, channels)
    scale, bias = emit.node.attributes.get_float("out_scale", 1.0), emit.node.attributes.get_float("out_bias", 0.0)

    def level(count: Term) -> Term:
        return emit.unless_neutral("Add", emit.unless_neutral("Mul", count, scale), bias)

    if steps > 1:
        return level(_count_reached(emit, x, thresholds, by_channel))
    high, low = (level(np.array(count, emit.dtype)) for count in (1, 0))
    return _binarize(emit, x, thresholds.reshape(by_channel), high, low)


def _count_reached(emit: Emitter, x: Term, thresholds: Array, by_channel: tuple[int, ...]) -> Term:
    """A binary search in each channel's row, so that no tensor is larger than `x`."""
    channels, steps = thresholds.shape
    table = np.sort(thresholds).ravel()
    before_row = (np.arange(channels, dtype=np.int32) * steps - 1).astype(np.int32).reshape(by_channel)
    last_reached: Term = before_row
    candidates = steps + 1
    while half := candidates // 2:
        probe = emit("Add", last_reached, np.array(half, np.int32))
        last_reached = _binarize(emit, x, emit("Gather", table, probe), probe, last_reached)
        candidates -= half
    return emit.to_float(emit("Sub", last_reached, before_row))


def _channel_shape(emit: Emitter, channels: int) -> tuple[int, ...]:
    """The shape in which one value a channel broadcasts against the node's input."""
    layout, shape = emit.node.attributes.get_string("data_layout", ""), emit.shape
    if channels == 1:
        return ()
    if shape is None:
        if not layout:
            emit.refuse("it has no data_layout, and the rank of its input is unknown")
        return (channels, *[1] * len(layout.partition("C")[2]))
    # Without a layout, QONNX reads rank 3 as NWC; its early releases read it as NCW.
    is_last = layout.endswith("C") or (not layout and len(shape) == 3 and shape[2] == channels)
    axis = len(shape) - 1 if is_last else layout.index("C") if "C" in layout else 1
    if not 0 <= axis < len(shape) or (isinstance(shape[axis], int) and shape[axis] != channels):
        emit.refuse(f"it has thresholds for {channels} channels, which axis {axis} of its input does not have")
    return (channels, *[1] * (len(shape) - 1 - axis))


def _quant_avg_pool(emit: Emitter) -> Term:
    """The window's integer sum, shifted right until the largest possible one fits `obits`."""
    (x,) = emit.inputs("x")
    kernel, stride, before, after = (integer(emit.node, key, 0) for key in ("kernel", "stride", "ibits", "obits"))
    if min(kernel, stride, before, after) < 1 or before > 64:
        emit.refuse("it needs a positive kernel, stride, ibits and obits")
    shift = max(0, int((2**before - 1) * kernel**2).bit_length() - after)
    channels_last = emit.node.attributes.get_string("data_layout", "NCHW") == "NHWC"
    mean = _pool(emit, "AveragePool", x, channels_last, kernel_shape=[kernel] * 2, strides=[stride] * 2)
    return emit("Floor", emit("Div", emit("Round", emit("Mul", mean, kernel**2)), 2.0**shift))


def _max_pool_nhwc(emit: Emitter) -> Term:
    (x,) = emit.inputs("x")
    return _pool(emit, "MaxPool", x, True, **dict(emit.node.attributes))


def _pool(emit: Emitter, op_type: str, x: Term, channels_last: bool, **attributes: object) -> Term:
    if not channels_last:
        return emit(op_type, x, **attributes)
    pooled = emit(op_type, emit("Transpose", x, perm=[0, 3, 1, 2]), **attributes)
    return emit("Transpose", pooled, perm=[0, 2, 3, 1])


def _xnor_popcount_matmul(emit: Emitter) -> Term:
    """Of K pairs of bits, (K + their ±1 dot product) / 2 agree."""
    x, weight = emit.inputs("x", "weights")
    count = len(np.atleast_1d(emit.known(weight, "weights")))
    product = emit("MatMul", *(emit("Sub", emit("Mul", bits, 2), 1) for bits in (x, weight)))
    return emit("Mul", emit("Add", product, count), 0.5)


_RULES: dict[str, Callable[[Emitter], Term]] = {
    "BipolarQuant": _bipolar_quant,
    "DebugMarker": lambda emit: emit("Identity", *emit.inputs("x")),
    "IntQuant": _quant,
    "MaxPoolNHWC": _max_pool_nhwc,
    "MultiThreshold": _multi_threshold,
    "Quant": _quant,
    "QuantAvgPool2d": _quant_avg_pool,
    "Trunc": _trunc,
    "XnorPopcountMatMul": _xnor_popcount_matmul,
}
