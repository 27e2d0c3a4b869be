"""Models made from arrays, functions and truth tables."""

from mamdeploy.builders.bumps import bump
from mamdeploy.builders.functions import approximate
from mamdeploy.builders.layers import GraphBuilder

__all__ = ["GraphBuilder", "approximate", "bump"]
