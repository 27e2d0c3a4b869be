"""Rewrites nodes of opsets 7 to 17 so that they mean the same in opset 18.

onnx's own converter works on a serialised model, and needs shapes that foreign nodes often hide.
Refuses what has no counterpart: the batched Scan of opset 8, and old training or non-spatial BatchNorm.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
import onnx_ir as ir

from mamdeploy.errors import ModelError
from mamdeploy.graph import BASE_OPSET, add_constant, constant, describe, insert_node, replace_value
from mamdeploy.recognize.editing import integer, operand, operands, standard_op

OLDEST_OPSET = 7

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# Op: the opset that turned attributes into inputs, and those attributes in the order of the inputs.
_BECAME_INPUTS = {
    "Clip": (11, ("min", "max")),
    "Dropout": (12, ("ratio",)),
    "Pad": (11, ("pads", "value")),
    "ReduceSum": (13, ("axes",)),
    "Slice": (10, ("starts", "ends", "axes")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "TopK": (10, ("k",)),
    "Unsqueeze": (13, ("axes",)),
    "Upsample": (9, ("scales",)),
    **{f"Reduce{name}": (18, ("axes",)) for name in _REDUCTIONS},
}


def upgrade(model: ir.Model, opset: int) -> None:
    """Upgrade everything but the softmax family, which `upgrade_softmaxes` does once ranks are known."""
    if opset >= BASE_OPSET:
        return
    for node in list(model.graph.all_nodes()):
        op = standard_op(node)
        if op in _BECAME_INPUTS and opset < _BECAME_INPUTS[op][0] and operand(node, 0) is not None:
            for index, name in enumerate(_BECAME_INPUTS[op][1], start=1):
                _move_to_input(model.graph, node, name, index)
        if op == "Split" and operand(node, 1) is None:
            _set(node, num_outputs=len(node.outputs))
        elif op == "Scatter":
            node.op_type = "ScatterElements"
        elif op == "RoiAlign" and opset < 16:
            _set(node, coordinate_transformation_mode="output_half_pixel")
        elif op == "Upsample" or (op == "Resize" and opset < 11):
            _upgrade_scaling(node)
        elif op == "Resize":
            _omit_empty_inputs(node)
        elif op == "BatchNormalization" and opset < 14:
            _upgrade_batch_norm(node, opset)
        elif op == "Scan" and opset < 9:
            _refuse(node, opset)
    model.opset_imports[""] = BASE_OPSET


def upgrade_softmaxes(model: ir.Model, opset: int) -> bool:
    """Before opset 13 they worked on all axes from `axis` on. Returns whether nodes were added."""
    added = False
    for node in list(model.graph.all_nodes()) if opset < 13 else ():
        if standard_op(node) not in ("Softmax", "LogSoftmax", "Hardmax"):
            continue
        (x,), axis = operands(node), integer(node, "axis", 1)
        _set(node, axis=-1)
        if axis != -1 and (x.shape is None or axis != len(x.shape) - 1):
            flat = insert_node(node, node.op_type, [insert_node(node, "Flatten", [x], {"axis": axis})])
            shape = insert_node(node, "Shape", [x])
            replace_value(node.outputs[0], insert_node(node, "Reshape", [flat, shape], {"allowzero": 1}))
            added = True
    return added


def _set(node: ir.Node, **attributes: Any) -> None:
    for attribute in ir.convenience.convert_attributes(attributes):
        node.attributes[attribute.name] = attribute


def _move_to_input(graph: ir.Graph, node: ir.Node, name: str, index: int) -> None:
    attribute = node.attributes.pop(name, None)
    if attribute is None:
        return
    is_real = attribute.type in (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS)
    array = np.array(attribute.value, np.float32) if is_real else np.array(attribute.value, np.int64, ndmin=1)
    value = add_constant(graph, f"{node.outputs[0].name}_{name}", array)
    if name in ("min", "max", "value"):
        value = insert_node(node, "CastLike", [value, operands(node)[0]])
    node.resize_inputs(max(index + 1, len(node.inputs)))
    node.replace_input_with(index, value)


def _upgrade_scaling(node: ir.Node) -> None:
    scales = operand(node, 1)
    factors = constant(scales)
    node.op_type = "Resize"
    node.resize_inputs(3)
    node.replace_input_with(1, None)
    node.replace_input_with(2, scales)
    # The old ops left rounding open; onnxruntime rounds up when it shrinks and down when it enlarges.
    shrinks = factors is not None and bool((factors <= 1).all())
    _set(
        node,
        mode="nearest" if node.attributes.get_string("mode", "nearest") == "nearest" else "linear",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil" if shrinks else "floor",
    )


def _omit_empty_inputs(node: ir.Node) -> None:
    for index, array in enumerate(map(constant, node.inputs)):
        if index and array is not None and array.size == 0:
            node.replace_input_with(index, None)


def _upgrade_batch_norm(node: ir.Node, opset: int) -> None:
    if not integer(node, "spatial", 1) or any(value.name for value in node.outputs[1:]):
        _refuse(node, opset)
    node.attributes.pop("spatial", None)
    node.resize_outputs(1)


def _refuse(node: ir.Node, opset: int) -> NoReturn:
    raise ModelError(
        f"{describe(node)} has a form of opset {opset} that opset {BASE_OPSET} lacks; "
        "export the model again, for inference and with a newer opset"
    )
