"""The share of a model that lies outside the layers that we can compress, and so bounds what compression can gain."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.api.benchmarking import rotating_feeds
from mamdeploy.data import Samples
from mamdeploy.errors import MamdeployError
from mamdeploy.files import temporary_path
from mamdeploy.graph import dims, initializer_tensors, tidy
from mamdeploy.runtime.profiling import profile
from mamdeploy.runtime.runner import input_specs, smallest_batch
from mamdeploy.runtime.tapping import save_lightly

# Profiling copies the weights twice, and runs the model.
MOST_PROFILED_BYTES = 1 << 30
_MOST_TENSOR_VALUES = 1 << 28
# The profiler counts whole microseconds, and adds several to each node.
_SHORTEST_RUN_US = 100
_TOO_FAST = "it runs too fast for the profiler"
# What onnxruntime fuses layers into.
_PRODUCTS = re.compile("MatMul|Gemm|Conv|Attention")


@dataclass(frozen=True)
class Outside:
    # Of the constants that belong to no layer, such as embeddings, and their share of the model's size.
    bytes: int
    bytes_share: float
    # On one thread and the smallest batch.
    time_share: float | None
    # Why there is no `time_share`.
    time_unknown: str | None = None


def outside_layers(
    model: ir.Model,
    size: int,
    layer_nodes: Collection[ir.Node],
    layer_bytes: int,
    samples: Callable[[], Samples],
    latency_us: float = math.inf,
) -> Outside:
    """For a model of `size` bytes. One that cannot be profiled is no error, and its `latency_us` may spare the try."""
    constants = sum(tensor.nbytes for tensor in initializer_tensors(model))
    others = max(0, constants - layer_bytes)
    share: float | str
    if not layer_nodes:
        share = 1.0
    elif latency_us < _SHORTEST_RUN_US:
        share = _TOO_FAST
    elif constants > MOST_PROFILED_BYTES or _largest_tensor(model) > _MOST_TENSOR_VALUES:
        share = "it is too large to profile"
    else:
        try:
            share = _time_share(model, layer_nodes, samples())
        except MamdeployError as error:
            share = str(error)
    times = (None, share) if isinstance(share, str) else (share, None)
    return Outside(others, min(1.0, others / size), *times)


def _largest_tensor(model: ir.Model) -> int:
    shapes = (dims(value) or () for node in model.graph.all_nodes() for value in node.outputs)
    return max(math.prod(size for size in shape if isinstance(size, int)) for shape in shapes)


def _time_share(model: ir.Model, layer_nodes: Collection[ir.Node], samples: Samples) -> float | str:
    originals, model = model.graph.all_nodes(), model.clone()
    copies = [copy for node, copy in zip(originals, model.graph.all_nodes(), strict=True) if node in layer_nodes]
    ops.attach_bodies(model)
    tidy(model)
    feeds = rotating_feeds(samples, smallest_batch(input_specs(model), samples))[0]
    with temporary_path() as path:
        measured = profile(save_lightly(model, path), feeds)
    written = {(node.name, node.op_type) for node in model.graph.all_nodes()}
    layer_names = {node.name for node in copies}

    def is_layer(node: ir.Node) -> bool:
        if (node.name, node.op_type) in written:
            return node.name in layer_names
        matrices = (value.is_initializer() and len(dims(value) or ()) > 1 for value in node.inputs if value)
        return bool(_PRODUCTS.search(node.op_type)) and any(matrices)

    total = sum(measured.nodes.values())
    if total < max(_SHORTEST_RUN_US, measured.overhead_us):
        return _TOO_FAST
    return sum(time for node, time in measured.nodes.items() if not is_layer(node)) / total
