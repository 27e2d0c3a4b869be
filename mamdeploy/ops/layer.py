"""A fully connected layer's parameters, and the NumPy arithmetic that every back end must equal.

    mam:   accumulator[i] = max_j(w[i,j]·x[j]) + min_j(w[i,j]·x[j])
    gemm:  accumulator[i] = Σ_j w[i,j]·x[j]

In float32, `y = accumulator + bias`, and a sample that holds NaN or ±inf gives NaN in all of its outputs.

In int8, `x` is uint8 less `x_zero`, and the accumulator and bias are int32. Then `y = float32(accumulator +
bias) · scale`, which for a uint8 output is rounded half to even, moved by `y_zero` and clipped. That is one
IEEE multiplication, so it has the same bits everywhere.

`relu` makes negative results 0, before any rounding.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops.bodies import CHUNK_ELEMENTS
from mamdeploy.ops.sparse import SparseMatrix

Kind = Literal["mam", "gemm"]

# The int8 layers' starting values are int16, whose limits no product reaches.
_NEUTRAL_STARTS: dict[bool, Array] = {
    False: np.array([-np.inf, np.inf], np.float32),
    True: np.array([-32768, 32767], np.int16),
}
# For so many rows, and so few zeros to a stored weight, NumPy's matrix product beats its gathering.
_MANY_ROWS = 32
_CHEAP_EXPANSION = 50


@dataclass(frozen=True)
class Quantization:
    # The uint8 input that stands for 0.
    x_zero: int
    # float32 [neurons]: the output units in one unit of the accumulator.
    scale: Array
    # The uint8 output that stands for 0, or None for a float32 output.
    y_zero: int | None


@dataclass(frozen=True)
class Layer:
    kind: Kind
    # [neurons, inputs], float32 or int8. A weight that is not stored is 0, and in a MAM layer its product competes.
    weight: Array | SparseMatrix
    # [neurons], float32 or int32.
    bias: Array
    # [neurons], MAM only. They compete with the products, and stand for those of inputs that were folded away.
    max_start: Array | None = None
    min_start: Array | None = None
    relu: bool = False
    quantization: Quantization | None = None

    @property
    def neurons(self) -> int:
        return int(self.weight.shape[0])

    @property
    def inputs(self) -> int:
        return int(self.weight.shape[1])

    def nonzero(self) -> int:
        return int(np.count_nonzero(self.weight.values if isinstance(self.weight, SparseMatrix) else self.weight))

    def dense(self) -> Array:
        return self.weight.to_dense() if isinstance(self.weight, SparseMatrix) else self.weight

    def sparse(self) -> SparseMatrix:
        return self.weight if isinstance(self.weight, SparseMatrix) else SparseMatrix.from_dense(self.weight)

    def starts(self) -> tuple[Array, Array]:
        """`max_start` and `min_start`, with values that never win in place of None."""
        neutral = _NEUTRAL_STARTS[self.quantization is not None]
        high, low = (
            np.broadcast_to(np.asarray(default if start is None else start, neutral.dtype), self.neurons)
            for start, default in zip((self.max_start, self.min_start), neutral, strict=True)
        )
        return high, low

    def sparse_starts(self) -> tuple[Array, Array]:
        """`starts` for a pass over the stored weights only: in a row that lacks some, their product 0 competes."""
        (high, low), pruned = self.starts(), self.sparse().row_lengths.astype(np.int64) < self.inputs
        return np.where(pruned, np.maximum(high, 0), high), np.where(pruned, np.minimum(low, 0), low)

    def apply(self, x: Array) -> Array:
        """The reference result for `x` `[..., inputs]`. A float32 sum is exact here, and rounded once."""
        rows = x.reshape(-1, self.inputs)
        if self.quantization:
            rows = rows.astype(np.float32) - np.float32(self.quantization.x_zero)
        with np.errstate(invalid="ignore", over="ignore"):
            accumulator = self._sum(rows) if self.kind == "gemm" else self._max_plus_min(rows)
            if self.quantization:
                y = (accumulator.astype(np.int64) + self.bias).astype(np.float32) * self.quantization.scale
            else:
                y = accumulator.astype(np.float32) + self.bias
                y[~np.isfinite(rows).all(axis=-1)] = np.nan
        if self.relu:
            y = np.maximum(y, np.float32(0))
        if self.quantization and self.quantization.y_zero is not None:
            y = np.clip(np.rint(y) + self.quantization.y_zero, 0, 255).astype(np.uint8)
        return np.asarray(y).reshape(*x.shape[:-1], self.neurons)

    def _sum(self, rows: Array) -> Array:
        weight, result = self.weight, np.empty((len(rows), self.neurons))
        if isinstance(weight, SparseMatrix) and len(rows) >= _MANY_ROWS:
            is_cheap = self.neurons * self.inputs <= _CHEAP_EXPANSION * len(weight.values)
            weight = weight.to_dense() if is_cheap else weight
        if isinstance(weight, SparseMatrix):
            for part in _parts(len(rows), len(weight.values)):
                terms = rows[part][:, weight.columns].astype(np.float64) * weight.values
                result[part] = weight.reduce_rows(np.add, terms)
        else:
            wide = rows.astype(np.float64)
            for part in _parts(self.neurons, self.inputs // 16):
                result[:, part] = wide @ weight[part].astype(np.float64).T
        return result

    def _max_plus_min(self, rows: Array) -> Array:
        weight, result = self.weight, np.empty((len(rows), self.neurons), np.float32)
        starts = self.sparse_starts() if isinstance(weight, SparseMatrix) else self.starts()
        high, low = (start.astype(np.float32) for start in starts)
        for part in _parts(len(rows), len(weight.values) if isinstance(weight, SparseMatrix) else weight.size):
            if isinstance(weight, SparseMatrix):
                products = rows[part][:, weight.columns] * weight.values
                highest, lowest = weight.reduce_rows(np.maximum, products), weight.reduce_rows(np.minimum, products)
            else:
                products = rows[part, None, :] * weight
                highest, lowest = products.max(axis=-1), products.min(axis=-1)
            result[part] = np.maximum(highest, high) + np.minimum(lowest, low)
        return result


def _parts(count: int, elements_each: int) -> list[slice]:
    step = max(1, CHUNK_ELEMENTS // max(elements_each, 1))
    return [slice(first, first + step) for first in range(0, count, step)]
