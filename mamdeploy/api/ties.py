"""Showing that rounding caused a difference.

A sign, a quantiser or an ArgMax turns a rounding error into a whole step. C and TFLite cannot be cut into segments, so
the reference is run again with noise of rounding's size on each result that rounds. A difference is a near tie only
if that moves the same output of the same sample about as far.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import cycle

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.data import Samples
from mamdeploy.files import temporary_path
from mamdeploy.graph import Array, add_constant, insert_node
from mamdeploy.runtime.compare import differing
from mamdeploy.runtime.runner import Outputs, Runner, executor, fixed_batch
from mamdeploy.runtime.steps import is_binary
from mamdeploy.writers import write_onnx

# As shares of |value| + the mean |value|. The small ones tip a near tie alone, where others would undo it.
_NOISE = (1e-5, 3e-6, 1e-6, 3e-7)
_TRIALS = 64
_FURTHEST = 2
_NOISE_INPUT = "rounding noise"
_EXACT = {
    *("Abs", "Cast", "Ceil", "Clip", "DequantizeLinear", "Floor", "Neg", "Relu", "Round", "Sign", "Where"),
    *("GlobalMaxPool", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "TopK"),
    *("Concat", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice", "Split", "Squeeze", "Tile"),
    *("Dropout", "Transpose", "Unsqueeze"),
}
# These round once, and get so much of the noise of a sum.
_ROUND_ONCE, _SHARE_OF_ONE_ROUNDING = {"Add", "Div", "LeakyRelu", "Mul", "PRelu", "Sub"}, 1 / 32


class Ties:
    def __init__(self, model: ir.Model) -> None:
        """`model` is recognised, so that its integer and sign arithmetic is known to be exact."""
        self._model = model

    def explain(self, batch: Samples, expected: Outputs, actual: Outputs) -> bool:
        """Whether every difference between the outputs for one call is a near tie."""
        needed = {name: _distances(expected[name], actual[name]) / _FURTHEST for name in expected}
        for _ in range(_TRIALS):
            if not any(rows.any() for rows in needed.values()):
                break
            moved = (self._noisy.run if fixed_batch(self._noisy.inputs) else self._noisy.run_once)(batch)
            for name, rows in needed.items():
                rows[np.isfinite(rows) & (_distances(expected[name], moved[name]) >= rows)] = 0
        return not any(rows.any() for rows in needed.values())

    @cached_property
    def _noisy(self) -> Runner:
        interface, model = Runner.interface(self._model, "the reference"), self._model.clone()
        _add_noise(model.graph)
        with temporary_path() as path:
            write_onnx(model, path)
            execute, sizes = executor(path, interface.name, optimize=False), cycle(_NOISE)

        def noisy(feeds: Mapping[str, Array]) -> list[Array]:
            return list(execute({**feeds, _NOISE_INPUT: np.array(next(sizes), np.float32)}))

        return replace(interface, execute=noisy)


def _distances(expected: Array, actual: Array) -> Array:
    """The largest difference beyond rounding in each sample. One index is as far from another as any."""
    wrong = np.atleast_1d(differing(expected, actual))
    apart = wrong.astype(np.float64)
    if expected.dtype.kind == "f" or expected.dtype in (np.int8, np.uint8):
        apart[wrong] = np.abs(np.atleast_1d(expected)[wrong].astype(np.float64) - np.atleast_1d(actual)[wrong])
    return np.asarray(apart.max(axis=tuple(range(1, apart.ndim)), initial=0))


def _add_noise(graph: ir.Graph) -> None:
    size = ir.val(_NOISE_INPUT, ir.DataType.FLOAT, [])
    graph.inputs.append(size)
    small = add_constant(graph, "one rounding", np.array(_SHARE_OF_ONE_ROUNDING, np.float32))
    for seed, (reader, index, share) in enumerate(_rounded_inputs(graph)):
        x = reader.inputs[index]
        assert x is not None
        magnitude = insert_node(reader, "Abs", [x])
        mean = insert_node(reader, "ReduceMean", [magnitude], {"keepdims": 0})
        noise = insert_node(reader, "RandomUniformLike", [x], {"low": -1.0, "high": 1.0, "seed": seed + 1.0})
        for factor in (insert_node(reader, "Add", [magnitude, mean]), size, *[small] * share):
            noise = insert_node(reader, "Mul", [noise, factor])
        reader.replace_input_with(index, insert_node(reader, "Add", [x, noise]))


def _rounded_inputs(graph: ir.Graph) -> list[tuple[ir.Node, int, bool]]:
    """Each reader of a rounded result, which of its inputs that is, and whether it was rounded only once."""
    places = []
    for node in graph:
        for index, x in enumerate(node.inputs):
            if x is None or x.dtype != ir.DataType.FLOAT:
                continue
            producer = x.producer()
            if (index == 0 and _sums_reals(node)) or (producer and _sums(producer)):
                places.append((node, index, False))
            elif producer and (is_binary(producer) or (not producer.domain and producer.op_type in _ROUND_ONCE)):
                places.append((node, index, True))
    return places


def _sums(node: ir.Node) -> bool:
    if node.domain:
        return node.op_type == "SparseGemm"
    return node.op_type not in _EXACT and node.op_type not in _ROUND_ONCE


def _sums_reals(node: ir.Node) -> bool:
    """Its sum meets its threshold inside the node, so the noise goes on the terms."""
    is_layer = ops.BINARY_GEMM.matches(node) or ops.BINARY_CONV.matches(node)
    return is_layer and not node.attributes.get_int("binarize")
