"""The rows above a text table's data: titles, the header, units, or an axis across the top.

A row that may be data is never taken for one of these, so that a fault in it is reported.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from typing import TypeAlias

from mamdeploy.builders.cells import DONT_CARES, is_value, marks_of, shown
from mamdeploy.errors import DataError

# Its number in the spreadsheet, and its cells.
Row: TypeAlias = tuple[int, list[str]]

MATRIX_REMEDY = "give one row for each point, or, for a matrix, name its axes in the corner cell as ROWS\\COLUMNS"

# A digit that is not part of a unit, as it is in m3, s-1, m^2 and 1/min.
_FIGURE = re.compile(r"(?<![\w^])(?<![a-z^][-\u2212])(?!1/[^\W\d])\d", re.IGNORECASE)
_LEADING_FIGURE = re.compile(r"\W*\d(?!/)")
# As under the header in Markdown.
_RULE = re.compile(r"[-=:+]*")


def split_heading(
    rows: Sequence[Row], words: Mapping[str, float], names: Collection[str], has_units: bool
) -> tuple[list[str], Sequence[Row], list[Row]]:
    """The header, the data, and the rows that are skipped. `names` are in the header, in lower case."""
    width = Counter(_filled(cells) for _, cells in rows[::-1]).most_common(1)[0][0] if rows else 0
    is_spelled = bool(rows) and any(cell.lower() in words.keys() - DONT_CARES for cell in rows[-1][1])
    header: list[str] = []
    place = 0
    for index, (number, cells) in enumerate(rows):
        if _RULE.fullmatch("".join(cells)):
            continue
        filled, values = _filled(cells), sum(map(is_value, cells))
        if _may_be_data(cells, words, is_spelled):
            is_whole = all(is_value(cell) or cell.lower() in words for cell in cells)
            is_title = filled < width and values < 2 and (values or filled == 1) and not is_whole
            is_data = bool(header) or not is_title
        elif filled <= _filled(header) and any(map(_FIGURE.search, cells)):
            is_data = True
        else:
            is_asked = any(cell.casefold() in names for cell in cells if cell not in header)
            is_apart = has_units and number > place + 1 and filled == _filled(header)
            if filled >= max(width - 1, 2) and (filled > _filled(header) or is_asked or is_apart):
                header, place = cells, number
            is_data = bool(header) and number != place and not has_units
        if is_data:
            first = index if header else _first_of_values(rows[:index])
            return header, rows[first:], [row for row in rows[:first] if row[0] != place]
    return header, [], []


def unpivoted(rows: Sequence[Row]) -> tuple[list[str], Sequence[Row]] | None:
    """A matrix, whose first row and column are its axes, as a header and a row for each point."""
    number, top = rows[0]
    left = next(index for index, cell in enumerate(rows[-1][1]) if cell)
    corner, *axis = top[left:] or [""]
    if marks_of(corner) or _filled(axis) < 2 or not all(marks_of(cell) for cell in axis if cell):
        return None
    if len(names := [name.strip() for name in corner.split("\\")]) != 2 or any(any(x[:left]) for _, x in rows):
        raise DataError(f"row {number} holds {shown(corner)} and then numbers; {MATRIX_REMEDY}")
    points = [
        (number, [*cells[left : left + 1], *pair])
        for number, cells in rows[1:]
        for pair in zip_longest(axis, cells[left + 1 :], fillvalue="")
        if any(pair)
    ]
    return [*names, "value"], points


def _first_of_values(titles: Sequence[Row]) -> int:
    """With no header below it, a lone number among blanks is data with a gap."""
    of_values = (index for index, (_, cells) in enumerate(titles) if all(map(is_value, filter(None, cells))))
    return next(of_values, len(titles))


def _may_be_data(cells: Sequence[str], words: Mapping[str, float], is_spelled: bool) -> bool:
    """A column may be named NO, F or x, so such words count only alone, or where the data `is_spelled`."""
    filled = [cell.lower() for cell in cells if cell]
    known, dont_cares = (sum(cell in words and (cell in DONT_CARES) == kind for cell in filled) for kind in (0, 1))
    if any(map(marks_of, filled)) or _LEADING_FIGURE.match(filled[0]):
        return True
    return known + dont_cares == len(filled) or filled.count("x") > 1 or (is_spelled and 2 * known >= len(filled))


def _filled(cells: Sequence[str]) -> int:
    return len(cells) - cells.count("")
