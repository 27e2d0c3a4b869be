"""A table as a Boolean function, complete or partial."""

from __future__ import annotations

from dataclasses import replace
from typing import NewType

import numpy as np

from mamdeploy.builders.tables import Table, distinct_rows
from mamdeploy.errors import DataError

MOST_ROWS = 4096
MOST_COLUMNS = 256

# Its x and y are int8 of ±1, and no two rows have the same x.
TruthTable = NewType("TruthTable", Table)


def truth_table(table: Table) -> TruthTable:
    names, cells = [*table.inputs, *table.outputs], np.hstack([table.x, table.y])
    if len(names) > MOST_COLUMNS:
        raise DataError(f"a truth table may have {MOST_COLUMNS} columns, but this one has {len(names):,}")
    if not (is_bit := np.isin(cells, (-1, 0, 1))).all():
        row, column = np.argwhere(~is_bit)[0]
        raise DataError(
            f"row {table.rows[row]} holds {cells[row, column]:.12g} for {names[column]!r}, "
            "which must be 0 or 1, -1 or +1, or true or false"
        )
    for column in np.flatnonzero((cells == 0).any(axis=0) & (cells == -1).any(axis=0)):
        zero, minus = (table.rows[np.argmax(cells[:, column] == value)] for value in (0, -1))
        raise DataError(
            f"{names[column]!r} is 0 in row {zero} and -1 in row {minus}; write false in one way, "
            "and leave out the rows that do not matter"
        )
    x, y = (np.where(part > 0, np.int8(1), np.int8(-1)) for part in (table.x, table.y))
    kept = np.sort(distinct_rows(table, x))
    if len(kept) > MOST_ROWS:
        raise DataError(f"a truth table may have {MOST_ROWS:,} different rows, but this one has {len(kept):,}")
    return TruthTable(replace(table, x=x[kept], y=y[kept], rows=table.rows[kept]))
