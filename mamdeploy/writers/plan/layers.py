"""Steps for fully connected and binary layers."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array, attributes_of
from mamdeploy.ops.binary import row_length, unpack
from mamdeploy.ops.binary_layer import CHANNELS_FIRST, CHANNELS_LAST
from mamdeploy.ops.windows import Window
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.arithmetic import combined
from mamdeploy.writers.plan.drafting import Draft
from mamdeploy.writers.plan.images import slid
from mamdeploy.writers.plan.steps import DType, Tensor
from mamdeploy.writers.plan.views import View


def fully_connected(draft: Draft, value: ir.Value | None, layer: ops.Layer) -> View:
    quantization = layer.quantization
    view = draft.view(value, "uint8" if quantization else "float32")
    x, columns = _rows(draft, view, layer.inputs)
    if columns is not None:
        layer = replace(layer, weight=_columns_taken(layer.weight, columns))
    dtype: DType = "uint8" if quantization and quantization.y_zero is not None else "float32"
    y = draft.emit(steps.FullyConnected, x, dtype, (x.shape[0], layer.neurons), layer)
    return View.of(y, (*view.shape[:-1], layer.neurons))


def matrix_product(draft: Draft, node: ir.Node) -> View:
    """One whose weights the graph first works out from constants, as by dequantising them."""
    weight, given = draft.required(node, 1, "second input"), attributes_of(node)
    if weight.ndim != 2 or weight.dtype != np.float32 or given.get("transA") or not np.isfinite(weight).all():
        draft.refuse("it is not a product with a finite float32 matrix")
    weight = (weight if given.get("transB") else weight.T) * np.float32(given.get("alpha", 1))
    y = fully_connected(draft, node.inputs[0], ops.Layer("gemm", weight, np.zeros(len(weight), np.float32)))
    bias = draft.parameter(node, 2, "bias")
    return y if bias is None else combined(draft, "add", y, bias * np.float32(given.get("beta", 1)))


def _rows(draft: Draft, view: View, inputs: int) -> tuple[Tensor, Array | None]:
    """A layer's input as a matrix. Where the weights can move instead of it, also the order of their columns."""
    if view.shape[-1:] != (inputs,):
        draft.refuse(f"its input has shape {list(view.shape)}, but its weights take {inputs} inputs")
    rows = math.prod(view.shape[:-1])
    if view.is_plain or rows > 1:
        return draft.arranged(view, (rows, inputs)), None
    return draft.reshaped(view.tensor, (1, inputs)), view.positions()


def _columns_taken(weight: Array | ops.SparseMatrix, columns: Array) -> Array | ops.SparseMatrix:
    if not isinstance(weight, ops.SparseMatrix):
        return weight[:, columns]
    moved = np.argsort(columns)[weight.columns]
    order = np.lexsort((moved, weight.rows()))
    return replace(weight, values=weight.values[order], columns=moved[order].astype(np.int32))


def _binary_parts(draft: Draft, node: ir.Node) -> tuple[View, Array, Array, Array, DType]:
    attributes = attributes_of(node)
    view = draft.view(node.inputs[0], "sign", "float32", "int8")
    weight, scale, offset = (draft.required(node, *role) for role in enumerate(("weight", "scale", "offset"), 1))
    return (
        draft.signs(view, attributes["binarize"]) if attributes["binarize"] else view,
        unpack(weight, row_length(attributes)),
        scale,
        offset,
        "sign" if scale.dtype == np.int8 else "float32",
    )


def binary_gemm(draft: Draft, node: ir.Node) -> View:
    view, signs, scale, offset, dtype = _binary_parts(draft, node)
    x, columns = _rows(draft, view, signs.shape[1])
    signs = signs if columns is None else signs[:, columns]
    y = draft.emit(steps.BinaryDense, x, dtype, (x.shape[0], len(signs)), signs, scale, offset)
    return View.of(y, (*view.shape[:-1], len(signs)))


def binary_conv(draft: Draft, node: ir.Node) -> View:
    view, signs, scale, offset, dtype = _binary_parts(draft, node)
    given = attributes_of(node)
    x = draft.arranged(view if given["x_channels_last"] else draft.transposed(view, CHANNELS_LAST))
    window, pool = Window.of_conv(given), Window.of_pool(given)
    shape = slid(pool, slid(window, x.shape, len(signs)))
    fields = signs, scale, offset, window, given["group"], given["pad_value"], pool
    y = View.of(draft.emit(steps.BinaryConvolution, x, dtype, shape, *fields))
    return y if given["y_channels_last"] else draft.transposed(y, CHANNELS_FIRST)


def binary_max_pool(draft: Draft, node: ir.Node) -> View:
    x = draft.arranged(draft.signs(draft.view(node.inputs[0], "sign", "int8"), 1))
    window = Window.of_pool(attributes_of(node))
    return View.of(draft.emit(steps.MaxPool, x, "sign", slid(window, x.shape), window))


def sign(draft: Draft, node: ir.Node) -> View:
    return draft.signs(draft.view(node.inputs[0], "sign", "float32"), node.attributes["zero"].as_int())


RULES = {"Gemm": matrix_product, "MatMul": matrix_product}
OWN_RULES = {"BinaryConv": binary_conv, "BinaryGemm": binary_gemm, "BinaryMaxPool": binary_max_pool, "Sign": sign}
