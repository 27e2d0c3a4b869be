"""Reading fully connected layers out of a graph, and putting changed ones back.

A layer is a node of ours, or a float32 Gemm or MatMul with constant weights, together with its bias and ReLU.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, add_constant, constant, dims, layer_name, replace_value, sole_reader
from mamdeploy.ops.definition import DOMAIN
from mamdeploy.ops.fully_connected import VARIANTS, Variant, all_finite
from mamdeploy.ops.layer import Layer
from mamdeploy.ops.sparse import DENSIFY, SparseMatrix

# "expanded" is sparse on disk, and dense once loaded.
Storage = Literal["dense", "sparse", "expanded"]

MAM = VARIANTS["MAM"].op


@dataclass(frozen=True)
class PlacedLayer:
    name: str
    layer: Layer
    storage: Storage
    # From the one that reads x to the one that gives y.
    nodes: Sequence[ir.Node]

    @property
    def x(self) -> ir.Value:
        assert self.nodes[0].inputs[0] is not None
        return self.nodes[0].inputs[0]

    @property
    def y(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    def constants(self) -> list[ir.Value]:
        """The initializers that hold the layer."""
        pending = [value for node in self.nodes for value in node.inputs if value is not self.x]
        found = []
        while pending:
            if (value := pending.pop()) is None:
                continue
            if (producer := value.producer()) is None:
                found.append(value)
            elif producer not in self.nodes:
                pending.extend(producer.inputs)
        return found

    def shares_weights(self) -> bool:
        """Whether another node reads the same dense matrix, which then stays in the file whatever we do."""
        return any(len(dims(value) or ()) == 2 and len(value.uses()) > 1 for value in self.constants())


def find_layers(model: ir.Model) -> list[PlacedLayer]:
    """The layers in the order they run, those in subgraphs included. Their arrays are views, not to be written."""
    return [placed for node in model.graph.all_nodes() if (placed := _read(node))]


def replace_layer(
    model: ir.Model, placed: PlacedLayer, layer: Layer, storage: Storage | None = None, x: ir.Value | None = None
) -> PlacedLayer:
    """Put `layer` where `placed` was, reading `x` if given, and free the weights that only it used.

    Without `storage`, the weights are stored as `layer` holds them. The output keeps its name, but its type and
    width are the new layer's: the caller sees to whatever reads it.
    """
    storage = storage or ("sparse" if isinstance(layer.weight, SparseMatrix) else "dense")
    first, old = placed.nodes[0], placed.y
    assert first.graph is not None
    graph, x, freed = first.graph, x or placed.x, placed.constants()
    feeding = _weight_nodes(first)
    for node in placed.nodes:
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
    for node in feeding:
        if node.graph is not None and not node.outputs[0].uses() and not node.outputs[0].is_graph_output():
            node.graph.remove(node, safe=True)
    for value in freed:
        if value.is_initializer() and not value.uses() and not value.is_graph_output():
            assert value.graph is not None
            del value.graph.initializers[str(value.name)]

    preparing, nodes = _write(model.graph, placed.name, x, layer, storage)
    graph.insert_before(first, [*preparing, *nodes])
    new, declared = nodes[-1].outputs[0], dims(old)
    old.type = new.type
    if layer.neurons != placed.layer.neurons:
        old.shape = ir.Shape([*declared[:-1], layer.neurons]) if declared else None
    replace_value(old, new)
    graph.remove(placed.nodes, safe=True)
    return PlacedLayer(placed.name, layer, storage, nodes)


def mam_node(
    graph: ir.Graph,
    name: str,
    x: ir.Value,
    weight: Array,
    bias: Array | None = None,
    max_start: Array | None = None,
    min_start: Array | None = None,
) -> ir.Node:
    """A float32 MAM node, its constants registered in `graph`. The caller places it."""
    bias = np.zeros(len(weight)) if bias is None else bias
    layer = Layer("mam", np.asarray(weight, np.float32), np.asarray(bias, np.float32), max_start, min_start)
    return _write(graph, name, x, layer, "dense")[1][0]


def _write(
    graph: ir.Graph, name: str, x: ir.Value, layer: Layer, storage: Storage
) -> tuple[list[ir.Node], list[ir.Node]]:
    """The nodes that prepare the weights, and the layer's own."""

    def constants(arrays: dict[str, Array]) -> list[ir.Value]:
        return [add_constant(graph, f"{name}.{role}", array) for role, array in arrays.items()]

    variant = Variant(layer.kind, storage == "sparse", layer.quantization is not None)
    preparing = []
    if storage == "expanded":
        preparing.append(DENSIFY.node(constants(layer.sparse().stored()), f"{name}.expand", inputs=layer.inputs))
    if variant.op.name not in VARIANTS:
        return _write_standard(graph, name, x, layer, preparing)
    weights = [preparing[0].outputs[0]] if preparing else constants(variant.store_weights(layer))
    arrays, attributes = variant.store(layer)
    return preparing, [variant.op.node([x, *weights, *constants(arrays)], name, **attributes)]


def _write_standard(
    graph: ir.Graph, name: str, x: ir.Value, layer: Layer, preparing: list[ir.Node]
) -> tuple[list[ir.Node], list[ir.Node]]:
    shape = dims(x)
    is_matrix = shape is not None and len(shape) == 2
    if preparing and not is_matrix:
        preparing = [*preparing, ir.node("Transpose", preparing[0].outputs)]
    if preparing:
        weight = preparing[-1].outputs[0]
    else:
        weight = add_constant(graph, f"{name}.weight", layer.dense() if is_matrix else layer.dense().T)
    biases = [add_constant(graph, f"{name}.bias", layer.bias)] if layer.bias.any() else []
    if is_matrix:
        nodes = [ir.node("Gemm", [x, weight, *biases], {"transB": 1}, name=name)]
    else:
        nodes = [ir.node("MatMul", [x, weight], name=name)]
        nodes += [ir.node("Add", [*nodes[0].outputs, bias]) for bias in biases]
    if layer.relu:
        nodes.append(ir.node("Relu", nodes[-1].outputs))
    for node in nodes:
        node.outputs[0].dtype = ir.DataType.FLOAT
        node.outputs[0].shape = ir.Shape([*shape[:-1], layer.neurons]) if shape else None
    return preparing, nodes


def _read(node: ir.Node) -> PlacedLayer | None:
    if node.domain == DOMAIN and node.op_type in VARIANTS:
        placed = _read_ours(node)
    elif node.domain == "" and node.op_type in ("Gemm", "MatMul"):
        placed = _read_standard(node)
    else:
        return None
    if placed is None or constant(placed.x) is not None:
        return None
    relu = sole_reader(placed.y, "Relu")
    if relu and relu.graph is node.graph and placed.y.dtype != ir.DataType.UINT8:
        return replace(placed, layer=replace(placed.layer, relu=True), nodes=[*placed.nodes, relu])
    return placed


def _read_ours(node: ir.Node) -> PlacedLayer | None:
    variant = VARIANTS[node.op_type]
    weight = read_sparse_matrix(node, 1) if variant.sparse else read_weight(node, transposed=False)
    first = variant.op.inputs.index("bias")
    roles = zip(variant.op.inputs[first:], map(constant, node.inputs[first:]), strict=True)
    arrays = {role: array for role, array in roles if array is not None}
    if weight is None or len(arrays) < len(node.inputs) - first:
        return None
    layer = variant.load(weight, arrays, {name: attribute.as_int() for name, attribute in node.attributes.items()})
    storage: Storage = "sparse" if variant.sparse else "expanded" if isinstance(weight, SparseMatrix) else "dense"
    return PlacedLayer(node.name or "layer", layer, storage, [node])


def _read_standard(node: ir.Node) -> PlacedLayer | None:
    attributes = node.attributes
    weight = read_weight(node, transposed=not attributes.get_int("transB"))
    if weight is None or weight.dtype != np.float32 or attributes.get_int("transA") or not all_finite(weight):
        return None
    neurons, nodes = weight.shape[0], [node]
    bias = np.zeros(neurons, np.float32)
    if len(node.inputs) > 2 and node.inputs[2] is not None:
        if (given := read_bias(node.inputs[2], neurons, rank=2)) is None:
            return None
        bias = given * np.float32(attributes.get_float("beta", 1.0))
    elif (add := sole_reader(node.outputs[0], "Add")) and add.graph is node.graph:
        other = add.inputs[1 if add.inputs[0] is node.outputs[0] else 0]
        if (given := read_bias(other, neurons, rank=len(dims(node.outputs[0]) or [neurons]))) is not None:
            bias, nodes = given, [node, add]
    if (alpha := np.float32(attributes.get_float("alpha", 1.0))) != 1:
        weight = replace(weight, values=weight.values * alpha) if isinstance(weight, SparseMatrix) else weight * alpha
    expanded = isinstance(weight, SparseMatrix)
    assert node.inputs[1] is not None
    name = node.name if expanded and node.name else layer_name(node.inputs[1], node)
    return PlacedLayer(name, Layer("gemm", weight, bias), "expanded" if expanded else "dense", nodes)


def read_bias(value: ir.Value | None, neurons: int, rank: int) -> Array | None:
    array = constant(value)
    if (
        array is None
        or array.ndim > rank
        or array.size not in (1, neurons)
        or array.shape[-1:] not in ((), (array.size,))
        # A mask of -inf can be neither fitted nor quantised.
        or not all_finite(array)
    ):
        return None
    return np.broadcast_to(array.reshape(-1), neurons)


def _weight_nodes(node: ir.Node) -> list[ir.Node]:
    """The Densify that feeds a layer's weights, if one does, after the Transpose between them, if any."""
    chain = []
    producer = node.inputs[1].producer() if node.inputs[1] else None
    if producer and producer.op_identifier()[:2] == ("", "Transpose") and not producer.attributes:
        chain.append(producer)
        producer = producer.inputs[0].producer() if producer.inputs[0] else None
    return [*chain, producer] if producer and DENSIFY.matches(producer) else []


def read_weight(node: ir.Node, transposed: bool) -> Array | SparseMatrix | None:
    """The second input as `[neurons, inputs]`."""
    if chain := _weight_nodes(node):
        return read_sparse_matrix(chain[-1], 0) if len(chain) == 1 + transposed else None
    array = constant(node.inputs[1])
    if array is None or array.ndim != 2 or array.size == 0:
        return None
    return array.T if transposed else array


def read_sparse_matrix(node: ir.Node, first: int) -> SparseMatrix | None:
    values, columns, lengths = map(constant, node.inputs[first : first + 3])
    if values is None or columns is None or lengths is None:
        return None
    return SparseMatrix(values, columns, lengths, node.attributes["inputs"].as_int())
