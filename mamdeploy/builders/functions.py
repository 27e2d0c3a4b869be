"""From a function and the user's options to a network: the checks, and the search for the smallest grid."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np
import numpy.typing as npt
import onnx

from mamdeploy.builders.approximators import METHODS, MOST_DIMS, MOST_POINTS, Approximator, excess
from mamdeploy.builders.truths import Function, FunctionTruth, SampledTruth, Truth
from mamdeploy.errors import UsageError

_DEFAULT_DIMS = 2
_DEFAULT_CELLS = 7
# The error need not fall as n rises, so small grids are all tried.
_SCANNED_CELLS = 64
_SCANNED_WEIGHTS = 100_000


def approximate(
    f: Function,
    dims: int | None = None,
    n: int | Sequence[int] | None = None,
    method: str = "simplex",
    *,
    box: npt.ArrayLike | None = None,
    tolerance: float | None = None,
    gradient: Function | None = None,
) -> onnx.ModelProto:
    """A MAM network from `[batch, dims]` to `[batch, outputs]` that approximates `f`, with no training.

    `f` maps `[M, dims]` to `[M]` or `[M, outputs]`. `box` is `(low, high)`, or one such pair for each input; it is
    `(0, 1)` by default, and inputs outside it are clamped. `dims` is the number of pairs, or else 2. Each side has `n`
    cells (7 by default), or as few as keep the largest error within `tolerance`.

    `method` is `simplex`, `pyramid` or `affine`. The last uses `gradient`, from `[M, dims]` to `[M, dims]` or
    `[M, outputs, dims]`, or else finite differences.
    """
    return fit(function_truth(f, dims, box, gradient), n, method, tolerance).model()


def function_truth(f: Function, dims: int | None, box: npt.ArrayLike | None, gradient: Function | None) -> Truth:
    if not callable(f) or not (gradient is None or callable(gradient)):
        raise UsageError("f and its gradient must be functions of an array of shape [M, dims]")
    if dims is not None and not (isinstance(dims, Integral) and 1 <= dims <= MOST_DIMS):
        raise UsageError(f"dims must be a whole number from 1 to {MOST_DIMS}, not {dims!r}")
    try:
        given = np.asarray((0, 1) if box is None else box, np.float64)
        count = dims or (len(given) if given.ndim == 2 else _DEFAULT_DIMS)
        given = np.broadcast_to(given, (count, 2))
    except (ValueError, TypeError) as error:
        raise UsageError("box must be (low, high), or one such pair for each of the dims inputs") from error
    if not (1 <= count <= MOST_DIMS and (np.abs(given) < 1e38).all()):
        raise UsageError(f"box must have 1 to {MOST_DIMS} sides, each finite in float32")
    # Rounded inwards, since f may not be defined a little way outside.
    sides = given.astype(np.float32)
    sides = np.where((sides - given) * [-1, 1] > 0, np.nextafter(sides, sides[:, ::-1]), sides)
    if not (sides[:, 0] < sides[:, 1]).all():
        raise UsageError("each side of the box must have its low below its high, in float32 too")
    return FunctionTruth(f, sides.astype(np.float64), gradient)


def fit(truth: Truth, n: int | Sequence[int] | None, method: str, tolerance: float | None) -> Approximator:
    if method not in METHODS:
        raise UsageError(f"the method must be one of {', '.join(METHODS)}, not {method!r}")
    if method == "affine" and isinstance(truth, SampledTruth):
        raise UsageError("affine needs gradients, which samples lack; use simplex or pyramid")
    if tolerance is not None:
        if n is not None:
            raise UsageError("give n or a tolerance, not both")
        if method == "affine":
            raise UsageError("affine falls to 0 at every cell's border, so it meets no tolerance; use simplex")
        if not (isinstance(tolerance, Real) and tolerance > 0):
            raise UsageError(f"the tolerance must be above 0, not {tolerance!r}")
        return _Search(truth, method, tolerance).smallest()
    if n is None:
        n = MOST_POINTS if isinstance(truth, SampledTruth) else _DEFAULT_CELLS
    counts = list(n) if isinstance(n, Sequence | np.ndarray) else [n] * len(truth.inputs)
    if len(counts) != len(truth.inputs) or not all(isinstance(count, Integral) and count >= 1 for count in counts):
        raise UsageError(f"n must be a whole number from 1, or one for each of {len(truth.inputs)} inputs, not {n!r}")
    return _network(truth, truth.cells([int(count) for count in counts]), method)


def _network(truth: Truth, cells: Sequence[int], method: str) -> Approximator:
    # Counting the outputs calls f, so the grid alone is checked first.
    if fault := excess(cells, method, 1) or excess(cells, method, len(truth.outputs)):
        raise UsageError(f"{fault}; use a smaller n")
    return truth.network(cells, method)


class _Search:
    """Counts up through the small grids, then doubles n, then bisects."""

    def __init__(self, truth: Truth, method: str, tolerance: float) -> None:
        self.truth, self.method, self.tolerance = truth, method, tolerance

    def smallest(self) -> Approximator:
        failed, n, best = 0, 1, _network(self.truth, self._cells(1), self.method)
        while not self.truth.meets(best, self.tolerance):
            is_small = n < _SCANNED_CELLS and best.weights < _SCANNED_WEIGHTS
            failed, (n, best) = n, self._finer(best, n, n + 1 if is_small else 2 * n)
        while n - failed > 1:
            middle = (failed + n) // 2
            network = self.truth.network(self._cells(middle), self.method)
            if self.truth.meets(network, self.tolerance):
                n, best = middle, network
            else:
                failed = middle
        return best

    def _finer(self, last: Approximator, failed: int, n: int) -> tuple[int, Approximator]:
        """The network for `n` or, if that is past a limit, for one nearer to `failed`."""
        while self._cells(n) != self._cells(failed):
            try:
                return n, _network(self.truth, self._cells(n), self.method)
            except UsageError:
                n = (failed + n) // 2 if n - failed > failed // 4 else failed
        largest = max(errors.max for errors in self.truth.errors(last, 1))
        raise UsageError(
            f"the tolerance {self.tolerance:g} is out of reach: the finest grid tried, n = {last.grid.cells.max():,}, "
            f"leaves an error of {largest:.3g}; raise the tolerance"
        )

    def _cells(self, n: int) -> list[int]:
        return self.truth.cells([n] * len(self.truth.inputs))
