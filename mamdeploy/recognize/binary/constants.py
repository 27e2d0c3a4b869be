"""Constants that loading leaves as nodes: weights binarised inside the graph, and tensors like `ones_like(x)`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array, constant
from mamdeploy.recognize.editing import operands, standard_op
from mamdeploy.recognize.evaluating import can_evaluate, evaluate

COMPARISONS: dict[str, np.ufunc] = {
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}
_BINARIZING: dict[str, Callable[..., Array]] = {
    **COMPARISONS,
    "Sign": np.sign,
    "Not": np.logical_not,
    "Clip": lambda x, low=None, high=None: x if low is None and high is None else np.clip(x, low, high),
}
# Bounds the work for one operand, so that the whole search stays linear.
_MOST_NODES = 16


def computed_constant(value: ir.Value | None) -> Array | None:
    """`value`, if a few exact nodes compute it from constants."""
    budget = _MOST_NODES

    def compute(value: ir.Value | None) -> Array | None:
        nonlocal budget
        array, node = constant(value), value.producer() if value else None
        if array is not None or node is None:
            return array
        budget -= 1
        op = standard_op(node)
        if budget < 0 or not (op in _BINARIZING or can_evaluate(node) or ops.SIGN.matches(node)):
            return None
        inputs: list[Array | None] = []
        for source in node.inputs:
            inputs.append(compute(source))
            if source is not None and inputs[-1] is None:
                return None
        if ops.SIGN.matches(node):
            return ops.SIGN.reference(*inputs, zero=node.attributes.get_int("zero"))
        if op in _BINARIZING:
            return np.asarray(_BINARIZING[op](*inputs))
        outputs = evaluate(node, inputs)
        return None if outputs is None else outputs[node.outputs.index(value)]

    return compute(value)


def broadcast_constant(value: ir.Value | None) -> Array | None:
    """A constant that equals `value` once broadcast, whatever the shape of `value` is at run time."""
    node, negated = value.producer() if value else None, False
    if node and standard_op(node) == "Neg":
        value, negated = node.inputs[0], True
        node = operands(node)[0].producer()
    if node and standard_op(node) == "ConstantOfShape":
        fill = node.attributes.get_tensor("value")
        array: Array | None = np.zeros((), np.float32) if fill is None else fill.numpy().reshape(())
    else:
        array = computed_constant(node.inputs[0] if node and standard_op(node) == "Expand" else value)
    return np.asarray(-array) if negated and array is not None else array
