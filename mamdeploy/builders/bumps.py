"""Two MAM layers that make bumps.

A neuron of the first layer is a ramp, `[w·(t_i - t_j) + b]+`. One of the second has weights of -1 on a few ramps and
a bias of 1, so it gives `[1 - the largest of them]+`. Bumps share their ramps.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir

from mamdeploy.builders.wiring import Wiring
from mamdeploy.errors import UsageError
from mamdeploy.graph import Array
from mamdeploy.ops import SparseMatrix

# In place of an input's number: the constant 0.
NO_INPUT = -1


@dataclass(frozen=True)
class Ramps:
    """For each neuron: i, j, and the float32 w and b. With a j, both inputs must be at least 0."""

    plus: Array
    minus: Array
    weight: Array
    bias: Array

    @classmethod
    def along(cls, axis: Array, foot: Array, run: Array) -> Ramps:
        """Ramps that rise over the signed distance `run`, and reach 1 at `foot`.

        The bias is rounded up, so that however steep the ramp, its bumps are exactly 0 beyond the foot.
        """
        weight = (1 / run).astype(np.float32)
        exact = 1 - (weight * foot.astype(np.float32)).astype(np.float64)
        bias = exact.astype(np.float32)
        bias = np.where(bias < exact, np.nextafter(bias, np.float32(np.inf)), bias)
        return cls(axis, np.full(len(axis), NO_INPUT), weight, bias)

    def matrix(self, dims: int) -> SparseMatrix:
        columns, values = np.stack([self.plus, self.minus], axis=1), np.stack([self.weight, -self.weight], axis=1)
        order = np.argsort(columns, axis=1)
        columns, values = (np.take_along_axis(array, order, axis=1) for array in (columns, values))
        is_stored = columns != NO_INPUT
        return SparseMatrix(values[is_stored], columns[is_stored], is_stored.sum(axis=1), dims)


@dataclass(frozen=True)
class Bumps:
    ramps: Ramps
    # [bumps, ramps of each], rising along a row.
    reads: Array

    def wire(self, wiring: Wiring, t: ir.Value, dims: int) -> ir.Value:
        count, each = self.reads.shape
        ramps = wiring.mam_relu("ramps", t, self.ramps.matrix(dims), self.ramps.bias)
        weights = np.full(self.reads.size, -1, np.float32)
        matrix = SparseMatrix(weights, self.reads.ravel(), np.full(count, each), len(self.ramps.bias))
        return wiring.mam_relu("bumps", ramps, matrix, np.ones(count))

    def heights(self, t: Array, which: Array) -> Array:
        """The layers' own arithmetic, for the bumps `which` `[points, few]` alone."""
        ramps, read = self.ramps, self.reads[which]
        padded, point = np.pad(t, [(0, 0), (0, 1)]), np.arange(len(t))[:, None, None]
        weight = ramps.weight[read]
        sums = weight * padded[point, ramps.plus[read]] - weight * padded[point, ramps.minus[read]] + ramps.bias[read]
        return np.asarray(np.maximum(1 - sums.max(axis=-1, initial=0), 0))


# From positions `[points, dims]` to the few bumps that can be above 0 at each.
Near = Callable[[Array], Array]


def bump(
    center: npt.ArrayLike, plateau: npt.ArrayLike = 0, left: npt.ArrayLike = 1, right: npt.ArrayLike | None = None
) -> onnx.ModelProto:
    """A model from `[batch, dims]` to `[batch, 1]` that is 1 within `plateau` of `center` along every axis.

    Beyond that it falls straight to 0, over the distance `left` below the centre and `right` above it (by default the
    same). Each is one number, or one for each axis of `center`.
    """
    try:
        middle = np.atleast_1d(np.asarray(center, np.float64))
        sizes = plateau, left, left if right is None else right
        flat, below, above = (np.broadcast_to(np.asarray(size, np.float64), middle.shape) for size in sizes)
    except (ValueError, TypeError) as error:
        raise UsageError("plateau, left and right must each be one number, or one for each axis of center") from error
    if middle.ndim != 1 or not middle.size or not ((flat >= 0) & (below > 0) & (above > 0)).all():
        raise UsageError("center must be a vector, plateau at least 0, and left and right above 0")
    dims = len(middle)
    with np.errstate(all="ignore"):
        origin = middle.astype(np.float32)
        feet = np.concatenate([middle - origin - flat - below, middle - origin + flat + above])
        ramps = Ramps.along(np.tile(np.arange(dims), 2), feet, np.concatenate([-below, above]))
    if not np.isfinite([ramps.weight, ramps.bias]).all():
        raise UsageError("the bump's centre and sizes must be finite in float32")
    wiring = Wiring(dims)
    shifted = wiring.standard("Sub", "shift", [wiring.input, origin])
    Bumps(ramps, np.arange(2 * dims)[None]).wire(wiring, shifted, dims)
    return wiring.build()
