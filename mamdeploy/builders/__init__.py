"""Models made from arrays."""

from mamdeploy.builders.layers import GraphBuilder

__all__ = ["GraphBuilder"]
