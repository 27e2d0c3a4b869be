"""What every family of patterns reports."""

from dataclasses import dataclass

import onnx_ir as ir

from mamdeploy.graph import node_name


@dataclass(frozen=True)
class Skipped:
    """Something that looks like one of our layers but was left as it is."""

    node: str
    # A sentence for the user.
    reason: str


def skip(node: ir.Node, reason: str) -> Skipped:
    return Skipped(node_name(node), reason)
