"""`MAM`: `y[..., i] = (max_j(w[i,j]·x[...,j]) + min_j(w[i,j]·x[...,j])) + bias[i]`.

`max_start[i]` and `min_start[i]` compete with the products. They are -inf and +inf for a plain layer, and
stand for products that were removed: the 0 of a pruned weight, or that of a constant input.
With `relu` = 1, negative results become 0. A sample that holds NaN or ±inf gives NaN in all of its outputs.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, Dim, add_constant, constant
from mamdeploy.ops import bodies
from mamdeploy.ops.definition import Op, expect, expect_flag, layer_output_shape, refuse

FLOAT = (ir.DataType.FLOAT,)


def _reference(x: Array, weight: Array, bias: Array, max_start: Array, min_start: Array, *, relu: int = 0) -> Array:
    rows = x.reshape(-1, weight.shape[1])
    y = np.empty((len(rows), len(weight)), np.float32)
    step = max(1, bodies.CHUNK_ELEMENTS // weight.size)
    with np.errstate(invalid="ignore", over="ignore"):
        for begin in range(0, len(rows), step):
            products = rows[begin : begin + step, None, :] * weight
            highest = np.maximum(products.max(axis=-1), max_start)
            lowest = np.minimum(products.min(axis=-1), min_start)
            y[begin : begin + step] = (highest + lowest) + bias
    if relu:
        np.maximum(y, 0, out=y)
    y[~np.isfinite(rows).all(axis=-1)] = np.nan
    return y.reshape(*x.shape[:-1], len(weight))


_STEP = """
    wide = Unsqueeze (chunk, before_last_axis)
    products = Mul (wide, weight)
    highest_product = ReduceMax <keepdims = 0> (products, last_axis)
    lowest_product = ReduceMin <keepdims = 0> (products, last_axis)
    highest = Max (highest_product, max_start)
    lowest = Min (lowest_product, min_start)
    chunk_result = Add (highest, lowest)
"""

_BODY = f"""
    last_axis = Constant <value = int64[1] {{-1}}> ()
    before_last_axis = Constant <value = int64[1] {{-2}}> ()
    weights = Size (weight)
    neurons = Shape <end = 1> (weight)
    inputs = Shape <start = 1> (weight)
    {bodies.in_chunks(_STEP, "weights", "inputs", "neurons")}
    biased = Add (stepped, bias)
    {bodies.activate("biased")}
    {bodies.poison("activated", "inputs")}
"""


def _infer(node: ir.Node) -> tuple[ir.DataType, Sequence[Dim] | None]:
    expect(node, 0, "x", FLOAT)
    expect_flag(node, "relu")
    neurons, inputs = expect(node, 1, "weight", FLOAT, [None, None]) or (None, None)
    if 0 in (neurons, inputs):
        refuse(node, "it has no weights")
    for index, role in enumerate(("bias", "max_start", "min_start"), start=2):
        expect(node, index, role, FLOAT, [neurons])
    weight, _, max_start, min_start = map(constant, node.inputs[1:])
    # min and max propagate NaN, and need no temporary of the weights' size.
    if weight is not None and not np.isfinite([weight.min(), weight.max()]).all():
        refuse(node, "its weights hold NaN or infinity")
    if max_start is not None and not (max_start < np.inf).all():
        refuse(node, "max_start holds NaN or +inf")
    if min_start is not None and not (min_start > -np.inf).all():
        refuse(node, "min_start holds NaN or -inf")
    return ir.DataType.FLOAT, layer_output_shape(node, inputs, neurons)


MAM = Op("MAM", ("x", "weight", "bias", "max_start", "min_start"), ("relu",), _reference, _BODY, _infer)


def mam_node(
    graph: ir.Graph,
    name: str,
    x: ir.Value,
    weight: Array,
    bias: Array | None = None,
    max_start: Array | None = None,
    min_start: Array | None = None,
) -> ir.Node:
    """A MAM node for `weight` `[neurons, inputs]`, its constants registered in `graph`. The caller places it."""
    neurons = weight.shape[:1]
    arrays = {
        "weight": weight,
        "bias": np.zeros(neurons) if bias is None else bias,
        "max_start": np.full(neurons, -np.inf) if max_start is None else max_start,
        "min_start": np.full(neurons, np.inf) if min_start is None else min_start,
    }
    constants = [add_constant(graph, f"{name}.{role}", np.asarray(array, np.float32)) for role, array in arrays.items()]
    return MAM.node([x, *constants], name, relu=0)
