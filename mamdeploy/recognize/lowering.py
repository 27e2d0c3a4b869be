"""Finds the lowest opset and IR version that say the same, since runtimes lag behind onnx.

A node goes down one version of its op at a time. It stops at a version that brought a type, an input or an
attribute value that it uses, that changed the op's meaning, or that is newer than the table below.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from mamdeploy.graph import BASE_IR_VERSION, BASE_OPSET, dims
from mamdeploy.recognize.editing import integer, operands
from mamdeploy.recognize.shapes import find_schema

_NEWEST_REVIEWED_OPSET = 29


def _never(node: ir.Node) -> bool:
    return False


def _rounds_down(node: ir.Node) -> bool:
    return not integer(node, "ceil_mode", 0)


def _has_old_reduction(node: ir.Node) -> bool:
    return node.attributes.get_string("reduction", "none") in ("none", "add", "mul", "max", "min")


def _has_no_tiny_floats(node: ir.Node) -> bool:
    types = [value.dtype for value in (*operands(node), *node.outputs)]
    return not any(dtype is None or (dtype.is_floating_point() and dtype.bitwidth <= 8) for dtype in types)


# Versions that changed more than their signature shows, and the nodes which that leaves unaffected.
_UNAFFECTED: dict[tuple[str, int], Callable[[ir.Node], bool]] = {
    ("Attention", 24): _never,
    ("Attention", 25): _never,
    ("AveragePool", 22): _rounds_down,
    ("BitShift", 28): _never,
    ("Cast", 24): _has_no_tiny_floats,
    ("CastLike", 24): _has_no_tiny_floats,
    ("DFT", 20): _never,
    ("Gemm", 29): lambda node: len(dims(operands(node)[0]) or ()) == 2,
    ("GridSample", 20): _never,
    ("GroupNormalization", 21): _never,
    ("HammingWindow", 29): _never,
    ("LinearAttention", 29): _never,
    ("MaxPool", 22): _rounds_down,
    ("MeanVarianceNormalization", 29): _never,
    ("Mod", 28): lambda node: bool(integer(node, "fmod", 0)) or "INT" in str(node.outputs[0].dtype),
    ("Pad", 19): lambda node: node.attributes.get_string("mode") != "wrap",
    ("QuantizeLinear", 28): _has_no_tiny_floats,
    ("Resize", 19): lambda node: node.attributes.get_string("coordinate_transformation_mode") != "half_pixel_symmetric",
    ("ScatterElements", 29): _has_old_reduction,
    ("ScatterND", 29): _has_old_reduction,
}

# The IR version that brought each element type, by the start of the type's name.
_IR_VERSION_OF_TYPE = {"FLOAT6": 14, "INT2": 13, "FLOAT8E8M0": 12, "FLOAT4": 11, "INT4": 10, "FLOAT8": 9}


def lower_opset(model: ir.Model) -> None:
    opset = model.opset_imports[""]
    nodes = [node for node in model.graph.all_nodes() if not node.domain]
    lowest = max((_lowest_opset(node, opset) for node in nodes), default=BASE_OPSET)
    if lowest == opset:
        return
    for node in nodes:
        schema = find_schema(node.op_type, lowest)
        assert schema is not None
        for name in set(node.attributes) - set(schema.attributes):
            del node.attributes[name]
    model.opset_imports[""] = lowest


def lowest_ir_version(model: ir.Model) -> int:
    imports = [onnx.helper.make_opsetid(*item) for item in model.opset_imports.items()]
    versions = [BASE_IR_VERSION, onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)]
    for name in {str(value.dtype).removeprefix("U") for value in _all_values(model)}:
        versions += [version for prefix, version in _IR_VERSION_OF_TYPE.items() if name.startswith(prefix)]
    return max(versions)


def _all_values(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from graph.inputs
        yield from graph.initializers.values()
        for node in graph:
            yield from node.outputs


def _lowest_opset(node: ir.Node, opset: int) -> int:
    schema = find_schema(node.op_type, opset)
    if schema is None:
        return opset
    while schema.since_version > BASE_OPSET:
        older = find_schema(node.op_type, schema.since_version - 1)
        if older is None or not _means_the_same(node, schema, older):
            return int(schema.since_version)
        schema = older
    return BASE_OPSET


def _means_the_same(node: ir.Node, newer: OpSchema, older: OpSchema) -> bool:
    unaffected = _UNAFFECTED.get((node.op_type, newer.since_version))
    if newer.since_version > _NEWEST_REVIEWED_OPSET or (unaffected and not unaffected(node)):
        return False
    for name in set(node.attributes) & set(newer.attributes) - set(older.attributes):
        default = newer.attributes[name].default_value
        if not default.type or ir.serde.deserialize_attribute(default).value != node.attributes[name].value:
            return False
    if len(node.inputs) > older.max_input or len(node.outputs) > older.max_output:
        return False
    bound: dict[str, str] = {}
    return _types_fit(node.inputs, older.inputs, bound) and _types_fit(node.outputs, older.outputs, bound)


def _types_fit(
    values: Sequence[ir.Value | None], parameters: Sequence[OpSchema.FormalParameter], bound: dict[str, str]
) -> bool:
    for index, value in enumerate(values):
        if value is None or not value.name:
            continue
        parameter = parameters[min(index, len(parameters) - 1)]
        name = _type_name(value.type)
        if name not in parameter.types:
            return False
        if parameter.is_homogeneous and bound.setdefault(parameter.type_str, name) != name:
            return False
    return True


def _type_name(value_type: object) -> str:
    """A type as schemas write it."""
    if isinstance(value_type, ir.TensorType):
        return f"tensor({value_type.dtype.name.lower()})"
    if isinstance(value_type, ir.SequenceType):
        return f"seq({_type_name(value_type.elem_type)})"
    if isinstance(value_type, ir.OptionalType):
        return f"optional({_type_name(value_type.elem_type)})"
    return "unknown"
