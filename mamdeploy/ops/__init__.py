"""The ops of the `ai.mamdeploy` domain, each defined once: schema, NumPy reference and standard-op body."""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy.errors import ModelError
from mamdeploy.graph import describe, replace_value, sole_reader
from mamdeploy.ops.binary import BINARY_CONV, BINARY_GEMM, BINARY_MAX_POOL
from mamdeploy.ops.definition import DOMAIN, DOMAIN_VERSION, Op
from mamdeploy.ops.dynamic import DYNAMIC_GEMM
from mamdeploy.ops.fully_connected import VARIANTS
from mamdeploy.ops.int8 import INT8_ADD, INT8_AVERAGE_POOL, INT8_CONV
from mamdeploy.ops.layer import Layer, Quantization
from mamdeploy.ops.placement import MAM, PlacedLayer, Storage, find_layers, mam_node, replace_layer
from mamdeploy.ops.sign import SIGN
from mamdeploy.ops.sparse import DENSIFY, SparseMatrix

__all__ = [
    "BINARY_CONV",
    "BINARY_GEMM",
    "BINARY_MAX_POOL",
    "DOMAIN",
    "DOMAIN_VERSION",
    "DYNAMIC_GEMM",
    "INT8_ADD",
    "INT8_AVERAGE_POOL",
    "INT8_CONV",
    "MAM",
    "OPS",
    "SIGN",
    "Layer",
    "Op",
    "PlacedLayer",
    "Quantization",
    "SparseMatrix",
    "Storage",
    "attach_bodies",
    "check_nodes",
    "custom_nodes",
    "find_layers",
    "fuse_relus",
    "mam_node",
    "replace_layer",
]

_BINARY = (SIGN, BINARY_GEMM, BINARY_CONV, BINARY_MAX_POOL)
_INT8 = (INT8_CONV, INT8_ADD, INT8_AVERAGE_POOL, DYNAMIC_GEMM)
OPS = {op.name: op for op in (*(variant.op for variant in VARIANTS.values()), DENSIFY, *_BINARY, *_INT8)}


def custom_nodes(model: ir.Model) -> list[ir.Node]:
    """The model's nodes of our domain, those in subgraphs included."""
    return [node for node in model.graph.all_nodes() if node.domain == DOMAIN]


def check_nodes(model: ir.Model) -> None:
    """Refuse a model with an unknown or inconsistent node of our domain, and type the outputs of the others."""
    version = model.opset_imports.get(DOMAIN, DOMAIN_VERSION)
    # A graph that onnxruntime saved imports every domain that it knew, ours at version 1000.
    if version > DOMAIN_VERSION and custom_nodes(model):
        raise ModelError(f"the model uses {DOMAIN} version {version}; upgrade mamdeploy to read it")
    for node in custom_nodes(model):
        if node.op_type not in OPS:
            raise ModelError(f"{describe(node)} is not an op of {DOMAIN}; a newer mamdeploy may know it")
        OPS[node.op_type].check(node)


def fuse_relus(model: ir.Model) -> None:
    """Fold each Relu into the node of ours that feeds it alone: a node costs as much as a small layer."""
    for node in custom_nodes(model):
        output = node.outputs[0]
        if "relu" in node.attributes and (relu := sole_reader(output, "Relu")) and relu.graph is node.graph:
            node.attributes["relu"] = ir.AttrInt64("relu", 1)
            replace_value(relu.outputs[0], output)
            assert relu.graph is not None
            relu.graph.remove(relu, safe=True)


def attach_bodies(model: ir.Model, *, portable: bool = False) -> None:
    """Give the model today's function for each of our ops that it uses, so that any runtime can run it.

    `portable` bodies do not rely on how onnxruntime rounds its quantised ops.
    """
    for identifier in [identifier for identifier in model.functions if identifier[0] == DOMAIN]:
        del model.functions[identifier]
    model.opset_imports.pop(DOMAIN, None)
    for name in sorted({node.op_type for node in custom_nodes(model)}):
        function = OPS[name].function(model.opset_imports[""], portable=portable)
        model.functions[function.identifier()] = function
        model.opset_imports[DOMAIN] = DOMAIN_VERSION
