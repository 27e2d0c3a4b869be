"""Checking each layer of a written file against its NumPy reference, on the input that it really got."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.api.columns import term_sizes
from mamdeploy.api.probing import probe
from mamdeploy.api.segments import node_fault
from mamdeploy.graph import Array, constant, describe, format_shape, sole_reader
from mamdeploy.ops.rounding import sum_rounding
from mamdeploy.runtime.compare import describe_difference, unequal
from mamdeploy.runtime.runner import Runner

# Of one layer in one call: NumPy is slow, and a sample may be a long sequence.
_MOST_PRODUCTS = 1 << 27
_FEWEST_ROWS = 3
# Covers the bias, and sums whose rounding errors lean one way.
_ROUNDING_MARGIN = 4


def arithmetic_fault(
    file: Path, model: ir.Model, interface: Runner, calls: Iterable[Mapping[str, Array]], *, kernels: bool
) -> str | None:
    """What is wrong with the first layer of `file` that does not compute what it does in `model`, if one does."""
    layers = {placed.nodes[0]: placed for placed in ops.find_layers(model)}
    nodes = [node for node in model.graph if node in layers or (node.domain == ops.DOMAIN and _varies(node))]
    results = {node: layers[node].y if node in layers else node.outputs[0] for node in nodes}
    operands = [value for node in nodes for value in node.inputs[: 1 if node in layers else None]]
    taps = [str(value.name) for value in (*operands, *map(_as_written, results.values())) if value and value.producer()]
    runner = probe(file, interface, taps, kernels=kernels)
    for feeds in calls:
        tensors = {**feeds, **runner.call(feeds)}
        for node, result in results.items():
            actual = tensors[str(_as_written(result).name)]
            if placed := layers.get(node):
                if fault := _layer_fault(placed.layer, tensors[str(placed.x.name)], actual):
                    return f"layer {placed.name!r} {fault}"
            elif fault := node_fault(node, _reference(node, tensors), actual, tensors):
                return f"{describe(node)} {fault}"
    return None


def _varies(node: ir.Node) -> bool:
    return constant(node.inputs[0]) is None


def _as_written(result: ir.Value) -> ir.Value:
    """The writer may fuse a Relu into the node before it, whose own result is then gone."""
    relu = sole_reader(result, "Relu")
    return relu.outputs[0] if relu and relu.graph is result.graph else result


def _reference(node: ir.Node, tensors: Mapping[str, Array]) -> Array:
    inputs = [tensors.get(str(value.name), constant(value)) for value in node.inputs if value]
    result = ops.OPS[node.op_type].reference(*inputs, **{name: a.value for name, a in node.attributes.items()})
    return result if _as_written(node.outputs[0]) is node.outputs[0] else np.maximum(result, 0)


def _layer_fault(layer: ops.Layer, x: Array, y: Array) -> str | None:
    if y.shape != (*x.shape[:-1], layer.neurons):
        return f"has shape {format_shape(y.shape)}, not {format_shape([*x.shape[:-1], layer.neurons])}"
    weight = layer.weight
    values = weight.values if isinstance(weight, ops.SparseMatrix) else weight
    x, y = x.reshape(-1, layer.inputs), y.reshape(-1, layer.neurons)
    count = min(len(x), max(_FEWEST_ROWS, _MOST_PRODUCTS // max(values.size, 1)))
    rows = np.arange(count) * len(x) // max(count, 1)
    x, y = x[rows], y[rows]
    expected = layer.apply(x)
    wrong = unequal(expected, y)
    if layer.kind == "gemm" and not layer.quantization and wrong.any():
        slack = _ROUNDING_MARGIN * sum_rounding(layer.inputs) * term_sizes(layer, x) + np.finfo(np.float32).tiny
        with np.errstate(invalid="ignore"):
            wrong &= np.isfinite(slack) & ~(abs(expected - y) <= slack)
    return describe_difference(expected, y, wrong)
