"""Copies of a model that show their inner tensors, or take them from outside."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx_ir as ir

from mamdeploy.errors import ModelError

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


def save_lightly(model: ir.Model, path: Path) -> Path:
    """Save with the weights in a second file, so that they are never all serialised at once."""
    ir.save(model, path, format="protobuf", external_data=f"{path.name}.data", size_threshold_bytes=_EXTERNAL_BYTES)
    return path
