"""The ops that we write, and what TFLite's runtimes want of them."""

from __future__ import annotations

from typing import NamedTuple

# Fused activations.
NONE, RELU, RELU_N1_TO_1 = range(3)
SAME, VALID = range(2)


class OpKind(NamedTuple):
    # The op's version where it reads or writes int8; otherwise it is 1.
    int8_version: int = 2
    # The bytes that TFLite Micro keeps for the op's options and its reference kernel, as measured on a 64-bit host.
    state: int = 0


OPS = {
    "ABS": OpKind(state=32),
    "ADD": OpKind(state=72),
    "ARG_MAX": OpKind(state=4),
    "AVERAGE_POOL_2D": OpKind(state=72),
    "CAST": OpKind(1, state=8),
    "CONCATENATION": OpKind(state=88),
    "CONV_2D": OpKind(3, state=140),
    "DEPTHWISE_CONV_2D": OpKind(3, state=140),
    "DEQUANTIZE": OpKind(state=32),
    "DIV": OpKind(state=36),
    "FLOOR": OpKind(),
    "FULLY_CONNECTED": OpKind(4, state=112),
    "GATHER": OpKind(state=40),
    "GREATER": OpKind(state=32),
    "GREATER_EQUAL": OpKind(state=32),
    "LEAKY_RELU": OpKind(state=36),
    "LOGISTIC": OpKind(state=16),
    "LOG_SOFTMAX": OpKind(),
    "MAXIMUM": OpKind(),
    "MAX_POOL_2D": OpKind(state=72),
    "MEAN": OpKind(state=65),
    "MINIMUM": OpKind(),
    "MUL": OpKind(3, state=52),
    "PAD": OpKind(state=64),
    "PADV2": OpKind(state=64),
    "QUANTIZE": OpKind(1, state=32),
    "REDUCE_MAX": OpKind(state=65),
    "REDUCE_MIN": OpKind(state=65),
    "RELU": OpKind(state=32),
    "RESHAPE": OpKind(1, state=36),
    "ROUND": OpKind(),
    "SELECT_V2": OpKind(1, state=16),
    "SOFTMAX": OpKind(state=84),
    "STRIDED_SLICE": OpKind(state=120),
    "SUB": OpKind(state=72),
    "SUM": OpKind(state=65),
    "TANH": OpKind(state=16),
    "TRANSPOSE": OpKind(),
}
