"""Networks that approximate a function: bumps on a grid, and one linear layer that weighs them.

All three methods work on positions t, in cells.

- `pyramid`: at each grid point k, the bump `[1 - max_i |t_i - k_i|]+`. The output is `Σ f(k)·z_k / Σ z_k`.
- `simplex`: with t_0 = k_0 = 0, the bump `[1 - max_ij ((t_i - k_i) - (t_j - k_j))]+`. These are the hat functions of
  the Kuhn triangulation, so `Σ f(k)·z_k` interpolates f.
- `affine`: in each cell, two bumps for each axis, which add up to f's tangent plane but fall to 0 at the cell's border.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from mamdeploy.builders.bumps import NO_INPUT, Bumps, Near, Ramps
from mamdeploy.builders.grids import Grid, product
from mamdeploy.builders.wiring import Wiring
from mamdeploy.errors import DataError
from mamdeploy.graph import Array

METHODS = ("simplex", "pyramid", "affine")
MOST_POINTS = 2_000_000
MOST_WEIGHTS = 50_000_000
# The least grid, of one cell, has 2^dims points.
MOST_DIMS = MOST_POINTS.bit_length() - 1

_CHUNK_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class Approximator:
    grid: Grid
    bumps: Bumps
    near: Near
    # float32 [bumps, outputs] and [outputs].
    weight: Array
    bias: Array
    is_normalized: bool = False
    # Added to the positions before the first layer.
    lift: int = 0

    @property
    def weights(self) -> int:
        """Of the second layer and the output layer, which are nearly all."""
        return int(self.bumps.reads.size + self.weight.size)

    @property
    def work(self) -> int:
        """The products that a call takes for one point."""
        return int(self.near(np.zeros((1, len(self.grid.axes)))).size * self.bumps.reads.shape[1])

    def __call__(self, x: Array) -> Array:
        """The network's outputs, in the type of `x`. Skipping the bumps that are 0 makes the grid's size irrelevant."""
        step = max(1, _CHUNK_ELEMENTS // self.work)
        lifted = self.grid.positions(x) + self.lift
        return np.concatenate([self._outputs(lifted[first : first + step]) for first in range(0, len(x), step)])

    def _outputs(self, lifted: Array) -> Array:
        which = self.near(lifted - self.lift)
        heights = self.bumps.heights(lifted, which)
        sums = np.einsum("pb,pbo->po", heights, self.weight[which])
        return np.asarray((sums / heights.sum(axis=1, keepdims=True) if self.is_normalized else sums) + self.bias)

    def model(self) -> onnx.ModelProto:
        dims, outputs = len(self.grid.axes), len(self.bias)
        wiring = Wiring(dims)
        t = self.grid.wire(wiring)
        if self.lift:
            t = wiring.standard("Add", "grid.lift", [t, np.array(self.lift, np.float32)])
        heights = self.bumps.wire(wiring, t, dims)
        y = wiring.standard("Gemm", "values", [heights, self.weight.T], outputs, transB=1)
        if self.is_normalized:
            total = wiring.standard("ReduceSum", "total", [heights, np.array([1])], 1)
            y = wiring.standard("Div", "normalize", [y, total])
        if self.bias.any():
            wiring.standard("Add", "offset", [y, self.bias])
        return wiring.build()


def excess(cells: Sequence[int], method: str, outputs: int) -> str | None:
    """Why so large a network is not built, if it is not."""
    dims, points = len(cells), math.prod(count + (method != "affine") for count in cells)
    bumps, ramps_each = {"simplex": (1, dims * (dims + 1)), "pyramid": (1, 2 * dims), "affine": (2 * dims,) * 2}[method]
    weights = points * bumps * (ramps_each + outputs)
    if points > MOST_POINTS:
        return f"the grid would have over {MOST_POINTS:,} points"
    return f"the network would have {weights:,} weights, over {MOST_WEIGHTS:,}" if weights > MOST_WEIGHTS else None


def interpolant(grid: Grid, values: Array, method: str) -> Approximator:
    """The `simplex` or `pyramid` network through `values`, `[points, outputs]`."""
    # The bumps add up to 1, so what all values have in common can be a bias. Rounding then scales with their range.
    bias = _float32(np.clip(0, values.min(axis=0), values.max(axis=0)))
    weight = _float32(values - bias)
    if method == "pyramid":
        return Approximator(grid, *_pyramids(grid.cells), weight, bias, is_normalized=True)
    # Between a power of two and the next, floats are evenly spaced: each t_i - t_j is exact, and so the hats' sum of 1.
    lift = 1 << int(grid.cells.max()).bit_length() if len(grid.axes) > 1 else 0
    return Approximator(grid, *_hats(grid.cells, lift), weight, bias, lift=lift)


def tangent_planes(grid: Grid, values: Array, slopes: Array) -> Approximator:
    """The `affine` network, from f at the cells' centres and its change over a cell, `[cells, outputs, dims]`."""
    cells, dims = grid.cells, len(grid.axes)
    # A plateau of 2h and ramps of h² fill a cell of 1/n. This is 2h, in cells.
    inner = 2 / (1 + np.sqrt(1 + 2 / cells))
    rises = (slopes * inner).transpose(0, 2, 1)
    corner = (values - rises.sum(axis=1) / 2)[:, None] / dims
    weight = np.stack([np.broadcast_to(corner, rises.shape), corner + rises], axis=2).reshape(-1, values.shape[1])
    return Approximator(grid, *_wedges(cells, inner), _float32(weight), np.zeros(values.shape[1], np.float32))


def _hats(cells: Array, lift: int) -> tuple[Bumps, Near]:
    dims = len(cells)
    # The last column of each stands for NO_INPUT.
    sizes, lifts = np.append(cells, 0), np.append(np.full(dims, lift), 0)
    k = product([np.arange(size + 1, dtype=np.int32) for size in sizes])
    pairs = np.array(list(itertools.permutations([*range(dims), NO_INPUT], 2)))
    reads, biases, first = np.empty((len(k), len(pairs)), np.int32), [], 0
    for column, (i, j) in enumerate(pairs):
        reads[:, column] = first + sizes[j] + k[:, i] - k[:, j]
        biases.append(lifts[j] - lifts[i] - np.arange(-sizes[j], sizes[i] + 1))
        first += len(biases[-1])
    plus, minus = np.repeat(pairs, [len(bias) for bias in biases], axis=0).T
    strides = _strides(cells + 1)

    def near(t: Array) -> Array:
        """From the cell's first corner, a step along each axis, by falling fraction."""
        cell = _cell(t, cells)
        steps = strides[np.argsort(cell - t, axis=1)]
        return np.cumsum(np.column_stack([cell @ strides, steps]), axis=1)

    ramps = Ramps(plus, minus, np.ones(first, np.float32), np.concatenate(biases).astype(np.float32))
    return Bumps(ramps, reads), near


def _pyramids(cells: Array) -> tuple[Bumps, Near]:
    ramps, firsts = _axis_ramps(cells + 1, [(-1, -1), (1, 1)])
    strides = _strides(cells + 1)
    corners = product([np.array([0, stride]) for stride in strides]).sum(axis=1)
    reads = firsts[:, :, None] + np.arange(2, dtype=np.int32)
    return Bumps(ramps, reads.reshape(len(reads), -1)), lambda t: (_cell(t, cells) @ strides)[:, None] + corners


def _wedges(cells: Array, inner: Array) -> tuple[Bumps, Near]:
    dims, edge = len(cells), (1 - inner) / 2
    # Towards the lower border: a steep ramp and a gentle one. Then the same towards the upper border.
    ramps, firsts = _axis_ramps(cells, [(0, -edge), (edge, -inner), (1, edge), (1 - edge, inner)])
    # Along its own axis, each bump has one gentle side.
    kinds = np.tile(np.array([0, 2], np.int32), (dims, 2, dims, 1))
    kinds[range(dims), 0, range(dims), 1] = 3
    kinds[range(dims), 1, range(dims), 0] = 1
    reads = (firsts[:, None, None, :, None] + kinds).reshape(-1, 2 * dims)
    strides = 2 * dims * _strides(cells)
    return Bumps(ramps, reads), lambda t: (_cell(t, cells) @ strides)[:, None] + np.arange(2 * dims)


def _axis_ramps(counts: Array, kinds: Sequence[tuple[Array | int, Array | int]]) -> tuple[Ramps, Array]:
    """For each axis and each k below its count, a ramp of each kind: (foot less k, run).

    Also, for each combination of k, the number of its first ramp along each axis.
    """
    axis, k = np.repeat(np.arange(len(counts)), counts), np.concatenate([np.arange(count) for count in counts])
    feet, runs = (
        np.stack([np.broadcast_to(value, len(counts))[axis] for value in values], axis=1)
        for values in zip(*kinds, strict=True)
    )
    numbers = np.split(len(kinds) * np.arange(len(k), dtype=np.int32), np.cumsum(counts)[:-1])
    return Ramps.along(np.repeat(axis, len(kinds)), (k[:, None] + feet).ravel(), runs.ravel()), product(numbers)


def _cell(t: Array, cells: Array) -> Array:
    return np.asarray(np.minimum(t.astype(np.int64), cells - 1))


def _strides(counts: Array) -> Array:
    return np.asarray(np.prod(counts) // np.cumprod(counts))


def _float32(values: Array) -> Array:
    # With room for the sum of a few.
    if not (np.abs(values) < 1e36).all():
        raise DataError("the function's values reach 1e36, too much for float32; scale them down")
    return values.astype(np.float32)
