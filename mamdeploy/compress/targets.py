"""The layers that can be pruned, and which of them to prune."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

import onnx_ir as ir

from mamdeploy.errors import ModelError, UsageError
from mamdeploy.ops import Layer, PlacedLayer, find_layers, replace_layer
from mamdeploy.ops.dynamic_layers import DynamicLayer, find_dynamic_layers, store_real_weights

Prunable: TypeAlias = PlacedLayer | DynamicLayer


def find_prunable(model: ir.Model) -> list[Prunable]:
    """Dynamically quantised layers come last, so that the others have their positions in `find_layers`."""
    return [*find_layers(model), *find_dynamic_layers(model)]


def real_layer(placed: Prunable) -> Layer:
    return placed.real() if isinstance(placed, DynamicLayer) else placed.layer


def store_pruned(model: ir.Model, placed: Prunable, layer: Layer) -> None:
    """Put `layer`, which is `real_layer(placed)` with fewer weights, in its place."""
    if isinstance(placed, DynamicLayer):
        store_real_weights(model, placed, layer.sparse())
    else:
        replace_layer(model, placed, layer)


def choose_layers(model: ir.Model, layers: Sequence[Prunable], patterns: str | Sequence[str]) -> list[int]:
    """Those that match `patterns`; without any, the MAM layers or, failing those, the hidden dense layers."""
    if not layers:
        raise ModelError("there is nothing to prune: the model has no float32 MAM, Gemm or MatMul layer with weights")
    chosen = matching_layers(layers, patterns)
    chosen = chosen or {index for index, x in enumerate(layers) if isinstance(x, PlacedLayer) and x.layer.kind == "mam"}
    if not chosen:
        feeding = _reached(model, (placed.nodes[0] for placed in layers), forwards=False)
        chosen = {index for index, placed in enumerate(layers) if placed.nodes[-1] in feeding}
    if not chosen:
        names = ", ".join(placed.name for placed in layers)
        raise ModelError(f"there is nothing to prune: the model has only output layers ({names}); --layers takes those")
    order = {node: number for number, node in enumerate(model.graph.all_nodes())}
    return sorted(chosen, key=lambda index: order[layers[index].nodes[0]])


def matching_layers(layers: Sequence[Prunable], patterns: str | Sequence[str]) -> set[int]:
    chosen: set[int] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (matches := {index for index, placed in enumerate(layers) if _matches(placed, pattern)}):
            raise UsageError(f"no layer matches {pattern!r}; the layers are {', '.join(x.name for x in layers)}")
        chosen |= matches
    return chosen


def affected_by(model: ir.Model, layers: Sequence[Prunable], changed: set[int]) -> list[int]:
    """The layers `changed`, and those that depend on them."""
    later = _reached(model, (layers[index].nodes[-1] for index in changed), forwards=True)
    return [index for index, placed in enumerate(layers) if index in changed or placed.nodes[0] in later]


def _matches(placed: Prunable, pattern: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in (placed.name, placed.nodes[0].name) if name)


def _reached(model: ir.Model, starts: Iterable[ir.Node], forwards: bool) -> set[ir.Node]:
    neighbours = defaultdict(list)
    for writer, reader in _edges(model):
        neighbours[writer if forwards else reader].append(reader if forwards else writer)
    pending, reached = list(starts), set()
    while pending:
        for neighbour in neighbours[pending.pop()]:
            if neighbour not in reached:
                reached.add(neighbour)
                pending.append(neighbour)
    return reached


def _edges(model: ir.Model) -> Iterator[tuple[ir.Node, ir.Node]]:
    """Each node with one that depends on it, also into and out of an If or a Loop."""
    for node in model.graph.all_nodes():
        yield from ((node, reader) for reader in node.successors())
        for body in (a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH):
            yield from ((writer, node) for value in body.outputs if (writer := value.producer()))
            readers = [reader for value in body.inputs for reader in value.consumers()]
            yield from ((writer, reader) for writer in node.predecessors() for reader in readers)
