"""Ties each new binary node to a tensor of the source, so that verification can compare layer by layer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from mamdeploy.graph import Array


@dataclass(frozen=True)
class Checkpoint:
    # The float tensor of the loaded source graph that corresponds to `value`.
    source_name: str
    # The output of a binary node.
    value: ir.Value
    # Maps the source's tensor to exactly what `value` should hold: layout, sign and type.
    from_source: Callable[[Array], Array]


def checkpoints(model: ir.Model) -> list[Checkpoint]:
    """One for each binary node that `recognize` made in this model, in running order."""
    found: list[Checkpoint] = model.meta.setdefault("checkpoints", [])
    return found
