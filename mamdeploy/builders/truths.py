"""What a network is to approximate: a function that can be called, or samples on a grid.

Each makes the network for a given n, and measures how far one is from it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from mamdeploy.builders.approximators import Approximator, interpolant, tangent_planes
from mamdeploy.builders.grids import Grid, product
from mamdeploy.errors import DataError
from mamdeploy.graph import Array, format_shape

Function: TypeAlias = Callable[[Array], npt.ArrayLike]

_UNIFORM_POINTS = 20_000
_MIDPOINTS = 200_000
_FEWEST_POINTS = 256
_MOST_PRODUCTS = 1 << 23
_CLIMBERS = 32
_CLIMBING_ROUNDS = 12
# In cells, for numerical derivatives. A function may round in float32, and a network has narrow ramps.
_FUNCTION_STEP = 1e-3
_NETWORK_STEP = 1e-6


@dataclass(frozen=True)
class Errors:
    """Of one output. Means stand for integrals, and derivatives are taken as if each side of the box were 1."""

    output: str
    max: float
    # (mean |e|^p)^(1/p)
    lp: float
    # (mean |e|^p + Σ_i mean |∂e/∂x_i|^p)^(1/p)
    sobolev: float


@dataclass(frozen=True)
class FunctionTruth:
    f: Function
    # [dims, 2]
    box: Array
    gradient: Function | None = None

    @property
    def inputs(self) -> list[str]:
        return [f"x{number + 1}" for number in range(len(self.box))]

    @cached_property
    def outputs(self) -> list[str]:
        count = _called(self.f, "f", self._uniform[:2]).shape[1]
        return ["f"] if count == 1 else [f"f{number + 1}" for number in range(count)]

    def cells(self, n: Sequence[int]) -> list[int]:
        return list(n)

    def network(self, cells: Sequence[int], method: str) -> Approximator:
        grid = Grid.over(self.box, cells)
        if method != "affine":
            return interpolant(grid, self._values(grid.points()), method)
        corners = product([np.arange(count) for count in cells])
        centres, widths = grid.at(corners + 0.5), grid.at(corners + 1) - grid.at(corners)
        return tangent_planes(grid, self._values(centres), self._gradients(centres, grid) * widths[:, None])

    def points(self, network: Approximator) -> Array:
        """Uniform in the box, and exact in float32."""
        return self._uniform[: max(_FEWEST_POINTS, _MOST_PRODUCTS // network.work)]

    def meets(self, network: Approximator, tolerance: float) -> bool:
        glance = self._misses(network, self._uniform[:_FEWEST_POINTS])
        return bool(glance.max() <= tolerance and self._largest(network).max() <= tolerance)

    def errors(self, network: Approximator, p: float) -> list[Errors]:
        x, grid = self.points(network), network.grid
        slopes = (_differenced(network, x, grid, _NETWORK_STEP) - self._gradients(x, grid)) * grid.sides
        return _errors(self.outputs, self._largest(network), self._misses(network, x), slopes.transpose(2, 0, 1), p)

    def on(self, axes: Sequence[Array]) -> tuple[Sequence[Array], Array]:
        """Axes like these, and the values on their grid, `[points, outputs]`."""
        return axes, self._values(product(axes))

    @cached_property
    def _uniform(self) -> Array:
        low, high = self.box.T
        return self._representable(np.random.default_rng(0).uniform(low, high, (_UNIFORM_POINTS, len(low))))

    def _representable(self, x: Array) -> Array:
        return np.asarray(np.clip(x.astype(np.float32), *self.box.T))

    def _largest(self, network: Approximator) -> Array:
        """Each output's largest error: at uniform points, midway between grid points, and uphill from the worst."""
        rng, grid, uniform = np.random.default_rng(1), network.grid, self.points(network)
        # With one input, a jump spoils a single cell, so none may be left out.
        most = max(_MIDPOINTS * len(uniform) // _UNIFORM_POINTS, 2 * int(grid.cells.max()) + 1)
        if np.prod(2.0 * grid.cells + 1) <= most:
            halves = product([np.arange(2 * count + 1) for count in grid.cells])
        else:
            halves = rng.integers(2 * grid.cells + 1, size=(most, len(grid.cells)))
        x = np.concatenate([uniform, self._representable(grid.at(halves / 2))])
        misses = self._misses(network, x)
        for level in range(1, _CLIMBING_ROUNDS + 1):
            worst = np.unique(np.argpartition(-misses, _CLIMBERS, axis=0)[:_CLIMBERS])
            starts = np.repeat(x[worst], 8, axis=0)
            reach = grid.sides / grid.cells * 0.6**level
            nearby = self._representable(starts + reach * rng.uniform(-1, 1, starts.shape))
            x = np.concatenate([x[worst], nearby])
            misses = np.concatenate([misses[worst], self._misses(network, nearby)])
        return np.asarray(misses.max(axis=0))

    def _misses(self, network: Approximator, x: Array) -> Array:
        return np.asarray(np.abs(network(x.astype(np.float32)) - self._values(x)))

    def _values(self, x: Array) -> Array:
        return _called(self.f, "f", x, len(self.outputs))

    def _gradients(self, x: Array, grid: Grid) -> Array:
        """`[points, outputs, dims]`"""
        if self.gradient is None:
            return _differenced(self._values, x, grid, _FUNCTION_STEP)
        shape = len(self.outputs), len(self.box)
        return _called(self.gradient, "the gradient", x, shape[0] * shape[1]).reshape(-1, *shape)


@dataclass(frozen=True)
class SampledTruth:
    grid: Grid
    # [*points along each axis, outputs]
    values: Array
    inputs: Sequence[str]
    outputs: Sequence[str]

    def cells(self, n: Sequence[int]) -> list[int]:
        return [min(count, int(most)) for count, most in zip(n, self.grid.cells, strict=True)]

    def network(self, cells: Sequence[int], method: str) -> Approximator:
        axes, values = self._thinned(cells)
        return interpolant(Grid(axes), values, method)

    def points(self, network: Approximator) -> Array:
        return self._points

    def meets(self, network: Approximator, tolerance: float) -> bool:
        glance = slice(None, None, 1 + len(self._points) // _FEWEST_POINTS)
        return all(np.abs(self._differences(network, part)).max() <= tolerance for part in (glance, slice(None)))

    def errors(self, network: Approximator, p: float) -> list[Errors]:
        """At the samples. Derivatives are the differences between neighbours."""
        differences, slopes = self._differences(network, slice(None)), []
        for index, (axis, side) in enumerate(zip(self.grid.axes, self.grid.sides, strict=True)):
            steps = np.diff(np.moveaxis(differences.reshape(self.values.shape), index, -2), axis=-2)
            slopes.append((steps * side / np.diff(axis)[:, None]).reshape(-1, len(self.outputs)))
        return _errors(self.outputs, np.abs(differences).max(axis=0), differences, slopes, p)

    def on(self, axes: Sequence[Array]) -> tuple[Sequence[Array], Array]:
        return self._thinned(self.cells([len(axis) - 1 for axis in axes]))

    @cached_property
    def _points(self) -> Array:
        return self.grid.points().astype(np.float32)

    def _thinned(self, cells: Sequence[int]) -> tuple[Sequence[Array], Array]:
        """Evenly chosen grid lines, both ends among them; for no cells, the middle line."""
        kept = [
            np.rint(np.linspace(0, most, count + 1) if count else [most / 2]).astype(int)
            for count, most in zip(cells, self.grid.cells, strict=True)
        ]
        axes = [axis[lines] for axis, lines in zip(self.grid.axes, kept, strict=True)]
        return axes, self.values[np.ix_(*kept)].reshape(-1, len(self.outputs))

    def _differences(self, network: Approximator, part: slice) -> Array:
        return np.asarray(network(self._points[part]) - self.values.reshape(-1, len(self.outputs))[part])


Truth: TypeAlias = FunctionTruth | SampledTruth


def _called(function: Function, name: str, x: Array, width: int | None = None) -> Array:
    """`[points, width]`. The function gets a copy, which it may change."""
    result = np.asarray(function(x.copy()))
    is_fitting = result.shape[:1] == (len(x),) and result.size and width in (None, result.size // len(x))
    if result.dtype.kind not in "biuf" or not is_fitting:
        raise DataError(
            f"{name} must give {width or 'one or more'} real number{'s' * (width != 1)} for each row of its argument, "
            f"but for shape {format_shape(x.shape)} it gave {result.dtype} of shape {format_shape(result.shape)}"
        )
    result = result.reshape(len(x), -1).astype(np.float64)
    if not (is_finite := np.isfinite(result).all(axis=1)).all():
        point = ", ".join(f"{value:.9g}" for value in x[np.argmin(is_finite)])
        raise DataError(f"{name} is not finite at ({point}); choose a box where it is")
    return result


def _differenced(function: Callable[[Array], Array], x: Array, grid: Grid, cells: float) -> Array:
    slopes = []
    for axis, step in enumerate(np.diag(cells * grid.sides / grid.cells)):
        above, below = np.clip(x + step, *grid.box.T), np.clip(x - step, *grid.box.T)
        slopes.append((function(above) - function(below)) / (above - below)[:, axis, None])
    return np.stack(slopes, axis=-1)


def _errors(
    names: Sequence[str], largest: Array, differences: Array, slopes: Array | Sequence[Array], p: float
) -> list[Errors]:
    """`differences` and each of `slopes` are `[points, outputs]`."""

    def norm(parts: Sequence[Array]) -> Array:
        # Scaled to at most 1, so that no power overflows.
        scale = np.max([np.abs(part).max(axis=0, initial=1e-300) for part in parts], axis=0)
        return np.asarray(scale * sum((np.abs(part / scale) ** p).mean(axis=0) for part in parts) ** (1 / p))

    columns = largest.tolist(), norm([differences]).tolist(), norm([differences, *slopes]).tolist()
    return [Errors(*row) for row in zip(names, *columns, strict=True)]
