"""Reads a float Conv, Gemm or MatMul on dequantised weights as an int8 layer.

Σ (x_step·x)(w_step·w) + b  =  (Σ x·w + b / unit) · unit,   where unit = x_step·w_step
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, constant, dims, layer_name, sole_reader
from mamdeploy.ops import Layer, Quantization
from mamdeploy.ops.fully_connected import accumulator_reach
from mamdeploy.ops.int8_reading import data_input
from mamdeploy.ops.int8_writing import Grid
from mamdeploy.recognize.editing import integer, operand, standard_op
from mamdeploy.recognize.quantized.weights import Scaled, is_dequantized_constant, read_scaled
from mamdeploy.recognize.skipped import Skipped, skip

LAYER_OPS = ("Conv", "Gemm", "MatMul")
ASYMMETRIC = (
    "its weights do not fit int8 once their zero point is taken away, "
    "so pruning makes them float32; quantise them symmetrically"
)
_BLOCKED_OPS = ("MatMulNBits", "MatMulBnb4", "MatMulFpQ4")
# A bias this near to a whole number of units is one, up to the rounding of its scale.
_BIAS_ROUNDING = 4 * float(np.finfo(np.float32).eps)
# How far, in steps of the output, rounding a float bias to a whole number of units may move a result.
_MOST_BIAS_ERROR = 2**-6


@dataclass(frozen=True)
class Weights:
    # int8 `[neurons, inputs]`, and float32 `[neurons]`.
    rows: Array
    steps: Array
    # Of a convolution.
    kernel: tuple[int, ...]

    def layer(self, bias: Array, x: Grid, y: Grid | None, relu: bool) -> tuple[Layer, Array] | str:
        """The layer with this real bias, and how far that was rounded, in units of the accumulator."""
        with np.errstate(all="ignore"):
            # In float32 and in this order, as onnxruntime's quantised kernels have it.
            unit = np.float32(x.step) * self.steps
            scale = unit / np.float32(y.step) if y else unit
            exact = np.where(bias == 0, 0, bias / unit.astype(np.float64))
        whole = np.rint(exact)
        if not (np.isfinite(scale).all() and (accumulator_reach("gemm", self.rows) + np.abs(whole) < 2**31).all()):
            return "its scale or its accumulator could overflow"
        error = np.abs(whole - exact)
        if ((error > _BIAS_ROUNDING * np.abs(exact)) & (y is None or error * np.abs(scale) > _MOST_BIAS_ERROR)).any():
            return "its bias is too far from a whole number of its accumulator's units"
        quantization = Quantization(x.zero, scale, y.zero if y else None)
        return Layer("gemm", self.rows, whole.astype(np.int32), relu=relu, quantization=quantization), error


def has_quantized_weights(node: ir.Node) -> bool:
    return standard_op(node) in LAYER_OPS and is_dequantized_constant(operand(node, 1))


def fits_int8(integers: Array) -> bool:
    return bool(integers.min(initial=0) >= -128 and integers.max(initial=0) <= 127)


def read_weights(node: ir.Node) -> Weights | str:
    """Of a node for which `has_quantized_weights` holds."""
    scaled = read_scaled(data_input(node, 1))
    if isinstance(scaled, str):
        return scaled
    integers, scales = scaled.integers, scaled.scales
    if node.op_type != "Conv" and (integers.ndim != 2 or integer(node, "transA", 0)):
        return "its weights are no matrix, or its input is transposed"
    if not integers.size or not fits_int8(integers):
        return ASYMMETRIC if integers.size else "it has no weights"
    if node.op_type != "Conv" and not integer(node, "transB", 0):
        integers, scales = integers.T, scales.T
    scales = scales.reshape(len(scales), -1)
    if (scales != scales[:, :1]).any():
        return "its weights' scales vary within a neuron"
    steps = scales[:, 0] * np.float32(node.attributes.get_float("alpha", 1.0))
    return Weights(integers.reshape(scales.shape).astype(np.int8, order="C"), steps, integers.shape[2:])


def read_bias(node: ir.Node, neurons: int) -> tuple[Array, ir.Value] | None:
    """The real bias of the node and of an Add after it, and the value that includes both. None if it has no bias."""
    bias, y = np.zeros(neurons), node.outputs[0]
    if given := operand(node, 2):
        own = _per_neuron(given, neurons, 0)
        if own is None:
            return None
        bias = own * node.attributes.get_float("beta", 1.0)
    if (add := sole_reader(y, "Add")) and add.graph is node.graph:
        other, rank = data_input(add, 1 - add.inputs.index(y)), len(dims(y) or [neurons])
        added = _per_neuron(other, neurons, rank - 2 if node.op_type == "Conv" else 0)
        if added is not None and len(dims(other) or ()) <= rank:
            return bias + added, add.outputs[0]
    return bias, y


def _per_neuron(value: ir.Value, neurons: int, later_axes: int) -> Array | None:
    array = constant(value)
    if is_dequantized_constant(value) and isinstance(scaled := read_scaled(value), Scaled):
        array = scaled.integers * scaled.scales.astype(np.float64)
    if array is None or array.size not in (1, neurons) or not np.isfinite(array).all():
        return None
    is_aligned = array.size == 1 or array.shape[::-1][later_axes : later_axes + 1] == (neurons,)
    return np.broadcast_to(array.reshape(-1).astype(np.float64), neurons) if is_aligned else None


def quantized_name(node: ir.Node) -> str:
    """What users call the layer, without the endings that quantisers add to its weights' name."""
    weight = data_input(node, 1)
    while (producer := weight.producer()) and producer.inputs:
        weight = data_input(producer)
    name = str(weight.name).removesuffix("_quantized").removesuffix(".values")
    return layer_name(ir.Value(name=name), node)


def unsupported_layers(model: ir.Model) -> list[Skipped]:
    """The layers in number formats that are left as they are."""
    skipped = []
    for node in model.graph.all_nodes():
        weight = constant(operand(node, 1)) if standard_op(node) in LAYER_OPS else None
        if node.domain == "com.microsoft" and node.op_type in _BLOCKED_OPS:
            bits = integer(node, "bits", 4)
            skipped.append(skip(node, f"its weights are in {bits}-bit blocks, which have no int8 form"))
        elif standard_op(node) == "ConvInteger" and constant(operand(node, 1)) is not None:
            skipped.append(skip(node, "it is quantised dynamically; only static quantisation gives an Int8Conv"))
        elif weight is not None and weight.dtype.name in ("float16", "bfloat16", "float64"):
            skipped.append(skip(node, f"its weights are {weight.dtype.name}, and only float32 layers are compressed"))
    return skipped
