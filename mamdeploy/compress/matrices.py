"""Dense and sparse weights handled alike, without temporaries of a dense matrix's size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops import SparseMatrix

Matrix: TypeAlias = Array | SparseMatrix

BLOCK_ELEMENTS = 1 << 21


def row_blocks(matrix: Array, elements: int = BLOCK_ELEMENTS) -> Iterator[tuple[slice, Array]]:
    """Runs of whole rows, each of about `elements`."""
    step = max(1, elements // matrix.shape[1])
    for first in range(0, len(matrix), step):
        yield (rows := slice(first, first + step)), matrix[rows]


def filled_rows(matrix: Matrix) -> Array:
    if isinstance(matrix, SparseMatrix):
        return matrix.reduce_rows(np.logical_or, matrix.values != 0)
    return np.asarray(matrix.any(axis=1))


def filled_columns(matrix: Matrix) -> Array:
    if isinstance(matrix, SparseMatrix):
        return np.bincount(matrix.columns[matrix.values != 0], minlength=matrix.inputs) > 0
    return np.asarray(matrix.any(axis=0))


def take_rows(matrix: Matrix, mask: Array) -> Matrix:
    if isinstance(matrix, SparseMatrix):
        stored = mask[matrix.rows()]
        return SparseMatrix(matrix.values[stored], matrix.columns[stored], matrix.row_lengths[mask], matrix.inputs)
    return np.asarray(matrix[mask])


def take_columns(matrix: Matrix, mask: Array) -> Matrix:
    if isinstance(matrix, SparseMatrix):
        taken = take_values(matrix, mask[matrix.columns])
        return SparseMatrix(taken.values, (np.cumsum(mask) - 1)[taken.columns], taken.row_lengths, int(mask.sum()))
    return matrix.compress(mask, axis=1)


def take_values(matrix: SparseMatrix, mask: Array) -> SparseMatrix:
    lengths = matrix.reduce_rows(np.add, mask, np.int64)
    return SparseMatrix(matrix.values[mask], matrix.columns[mask], lengths, matrix.inputs)


def stack(parts: list[SparseMatrix]) -> SparseMatrix:
    return SparseMatrix(
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.columns for part in parts]),
        np.concatenate([part.row_lengths for part in parts]),
        parts[0].inputs,
    )
