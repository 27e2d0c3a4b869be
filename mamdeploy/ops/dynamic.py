"""`DynamicSparseGemm`: sparse int8 weights between float32 tensors, as in onnxruntime's dynamic quantisation.

    q, step, zero = DynamicQuantizeLinear(x)
    y[i] = float32(Σ_j (w[i,j] - weight_zero[i])·(q[j] - zero)) · (step·scale[i]) + bias[i]

A weight that is not stored equals its zero. One step serves all of `x`, so a sample's result depends on its company.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from mamdeploy.graph import Array, Dim, constant
from mamdeploy.ops import sparse
from mamdeploy.ops.bodies import FLOAT, as_unsigned, by_exact_product
from mamdeploy.ops.definition import Op, expect, layer_output_shape, refuse
from mamdeploy.ops.fully_connected import accumulator_reach
from mamdeploy.ops.layer import Layer
from mamdeploy.ops.sparse import SparseMatrix


def less_zero(weight: SparseMatrix, zero: Array) -> SparseMatrix:
    """As int16. `zero` has one value, or one for each row."""
    return replace(weight, values=weight.values.astype(np.int16) - np.resize(zero, weight.shape[0])[weight.rows()])


def could_overflow(centred: SparseMatrix) -> bool:
    return bool((accumulator_reach("gemm", centred) >= 2**31).any())


def _reference(
    x: Array,
    values: Array,
    columns: Array,
    row_lengths: Array,
    weight_zero: Array,
    scale: Array,
    bias: Array,
    *,
    inputs: int,
) -> Array:
    weight = less_zero(SparseMatrix(values, columns, row_lengths, inputs), weight_zero)
    with np.errstate(all="ignore"):
        lowest = np.float32(x.min(initial=0))
        step = (np.float32(x.max(initial=0)) - lowest) / np.float32(255)
        zero = np.rint(np.minimum(-lowest / step, 255))
        levels = np.zeros_like(x) if step == 0 else np.clip(np.rint(x / step), -zero, 255 - zero)
        sums = Layer("gemm", weight, np.zeros_like(bias)).apply(levels)
        return np.asarray(sums * (step * scale) + bias)


def _infer(node: ir.Node) -> tuple[DataType, Sequence[Dim] | None]:
    expect(node, 0, "x", [DataType.FLOAT])
    neurons, inputs, weight = sparse.check_matrix(node, 1, [DataType.INT8])
    if neurons == 0:
        refuse(node, "it has no neurons")
    for index, role, dtype in ((4, "weight_zero", DataType.INT8), (5, "scale", DataType.FLOAT)):
        (length,) = expect(node, index, role, [dtype], [None]) or [None]
        if isinstance(length, int) and isinstance(neurons, int) and length not in (1, neurons):
            refuse(node, f"{role} has shape [{length}], not [1] or [{neurons}]")
    expect(node, 6, "bias", [DataType.FLOAT], [neurons])
    zero, scale = map(constant, node.inputs[4:6])
    if scale is not None and not np.isfinite(scale).all():
        refuse(node, "scale holds NaN or infinity")
    if weight is not None and zero is not None and could_overflow(less_zero(weight, zero)):
        refuse(node, "its accumulator could overflow int32")
    most = sparse.most_expanded(len(weight.values) if weight else 0)
    if isinstance(neurons, int) and neurons * inputs > most:
        refuse(node, f"its body would expand it to {neurons * inputs:,} weights, and its values allow {most:,}")
    return DataType.FLOAT, layer_output_shape(node, inputs, neurons)


# Runtimes fold this at load. It defines `weight`, as `[inputs, neurons]`.
_EXPANDED = f"""
    {sparse.DECODE}
    {sparse.row_of_each("lengths", "row")}
    column_offset = Mul (column, neurons)
    position = Add (column_offset, row)
    matrix_shape = Concat <axis = 0> (inputs, neurons)
    zeros = Expand (weight_zero, matrix_shape)
    weight_count = Mul (inputs, neurons)
    flat_zeros = Reshape (zeros, weight_count)
    scattered = ScatterElements (flat_zeros, position, values)
    weight = Reshape (scattered, matrix_shape)
"""


def _product(result: str, *, signed: bool) -> str:
    """Defines `result`, in the very nodes that onnxruntime fuses into one."""
    kind = "" if signed else "unsigned_"
    return f"""
    {"" if signed else as_unsigned("weight", "weight_zero")}
    levels, step, level_zero = DynamicQuantizeLinear (x)
    unit = Mul (step, scale)
    sums = MatMulInteger (levels, {kind}weight, level_zero, {kind}weight_zero)
    real = Cast <to = {FLOAT}> (sums)
    scaled = Mul (real, unit)
    {result} = Add (scaled, bias)
    """


_BODY = _EXPANDED + by_exact_product(
    "y", "float", _product("by_signed", signed=True), _product("by_unsigned", signed=False)
)

_INPUTS = ("x", *sparse.INPUTS, "weight_zero", "scale", "bias")
_PORTABLE_BODY = _EXPANDED + _product("y", signed=False)
DYNAMIC_GEMM = Op("DynamicSparseGemm", _INPUTS, ("inputs",), _reference, _BODY, _infer, portable_body=_PORTABLE_BODY)
