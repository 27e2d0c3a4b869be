"""Finds layers with ±1 or ±α weights by what a graph computes, and fuses what surrounds them.

`training` first clears away straight-through estimators and the like.
`steps` reads element-wise nodes as monotone functions, and `arrangements` follows transposes and reshapes. A
`traces.Trace` joins the two; `search` carries traces through the graph, and `writing` turns them into nodes.
Whatever a trace cannot express exactly stays in float, and reads a float output of the binary node before it.
"""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy.recognize.binary.reading import LAYER_OPS, has_two_valued_weights
from mamdeploy.recognize.binary.search import Search, may_binarize
from mamdeploy.recognize.binary.training import remove_training_idioms
from mamdeploy.recognize.binary.writing import Writer
from mamdeploy.recognize.editing import interface_kept, standard_op
from mamdeploy.recognize.shapes import Shapes
from mamdeploy.recognize.skipped import Skipped


def fuse_binary_layers(model: ir.Model) -> list[Skipped]:
    layers = [node for node in model.graph.all_nodes() if standard_op(node) in LAYER_OPS]
    has_binary_weights = any(map(has_two_valued_weights, layers))
    # A float layer behind a binariser is not packed, but is reported.
    if not has_binary_weights and not (layers and any(map(may_binarize, model.graph.all_nodes()))):
        return []
    with interface_kept(model):
        shapes, writer = Shapes.of(model), Writer(model)
        if has_binary_weights:
            remove_training_idioms(model, shapes)
        search = Search(shapes, writer)
        for node in list(model.graph.all_nodes()):
            search.visit(node)
        writer.finish()
    return search.skipped
