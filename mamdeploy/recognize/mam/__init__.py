"""Finds MAM layers, `y = (max_j(w·x) + min_j(w·x)) + b`, by what a graph computes, however it is spelt.

`products` describes the tensor of all `w[i,j]·x[j]`, and `terms` the linear combinations of its maxima and
minima. `search` carries these descriptions through the graph, and `rewrite` replaces each finished one.
Whatever the descriptions cannot express exactly is left as it is.
"""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy.recognize.editing import interface_kept, standard_op
from mamdeploy.recognize.mam.rewrite import rewrite
from mamdeploy.recognize.mam.search import EXTREMES, Search
from mamdeploy.recognize.shapes import Shapes
from mamdeploy.recognize.skipped import Skipped


def fuse_mam_layers(model: ir.Model) -> list[Skipped]:
    if not any(standard_op(node) in EXTREMES for node in model.graph.all_nodes()):
        return []
    with interface_kept(model):
        shapes = Shapes.of(model)
        search = Search(shapes)
        for node in model.graph.all_nodes():
            search.visit(node)
        fused = rewrite(model, shapes, search.results)
        return search.skipped(fused)
