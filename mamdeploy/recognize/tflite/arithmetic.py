"""Element-wise ops, reductions and conversions. On quantised tensors, each works on the numbers that they stand for."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mamdeploy.recognize.tflite.drafting import Draft, Rule, held_axis, int64
from mamdeploy.recognize.tflite.parsing import Operator

_SAME_NAMES = ("Abs", "Add", "Ceil", "Cos", "Div", "Elu", "Equal", "Exp", "Floor", "Greater", "Less", "Log", "Mul")
_ELEMENTWISE = {
    **{name.upper(): name for name in (*_SAME_NAMES, "Neg", "Pow", "Relu", "Round", "Sign", "Sin", "Sqrt", "Sub")},
    **dict(GREATER_EQUAL="GreaterOrEqual", LESS_EQUAL="LessOrEqual", MAXIMUM="Max", MINIMUM="Min", SELECT_V2="Where"),
    **dict(HARD_SWISH="HardSwish", LOGISTIC="Sigmoid", PRELU="PRelu", TANH="Tanh"),
}
_BOUNDS = {"RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}
_REDUCTIONS = dict(
    MEAN="ReduceMean", REDUCE_MAX="ReduceMax", REDUCE_MIN="ReduceMin", REDUCE_PROD="ReduceProd", SUM="ReduceSum"
)


def _each_value(formula: Callable[..., str]) -> Rule:
    """`formula` takes the draft, the op, and the op's inputs."""

    def rule(draft: Draft, op: Operator) -> None:
        first = draft.is_first(op.inputs)
        draft.give(op, formula(draft, op, *(draft.real(tensor, first) for tensor in op.inputs)), first)

    return rule


def _clip(draft: Draft, op: Operator, x: str) -> str:
    return draft.node("Clip", x, *(np.array(bound, np.float32) for bound in _BOUNDS[op.kind]))


def _squared_difference(draft: Draft, op: Operator, a: str, b: str) -> str:
    difference = draft.node("Sub", a, b)
    return draft.node("Mul", difference, difference)


def convert(draft: Draft, op: Operator) -> None:
    (x,), (y,) = op.inputs, op.outputs
    if draft.stored(x).data is not None and op.kind != "QUANTIZE":
        if x.shape != y.shape or y in draft.held:
            raise ValueError("its result does not fit its input")
        draft.aliases[y] = draft.stored(x)
    else:
        first = draft.is_first([x])
        draft.give(op, draft.real(x, first), first)


def cast(draft: Draft, op: Operator) -> None:
    first = draft.is_first(op.inputs)
    draft.put(op.outputs[0], draft.cast(draft.raw(op.inputs[0], first), op.outputs[0].dtype), first)


def reduce(draft: Draft, op: Operator) -> None:
    (x, given), keeps = op.inputs, bool(op.options["keep_dims"])
    axes = {held_axis(axis, x, False) for axis in draft.known(given).ravel().tolist()}
    # Without its height and width, or without its channels, an image is the same in both layouts.
    first = draft.is_first([x]) and (keeps or 3 in axes or {1, 2} <= axes)
    places = int64(sorted(held_axis(axis, x, first) for axis in axes))
    real = draft.real(x, first)
    draft.give(op, draft.node(_REDUCTIONS[op.kind], real, places, keepdims=keeps) if axes else real, first and keeps)


def softmax(draft: Draft, op: Operator) -> None:
    real, beta = draft.real(op.inputs[0]), op.options.get("beta", 1)
    real = real if beta == 1 else draft.node("Mul", real, np.array(beta, np.float32))
    draft.give(op, draft.node("Softmax" if op.kind == "SOFTMAX" else "LogSoftmax", real, axis=-1))


def arg_extreme(draft: Draft, op: Operator) -> None:
    (x, axis), (y,) = op.inputs, op.outputs
    place = held_axis(draft.known(axis).item(), x, False)
    indices = draft.node("ArgMax" if op.kind == "ARG_MAX" else "ArgMin", draft.real(x), axis=place, keepdims=0)
    draft.put(y, indices if y.dtype == "int64" else draft.cast(indices, y.dtype))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE, _each_value(lambda draft, op, *inputs: draft.node(_ELEMENTWISE[op.kind], *inputs))),
    **dict.fromkeys(_BOUNDS, _each_value(_clip)),
    **dict.fromkeys(_REDUCTIONS, reduce),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), arg_extreme),
    **dict.fromkeys(("DENSIFY", "DEQUANTIZE", "QUANTIZE"), convert),
    **dict.fromkeys(("LOG_SOFTMAX", "SOFTMAX"), softmax),
    "CAST": cast,
    "LEAKY_RELU": _each_value(lambda draft, op, x: draft.node("LeakyRelu", x, alpha=float(op.options["alpha"]))),
    "RSQRT": _each_value(lambda draft, op, x: draft.node("Reciprocal", draft.node("Sqrt", x))),
    "SQUARE": _each_value(lambda draft, op, x: draft.node("Mul", x, x)),
    "SQUARED_DIFFERENCE": _each_value(_squared_difference),
}
