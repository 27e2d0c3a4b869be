"""Copies of a model that show their inner tensors, take them from outside, or repeat their random numbers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx_ir as ir

from mamdeploy.errors import ModelError
from mamdeploy.runtime.steps import is_random

# Smaller tensors stay in the model's file, since onnxruntime's shape inference cannot read external ones.
_EXTERNAL_BYTES = 1 << 16


def fed_name(name: str) -> str:
    """The input through which a cut tensor is given."""
    return f"{name} (fed)"


def tap(model: ir.Model, taps: Iterable[str], cuts: Mapping[str, ir.DataType]) -> None:
    """Add `taps` to the outputs, and make whatever reads one of `cuts` read a new input instead."""
    graph = model.graph
    values = {value.name: value for value in (*graph.inputs, *(output for node in graph for output in node.outputs))}
    shown = dict.fromkeys((*taps, *cuts))
    for name in shown:
        if name not in values:
            raise ModelError(f"the model has no tensor {name!r}")
    for name, dtype in cuts.items():
        fed = ir.val(fed_name(name), dtype)
        graph.inputs.append(fed)
        for reader, index in values[name].uses():
            reader.replace_input_with(index, fed)
    for name in shown:
        if not (value := values[name]).is_graph_output():
            graph.outputs.append(_copied(graph, value) if value.producer() and value.uses() else value)


def _copied(graph: ir.Graph, value: ir.Value) -> ir.Value:
    """A copy that takes over the name. onnxruntime can move a QuantizeLinear up past an output, and so round it."""
    name, value.name = value.name, f"{value.name} (inner)"
    graph.append(
        node := ir.node("Identity", [value], outputs=[ir.Value(name=name, type=value.type, shape=value.shape)])
    )
    return node.outputs[0]


def seed(model: ir.Model) -> None:
    """Make random nodes draw the same numbers in every session; onnxruntime seeds them by their place in the graph."""
    for node in filter(is_random, model.graph.all_nodes()):
        if "seed" not in node.attributes:
            node.attributes.add(ir.AttrInt64("seed", 1) if node.op_type == "Dropout" else ir.AttrFloat32("seed", 1.0))


def save_lightly(model: ir.Model, path: Path) -> Path:
    """Save with the weights in a second file, so that they are never all serialised at once."""
    ir.save(model, path, format="protobuf", external_data=f"{path.name}.data", size_threshold_bytes=_EXTERNAL_BYTES)
    return path
