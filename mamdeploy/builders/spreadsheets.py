"""Numbers from a text table, as spreadsheets and scripts save it."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mamdeploy.builders.cells import DONT_CARES, LETTERS, MARKS, WORDS, is_value, marks_of, shown, value
from mamdeploy.builders.headings import Row, split_heading, unpivoted
from mamdeploy.errors import DataError, UsageError
from mamdeploy.graph import Array

MOST_BYTES = 200_000_000

_REMARKS = re.compile(r"(comment|description|note|remark)s?", re.IGNORECASE)
_SAMPLED_LINES = 200
# Fills a row that ends early. No cell that was read is a space, so it differs from a blank one.
_MISSING = " "


class Sheet(NamedTuple):
    names: list[str]
    # `[rows, columns]`, and each row's number.
    cells: Array
    rows: Array
    # The text of titles and units, by row.
    skipped: dict[int, str]


def read_spreadsheet(path: Path, decimal: str | None, named: Collection[str], is_logic: bool) -> Sheet:
    """`named` are columns that the user asks for. With `is_logic`, a cell that does not matter is NaN."""
    if decimal not in (None, *MARKS):
        raise UsageError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    text = _text(path)
    delimiter = _delimiter(text, is_logic)
    lines = _rows(text, delimiter)
    words = WORDS | DONT_CARES if is_logic else WORDS
    # Otherwise T and F are the names of columns.
    if is_logic and lines and any(cell.lower() in LETTERS for cell in lines[-1][1]):
        words = words | LETTERS
    header, rows, skipped = split_heading(lines, words, named, has_units=not is_logic)
    if not (header or is_logic) and rows:
        header, rows = unpivoted(rows) or (header, rows)
    if not rows:
        example = f"; row {lines[-1][0]} holds {shown(', '.join(lines[-1][1]))}" if lines else ""
        raise DataError(f"{path} has no rows of numbers, or of true and false{example}")
    names, rows = _columns(header, rows)
    distinct = dict.fromkeys(cell for _, cells in rows for cell in cells)
    mark = decimal or _decimal_mark(rows, list(distinct), delimiter, is_logic)
    values = {cell: value(cell, mark, words) for cell in distinct}
    for number, cells in rows if None in values.values() else ():
        for name, cell in zip(names, cells, strict=True):
            if values[cell] is None:
                usual = "0 or 1, true or false, or X if it does not matter" if is_logic else "a plain number"
                kind = f"a number with {mark!r} as its decimal mark" if is_value(cell) else usual
                raise DataError(f"row {number} holds {shown(cell)} for {name!r}, which must be {kind}")
    array = np.array([values[cell] for _, cells in rows for cell in cells]).reshape(len(rows), -1)
    first = int(_numbers_the_rows(header, names, array[:, 0]))
    texts = {number: ", ".join(filter(None, cells)) for number, cells in skipped}
    return Sheet(names[first:], array[:, first:], np.array([number for number, _ in rows]), texts)


def _numbers_the_rows(header: Sequence[str], names: Sequence[str], column: Array) -> bool:
    """As the unnamed first column of a saved data frame does, or one headed No."""
    is_unnamed = header[:1] == [""] and names[0] == "column1"
    is_count = names[0].lower() in ("no", "no.") and column[-1] == len(column) > 1
    return len(names) > 2 and (is_unnamed or is_count) and bool((np.diff(np.sort(column)) == 1).all())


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


def _delimiter(text: str, is_logic: bool) -> str:
    """The one that leaves most values. Commas come after the others, since a decimal comma would split too."""
    lines = list(itertools.islice((line for line in io.StringIO(text) if line.strip()), _SAMPLED_LINES))

    letters = {*LETTERS, "x", "-"} if is_logic else ()

    def rows_of_values(delimiter: str) -> int:
        rows = (map(str.strip, line.lower().replace('"', "").split(delimiter)) for line in lines)
        return sum(sum(is_value(cell) or cell in letters for cell in cells) > 1 for cells in rows)

    counts = {delimiter: rows_of_values(delimiter) for delimiter in "\t;|, "}
    most = max(counts.values())
    return next(d for d, count in counts.items() if 2 * count > most) if most else max(",;\t", key=text.count)


def _rows(text: str, delimiter: str) -> list[Row]:
    """Those that are not blank."""
    # A spreadsheet takes a first line of `sep=;` as an instruction, and does not count it.
    rows, number = [], -text.lower().startswith("sep=")
    # A space at the end of a line does not begin a blank cell.
    lines = (line.rstrip(" \n") + "\n" for line in io.StringIO(text))
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            number += 1
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((number, cells))
    except csv.Error as error:
        raise DataError(f"row {number + 1} cannot be read: {error}") from error
    return rows


def _columns(header: Sequence[str], rows: Sequence[Row]) -> tuple[list[str], list[Row]]:
    """Without the empty columns and those of remarks, and with rows of one length."""
    counts = Counter(index for _, cells in rows for index, cell in enumerate(cells) if cell)
    if header and header[0] == "#" and len(header) > max(counts) + 1:
        header = header[1:]
    named = {index: name for index, cell in enumerate(header) if (name := cell.removeprefix("# "))}
    kept = sorted({*named, *(index for index, count in counts.items() if 2 * count >= len(rows))})
    for stray in counts.keys() - kept:
        number, cells = next(row for row in rows if row[1][stray : stray + 1] not in ([], [""]))
        raise DataError(f"row {number} has a cell that the others lack, {shown(cells[stray])} in column {stray + 1}")
    if header and kept[-1] >= len(header):
        raise DataError(
            f"row {rows[0][0]} has more cells than the header; if its commas are decimal marks, separate the cells "
            "by semicolons"
        )
    # Any other column of text is an error: it may be an input or the output, in words that we do not know.
    for index in [index for index, name in named.items() if _REMARKS.fullmatch(name)]:
        if 2 * sum(index < len(cells) and is_value(cells[index]) for _, cells in rows) <= len(rows):
            kept.remove(index)
    names = [named.get(index, f"column{place}") for place, index in enumerate(kept, 1)]
    return names, [(number, [cells[i] if i < len(cells) else _MISSING for i in kept]) for number, cells in rows]


def _decimal_mark(rows: Sequence[Row], cells: Sequence[str], delimiter: str, is_logic: bool) -> str:
    """That of the first cell that can be read in only one way, such as 0,5. Between commas, a point is decimal."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    for cell in marked:
        if len(marks := marks_of(cell)) == 1:
            return marks[0]
    for cell in filter(marks_of, marked):
        mark = "," if "," in cell else "."
        if is_logic:
            return mark
        if (delimiter, mark) != (",", "."):
            number = next(number for number, row in rows if cell in row)
            raise DataError(
                f"row {number} holds {cell!r}, where {mark!r} may mark decimals or thousands; "
                "give the decimal mark with --decimal"
            )
    return "."
