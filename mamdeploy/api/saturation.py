"""Making a dynamically quantised source exact where our op is, so that the two can be compared."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import add_constant, insert_node
from mamdeploy.ops.dynamic_layers import ZERO_INPUTS, find_dynamic_layers
from mamdeploy.recognize.editing import operand
from mamdeploy.writers.storage import dynamic_storage


def unsign_replaced_products(source: ir.Model, model: ir.Model) -> bool:
    """Store as uint8 the int8 weights of those products of `source` that our op replaces in `model`; tell if any were.

    Without VNNI, onnxruntime's uint8 × int8 product saturates. Our op does not, but a layer that stays dense still
    does, just as in the source.
    """
    replaced = {layer.nodes[0] for layer in find_dynamic_layers(model) if dynamic_storage(model, layer) == "sparse"}
    if not replaced:
        return False
    staying = {node.outputs[0].name for node in model.graph if node.outputs and node not in replaced}
    found = False
    for node in source.graph:
        index = ZERO_INPUTS.get((node.domain, node.op_type))
        if index is None or node.outputs[0].name in staying:
            continue
        weight = node.inputs[1]
        if weight is not None and _is_signed(weight):
            found = True
            zero = operand(node, index) or add_constant(source.graph, "zero", np.int8(0))
            node.resize_inputs(max(len(node.inputs), index + 1))
            # By nodes, since the file may compute its weights from others.
            for place, value in ((1, weight), (index, zero)):
                wide = insert_node(node, "Cast", [value], {"to": ir.DataType.INT32})
                shifted = insert_node(node, "Add", [wide, add_constant(source.graph, "shift", np.int32(128))])
                node.replace_input_with(place, insert_node(node, "Cast", [shifted], {"to": ir.DataType.UINT8}))
    return found


def _is_signed(weight: ir.Value) -> bool:
    while weight.dtype is None and (node := weight.producer()) and (earlier := operand(node, 0)):
        weight = earlier
    return weight.dtype == ir.DataType.INT8
