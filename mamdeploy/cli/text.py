"""Reports and numbers as text."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mamdeploy.api.exporting import ExportReport
    from mamdeploy.runtime.compare import Comparison

CHANGE_HEADERS = ("", "Before", "After", "Change")


def plain(text: str) -> str:
    """Names come from model files, so their control characters are spelled out rather than sent to the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def written_path(report: ExportReport) -> str:
    """C is a folder, even if it is named `model.c`."""
    return report.output.removesuffix(os.sep) + os.sep if report.c else report.output


def to_json(report: object) -> str:
    return json.dumps(_jsonable(report), indent=2)


def _jsonable(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {field.name: _jsonable(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return {"dtype": str(value.dtype), "shape": list(value.shape)}
    return value


def size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB"))


def duration(microseconds: float) -> str:
    return _scaled(microseconds, ("µs", "ms", "s"))


def _scaled(amount: float, units: tuple[str, ...]) -> str:
    step = 0
    while amount >= 999.5 and step + 1 < len(units):
        amount, step = amount / 1000, step + 1
    return f"{amount:.3g} {units[step]}" if amount < 999.5 else f"{amount:,.0f} {units[step]}"


def change_row(
    label: str,
    before: float,
    after: float,
    as_text: Callable[[float], str],
    less: str = "smaller",
    more: str = "larger",
) -> list[str]:
    return [label, as_text(before), as_text(after), _change(before, after, less, more)]


def accuracy_rows(check: Comparison) -> list[list[str]]:
    """One, or none if no labels measured it."""
    before, after = check.reference_accuracy, check.accuracy
    if before is None or after is None:
        return []
    return [["Accuracy", f"{before:.2f}%", f"{after:.2f}%", f"{after - before:+.2f} points"]]


def _change(before: float, after: float, less: str, more: str) -> str:
    """How `after` compares, as in "3.1x faster"."""
    if before <= 0 or after <= 0 or abs(after / before - 1) < 0.05:
        return "the same"
    return f"{before / after:,.1f}x {less}" if after < before else f"{after / before:,.1f}x {more}"
