"""Numbers from a text table, as spreadsheets and scripts save it."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mamdeploy.errors import DataError, UsageError
from mamdeploy.graph import Array

MOST_BYTES = 200_000_000

# Its number in the spreadsheet, and its cells.
_Row = tuple[int, list[str]]

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_REMARKS = re.compile(r"(comment|description|note|remark)s?", re.IGNORECASE)
_SAMPLED_LINES = 200
# The spaces and apostrophes that group thousands.
_SPACERS = " \u00a0\u202f'\u2019"
_DIGITS = {
    mark: re.compile(
        rf"[-+\u2212]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{_SPACERS}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:[eE][-+\u2212]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_AS_PYTHON = {
    mark: str.maketrans({mark: ".", "\u2212": "-", **dict.fromkeys(other + _SPACERS)}) for mark, other in (".,", ",.")
}


def read_spreadsheet(path: Path, decimal: str | None = None) -> tuple[list[str], Array, Array]:
    """The columns' names, the cells `[rows, columns]`, and each row's number."""
    if decimal not in (None, *_DIGITS):
        raise UsageError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    text = _text(path)
    delimiter = _delimiter(text)
    header, rows = _header_and_body(_rows(text, delimiter), path)
    names, rows = _columns(header, rows)
    distinct = dict.fromkeys(cell for _, cells in rows for cell in cells)
    mark = decimal or _decimal_mark(rows, list(distinct), delimiter)
    values = {cell: _value(cell, mark) for cell in distinct}
    for number, cells in rows if None in values.values() else ():
        for name, cell in zip(names, cells, strict=True):
            if values[cell] is None:
                kind = f"a number with {mark!r} as its decimal mark" if _is_value(cell) else "a number, true or false"
                raise DataError(f"row {number} holds {_shown(cell)} for {name!r}, which must be {kind}")
    array = np.array([values[cell] for _, cells in rows for cell in cells]).reshape(len(rows), -1)
    numbers = np.array([number for number, _ in rows])
    # The unnamed first column of a saved data frame only numbers its rows.
    if header[:1] == [""] and names[0] == "column1" and len(names) > 2 and (np.diff(np.sort(array[:, 0])) == 1).all():
        return names[1:], array[:, 1:], numbers
    return names, array, numbers


def _text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        raise DataError(f"cannot read {path}: it is not UTF-8 text; save it as CSV UTF-8") from error
    if len(text) > MOST_BYTES:
        raise DataError(f"cannot read {path}: it has over {MOST_BYTES:,} characters; save it as .npz")
    return text


def _delimiter(text: str) -> str:
    """The one that leaves most values. Commas come after the others, since a decimal comma would split too."""
    lines = list(itertools.islice((line for line in io.StringIO(text) if line.strip()), _SAMPLED_LINES))

    def rows_of_values(delimiter: str) -> int:
        rows = (line.replace('"', "").split(delimiter) for line in lines)
        return sum(sum(_is_value(cell.strip()) for cell in cells) > 1 for cells in rows)

    counts = {delimiter: rows_of_values(delimiter) for delimiter in "\t;|, "}
    most = max(counts.values())
    return next(d for d, count in counts.items() if 2 * count > most) if most else max(",;\t", key=text.count)


def _rows(text: str, delimiter: str) -> list[_Row]:
    """Those that are not blank."""
    # A spreadsheet takes a first line of `sep=;` as an instruction, and does not count it.
    rows, number = [], -text.lower().startswith("sep=")
    try:
        for cells in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True):
            number += 1
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((number, cells))
    except csv.Error as error:
        raise DataError(f"row {number + 1} cannot be read: {error}") from error
    return rows


def _header_and_body(rows: Sequence[_Row], path: Path) -> tuple[list[str], Sequence[_Row]]:
    """Titles are skipped. A row that may be data never is, so that a typing error in the first one is reported."""
    width = Counter(_filled(cells) for _, cells in rows[::-1]).most_common(1)[0][0] if rows else 0
    header: list[str] = []
    for index, (_, cells) in enumerate(rows):
        values, filled = sum(map(_is_value, cells)), _filled(cells)
        if not values and filled >= max(width - 1, 2):
            # The first of several is the names, and the next their units.
            header = cells if filled > _filled(header) else header
        elif values and (header or values == filled > 1 or values > 1 or filled >= width):
            return header, rows[index:]
    example = f"; row {rows[-1][0]} holds {_shown(', '.join(rows[-1][1]))}" if rows else ""
    raise DataError(f"{path} has no rows of numbers, or of true and false{example}")


def _columns(header: Sequence[str], rows: Sequence[_Row]) -> tuple[list[str], list[_Row]]:
    """Without the empty columns and those of remarks, and with rows of one length."""
    counts = Counter(index for _, cells in rows for index, cell in enumerate(cells) if cell)
    if header and header[0] == "#" and len(header) > max(counts) + 1:
        header = header[1:]
    named = {index: name for index, cell in enumerate(header) if (name := cell.removeprefix("# "))}
    kept = sorted({*named, *(index for index, count in counts.items() if 2 * count >= len(rows))})
    for stray in counts.keys() - kept:
        number, cells = next(row for row in rows if row[1][stray : stray + 1] not in ([], [""]))
        raise DataError(f"row {number} has a cell that the others lack, {_shown(cells[stray])} in column {stray + 1}")
    if header and kept[-1] >= len(header):
        raise DataError(
            f"row {rows[0][0]} has more cells than the header; if its commas are decimal marks, separate the cells "
            "by semicolons"
        )
    # Any other column of text is an error: it may be an input or the output, in words that we do not know.
    for index in [index for index, name in named.items() if _REMARKS.fullmatch(name)]:
        if not any(index < len(cells) and _is_value(cells[index]) for _, cells in rows):
            kept.remove(index)
    names = [named.get(index, f"column{place}") for place, index in enumerate(kept, 1)]
    return names, [(number, [cells[i] if i < len(cells) else "" for i in kept]) for number, cells in rows]


def _decimal_mark(rows: Sequence[_Row], cells: Sequence[str], delimiter: str) -> str:
    """That of the first cell that can be read in only one way, such as 0,5. Failing that, the delimiter's usual one."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    for cell in marked:
        if len(marks := [mark for mark, digits in _DIGITS.items() if digits.fullmatch(cell)]) == 1:
            return marks[0]
    usual, other = ",." if delimiter == ";" else ".,"
    if doubtful := next((cell for cell in marked if other in cell and _is_value(cell)), None):
        number = next(number for number, row in rows if doubtful in row)
        raise DataError(
            f"row {number} holds {doubtful!r}, where {other!r} may mark decimals or thousands; "
            "give the decimal mark with --decimal"
        )
    return usual


def _value(cell: str, mark: str) -> float | None:
    return float(cell.translate(_AS_PYTHON[mark])) if _DIGITS[mark].fullmatch(cell) else _WORDS.get(cell.lower())


def _is_value(cell: str) -> bool:
    return any(_value(cell, mark) is not None for mark in _DIGITS)


def _filled(cells: Sequence[str]) -> int:
    return len(cells) - cells.count("")


def _shown(cell: str) -> str:
    return repr(cell[:40]) if cell else "nothing"
