"""Standard ops in NumPy, for folding constants.

Only ops whose result is the same in every runtime are here: nothing random, no transcendental function, no
floating-point reduction, and no element type that NumPy lacks.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, constant
from mamdeploy.recognize.editing import integer, standard_op

# These only move elements about, so they also work on arrays of symbolic sizes.
MOVES = frozenset({"Concat", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"})
# Bounds the work for one operand, so that a search of the whole graph stays linear.
_MOST_NODES = 40


def slices(starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> dict[int, slice]:
    """The inputs of Slice, by axis."""
    numbers = range(len(starts)) if axes is None else axes.tolist()
    strides = [1] * len(starts) if steps is None else steps.tolist()
    return dict(zip(numbers, map(slice, starts.tolist(), ends.tolist(), strides), strict=True))


def _slice(node: ir.Node, x: Array, *arguments: Any) -> Array:
    index = [slice(None)] * x.ndim
    for axis, part in slices(*arguments).items():
        # Going backwards, ONNX clamps a start before the first element to it, where Python finds nothing.
        index[axis] = slice(max(part.start, -x.shape[axis]), part.stop, part.step)
    return x[tuple(index)]


def _split(node: ir.Node, x: Array, sizes: Array | None = None) -> list[Array]:
    axis, parts = integer(node, "axis", 0), len(node.outputs)
    lengths = [-(-x.shape[axis] // parts)] * parts if sizes is None else sizes.tolist()
    return np.split(x, np.cumsum(lengths[:-1], dtype=int), axis)


def _reshape(node: ir.Node, x: Array, shape: Array) -> Array:
    copies = not integer(node, "allowzero", 0)
    return x.reshape([x.shape[axis] if copies and not size else size for axis, size in enumerate(shape)])


def _divide(node: ir.Node, a: Array, b: Array) -> Array:
    quotient: Array = a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b
    return quotient


def _clip(node: ir.Node, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    return x if low is None and high is None else np.clip(x, low, high)


def fill_value(node: ir.Node) -> Array:
    """What a ConstantOfShape repeats."""
    value = node.attributes.get_tensor("value")
    return np.zeros((), np.float32) if value is None else value.numpy().reshape(())


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, *arrays: function(*arrays)


_FUNCTIONS: dict[str, Any] = {
    "Abs": _plain(np.abs),
    "Add": _plain(np.add),
    "Cast": lambda node, x: x.astype(ir.DataType(integer(node, "to", 0)).numpy(), copy=False),
    "Ceil": _plain(np.ceil),
    "Clip": _clip,
    "Concat": lambda node, *parts: np.concatenate(parts, integer(node, "axis", 0)),
    "ConstantOfShape": lambda node, shape: np.full(shape, fill_value(node)),
    "Div": _divide,
    "Equal": _plain(np.equal),
    "Expand": lambda node, x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Flatten": lambda node, x: x.reshape(np.prod(x.shape[: integer(node, "axis", 1)], dtype=int), -1),
    "Floor": _plain(np.floor),
    "Gather": lambda node, x, indices: np.take(x, indices, integer(node, "axis", 0)),
    "GreaterOrEqual": _plain(np.greater_equal),
    "Max": lambda node, *arrays: functools.reduce(np.maximum, arrays),
    "Min": lambda node, *arrays: functools.reduce(np.minimum, arrays),
    "Mod": lambda node, a, b: np.fmod(a, b) if integer(node, "fmod", 0) else np.mod(a, b),
    "Mul": _plain(np.multiply),
    "Neg": _plain(np.negative),
    "Reciprocal": _plain(np.reciprocal),
    "Reshape": _reshape,
    "Round": _plain(np.rint),
    "Slice": _slice,
    "Split": _split,
    "Sqrt": _plain(np.sqrt),
    "Squeeze": lambda node, x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "Sub": _plain(np.subtract),
    "Tile": _plain(np.tile),
    "Transpose": lambda node, x: x.transpose(node.attributes.get_ints("perm")),
    "Unsqueeze": lambda node, x, axes: np.expand_dims(x, tuple(axes.flat)),
    "Where": _plain(np.where),
}


def is_evaluated(op_type: str) -> bool:
    return op_type in _FUNCTIONS


def can_evaluate(node: ir.Node) -> bool:
    op = standard_op(node)
    if not is_evaluated(op):
        return False
    types = [value.dtype for value in (*node.inputs, *node.outputs) if value is not None]
    return all(dtype not in (None, ir.DataType.STRING) and (op in MOVES or _is_native(dtype)) for dtype in types)


def _is_native(dtype: ir.DataType | None) -> bool:
    return dtype is not None and dtype.numpy().type.__module__ == "numpy"


def evaluate(node: ir.Node, inputs: Sequence[Array | None]) -> list[Array] | None:
    """The node's outputs, or None if its inputs are invalid, which is left for the runtime to report."""
    try:
        with np.errstate(all="ignore"):
            result = _FUNCTIONS[node.op_type](node, *inputs)
    except (ValueError, IndexError, TypeError):
        return None
    return [np.asarray(array) for array in (result if isinstance(result, list) else [result])]


def computed(
    value: ir.Value,
    can_compute: Callable[[ir.Node], bool] = can_evaluate,
    compute: Callable[[ir.Node, Sequence[Array | None]], list[Array] | None] = evaluate,
) -> Array | None:
    """`value`, if a few nodes compute it from constants."""
    known: dict[ir.Value, Array | None] = {}

    def visit(value: ir.Value) -> Array | None:
        array, node = known.get(value, constant(value)), value.producer()
        if array is not None or node is None or len(known) >= _MOST_NODES or not can_compute(node):
            return array
        known[value] = None
        inputs: list[Array | None] = []
        for source in node.inputs:
            inputs.append(None if source is None else visit(source))
            if source is not None and inputs[-1] is None:
                return None
        outputs = compute(node, inputs)
        known[value] = None if outputs is None else outputs[node.outputs.index(value)]
        return known[value]

    return visit(value)
