"""A table as samples on a grid, whose rows may come in any order and whose lines may be unevenly spaced."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from mamdeploy.builders.approximators import MOST_DIMS
from mamdeploy.builders.grids import Grid, first_blurred
from mamdeploy.builders.headings import MATRIX_REMEDY
from mamdeploy.builders.tables import Table, distinct_rows
from mamdeploy.builders.truths import SampledTruth
from mamdeploy.errors import DataError
from mamdeploy.graph import Array

# Of an axis's range: what tells 0.1 + 0.2 from 0.3, in float32 too.
_NOISE = 2e-7


def sampled_truth(table: Table) -> SampledTruth:
    if len(table.inputs) > MOST_DIMS:
        raise DataError(f"a function may have {MOST_DIMS} inputs, but the table has {len(table.inputs):,}")
    for noise in (0, _NOISE):
        firsts, lines = zip(*(_lines(column, noise) for column in table.x.T), strict=True)
        shape, keys = [len(first) for first in firsts], np.stack(lines, axis=1)
        if math.prod(shape) <= len(kept := distinct_rows(table, keys)):
            break
    else:
        _refuse_hole(table, firsts, keys[kept])
    grid = Grid([_axis(table, column, first) for column, first in enumerate(firsts)])
    return SampledTruth(grid, table.y[kept].reshape(*shape, -1), table.inputs, table.outputs)


def _lines(column: Array, noise: float) -> tuple[Array, Array]:
    """The first row on each grid line, by rising value, and the line of each row."""
    values, firsts, places = np.unique(column, return_index=True, return_inverse=True)
    is_new = np.append(True, values[1:] > values[:-1] + (noise * values[-1] - noise * values[0]))
    return firsts[is_new], (np.cumsum(is_new) - 1)[places]


def _axis(table: Table, column: int, firsts: Array) -> Array:
    name, values, rows = table.inputs[column], table.x[firsts, column], table.rows[firsts]
    if len(values) < 2:
        raise DataError(f"input {name!r} is {values[0]:.12g} in every row; give it a second value, or remove it")
    with np.errstate(over="ignore"):
        axis: Array = values.astype(np.float32)
    if (cell := first_blurred(axis)) is not None:
        raise DataError(
            f"input {name!r} is {values[cell]} in row {rows[cell]} and {values[cell + 1]} in row "
            f"{rows[cell + 1]}, a step that the model's float32 input cannot take; shift and scale that input"
        )
    return axis


def _refuse_hole(table: Table, firsts: Sequence[Array], keys: Array) -> NoReturn:
    """Names a row on the emptiest grid line, which is the one at fault if a coordinate was mistyped."""
    counts = [np.bincount(column) for column in keys.T]
    axis = int(np.argmin([count.min() * len(count) for count in counts]))
    line = int(np.argmin(counts[axis]))
    present = keys[keys[:, axis] == line]
    # The line's points are in order, so the first that is not where counting puts it is missing.
    expected, rest = np.full((len(present) + 1, len(counts)), line), np.arange(len(present) + 1)
    for other in reversed(range(len(counts))):
        if other != axis:
            rest, expected[:, other] = np.divmod(rest, len(counts[other]))
    missing = expected[np.argmin(np.append((expected[:-1] == present).all(axis=1), False))]
    places = [f"{name} = {table.x[firsts[i][missing[i]], i]:.12g}" for i, name in enumerate(table.inputs)]
    raise DataError(
        f"the grid has a hole: row {table.rows[firsts[axis][line]]} has {places[axis]}, but no row has "
        f"{', '.join(places)}; every combination of the inputs is needed, so interpolate scattered samples onto a "
        f"grid, name the other outputs with --outputs, or {MATRIX_REMEDY}"
    )
