"""Gemm nodes that hold more than a layer, split so that the layer can be found.

    Gemm<transA, beta>(a, w, c)  =  Add(Gemm(Transpose(a), w), c·beta)

That is needed for `transA`, and for a `c` that is no bias: a residual, a value for each sample, or a mask of -inf.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import add_constant, constant, dims, insert_node, replace_value, tidy


def split_gemms(model: ir.Model, most_density: float = 1) -> None:
    """Change `model` in place, where at most this share of a Gemm's weights is non-zero."""
    found = {placed.nodes[0] for placed in ops.find_layers(model)}
    nodes = [node for node in model.graph.all_nodes() if node not in found and _has_layer(node, most_density)]
    for node in nodes:
        _split(model, node)
    if nodes:
        tidy(model)


def _has_layer(node: ir.Node, most_density: float) -> bool:
    if node.op_identifier()[:2] != ("", "Gemm") or constant(node.inputs[0]) is not None:
        return False
    weight = constant(node.inputs[1])
    if weight is None or weight.dtype != np.float32:
        return False
    return bool(np.count_nonzero(weight) <= most_density * weight.size)


def _split(model: ir.Model, node: ir.Node) -> None:
    x, weight, addend = [*node.inputs, None][:3]
    assert x is not None
    assert weight is not None
    assert node.graph is not None
    if node.attributes.get_int("transA"):
        shape, x = dims(x) or (None, None), insert_node(node, "Transpose", [x], {"perm": [1, 0]})
        x.dtype, x.shape = ir.DataType.FLOAT, ir.Shape(shape[::-1])
    kept = {name: attribute for name, attribute in node.attributes.items() if name in ("alpha", "transB")}
    y = insert_node(node, "Gemm", [x, weight], kept)
    y.dtype, y.shape = ir.DataType.FLOAT, node.outputs[0].shape
    product = y.producer()
    assert product is not None
    product.name = node.name
    if addend is not None and (beta := node.attributes.get_float("beta", 1.0)) != 0:
        if beta != 1:
            addend = insert_node(node, "Mul", [addend, add_constant(model.graph, "beta", np.float32(beta))])
        y = insert_node(node, "Add", [y, addend])
    replace_value(node.outputs[0], y)
    node.graph.remove(node, safe=True)
