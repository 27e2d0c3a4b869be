from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.api.outside import Outside, outside_layers
from mamdeploy.api.sources import ModelSource, Source
from mamdeploy.data import DataSource, Samples
from mamdeploy.graph import TensorSpec, attributes_of, constant, layer_name
from mamdeploy.ops.binary import row_length
from mamdeploy.ops.dynamic_layers import DynamicLayer, find_dynamic_layers
from mamdeploy.recognize import Skipped, recognize
from mamdeploy.recognize.quantized.layers import has_quantized_weights, quantized_name
from mamdeploy.recognize.quantized.weights import Scaled, is_stored, read_scaled
from mamdeploy.runtime.generate import Shapes, generate_samples

_WEIGHTED_OPS = ("Gemm", "MatMul", "Conv")
_INCOMPRESSIBLE = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.DOUBLE)


@dataclass(frozen=True)
class LayerSummary:
    name: str
    op: str
    storage: ops.Storage | Literal["packed"]
    neurons: int
    # Of one neuron.
    inputs: int
    nonzero_weights: int
    density: float
    # Of the weights, the bias and the layer's other constants.
    bytes: int


@dataclass(frozen=True)
class InspectReport:
    model: str
    bytes: int
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    layers: Sequence[LayerSummary]
    # How often each op occurs once layers are recognised.
    ops: dict[str, int]
    not_recognized: Sequence[Skipped]
    outside: Outside


def inspect(model: ModelSource, *, data: DataSource | None = None, shapes: Shapes | None = None) -> InspectReport:
    """The model's layers as `export` sees them, and what it would leave unfused, with the reason.

    The time outside those layers is profiled on `data`, or else on generated inputs, whose dynamic axes `shapes` fixes.
    """
    source = Source.open(model)
    given = source.samples(data, shapes, 1) if data is not None or shapes else None
    graph = source.model.graph
    skipped = recognize(source.model)
    return InspectReport(
        model=source.name,
        bytes=source.bytes,
        inputs=[TensorSpec.of(value) for value in graph.inputs],
        outputs=[TensorSpec.of(value) for value in graph.outputs],
        layers=summarize_layers(source.model),
        ops=dict(Counter(_op_name(node) for node in graph.all_nodes()).most_common()),
        not_recognized=skipped,
        outside=measure_outside(source.model, source.bytes, lambda: given or generate_samples(source.model, 1)),
    )


def summarize_layers(model: ir.Model) -> list[LayerSummary]:
    return [summary for _, summary in _layers(model)]


def measure_outside(
    model: ir.Model, size: int, samples: Callable[[], Samples], latency_us: float = math.inf
) -> Outside:
    """What lies outside those of the listed layers that can be compressed."""
    layers = [(nodes, x) for nodes, x in _layers(model) if nodes[0].outputs[0].dtype not in _INCOMPRESSIBLE]
    inside = {node for nodes, _ in layers for node in nodes}
    return outside_layers(model, size, inside, sum(x.bytes for _, x in layers), samples, latency_us)


def _layers(model: ir.Model) -> list[tuple[Sequence[ir.Node], LayerSummary]]:
    found = {placed.nodes[0]: (placed.nodes, _summarize_layer(placed)) for placed in ops.find_layers(model)}
    found |= {layer.nodes[0]: (layer.nodes, _summarize_dynamic(layer)) for layer in find_dynamic_layers(model)}
    layers = (
        found.get(node) or ([node], _summarize_binary(node) or _summarize_standard(node))
        for node in model.graph.all_nodes()
    )
    return [(nodes, summary) for nodes, summary in layers if summary]


def _op_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def _bytes(values: Iterable[ir.Value | None]) -> int:
    return sum(array.nbytes for array in map(constant, values) if array is not None)


def _stored_bytes(values: Sequence[ir.Value | None]) -> int:
    """Of the constants, and of those that the other values are computed from."""
    producers = [node for value in values if value and (node := value.producer())]
    return _bytes(values) + sum(_stored_bytes(node.inputs) for node in producers if is_stored(node.outputs[0]))


def _summarize_layer(placed: ops.PlacedLayer) -> LayerSummary:
    layer, nonzero = placed.layer, placed.layer.nonzero()
    density = nonzero / (layer.neurons * layer.inputs)
    op, size = placed.nodes[0].op_type, _bytes(placed.constants())
    return LayerSummary(placed.name, op, placed.storage, layer.neurons, layer.inputs, nonzero, density, size)


def _summarize_dynamic(layer: DynamicLayer) -> LayerSummary:
    (neurons, inputs), nonzero = layer.weight.shape, layer.nonzero()
    counts = neurons, inputs, nonzero, nonzero / (neurons * inputs)
    return LayerSummary(layer.name, layer.nodes[0].op_type, layer.storage, *counts, layer.bytes())


def _summarize_binary(node: ir.Node) -> LayerSummary | None:
    weight = constant(node.inputs[1]) if ops.BINARY_GEMM.matches(node) or ops.BINARY_CONV.matches(node) else None
    if weight is None:
        return None
    neurons, inputs, size = len(weight), row_length(attributes_of(node)), _bytes(node.inputs[1:])
    return LayerSummary(node.name or "layer", node.op_type, "packed", neurons, inputs, neurons * inputs, 1.0, size)


def _summarize_standard(node: ir.Node) -> LayerSummary | None:
    """A convolution, or another node with weights that is no layer of `ops.find_layers`."""
    is_ours = ops.INT8_CONV.matches(node)
    value = node.inputs[1] if is_ours or (node.domain == "" and node.op_type in _WEIGHTED_OPS) else None
    if value and (cast := value.producer()) and cast.op_type == "Cast":
        # float16 weights in a float32 layer.
        value = cast.inputs[0]
    weight = constant(value)
    name, size = (node.name or "layer") if is_ours or not value else layer_name(value, node), _bytes(node.inputs[1:])
    size += 0 if value in node.inputs else _bytes([value])
    if value and has_quantized_weights(node) and isinstance(scaled := read_scaled(value), Scaled):
        weight, name, size = scaled.integers, quantized_name(node), _stored_bytes(node.inputs[1:])
    if value is None or weight is None or weight.ndim < 2 or weight.size == 0:
        return None
    neurons_last = node.op_type == "MatMul" or (node.op_type == "Gemm" and not node.attributes.get_int("transB"))
    neurons, nonzero = weight.shape[-1 if neurons_last else 0], int(np.count_nonzero(weight))
    counts = neurons, weight.size // neurons, nonzero, nonzero / weight.size
    return LayerSummary(name, node.op_type, "dense", *counts, size)
