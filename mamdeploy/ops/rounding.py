"""How far float32 arithmetic rounds."""

import math

import numpy as np

from mamdeploy.graph import Array


def sum_rounding(terms: int) -> float:
    """How far a float32 sum in any order strays, relative to `Σ|term|`. Errors add up like a random walk."""
    return (math.sqrt(terms) + 2) * float(np.finfo(np.float32).eps)


def just_below(numbers: Array) -> Array:
    """The next float32 down."""
    with np.errstate(all="ignore"):
        result: Array = np.nextafter(numbers, np.float32(-np.inf))
    return result
