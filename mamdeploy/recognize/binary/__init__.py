"""Finds layers with ±1 or ±α weights by what a graph computes, and fuses what surrounds them.

`steps` reads element-wise nodes as monotone functions, and `arrangements` follows transposes and reshapes. A
`traces.Trace` joins the two; `search` carries traces through the graph, and `writing` turns them into nodes.
Whatever a trace cannot express exactly stays in float, and reads a float output of the binary node before it.
"""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy.recognize.binary.search import Search
from mamdeploy.recognize.binary.writing import Writer
from mamdeploy.recognize.editing import interface_kept
from mamdeploy.recognize.shapes import Shapes
from mamdeploy.recognize.skipped import Skipped


def fuse_binary_layers(model: ir.Model) -> list[Skipped]:
    with interface_kept(model):
        writer = Writer(model)
        search = Search(Shapes.of(model), writer)
        for node in list(model.graph.all_nodes()):
            search.visit(node)
        writer.finish()
    return search.skipped
