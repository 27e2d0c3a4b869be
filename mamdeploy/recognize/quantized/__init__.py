"""Turns a model that comes quantised into our int8 ops, with its own scales.

`operators` first spells QLinearConv, QGemm and their kin as QuantizeLinear and DequantizeLinear around a float node.
`search` then replaces each such group, reading its layer with `layers` and its constants with `weights`.
`weight_only` sees to int8 weights in float layers. Whatever does not fit the int8 arithmetic stays as it is.
"""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy.graph import tidy
from mamdeploy.recognize.editing import interface_kept, standard_op
from mamdeploy.recognize.quantized.layers import has_quantized_weights, unsupported_layers
from mamdeploy.recognize.quantized.operators import spell_out_operators
from mamdeploy.recognize.quantized.search import Search
from mamdeploy.recognize.quantized.ties import record
from mamdeploy.recognize.quantized.weight_only import store_pruned_weights
from mamdeploy.recognize.shapes import Shapes
from mamdeploy.recognize.simplifying import simplify
from mamdeploy.recognize.skipped import Skipped, skip


def fuse_quantized_layers(model: ir.Model) -> list[Skipped]:
    with interface_kept(model):
        spelled, skipped = spell_out_operators(model)
        if any(standard_op(node) == "DequantizeLinear" for node in model.graph):
            if spelled:
                simplify(model)
            layers, search = list(filter(has_quantized_weights, model.graph)), Search(model, spelled)
            left = search.run()
            tidy(model)
            if store_pruned_weights(model):
                tidy(model)
            Shapes.of(model)
            replaced = {node for node in layers if node.graph is None or not has_quantized_weights(node)}
            skipped += [skip(node, reason) for node, reason in left.items() if node not in replaced]
            if search.results or replaced:
                record(model, search.results)
    return skipped + unsupported_layers(model)
