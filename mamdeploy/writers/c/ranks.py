"""Float comparisons as the integer ones that kernels make."""

from __future__ import annotations

import numpy as np

from mamdeploy.graph import Array


def ranks(values: Array | float) -> Array:
    """As `ranked` in float_rank.h."""
    bits = np.asarray(values, np.float32).view(np.int32)
    return np.asarray(bits ^ (bits >> 31 & 0x7FFFFFFF), np.int32)


def least_ranks(thresholds: Array | float) -> Array:
    """The least rank of a float32 that is at least the threshold. Both zeros are at least 0."""
    exact = ranks(thresholds)
    return np.where(exact == 0, np.int32(-1), exact)


def least_integers(thresholds: Array, lowest: int, highest: int) -> Array:
    """The least integer that is at least the threshold, kept within the bounds."""
    return np.asarray(np.clip(np.ceil(thresholds.astype(np.float64)), lowest, highest), np.int64)
