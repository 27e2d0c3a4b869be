"""Sizes of axes that may be known only at run time, such as `3·batch·tokens`. Only products are modelled."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Dynamic:
    """A positive factor times one or more unknown sizes, which are numbered and sorted."""

    factor: int
    symbols: tuple[int, ...]


Size: TypeAlias = int | Dynamic
Shape: TypeAlias = tuple[Size, ...]


def _parts(size: Size) -> tuple[int, tuple[int, ...]]:
    return (size.factor, size.symbols) if isinstance(size, Dynamic) else (size, ())


def _size(factor: int, symbols: Iterable[int]) -> Size:
    ordered = tuple(sorted(symbols))
    return Dynamic(factor, ordered) if ordered and factor else factor


def product(sizes: Iterable[Size]) -> Size:
    parts = [_parts(size) for size in sizes]
    return _size(math.prod(factor for factor, _ in parts), (s for _, symbols in parts for s in symbols))


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """None unless the division is exact whatever the unknown sizes are."""
    (factor, symbols), (other_factor, other_symbols) = _parts(dividend), _parts(divisor)
    if other_factor <= 0 or factor % other_factor:
        return None
    left = list(symbols)
    for symbol in other_symbols:
        if symbol not in left:
            return None
        left.remove(symbol)
    return _size(factor // other_factor, left)


def static(sizes: Iterable[Size | None]) -> tuple[int, ...] | None:
    """The sizes, if all of them are known."""
    given = tuple(sizes)
    known = tuple(size for size in given if isinstance(size, int))
    return known if len(known) == len(given) else None


def constant_target(before: Shape, after: Shape) -> list[int] | None:
    """A constant for Reshape from `before` to `after`; never 0 with -1, which fails on an empty batch."""
    dynamic = [axis for axis, size in enumerate(after) if not isinstance(size, int)]
    copies = all(after[axis : axis + 1] == before[axis : axis + 1] for axis in dynamic)
    if 0 in after or product(before) != product(after) or (len(dynamic) > 1 and not copies):
        return None
    return [size if isinstance(size, int) else 0 if copies else -1 for size in after]
