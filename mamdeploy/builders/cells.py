"""What one cell of a text table holds."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
LETTERS = {"t": 1.0, "f": 0.0}
# Typesetting and word processors put these for a minus.
DASHES = "\u2212\u2010\u2011\u2012\u2013\u2014\uff0d"
DONT_CARES = dict.fromkeys(["", "x", "-", *DASHES], math.nan)
MARKS = (".", ",")

# The spaces and apostrophes that group thousands.
_SPACERS = " \u00a0\u202f'\u2019"
_DIGITS = {
    mark: re.compile(
        rf"[-+{DASHES}]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{_SPACERS}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:[eE][-+{DASHES}]?[0-9]+)?"
    )
    for mark, other in (MARKS, MARKS[::-1])
}
_AS_PYTHON = {
    mark: str.maketrans({mark: ".", **dict.fromkeys(DASHES, "-"), **dict.fromkeys(other + _SPACERS)})
    for mark, other in (MARKS, MARKS[::-1])
}


def value(cell: str, mark: str, words: Mapping[str, float]) -> float | None:
    return float(cell.translate(_AS_PYTHON[mark])) if _DIGITS[mark].fullmatch(cell) else words.get(cell.lower())


def marks_of(cell: str) -> list[str]:
    """The decimal marks with which it is a number."""
    return [mark for mark, digits in _DIGITS.items() if digits.fullmatch(cell)]


def is_value(cell: str) -> bool:
    return bool(marks_of(cell)) or cell.lower() in WORDS


def shown(cell: str) -> str:
    return repr(cell[:40]) if cell.strip() else "nothing"
