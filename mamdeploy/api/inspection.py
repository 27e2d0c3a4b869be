from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.api.sources import ModelSource, Source
from mamdeploy.graph import TensorSpec, constant, layer_name
from mamdeploy.recognize import Skipped, recognize

_WEIGHTED_OPS = ("Gemm", "MatMul", "Conv")


@dataclass(frozen=True)
class LayerSummary:
    name: str
    op: str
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


def inspect(model: ModelSource) -> InspectReport:
    """The model's layers as `export` sees them, and what it would leave unfused, with the reason."""
    source = Source.open(model)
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
    )


def summarize_layers(model: ir.Model) -> list[LayerSummary]:
    return [summary for node in model.graph.all_nodes() if (summary := _summarize(node))]


def _op_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def _summarize(node: ir.Node) -> LayerSummary | None:
    if not (ops.MAM.matches(node) or (node.domain == "" and node.op_type in _WEIGHTED_OPS)):
        return None
    value = node.inputs[1]
    weight = constant(value)
    if value is None or weight is None or weight.ndim < 2 or weight.size == 0:
        return None
    neurons_last = node.op_type == "MatMul" or (node.op_type == "Gemm" and not node.attributes.get_int("transB"))
    neurons, nonzero = weight.shape[-1 if neurons_last else 0], int(np.count_nonzero(weight))
    return LayerSummary(
        name=node.name if ops.MAM.matches(node) and node.name else layer_name(value),
        op=node.op_type,
        neurons=neurons,
        inputs=weight.size // neurons,
        nonzero_weights=nonzero,
        density=nonzero / weight.size,
        bytes=sum(array.nbytes for array in map(constant, node.inputs[1:]) if array is not None),
    )
