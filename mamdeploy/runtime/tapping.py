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
    for name in (*taps, *cuts):
        if name not in values:
            raise ModelError(f"the model has no tensor {name!r}")
        if not values[name].is_graph_output():
            graph.outputs.append(values[name])
    for name, dtype in cuts.items():
        fed = ir.val(fed_name(name), dtype)
        graph.inputs.append(fed)
        for reader, index in values[name].uses():
            reader.replace_input_with(index, fed)


def seed(model: ir.Model) -> None:
    """Make random nodes draw the same numbers in every session; onnxruntime seeds them by their place in the graph."""
    for node in filter(is_random, model.graph.all_nodes()):
        if "seed" not in node.attributes:
            node.attributes.add(ir.AttrInt64("seed", 1) if node.op_type == "Dropout" else ir.AttrFloat32("seed", 1.0))


def save_lightly(model: ir.Model, path: Path) -> Path:
    """Save with the weights in a second file, so that they are never all serialised at once."""
    ir.save(model, path, format="protobuf", external_data=f"{path.name}.data", size_threshold_bytes=_EXTERNAL_BYTES)
    return path
