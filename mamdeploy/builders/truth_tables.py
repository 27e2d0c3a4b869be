"""A table as a Boolean function, complete or partial."""

from __future__ import annotations

from dataclasses import replace
from typing import NewType

import numpy as np

from mamdeploy.builders.tables import Table, distinct_rows
from mamdeploy.errors import DataError
from mamdeploy.graph import Array

MOST_ROWS = 4096
MOST_COLUMNS = 256
# Rows with don't-cares may overlap, and so stand for more rows than are different.
_MOST_EXPANDED_ROWS = 16 * MOST_ROWS

# Its x and y are int8 of ±1, and no two rows have the same x. A y of 0 does not matter.
TruthTable = NewType("TruthTable", Table)


def truth_table(table: Table) -> TruthTable:
    names, cells = [*table.inputs, *table.outputs], np.hstack([table.x, table.y])
    if len(names) > MOST_COLUMNS:
        raise DataError(f"a truth table may have {MOST_COLUMNS} columns, but this one has {len(names):,}")
    if not (is_bit := np.isin(cells, (-1, 0, 1)) | np.isnan(cells)).all():
        row, column = np.argwhere(~is_bit)[0]
        raise DataError(
            f"row {table.rows[row]} holds {cells[row, column]:.12g} for {names[column]!r}, "
            "which must be 0 or 1, -1 or +1, or true or false"
        )
    for column in np.flatnonzero((cells == 0).any(axis=0) & (cells == -1).any(axis=0)):
        zero, minus = (table.rows[np.argmax(cells[:, column] == value)] for value in (0, -1))
        raise DataError(
            f"{names[column]!r} is 0 in row {zero} and -1 in row {minus}; write false in one way, "
            "and X, in a text file, where it does not matter"
        )
    for column in np.flatnonzero(np.isnan(table.y).all(axis=0)).tolist():
        raise DataError(f"output {table.outputs[column]!r} has no value in any row; fill it in, or remove it")
    x, y = (np.select([part > 0, part <= 0], [np.int8(1), np.int8(-1)], np.int8(0)) for part in (table.x, table.y))
    matters = y.any(axis=1)
    x, y, rows = _expanded(x[matters], y[matters], table.rows[matters])
    _, firsts, places = np.unique(x, axis=0, return_index=True, return_inverse=True)
    if len(firsts) > MOST_ROWS:
        raise DataError(f"a truth table may have {MOST_ROWS:,} different rows, but this one has {len(firsts):,}")
    keys, merged = places.reshape(-1, 1), np.zeros((len(firsts), y.shape[1]), np.int8)
    for column, name in enumerate(table.outputs):
        given = np.flatnonzero(y[:, column])
        alone = replace(table, outputs=[name], y=y[given, column, None], rows=rows[given])
        kept = given[distinct_rows(alone, keys[given])]
        merged[keys[kept, 0], column] = y[kept, column]
    order = np.argsort(firsts)
    return TruthTable(replace(table, x=x[firsts[order]], y=merged[order], rows=rows[firsts[order]]))


def _expanded(x: Array, y: Array, rows: Array) -> tuple[Array, Array, Array]:
    """A row for each value of the inputs that are 0, and so do not matter."""
    free = (x == 0).sum(axis=1)
    if (is_over := np.cumsum(2.0**free - 1) > _MOST_EXPANDED_ROWS).any():
        raise DataError(
            f"by row {rows[np.argmax(is_over)]}, the inputs that do not matter stand for over "
            f"{_MOST_EXPANDED_ROWS:,} rows; a truth table may have {MOST_ROWS:,} different ones"
        )
    source = np.repeat(np.arange(len(x)), 1 << free)
    x, count = x[source], np.arange(len(source)) - np.searchsorted(source, source)
    for column in x.T:
        is_free = column == 0
        column[is_free] = 2 * (count[is_free] & 1) - 1
        count[is_free] >>= 1
    return x, y[source], rows[source]
