"""Keeping onnxruntime's optimiser from changing what a written graph computes.

It quantises the float weights of a layer that lies between a DequantizeLinear and a QuantizeLinear. It also moves a
QuantizeLinear up past a Reshape or a Transpose, and so rounds what else reads that tensor. A `Sum` of one input, which
changes no value, stops both.
"""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy.graph import insert_node
from mamdeploy.recognize.editing import standard_op

_PASSED = {"Clip", "MaxPool", "Relu", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def with_barriers(model: ir.Model) -> ir.Model:
    """`model` is left as it is."""
    if not any(map(_needs_barrier, model.graph)):
        return model
    model = model.clone()
    for node in list(filter(_needs_barrier, model.graph)):
        node.replace_input_with(0, insert_node(node, "Sum", _passed_through(node)[:1]))
    return model


def _needs_barrier(node: ir.Node) -> bool:
    if standard_op(node) != "QuantizeLinear":
        return False
    values = _passed_through(node)
    layer = values[-1].producer()
    is_shared = any(x.is_graph_output() for x in values) or any(len(x.uses()) > 1 for x in values[:-1])
    if len(values) > 1 and is_shared:
        return True
    if layer is None or standard_op(layer) not in _LAYERS or not (layer.inputs[1] and layer.inputs[1].is_initializer()):
        return False
    before = _passed_through(layer)[-1].producer()
    return before is not None and standard_op(before) == "DequantizeLinear"


def _passed_through(node: ir.Node) -> list[ir.Value]:
    """The node's first input, then those of the nodes in front that the optimiser looks past."""
    value = node.inputs[0]
    assert value is not None
    values = [value]
    while (producer := values[-1].producer()) and standard_op(producer) in _PASSED and producer.inputs[0]:
        values.append(producer.inputs[0])
    return values
