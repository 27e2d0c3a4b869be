"""The numbers of TFLite's schema for the ops and types that we write."""

from __future__ import annotations

from typing import NamedTuple

TYPES = {"float32": 0, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "int16": 7, "int8": 9}

# Fused activations.
NONE, RELU, RELU_N1_TO_1 = range(3)
SAME, VALID = range(2)


class OpKind(NamedTuple):
    code: int
    # The op's version where it reads or writes int8; otherwise it is 1.
    int8_version: int = 2
    # The options table's place in its union, and its first fields.
    options: int = 0
    fields: tuple[str, ...] = ()
    # The bytes that TFLite Micro keeps for the op's options and its reference kernel, as measured on a 64-bit host.
    state: int = 0


# All other fields are Int32.
FIELD_TYPES = {"padding": "Int8", "activation": "Int8", "output_type": "Int8", "alpha": "Float32", "beta": "Float32"}

_SLIDE = ("padding", "stride_w", "stride_h")
_FILTER = ("activation", "dilation_w", "dilation_h")
_POOL = (*_SLIDE, "width", "height")

OPS = {
    "ABS": OpKind(101, state=32),
    "ADD": OpKind(0, 2, 11, ("activation",), state=72),
    "ARG_MAX": OpKind(56, 2, 40, ("output_type",), state=4),
    "AVERAGE_POOL_2D": OpKind(1, 2, 5, _POOL, state=72),
    "CAST": OpKind(53, 1, state=8),
    "CONCATENATION": OpKind(2, 2, 10, ("axis",), state=88),
    "CONV_2D": OpKind(3, 3, 1, (*_SLIDE, *_FILTER), state=140),
    "DEPTHWISE_CONV_2D": OpKind(4, 3, 2, (*_SLIDE, "multiplier", *_FILTER), state=140),
    "DEQUANTIZE": OpKind(6, state=32),
    "DIV": OpKind(42, 2, 29, ("activation",), state=36),
    "FLOOR": OpKind(8),
    "FULLY_CONNECTED": OpKind(9, 4, 8, ("activation",), state=112),
    "GATHER": OpKind(36, 2, 23, ("axis",), state=40),
    "GREATER": OpKind(61, state=32),
    "GREATER_EQUAL": OpKind(62, state=32),
    "LEAKY_RELU": OpKind(98, 2, 75, ("alpha",), state=36),
    "LOGISTIC": OpKind(14, state=16),
    "LOG_SOFTMAX": OpKind(50),
    "MAXIMUM": OpKind(55),
    "MAX_POOL_2D": OpKind(17, 2, 5, _POOL, state=72),
    "MEAN": OpKind(40, 2, 27, state=65),
    "MINIMUM": OpKind(57),
    "MUL": OpKind(18, 3, 21, ("activation",), state=52),
    "PAD": OpKind(34, state=64),
    "PADV2": OpKind(60, state=64),
    "QUANTIZE": OpKind(114, 1, state=32),
    "REDUCE_MAX": OpKind(82, 2, 27, state=65),
    "REDUCE_MIN": OpKind(89, 2, 27, state=65),
    "RELU": OpKind(19, state=32),
    "RESHAPE": OpKind(22, 1, state=36),
    "ROUND": OpKind(116),
    "SELECT_V2": OpKind(123, 1, state=16),
    "SOFTMAX": OpKind(25, 2, 9, ("beta",), state=84),
    "STRIDED_SLICE": OpKind(45, 2, 32, state=120),
    "SUB": OpKind(41, 2, 28, ("activation",), state=72),
    "SUM": OpKind(74, 2, 27, state=65),
    "TANH": OpKind(28, state=16),
    "TRANSPOSE": OpKind(39),
}
