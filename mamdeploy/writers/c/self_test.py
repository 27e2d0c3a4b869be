"""A function that runs the entry points on golden vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mamdeploy.graph import Array


@dataclass(frozen=True)
class Vectors:
    """An array for each argument of an entry point, in order, with one more axis in front for the samples."""

    inputs: Sequence[Array]
    outputs: Sequence[Array]
    # How far a float may be off, as a share of its output's largest finite magnitude. Integers must be equal.
    tolerance: float = 0.0


@dataclass(frozen=True)
class Golden:
    entry: Vectors
    integer_entry: Vectors | None = None
