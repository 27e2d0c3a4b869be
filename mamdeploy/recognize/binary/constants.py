"""Constants that loading leaves as nodes: weights binarised inside the graph, and tensors like `ones_like(x)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array
from mamdeploy.recognize.editing import integer, operands, standard_op
from mamdeploy.recognize.evaluating import can_evaluate, computed, evaluate, fill_value

COMPARISONS: dict[str, np.ufunc] = {
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}
_ELEMENTWISE: dict[str, np.ufunc] = {**COMPARISONS, "Not": np.logical_not, "Sign": np.sign}
# Runtimes round these differently, so loading leaves them. They give scales, such as XNOR-Net's mean of |w|.
_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "ReduceL1": lambda x, **over: np.abs(x).sum(**over),
    "ReduceL2": lambda x, **over: np.sqrt(np.square(x).sum(**over)),
    "ReduceMax": np.max,
    "ReduceMean": np.mean,
    "ReduceSum": np.sum,
}
_FLOAT_FUNCTIONS: dict[str, np.ufunc] = {"Exp": np.exp, "Log": np.log, "Pow": np.power, "Tanh": np.tanh}


def computed_constant(value: ir.Value | None) -> Array | None:
    """`value`, if a few nodes compute it from constants, those that loading does not fold included."""
    return None if value is None else computed(value, _can_compute, _outputs)


def latent_weight(value: ir.Value) -> ir.Value:
    """The largest stored tensor behind a `computed_constant`, which has the name that its user knows."""
    behind = [value]
    for item in behind:
        if node := item.producer():
            behind += [source for source in dict.fromkeys(operands(node)) if source not in behind]
    return max(behind, key=lambda item: 0 if item.const_value is None else item.const_value.size)


def _can_compute(node: ir.Node) -> bool:
    op = standard_op(node)
    if op in _REDUCTIONS or op in _FLOAT_FUNCTIONS:
        return node.outputs[0].dtype == ir.DataType.FLOAT and not integer(node, "noop_with_empty_axes", 0)
    return op in _ELEMENTWISE or can_evaluate(node) or ops.SIGN.matches(node)


def _outputs(node: ir.Node, inputs: Sequence[Any]) -> list[Array] | None:
    """As `evaluate`, and for the ops that it leaves out."""
    if can_evaluate(node):
        return evaluate(node, inputs)
    op, x = node.op_type, inputs[0]
    if ops.SIGN.matches(node):
        return [ops.SIGN.reference(x, zero=integer(node, "zero", 1))]
    if x.size == 0:
        return None
    try:
        with np.errstate(all="ignore"):
            if op in _ELEMENTWISE:
                return [np.asarray(_ELEMENTWISE[op](*inputs))]
            if op in _FLOAT_FUNCTIONS:
                return [np.asarray(_FLOAT_FUNCTIONS[op](x.astype(np.float64), *inputs[1:]), np.float32)]
            axes = tuple(axis for given in inputs[1:] if given is not None for axis in given.flat)
            over = dict(axis=axes or None, keepdims=bool(integer(node, "keepdims", 1)))
            return [np.asarray(_REDUCTIONS[op](x.astype(np.float64), **over), np.float32)]
    except ValueError:
        return None


def broadcast_constant(value: ir.Value | None) -> Array | None:
    """A constant that equals `value` once broadcast, whatever the shape of `value` is at run time."""
    node, negated = value.producer() if value else None, False
    if node and standard_op(node) == "Neg":
        value, negated = node.inputs[0], True
        node = operands(node)[0].producer()
    if node and standard_op(node) == "ConstantOfShape":
        array: Array | None = fill_value(node)
    else:
        array = computed_constant(node.inputs[0] if node and standard_op(node) == "Expand" else value)
    return np.asarray(-array) if negated and array is not None else array
