"""A grid over a box, and the map from a network's input to its position there, counted in cells.

The map comes before the first layer and subtracts before it scales, so an offset of 1e6 costs no precision beyond
that of the float32 input itself. It is linear within each cell, which lets an uneven grid use the same layers as an
even one. No step sums, so every back end gives the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from mamdeploy.builders.wiring import Wiring
from mamdeploy.errors import UsageError
from mamdeploy.graph import Array
from mamdeploy.ops import SparseMatrix

_EPSILON = float(np.finfo(np.float32).eps)
# Lifts a fraction above its cell's number k, unless k + fraction rounds to k anyway.
_GATE = np.array(2**26, np.float32)


@dataclass(frozen=True)
class Grid:
    # For each input, its grid lines: float32, strictly rising.
    axes: Sequence[Array]

    @classmethod
    def over(cls, box: Array, cells: Sequence[int]) -> Grid:
        """As even as float32 allows. `box` is `[dims, 2]`."""
        axes = [np.linspace(a, b, n + 1).astype(np.float32) for (a, b), n in zip(box, cells, strict=True)]
        for side, axis in zip(box, axes, strict=True):
            if first_blurred(axis) is not None:
                raise UsageError(
                    f"a float32 input cannot tell {len(axis) - 1:,} cells between {side[0]:.12g} and {side[1]:.12g} "
                    "apart; use fewer, or shift and scale that input"
                )
        return cls(axes)

    @cached_property
    def cells(self) -> Array:
        return np.array([len(axis) - 1 for axis in self.axes])

    @cached_property
    def box(self) -> Array:
        return np.array([axis[[0, -1]] for axis in self.axes], np.float64)

    @property
    def sides(self) -> Array:
        return np.asarray(self.box[:, 1] - self.box[:, 0])

    @cached_property
    def is_even(self) -> bool:
        """Up to the rounding that a position has in float32."""
        return all(
            np.abs(axis - np.linspace(low, high, len(axis))).max() <= 2 * _EPSILON * (high - low)
            for axis, (low, high) in zip(self.axes, self.box, strict=True)
        )

    def points(self) -> Array:
        """`[points, dims]`, the last input changing fastest."""
        return product([axis.astype(np.float64) for axis in self.axes])

    def at(self, positions: Array) -> Array:
        """The inverse of `positions`, in float64."""
        pairs = zip(positions.T, self.axes, strict=True)
        return np.stack([np.interp(t, np.arange(len(axis)), axis) for t, axis in pairs], axis=1)

    def positions(self, x: Array) -> Array:
        """What `wire` computes, in the type of `x`."""
        if self.is_even:
            scaled = (x - self._low) * self._cells_per_unit
            return np.asarray(np.clip(scaled, 0, self.cells.astype(x.dtype)))
        columns = []
        for column, axis in zip(x.T, self.axes, strict=True):
            cell = np.clip(np.searchsorted(axis, column) - 1, 0, len(axis) - 2)
            fraction = (np.minimum(column, axis[-1]) - axis[cell]) * _inverse_widths(axis)[cell]
            columns.append(np.clip(fraction, 0, 1) + cell.astype(x.dtype))
        return np.stack(columns, axis=1)

    def wire(self, wiring: Wiring) -> ir.Value:
        if not self.is_even:
            return self._wire_uneven(wiring)
        x = wiring.standard("Sub", "grid.shift", [wiring.input, self._low])
        x = wiring.standard("Mul", "grid.scale", [x, self._cells_per_unit])
        return _clamped(wiring, x, np.zeros_like(self._low), self.cells)

    def _wire_uneven(self, wiring: Wiring) -> ir.Value:
        """Each cell k that the input has entered offers k plus the share of it that is behind; the largest wins."""
        dims, total = len(self.axes), int(self.cells.sum())
        ones, numbers = np.ones(total, np.float32), np.concatenate([np.arange(n, dtype="f4") for n in self.cells])
        spread = SparseMatrix(ones, np.repeat(np.arange(dims), self.cells), np.ones(total, int), dims)
        x = _clamped(wiring, wiring.input, *self.box.T)
        x = wiring.mam_relu("grid.cells", x, spread, -np.concatenate([axis[:-1] for axis in self.axes]))
        x = wiring.standard("Mul", "grid.scale", [x, np.concatenate([_inverse_widths(axis) for axis in self.axes])])
        share = wiring.standard("Min", "grid.share", [x, ones[:1]])
        offer = wiring.standard("Add", "grid.offer", [share, numbers])
        x = wiring.standard("Min", "grid.entered", [offer, wiring.standard("Mul", "grid.gate", [share, _GATE])])
        largest = SparseMatrix(ones, np.arange(total), self.cells, total)
        return wiring.mam_relu("grid.position", x, largest, np.zeros(dims))

    @property
    def _low(self) -> Array:
        return self.box[:, 0].astype(np.float32)

    @property
    def _cells_per_unit(self) -> Array:
        return np.asarray(self.cells / self.sides, np.float32)


def first_blurred(axis: Array) -> int | None:
    """The first cell of a float32 axis that is too narrow or too far out for float32 arithmetic."""
    with np.errstate(all="ignore"):
        is_usable = np.isfinite(_inverse_widths(axis)) & np.isfinite(axis[1:] - axis[0])
    return None if is_usable.all() else int(np.argmin(is_usable))


def product(axes: Sequence[Array]) -> Array:
    """Every combination of one value from each, `[combinations, len(axes)]`."""
    combinations = np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1)
    return combinations.reshape(math.prod(map(len, axes)), len(axes))


def _inverse_widths(axis: Array) -> Array:
    return np.asarray(1 / np.diff(axis.astype(np.float64)), np.float32)


def _clamped(wiring: Wiring, x: ir.Value, low: Array, high: Array) -> ir.Value:
    x = wiring.standard("Max", "grid.low", [x, low.astype(np.float32)])
    return wiring.standard("Min", "grid.high", [x, high.astype(np.float32)])
