"""The uint8 grid for each tensor, chosen for the least squared error: rounding inside it, clipping outside."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mamdeploy.compress.calibration import Probe
from mamdeploy.data import Samples
from mamdeploy.graph import Array
from mamdeploy.ops.int8_writing import Grid

_BINS = 2048
# The shares of each end of the observed range that are tried.
_SHARES = np.geomspace(1, 1 / 16, 33)
_SMALLEST_SPAN = 1e-20


def calibrate(
    model: ir.Model, values: Sequence[ir.Value], read_by_mam: Sequence[bool], probe: Probe, samples: Samples
) -> list[Grid]:
    """A grid for each of these values."""
    runner = probe.values(model, values)
    spans = [(0.0, 0.0)] * len(values)
    for batch in probe.stream(runner, samples, "Measuring ranges"):
        spans = [(float(x.min(initial=a)), float(x.max(initial=b))) for x, (a, b) in zip(batch, spans, strict=True)]
    # An input that was always 0 may be something else later; any grid is exact for the 0.
    spans = [(low, high) if high - low > _SMALLEST_SPAN else (0.0, 1.0) for low, high in spans]
    histograms = np.zeros((len(values), _BINS))
    for batch in probe.stream(runner, samples, "Choosing ranges"):
        for histogram, x, span in zip(histograms, batch, spans, strict=True):
            histogram += np.histogram(x[x != 0], _BINS, span)[0]
    return [_best_grid(*entry) for entry in zip(histograms, spans, read_by_mam, strict=True)]


def _best_grid(histogram: Array, span: tuple[float, float], read_by_mam: bool) -> Grid:
    centres = span[0] + (np.arange(_BINS) + 0.5) * (span[1] - span[0]) / _BINS
    # Large inputs are the ones that win in a MAM layer.
    mass = histogram * np.abs(centres) if read_by_mam else histogram
    lows, highs = span[0] * _SHARES, span[1] * _SHARES
    below = np.square(np.maximum(lows[:, None] - centres, 0)) @ mass
    above = np.square(np.maximum(centres - highs[:, None], 0)) @ mass
    errors = below[:, None] + above + mass.sum() * np.square((highs - lows[:, None]) / 255) / 12
    low, high = np.unravel_index(np.argmin(errors), errors.shape)
    return Grid.spanning(float(lows[low]), float(highs[high]))
