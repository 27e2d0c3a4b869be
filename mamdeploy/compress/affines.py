"""Folds BatchNorm, and arithmetic with a constant for each channel, into the layer before it.

    gain·(acc(w) + b) + offset  =  acc(gain·w) + (gain·b + offset)

That holds for MAM too: a negative gain swaps max and min, and so their starting values, but not their sum.
Transposes and reshapes may lie between the layer and what is folded. Results change by rounding.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import can_watch
from mamdeploy.compress.convolutions import Convolution, find_convolutions
from mamdeploy.graph import Array, add_constant, constant, dims, replace_value, sole_reader, tidy
from mamdeploy.ops import Layer, SparseMatrix
from mamdeploy.ops.fully_connected import all_finite
from mamdeploy.ops.int8_reading import RESHAPES, data_input, permutation

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "BatchNormalization")


@dataclass
class Affine:
    gain: Array
    offset: Array
    # Each node, with its input that comes from the layer.
    nodes: list[tuple[ir.Node, int]] = field(default_factory=list)

    def applied(self, layer: Layer) -> Layer | None:
        """None if there is nothing to fold, or if the result is not finite."""
        if not self.nodes:
            return None
        gain, weight = self.gain.astype(np.float32), layer.weight
        if isinstance(weight, SparseMatrix):
            weight = replace(weight, values=weight.values * gain[weight.rows()])
        else:
            weight = weight * gain[:, None]
        layer = replace(layer, weight=weight, bias=(layer.bias * self.gain + self.offset).astype(np.float32))
        if layer.kind == "mam":
            starts = np.where(gain == 0, 0, np.array(layer.starts()) * gain)
            high, low = np.where(gain < 0, starts[::-1], starts)
            layer = replace(layer, max_start=high, min_start=low)
        return layer if all_finite(layer.weight) and all_finite(layer.bias) else None

    def remove_nodes(self) -> None:
        for node, index in self.nodes:
            replace_value(node.outputs[0], data_input(node, index))
            assert node.graph is not None
            node.graph.remove(node, safe=True)


@np.errstate(all="ignore")
def fold_affines(model: ir.Model) -> None:
    """Change `model` in place."""
    for node, found in find_convolutions(model).items():
        if isinstance(found, Convolution):
            affine = _following(node.outputs[0], 1, found.layer.neurons)
            if layer := affine.applied(found.layer):
                set_weights(model, node, found.name, layer)
                affine.remove_nodes()
    for placed in ops.find_layers(model):
        if can_watch(model, placed) and not (placed.layer.relu or placed.layer.quantization):
            affine = _following(placed.y, len(dims(placed.y) or ()) - 1, placed.layer.neurons)
            # One gain for all neurons is no normalisation, and costs a dense layer's float output nothing.
            is_normalized = np.ptp(affine.gain) or any(n.op_type == "BatchNormalization" for n, _ in affine.nodes)
            if is_normalized and (layer := affine.applied(placed.layer)):
                affine.remove_nodes()
                ops.replace_layer(model, placed, layer)
    tidy(model)


def set_weights(model: ir.Model, node: ir.Node, name: str, layer: Layer) -> None:
    old = data_input(node, 1)
    assert old.shape is not None
    weight = layer.dense().reshape(old.shape.numpy())
    node.resize_inputs(1)
    if not old.uses() and not old.is_graph_output():
        del model.graph.initializers[str(old.name)]
    node.resize_inputs(3)
    node.replace_input_with(1, add_constant(model.graph, f"{name}.weight", weight))
    node.replace_input_with(2, add_constant(model.graph, f"{name}.float_bias", layer.bias))


def _following(value: ir.Value, axis: int | None, channels: int) -> Affine:
    """What the nodes that alone read `value` do to its `channels`, which lie along `axis`."""
    affine = Affine(np.ones(channels), np.zeros(channels))
    while axis is not None and (node := sole_reader(value, *_ARITHMETIC, *RESHAPES, "Transpose")):
        index = node.inputs.index(value)
        if node.graph is not value.graph or dims(value) is None:
            break
        if node.op_type not in _ARITHMETIC:
            axis = _moved_axis(node, axis, channels)
        elif step := read_step(node, index, axis, channels):
            affine.gain, affine.offset = affine.gain * step[0], affine.offset * step[0] + step[1]
            affine.nodes.append((node, index))
        else:
            break
        value = node.outputs[0]
    return affine


def _moved_axis(node: ir.Node, axis: int, channels: int) -> int | None:
    if node.op_type == "Transpose":
        return permutation(node).index(axis)
    inner = [size for size in (dims(data_input(node)) or ())[axis + 1 :] if size != 1]
    if None in inner and node.op_type not in ("Squeeze", "Unsqueeze"):
        return None
    after = dims(node.outputs[0]) or ()
    fitting = (
        at for at, size in enumerate(after) if size == channels and inner == [s for s in after[at + 1 :] if s != 1]
    )
    return next(fitting, None)


def read_step(node: ir.Node, index: int, axis: int, channels: int) -> tuple[Array | int, Array | int] | None:
    """The gain and offset of a node whose input `index` has its channels along `axis`."""
    found = [constant(value) for at, value in enumerate(node.inputs) if at != index]
    arrays = [array.astype(np.float64) for array in found if array is not None]
    if len(arrays) < len(found):
        return None
    if node.op_type == "BatchNormalization":
        if index or axis != 1 or node.attributes.get_int("training_mode"):
            return None
        scale, bias, mean, variance = arrays
        gain = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        return gain, bias - mean * gain
    rank, array = len(dims(data_input(node, index)) or ()), arrays[0]
    shape = (1,) * (rank - array.ndim) + array.shape
    if array.ndim > rank or array.size != shape[axis] or array.size not in (1, channels):
        return None
    c = array.reshape(-1)
    if node.op_type == "Sub":
        return (-1, c) if index else (1, -c)
    if node.op_type == "Div":
        return None if index else (1 / c, 0)
    return (1, c) if node.op_type == "Add" else (c, 0)
