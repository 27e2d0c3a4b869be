"""Reading dynamically quantised layers out of a graph, and changing how their weights are stored.

A layer is a `DynamicSparseGemm`, or one of these on constant weights, with the Add of its bias:

    DynamicQuantizeLinear → MatMulInteger → Cast → Mul by the product of the two scales
    DynamicQuantizeLinear → com.microsoft.MatMulIntegerToFloat
    com.microsoft.DynamicQuantizeMatMul

Layers may share their quantiser.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, add_constant, constant, dims, layer_name, replace_value, sole_reader
from mamdeploy.ops.dynamic import DYNAMIC_GEMM, less_zero
from mamdeploy.ops.layer import Layer
from mamdeploy.ops.placement import Storage, read_bias, read_sparse_matrix, read_weight
from mamdeploy.ops.sparse import DENSIFY, MOST_EXPANSION, SparseMatrix, most_expanded

# Where each product takes the zero point of its weights, which are its second input.
ZERO_INPUTS = {
    ("", "MatMulInteger"): 3,
    ("com.microsoft", "MatMulIntegerToFloat"): 5,
    ("com.microsoft", "DynamicQuantizeMatMul"): 3,
}


@dataclass(frozen=True)
class DynamicLayer:
    name: str
    # `[neurons, inputs]`, int8 or uint8. A weight that is not stored equals its zero.
    weight: Array | SparseMatrix
    # Each `[neurons]`.
    zero: Array
    scale: Array
    bias: Array
    storage: Storage
    # The node that reads the float32 input: the quantiser, or a product that has its own.
    entry: ir.Node
    # From the product to the node that gives y.
    nodes: Sequence[ir.Node]

    @property
    def x(self) -> ir.Value:
        assert self.entry.inputs[0] is not None
        return self.entry.inputs[0]

    def nonzero(self) -> int:
        if isinstance(self.weight, SparseMatrix):
            return int(np.count_nonzero(self.centred().values))
        return int(np.count_nonzero(self.weight != self.zero[:, None]))

    def centred(self) -> SparseMatrix:
        """The weights less their zeros, as int16."""
        if isinstance(self.weight, SparseMatrix):
            return less_zero(self.weight, self.zero)
        return SparseMatrix.from_dense(self.weight.astype(np.int16) - self.zero[:, None])

    def real(self) -> Layer:
        """The float32 layer that this one stands for."""
        if isinstance(self.weight, SparseMatrix):
            centred = self.centred()
            return Layer("gemm", replace(centred, values=centred.values * self.scale[centred.rows()]), self.bias)
        return Layer("gemm", (self.weight.astype(np.int16) - self.zero[:, None]) * self.scale[:, None], self.bias)

    def shares_weights(self) -> bool:
        weight = self.nodes[0].inputs[1]
        return weight is not None and len(weight.uses()) > 1

    def bytes(self) -> int:
        weight = self.weight
        stored = weight.stored().values() if isinstance(weight, SparseMatrix) else [weight]
        return sum(array.nbytes for array in (*stored, _shortest(self.zero), _shortest(self.scale), self.bias))


def find_dynamic_layers(model: ir.Model) -> list[DynamicLayer]:
    """In the order they run, those in subgraphs included."""
    return [layer for node in model.graph.all_nodes() if (layer := _read(node))]


def store_dynamic_layer(model: ir.Model, layer: DynamicLayer, centred: SparseMatrix, storage: Storage) -> None:
    """Give the layer these weights, which are less their zeros. `graph.tidy` frees what it no longer needs.

    Only `sparse` changes the nodes that compute, and that for good. `expanded` is for int8 weights whose zeros are 0.
    """

    def constants(arrays: dict[str, Array]) -> list[ir.Value]:
        return [add_constant(model.graph, f"{layer.name}.{role}", array) for role, array in arrays.items()]

    product, last = layer.nodes[0], layer.nodes[-1]
    if storage == "dense":
        matrix = (centred.to_dense().T + layer.zero).astype(layer.zero.dtype)
        product.replace_input_with(1, *constants({"weight_quantized": matrix}))
        return
    zero = (layer.zero.astype(np.int16) - 128 * (layer.zero.dtype == np.uint8)).astype(np.int8)
    centred = _expandable(centred)
    weights = constants(replace(centred, values=(centred.values + zero[centred.rows()]).astype(np.int8)).stored())
    if storage == "expanded":
        expanding = DENSIFY.node(weights, f"{layer.name}.expand", inputs=centred.inputs)
        product.prepend([expanding, turning := ir.node("Transpose", expanding.outputs)])
        product.replace_input_with(1, turning.outputs[0])
        return
    others = constants({"weight_zero": _shortest(zero), "scale": _shortest(layer.scale), "bias": layer.bias})
    last.append(node := DYNAMIC_GEMM.node([layer.x, *weights, *others], layer.name, inputs=centred.inputs))
    replace_value(last.outputs[0], node.outputs[0])
    assert last.graph is not None
    last.graph.remove(layer.nodes, safe=True)


def store_real_weights(model: ir.Model, layer: DynamicLayer, real: SparseMatrix) -> None:
    """Give the layer these of the weights of `layer.real()`, with the integers that they had."""
    scale = layer.scale[real.rows()]
    centred = replace(real, values=np.rint(real.values / np.where(scale == 0, 1, scale)).astype(np.int16))
    store_dynamic_layer(model, layer, centred, "sparse" if layer.storage == "sparse" else "dense")


def _shortest(per_neuron: Array) -> Array:
    return per_neuron[:1] if (per_neuron == per_neuron[0]).all() else per_neuron


def _expandable(centred: SparseMatrix) -> SparseMatrix:
    """With as many zeros stored as it takes for a runtime to be allowed to expand the matrix, and never empty."""
    (neurons, inputs), stored = centred.shape, len(centred.values)
    if stored and neurons * inputs <= most_expanded(stored):
        return centred
    dense = centred.to_dense()
    kept = dense != 0
    kept.flat[:: MOST_EXPANSION if neurons * inputs > most_expanded(stored) else kept.size] = True
    return replace(SparseMatrix.from_dense(kept), values=dense[kept])


def _read(node: ir.Node) -> DynamicLayer | None:
    if DYNAMIC_GEMM.matches(node):
        zero, scale, bias = node.inputs[4:]
        return _layer([node], read_sparse_matrix(node, 1), node, scale, zero, bias)
    if (zero_input := ZERO_INPUTS.get((node.domain, node.op_type))) is None:
        return None
    inputs, nodes = [*node.inputs, *[None] * 6], [node]
    entry: ir.Node | None
    if node.op_type == "DynamicQuantizeMatMul":
        entry, scale = node, inputs[2]
    elif node.op_type == "MatMulIntegerToFloat":
        entry, scale = _quantizer(inputs[0], inputs[2], inputs[4]), inputs[3]
    else:
        cast = sole_reader(node.outputs[0], "Cast")
        if cast is None or (scaling := sole_reader(cast.outputs[0], "Mul")) is None:
            return None
        factor = _other(scaling, cast.outputs[0])
        unit = factor.producer() if factor else None
        if unit is None or (unit.domain, unit.op_type) != ("", "Mul"):
            return None
        step, scale = sorted(unit.inputs, key=lambda value: constant(value) is not None)
        entry, nodes = _quantizer(inputs[0], step, inputs[2]), [node, cast, scaling]
    return _layer(nodes, read_weight(node, transposed=True), entry, scale, inputs[zero_input], inputs[zero_input + 1])


def _other(node: ir.Node, value: ir.Value) -> ir.Value | None:
    return node.inputs[1 if node.inputs[0] is value else 0]


def _quantizer(levels: ir.Value | None, step: ir.Value | None, zero: ir.Value | None) -> ir.Node | None:
    """The DynamicQuantizeLinear that gives these three, if one does."""
    node = levels.producer() if levels else None
    if node is None or (node.domain, node.op_type) != ("", "DynamicQuantizeLinear"):
        return None
    return node if list(node.outputs) == [levels, step, zero] else None


def _layer(
    nodes: list[ir.Node], weight: Array | SparseMatrix | None, entry: ir.Node | None, *others: ir.Value | None
) -> DynamicLayer | None:
    """`others` are the scale, the zero and the bias."""
    x = entry.inputs[0] if entry else None
    if weight is None or entry is None or x is None or any(node.graph is not nodes[0].graph for node in nodes):
        return None
    neurons, rank = weight.shape[0], len(dims(x) or [None])
    defaults = None, np.zeros(neurons, weight.dtype), np.zeros(neurons, np.float32)
    scale, zero, bias = (read_bias(v, neurons, rank) if v else d for v, d in zip(others, defaults, strict=True))
    if scale is None or zero is None or bias is None or scale.dtype != np.float32 or zero.dtype != weight.dtype:
        return None
    product, y = nodes[0], nodes[-1].outputs[0]
    if DYNAMIC_GEMM.matches(product):
        return DynamicLayer(product.name or "layer", weight, zero, scale, bias, "sparse", entry, nodes)
    add = sole_reader(y, "Add") if others[2] is None else None
    if add and add.graph is product.graph and (added := read_bias(_other(add, y), neurons, rank)) is not None:
        bias, nodes = added, [*nodes, add]
    if not isinstance(weight, SparseMatrix):
        return DynamicLayer(_name(product), weight, zero, scale, bias, "dense", entry, nodes)
    # Densify fills in 0, whatever the zeros are.
    return None if zero.any() else DynamicLayer(_name(product), weight, zero, scale, bias, "expanded", entry, nodes)


def _name(product: ir.Node) -> str:
    """What users call the layer, without the endings that quantisers add."""
    weight = product.inputs[1]
    while weight and (producer := weight.producer()) and producer.inputs:
        weight = producer.inputs[0]
    name = str(weight and weight.name).removesuffix("_quantized").removesuffix("_Transposed").removesuffix(".values")
    unquantized = ir.node("MatMul", [], name=(product.name or "").removesuffix("_quant"))
    return layer_name(ir.Value(name=name), unquantized)
