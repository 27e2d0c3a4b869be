"""Which layers to prune."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import onnx_ir as ir

from mamdeploy.errors import ModelError, UsageError
from mamdeploy.ops import PlacedLayer


def choose_layers(layers: Sequence[PlacedLayer], patterns: str | Sequence[str]) -> list[int]:
    """Those that match `patterns`; without any, the MAM layers or, failing those, the hidden dense layers."""
    if not layers:
        raise ModelError("there is nothing to prune: the model has no float32 MAM, Gemm or MatMul layer with weights")
    names = ", ".join(placed.name for placed in layers)
    chosen: set[int] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (matches := {index for index, placed in enumerate(layers) if _matches(placed, pattern)}):
            raise UsageError(f"no layer matches {pattern!r}; the layers are {names}")
        chosen |= matches
    chosen = chosen or {index for index, placed in enumerate(layers) if placed.layer.kind == "mam"}
    if not chosen:
        feeding = _reached((placed.nodes[0] for placed in layers), forwards=False)
        chosen = {index for index, placed in enumerate(layers) if placed.nodes[-1] in feeding}
    if not chosen:
        raise ModelError(f"there is nothing to prune: the model has only output layers ({names}); --layers takes those")
    return sorted(chosen)


def affected_by(layers: Sequence[PlacedLayer], changed: Sequence[int]) -> list[int]:
    """The layers `changed`, and those that depend on them."""
    later = _reached((layers[index].nodes[-1] for index in changed), forwards=True)
    return [index for index, placed in enumerate(layers) if index in changed or placed.nodes[0] in later]


def _matches(placed: PlacedLayer, pattern: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in (placed.name, placed.nodes[0].name) if name)


def _reached(starts: Iterable[ir.Node], forwards: bool) -> set[ir.Node]:
    pending, reached = list(starts), set()
    while pending:
        node = pending.pop()
        for neighbour in node.successors() if forwards else node.predecessors():
            if neighbour not in reached:
                reached.add(neighbour)
                pending.append(neighbour)
    return reached
