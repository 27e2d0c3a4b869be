"""BatchNorm that cannot go into the layer before it, as after a ReLU.

    gain·relu(z) + offset  =  sign(gain)·relu(|gain|·z) + offset

So `|gain|` goes into the layer before, whose uint8 then holds channels of like range. The rest goes into the layer
after. Where that pads its input, which would not get the offset, it becomes a depthwise convolution of one pixel.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.affines import Affine, read_step, set_weights
from mamdeploy.compress.calibration import can_watch
from mamdeploy.compress.convolutions import Convolution, find_convolutions
from mamdeploy.graph import Array, add_constant, dims, insert_node, node_name, replace_value, sole_reader, tidy
from mamdeploy.ops import Layer, SparseMatrix
from mamdeploy.ops.int8_reading import RESHAPES, data_input, is_move, read_window

_PROPORTIONAL = ("LeakyRelu", "MaxPool", "Relu")
# Where gains differ by more, one uint8 grid in front of them is too coarse for some channels.
_WIDEST_SPREAD = 4


@np.errstate(all="ignore")
def absorb_batch_norms(model: ir.Model) -> None:
    """Change `model` in place."""
    network = _Network(model)
    for node in list(model.graph):
        if node.op_identifier()[:2] == ("", "BatchNormalization") and node.inputs[0] in network.after_layers:
            network.absorb(node)
    for first, layer in network.changed.items():
        if isinstance(conv := network.convolutions.get(first), Convolution):
            set_weights(model, first, conv.name, layer)
        else:
            ops.replace_layer(model, network.placed[first], layer)
    tidy(model)


class _Network:
    def __init__(self, model: ir.Model) -> None:
        self.model, self.convolutions = model, find_convolutions(model)
        found = (placed for placed in ops.find_layers(model) if can_watch(model, placed))
        self.placed = {placed.nodes[0]: placed for placed in found if not placed.layer.quantization}
        self.first_nodes = {placed.y: first for first, placed in self.placed.items()}
        self.changed: dict[ir.Node, Layer] = {}
        self.after_layers: set[ir.Value] = set()
        self.before_layers: set[ir.Value | None] = set()
        for node in model.graph:
            if self.is_layer(node) or self.after_layers.intersection(node.inputs):
                self.after_layers.update(node.outputs)
        for node in reversed(model.graph):
            if self.is_layer(node) or self.before_layers.intersection(node.outputs):
                self.before_layers.update(node.inputs)

    def is_layer(self, node: ir.Node) -> bool:
        return node in self.placed or isinstance(self.convolutions.get(node), Convolution)

    def layer(self, first: ir.Node) -> Layer:
        conv = self.convolutions.get(first)
        return self.changed.get(first) or (conv if isinstance(conv, Convolution) else self.placed[first]).layer

    def absorb(self, node: ir.Node) -> None:
        x, y = data_input(node), node.outputs[0]
        rank, terms = len(dims(x) or ()), read_step(node, 0, 1, 0)
        if terms is None or x.dtype != ir.DataType.FLOAT or y not in self.before_layers:
            return
        gain, offset = map(np.asarray, terms)
        if not np.isfinite([gain, offset]).all():
            return
        reader, is_image = self.reader(y, gain), bool(self.convolutions) and rank in (3, 4)
        if reader is None and not is_image:
            return
        if self.scale_layer_before(node, np.abs(gain)):
            gain = np.sign(gain)
        if reader and np.abs(gain).max() <= _WIDEST_SPREAD * np.abs(gain[gain != 0]).min(initial=np.inf):
            self.fold_into(reader, gain, offset)
            y.replace_all_uses_with(x)
        elif is_image:
            arrays = dict(weight=gain.reshape(-1, *[1] * (rank - 1)), float_bias=offset)
            constants = (
                add_constant(self.model.graph, f"{node_name(node)}.{role}", array.astype(np.float32))
                for role, array in arrays.items()
            )
            replace_value(y, result := insert_node(node, "Conv", [x, *constants], {"group": len(gain)}))
            self.after_layers.add(result)
        else:
            return
        self.model.graph.remove(node, safe=True)

    def reader(self, y: ir.Value, gain: Array) -> ir.Node | None:
        """The convolution without padding, or the dense layer on whole samples, that alone reads `y` after pools."""
        while (pool := sole_reader(y, "AveragePool", "GlobalAveragePool", "MaxPool")) and _commutes(pool, gain):
            y = pool.outputs[0]
        if (node := sole_reader(y, "Conv")) and isinstance(conv := self.convolutions.get(node), Convolution):
            return None if any(conv.window.pads) else node
        shape = dims(y) or ()
        sizes = [size for size in shape[1:] if isinstance(size, int)]
        while reshape := sole_reader(y, *RESHAPES):
            y = reshape.outputs[0]
        if len(y.uses()) != 1 or y.is_graph_output() or len(sizes) != len(shape) - 1:
            return None
        ((node, index),) = y.uses()
        layer = self.layer(node) if node in self.placed and not index else None
        return node if layer and layer.kind == "gemm" and layer.inputs == math.prod(sizes) else None

    def fold_into(self, first: ir.Node, gain: Array, offset: Array) -> None:
        """Make the layer give on `x` what it gave on `gain·x + offset`."""
        layer, conv = self.layer(first), self.convolutions.get(first)
        groups, weight = conv.group if isinstance(conv, Convolution) else 1, layer.weight
        gain, offset = (a.repeat(groups * layer.inputs // len(a)).astype(np.float32) for a in (gain, offset))
        if isinstance(weight, SparseMatrix):
            shift = weight.reduce_rows(np.add, weight.values * offset[weight.columns])
            weight = replace(weight, values=weight.values * gain[weight.columns])
        else:
            grouped = weight.reshape(groups, -1, layer.inputs)
            shift = (grouped @ offset.reshape(groups, -1, 1)).ravel()
            weight = (grouped * gain.reshape(groups, 1, -1)).reshape(weight.shape)
        self.changed[first] = replace(layer, weight=weight, bias=(layer.bias + shift).astype(np.float32))

    def scale_layer_before(self, norm: ir.Node, gain: Array) -> bool:
        """False unless a layer gives the channels, through nodes that commute with a positive gain."""
        x, affine = data_input(norm), Affine(gain, np.zeros_like(gain), [(norm, 0)])
        if sole_reader(x, norm.op_type) is None:
            return False
        while x not in self.first_nodes and (node := x.producer()) and node.op_type in _PROPORTIONAL:
            if sole_reader(x := data_input(node), *_PROPORTIONAL) is None:
                return False
        first = self.first_nodes.get(x) if len(dims(x) or ()) == 2 else x.producer()
        is_conv = first is not None and isinstance(self.convolutions.get(first), Convolution)
        if first and (is_conv or len(dims(x) or ()) == 2) and (layer := affine.applied(self.layer(first))):
            self.changed[first] = layer
            return True
        return False


def _commutes(pool: ir.Node, gain: Array) -> bool:
    if pool.op_type == "MaxPool":
        return is_move(pool) and bool((gain >= 0).all())
    if not pool.attributes.get_int("count_include_pad"):
        return True
    window = read_window(pool, pool.attributes.get_ints("kernel_shape") or ())
    return not isinstance(window, str) and not any(window.pads)
