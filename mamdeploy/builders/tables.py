"""A table of numbers from a text file, an `.npz` or arrays, and its split into inputs and outputs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from mamdeploy.builders.grids import product
from mamdeploy.builders.spreadsheets import read_spreadsheet
from mamdeploy.data import LABEL_NAMES, read_arrays
from mamdeploy.errors import DataError, UsageError
from mamdeploy.graph import Array, format_shape

TableSource: TypeAlias = str | os.PathLike[str] | Mapping[str, npt.ArrayLike] | npt.ArrayLike
# Names in any letter case, or numbers from 1.
Columns: TypeAlias = str | int | Sequence[str | int]

_MOST_CELLS = 50_000_000


@dataclass(frozen=True)
class Table:
    inputs: Sequence[str]
    outputs: Sequence[str]
    # float64 [rows, inputs] and [rows, outputs], each in the table's column order.
    x: Array
    y: Array
    # Each row's number: as a spreadsheet shows it, or from 1 in an array.
    rows: Array
    # The text of a file's titles and units, by row.
    skipped: Mapping[int, str]


def read_table(
    source: TableSource, outputs: Columns = (), decimal: str | None = None, *, is_logic: bool = False
) -> Table:
    """Without `outputs`, the last column is the output; among named arrays, the last array.

    With `is_logic`, a text file's cells that do not matter are NaN.
    """
    wanted = [outputs] if isinstance(outputs, str | int) else outputs
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() not in (".npz", ".npy"):
        named = {part.strip().casefold() for name in wanted for part in str(name).split(",")}
        names, cells, rows, skipped = read_spreadsheet(Path(source), decimal, named, is_logic)
        chosen, is_bad = [len(names) - 1], np.isinf(cells)
    else:
        names, cells, chosen = _from_arrays(source)
        rows, skipped, is_bad = np.arange(1, len(cells) + 1), {}, ~np.isfinite(cells)
    if is_bad.any():
        row, column = np.argwhere(is_bad)[0]
        raise DataError(f"row {rows[row]} holds {cells[row, column]} for {names[column]!r}, not a finite number")
    chosen = sorted({index for name in wanted for index in _find(name, names)}) or chosen
    others = [index for index in range(len(names)) if index not in chosen]
    if not others:
        raise DataError("the table needs a column for each input, beside those of its outputs")
    x, y = cells[:, others], cells[:, chosen]
    return Table([names[i] for i in others], [names[i] for i in chosen], x, y, rows, skipped)


def distinct_rows(table: Table, keys: Array) -> Array:
    """The first row with each of `keys` `[rows, inputs]`, by rising key. Rows with one key must agree."""
    order = np.lexsort(keys.T[::-1])
    is_repeat = (keys[order[1:]] == keys[order[:-1]]).all(axis=1)
    differs = is_repeat[:, None] & (table.y[order[1:]] != table.y[order[:-1]])
    if differs.any():
        place, column = np.argwhere(differs)[0]
        first, second = order[place : place + 2]
        raise DataError(
            f"row {table.rows[second]} contradicts row {table.rows[first]}: for the same inputs, "
            f"{table.outputs[column]!r} differs; correct or remove one"
        )
    return np.asarray(order[np.append(True, ~is_repeat)])


def _find(wanted: str | int, names: Sequence[str]) -> list[int]:
    text = str(wanted).strip()
    found = [index for index, name in enumerate(names) if name == text]
    found = found or [index for index, name in enumerate(names) if name.casefold() == text.casefold()]
    found = found or [index for index in range(len(names)) if str(index + 1) == text]
    if len(found) == 1:
        return found
    if not found and "," in text:
        return [index for part in text.split(",") for index in _find(part, names)]
    raise UsageError(
        f"{'several columns are' if found else 'no column is'} named {text!r}; the table has "
        f"{', '.join(map(repr, names))}, which also go by the numbers 1 to {len(names)}"
    )


def _from_arrays(source: TableSource) -> tuple[list[str], Array, list[int]]:
    """The columns' names, the cells, and the columns that are outputs by default."""
    stored = read_arrays(source) if isinstance(source, str | os.PathLike) else source
    named = stored if isinstance(stored, Mapping) else {"column": stored}
    arrays = {str(name): _numbers(str(name), array) for name, array in named.items()}
    if len(arrays) == 2 and (first := next(iter(arrays))) in LABEL_NAMES:
        arrays[first] = arrays.pop(first)
    blocks = _blocks(list(arrays.values())) if arrays else None
    if blocks is None:
        shapes = ", ".join(f"{name!r} is {format_shape(array.shape)}" for name, array in arrays.items())
        raise DataError(
            f"the arrays must have a row for each sample, or be the axes of a grid and then its values, but "
            f"{shapes or 'there are none'}"
        )
    names = [
        f"{name}{index + 1}" if block.shape[1] > 1 else name
        for name, block in zip(arrays, blocks, strict=True)
        for index in range(block.shape[1])
    ]
    count = blocks[-1].shape[1] if len(blocks) > 1 else 1
    return names, np.concatenate(blocks, axis=1, dtype=np.float64), list(range(len(names) - count, len(names)))


def _blocks(arrays: Sequence[Array]) -> list[Array] | None:
    """Each array as `[rows, columns]`, if together they are a table."""
    *inputs, last = arrays
    lengths = tuple(len(array) for array in inputs if array.ndim == 1)
    if len(lengths) == len(inputs) > 1 and last.shape[: len(lengths)] == lengths:
        if lengths[0] == lengths[1]:
            raise DataError(
                f"the first two arrays both have {lengths[0]} values, so it is not clear which runs along which axis "
                "of the last; for a grid, give every array in the shape of the values, as np.meshgrid makes them; "
                "for a row a sample, give the inputs as one array [rows, inputs]"
            )
        return [*product(inputs).T[:, :, None], last.reshape(np.prod(lengths), -1)]
    if 1 < last.ndim <= len(inputs) and all(array.shape == last.shape and _is_meshed(array) for array in inputs):
        return [array.reshape(-1, 1) for array in arrays]
    if all(array.ndim <= 2 and len(array) == len(last) for array in arrays):
        return [array.reshape(len(array), -1) for array in arrays]
    return None


def _is_meshed(array: Array) -> bool:
    """Whether it varies along only one axis, as what np.meshgrid gives does."""
    return sum(bool((array != array.take([0], axis)).any()) for axis in range(array.ndim)) <= 1


def _numbers(name: str, values: object) -> Array:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise DataError(f"the table must be made of arrays with rows of one length: {error}") from error
    if array.dtype.kind not in "biuf" or array.ndim == 0 or not 0 < array.size <= _MOST_CELLS:
        raise DataError(
            f"{name!r} must be an array of 1 to {_MOST_CELLS:,} real numbers, "
            f"not {array.dtype} of shape {format_shape(array.shape)}"
        )
    return array
