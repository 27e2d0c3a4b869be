"""Quantised operators, ONNX's and onnxruntime's, spelt as a float node between DequantizeLinear and QuantizeLinear.

Operators whose scales are computed, whose weights do not fit int8, or which are channels last stay as they are.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import add_constant, constant, dims, insert_node, replace_value
from mamdeploy.ops.int8_reading import data_input
from mamdeploy.recognize.editing import integer, operand, remove
from mamdeploy.recognize.quantized.layers import ASYMMETRIC, LAYER_OPS, fits_int8
from mamdeploy.recognize.skipped import Skipped, skip

_MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class _Form:
    op_type: str
    # Where each quantised input starts, with its scale and zero point after it.
    inputs: tuple[int, ...]
    # Of the output's scale, with its zero point after it.
    output: int
    bias: int | None = None


_FORMS = {
    ("", "QLinearConv"): _Form("Conv", (0, 3), 6, bias=8),
    ("", "QLinearMatMul"): _Form("MatMul", (0, 3), 6),
    (_MICROSOFT, "QGemm"): _Form("Gemm", (0, 3), 7, bias=6),
    **{(_MICROSOFT, f"QLinear{op}"): _Form(op, (0, 3), 6) for op in ("Add", "Mul")},
    **{
        (_MICROSOFT, f"QLinear{op}"): _Form(op, (0,), 3)
        for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}


def _form(node: ir.Node) -> _Form | None:
    if node.op_identifier()[:2] == (_MICROSOFT, "QLinearConcat"):
        return _Form("Concat", tuple(range(2, len(node.inputs), 3)), 0)
    return _FORMS.get(node.op_identifier()[:2])


def spell_out_operators(model: ir.Model) -> tuple[dict[ir.Node, str], list[Skipped]]:
    """Change `model` in place. Gives each new QuantizeLinear with the float op before it, and what was left."""
    spelled, skipped = {}, []
    for node in list(model.graph):
        if form := _form(node):
            if reason := _obstacle(node, form):
                skipped.append(skip(node, reason))
            elif quantizer := _spell_out(model, node, form):
                spelled[quantizer] = form.op_type
    if spelled and not any(node.domain == _MICROSOFT for node in model.graph.all_nodes()):
        model.opset_imports.pop(_MICROSOFT, None)
    return spelled, skipped


def _obstacle(node: ir.Node, form: _Form) -> str | None:
    if integer(node, "channels_last", 0):
        return "it is channels last; use the model from before onnxruntime optimised it"
    if integer(node, "opset", 13) < 13 and integer(node, "axis", -1) != -1 and len(dims(data_input(node)) or ()) != 2:
        return "it spans several axes"
    parameters = [operand(node, first + offset) for first in form.inputs for offset in (1, 2)]
    if not all(operand(node, first + offset) for first in form.inputs for offset in (0, 1, 2)):
        return "an input has no scale or zero point"
    if form.op_type != "Gemm" and not (operand(node, form.output) and operand(node, form.output + 1)):
        return "its output has no scale or zero point"
    arrays = [constant(value) for value in parameters]
    if any(array is None or array.ndim > 1 or (array.size > 1 and at < 2) for at, array in enumerate(arrays)):
        return "its scales are computed, or vary over its input"
    if form.op_type not in LAYER_OPS:
        return None
    weight, scale, zero = constant(node.inputs[3]), arrays[2], arrays[3]
    if weight is None or zero is None or data_input(node, 1).dtype != ir.DataType.FLOAT:
        return "its weights are computed, or its scales are not float32"
    if _bias(node, form) and (constant(_bias(node, form)) is None or node.attributes.get_float("alpha", 1.0) != 1):
        return "its bias is computed, or scaled"
    if not weight.ndim or not {np.asarray(scale).size, zero.size} <= {1, weight.shape[_neuron_axis(node)]}:
        return "its weights have neither one scale nor one for each neuron"
    return None if fits_int8(np.moveaxis(weight, _neuron_axis(node), -1).astype(np.int16) - zero) else ASYMMETRIC


def _bias(node: ir.Node, form: _Form) -> ir.Value | None:
    return None if form.bias is None else operand(node, form.bias)


def _neuron_axis(node: ir.Node) -> int:
    return 0 if node.op_type == "QLinearConv" or integer(node, "transB", 0) else -1


def _spell_out(model: ir.Model, node: ir.Node, form: _Form) -> ir.Node | None:
    def dequantize(inputs: list[ir.Value], axis: int) -> ir.Value:
        return insert_node(node, "DequantizeLinear", inputs, {"axis": axis})

    inputs = [dequantize([data_input(node, at + k) for k in range(3)], _neuron_axis(node)) for at in form.inputs]
    if bias := _bias(node, form):
        x_step, weight_steps = (np.asarray(constant(node.inputs[at + 1])) for at in form.inputs)
        unit = np.reshape(x_step * weight_steps, -1)
        inputs.append(dequantize([bias, add_constant(model.graph, f"{bias.name}_scale", unit)], -1))
    attributes = {name: value for name, value in node.attributes.items() if name not in ("channels_last", "opset")}
    if form.op_type == "Softmax":
        attributes.setdefault("axis", ir.AttrInt64("axis", -1))
    real = ir.node(form.op_type, inputs, attributes, name=node.name and node.name.removesuffix("_quant"))
    node.prepend(real)
    result, quantizer = real.outputs[0], None
    if operand(node, form.output):
        parameters = [value for value in node.inputs[form.output : form.output + 2] if value]
        result = insert_node(node, "QuantizeLinear", [result, *parameters])
        quantizer = result.producer()
    replace_value(node.outputs[0], result)
    remove(node)
    return quantizer


def unsign_weights(model: ir.Model) -> bool:
    """Store the int8 weights of uint8 layers as uint8, since onnxruntime's uint8 × int8 product saturates without VNNI.

    Tells whether there were any.
    """
    found = False
    for node in model.graph.all_nodes():
        form = _form(node)
        arrays = [constant(operand(node, index)) for index in (2, 3, 5)] if form and form.op_type in LAYER_OPS else []
        if [array is not None and array.dtype.name for array in arrays] == ["uint8", "int8", "int8"]:
            found = True
            for index, array in zip((3, 5), arrays[1:], strict=True):
                unsigned = (np.asarray(array, np.int16) + 128).astype(np.uint8)
                node.replace_input_with(index, add_constant(model.graph, "unsigned", unsigned))
    return found
