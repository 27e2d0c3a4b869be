"""Pruning and verifying the layers of a dynamically quantised model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress import Compression, Probe, Settings, compress, remove_idle_neurons
from mamdeploy.compress.pipeline import Pruning
from mamdeploy.compress.pruning import prune
from mamdeploy.compress.scores import Scores
from mamdeploy.compress.targets import choose_layers
from mamdeploy.data import Samples
from mamdeploy.errors import UsageError
from mamdeploy.graph import add_constant, insert_node, tidy
from mamdeploy.ops.dynamic_layers import ZERO_INPUTS, DynamicLayer, find_dynamic_layers, store_dynamic_layer
from mamdeploy.recognize.editing import operand
from mamdeploy.writers.storage import dynamic_storage


def compress_any(
    model: ir.Model, settings: Settings, probe: Probe, samples: Samples
) -> tuple[ir.Model, Compression, Samples]:
    """As `compress`, but it also prunes dynamically quantised layers: by real magnitude, and with their scales kept."""
    dynamic = {layer.nodes[0]: layer for layer in find_dynamic_layers(model)} if settings.prunes else {}
    chosen = []
    if dynamic:
        found = {placed.nodes[0]: placed for placed in (*ops.find_layers(model), *map(_in_floats, dynamic.values()))}
        layers = [found[node] for node in model.graph.all_nodes() if node in found]
        chosen = [layers[index] for index in choose_layers(model, layers, settings.layers)]
    quantized = next((placed.name for placed in chosen if placed.nodes[0] in dynamic), None)
    if quantized is None:
        return compress(model, settings, probe, samples)
    if static := next((placed.name for placed in chosen if placed.layer.quantization), None):
        raise UsageError(f"layer {static!r} is already int8 with fixed scales; leave it out with --layers")
    if settings.keep is None or settings.quantize or settings.score not in (None, "magnitude"):
        raise UsageError(
            f"layer {quantized!r} is dynamically quantised, so only --keep by magnitude can prune it; "
            "for the other options, start from the float model"
        )
    scores = [Scores(placed.layer) for placed in chosen]
    groups = [[each] for each in scores] if settings.per_layer else [scores]
    pruned = [layer for group in groups for layer in prune(group, settings.keep)]
    # Backwards, since a replaced layer has a new output, which may be the input of the next.
    for placed, layer in reversed(list(zip(chosen, pruned, strict=True))):
        if placed.nodes[0] in dynamic:
            _store_pruned(model, dynamic[placed.nodes[0]], layer.sparse())
        else:
            ops.replace_layer(model, placed, layer)
    tidy(model)
    weights, kept = sum(layer.neurons * layer.inputs for layer in pruned), sum(layer.nonzero() for layer in pruned)
    names = [placed.name for placed in chosen]
    emptied = [name for name, layer in zip(names, pruned, strict=True) if not layer.nonzero()]
    pruning = Pruning(names, "magnitude", settings.per_layer, weights, kept, kept / weights, emptied, {})
    return model, Compression(False, remove_idle_neurons(model), pruning), samples


def _in_floats(layer: DynamicLayer) -> ops.PlacedLayer:
    centred = layer.centred()
    real = replace(centred, values=centred.values * layer.scale[centred.rows()])
    return ops.PlacedLayer(layer.name, ops.Layer("gemm", real, layer.bias), layer.storage, layer.nodes)


def _store_pruned(model: ir.Model, layer: DynamicLayer, real: ops.SparseMatrix) -> None:
    scale = layer.scale[real.rows()]
    centred = replace(real, values=np.rint(real.values / np.where(scale == 0, 1, scale)).astype(np.int16))
    store_dynamic_layer(model, layer, centred, "sparse" if layer.storage == "sparse" else "dense")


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
