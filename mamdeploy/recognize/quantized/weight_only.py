"""int8 weights that feed a float Gemm or MatMul. They stay as they are, unless pruning lets the file shrink."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import add_constant, constant
from mamdeploy.ops import SparseMatrix
from mamdeploy.ops.int8_reading import data_input
from mamdeploy.ops.sparse import DENSIFY, MOST_INPUTS, index_type, most_expanded
from mamdeploy.recognize.quantized.layers import has_quantized_weights, quantized_name
from mamdeploy.recognize.quantized.weights import Scaled, read_scaled

# What a layer must save to repay the function that it brings into the file.
_OVERHEAD_BYTES = 4096


def store_pruned_weights(model: ir.Model) -> bool:
    """As floats where their sparse form is the smaller, since they then are a layer like any other; else sparse.

    Returns whether any weights were pruned enough.
    """
    found = False
    for node in list(model.graph):
        if node.op_type == "Conv" or not has_quantized_weights(node):
            continue
        weight = data_input(node, 1)
        scaled = read_scaled(weight)
        if not isinstance(scaled, Scaled) or scaled.integers.ndim != 2 or not _is_sole_use(weight):
            continue
        size, kept = scaled.integers.size, np.count_nonzero(scaled.integers)
        index_bytes = index_type(max(scaled.integers.shape)).itemsize
        room = size - _OVERHEAD_BYTES - index_bytes * (kept + max(scaled.integers.shape))
        found |= bool(kept <= room)
        if 4 * kept <= room:
            node.replace_input_with(1, add_constant(model.graph, f"{quantized_name(node)}.weight", scaled.real()))
        elif kept <= room and (dequantizer := weight.producer()):
            _expand_at_load(model, dequantizer, quantized_name(node))
    return found


def _is_sole_use(value: ir.Value) -> bool:
    """Whether nothing else keeps the dense weights in the file."""
    while len(value.uses()) == 1 and (node := value.producer()):
        value = data_input(node)
    return len(value.uses()) == 1


def _expand_at_load(model: ir.Model, node: ir.Node, name: str) -> None:
    stored = constant(node.inputs[0])
    if stored is None or stored.dtype != np.int8 or stored.ndim != 2 or stored.shape[1] > MOST_INPUTS:
        return
    arrays = SparseMatrix.from_dense(stored).stored()
    if sum(a.nbytes for a in arrays.values()) < stored.size <= most_expanded(len(arrays["values"])):
        constants = [add_constant(model.graph, f"{name}.{role}", array) for role, array in arrays.items()]
        expanding = DENSIFY.node(constants, f"{name}.expand", inputs=stored.shape[1])
        node.prepend(expanding)
        node.replace_input_with(0, expanding.outputs[0])
