"""Plans and inserts the fewest standard nodes that bring a tensor from one layout into another.

The nodes work for every value of the dynamic sizes, 0 included.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, add_constant, insert_node
from mamdeploy.recognize.layouts import Axis, Layout, Run, merged, regrouped, runs_of, shape_of
from mamdeploy.recognize.shapes import Shapes
from mamdeploy.recognize.sizes import Shape, Size, constant_target, quotient


@dataclass(frozen=True)
class Reshape:
    before: Shape
    after: Shape


@dataclass(frozen=True)
class Transpose:
    order: tuple[int, ...]


def plan(runs: Axis, shape: Shape, wanted: Layout) -> list[Reshape | Transpose] | None:
    """The steps to `wanted` for a tensor of `shape` whose elements come in the order of `runs`."""
    goal = shape_of(wanted)
    if merged(runs) == merged(runs_of(wanted)):
        return _reshape(shape, goal)
    have = _cut(merged(runs), runs_of(wanted))
    want = _cut(merged(runs_of(wanted)), have)
    have = _cut(have, want)
    if set(have) != set(want):
        return None
    # Runs that are neighbours on both sides can move as one axis.
    blocks: list[Axis] = []
    for run in have:
        if blocks and want.index(blocks[-1][-1]) + 1 == want.index(run):
            blocks[-1] += (run,)
        else:
            blocks.append((run,))
    plans = [
        steps
        for layout in (regrouped(runs, shape), _reordered(wanted, have), tuple(blocks))
        if layout is not None
        and merged(runs_of(layout)) == merged(runs)
        and (steps := _through(layout, shape, wanted)) is not None
    ]
    return min(plans, key=len, default=None)


def _reshape(before: Shape, after: Shape) -> list[Reshape | Transpose]:
    return [] if before == after else [Reshape(before, after)]


def _cut(runs: Sequence[Run], others: Sequence[Run]) -> list[Run]:
    """`runs`, split wherever one of `others` begins."""
    result = list(runs)
    for other in others:
        for place, run in enumerate(result):
            inner = quotient(other.stride, run.stride) if run.index == other.index else None
            outer = None if inner is None else quotient(run.size, inner)
            if inner is not None and outer is not None and 1 not in (inner, outer):
                result[place : place + 1] = (
                    Run(run.index, outer, other.stride),
                    Run(run.index, inner, run.stride),
                )
                break
    return result


def _places(layout: Layout, order: Sequence[Run]) -> list[int]:
    """The axes sorted by where their first run comes in `order`; those of size 1 stay where they are."""
    fine = _cut(order, runs_of(layout))

    def position(axis: int) -> int:
        first = _cut(layout[axis], fine)[0]
        return fine.index(first) if first in fine else 0

    moving = iter(sorted((axis for axis in range(len(layout)) if layout[axis]), key=position))
    return [next(moving) if runs else axis for axis, runs in enumerate(layout)]


def _reordered(layout: Layout, order: Sequence[Run]) -> Layout:
    return tuple(layout[axis] for axis in _places(layout, order))


def _through(layout: Layout, shape: Shape, wanted: Layout) -> list[Reshape | Transpose] | None:
    """Reshape to `layout`, transpose, and reshape again, if whole axes of `layout` can make `wanted`."""
    order = _places(layout, runs_of(wanted))
    moved = tuple(layout[axis] for axis in order)
    if merged(runs_of(moved)) != merged(runs_of(wanted)):
        return None
    if len(layout) == len(wanted) and set(layout) == set(wanted):
        units = iter(axis for axis, runs in enumerate(layout) if not runs)
        order, moved = [layout.index(runs) if runs else next(units) for runs in wanted], wanted
    first, last = _reshape(shape, shape_of(layout)), _reshape(shape_of(moved), shape_of(wanted))
    return [*first, Transpose(tuple(order)), *last]


class Inserter:
    """Puts nodes just before `anchor`, and their constants in the main graph."""

    def __init__(self, graph: ir.Graph, anchor: ir.Node, shapes: Shapes, prefix: str) -> None:
        self._graph, self._anchor, self._shapes, self._prefix = graph, anchor, shapes, prefix

    def node(self, op: str, *inputs: ir.Value | Array | Sequence[int], **attributes: Any) -> ir.Value:
        values = [value if isinstance(value, ir.Value) else self._constant(op, value) for value in inputs]
        return insert_node(self._anchor, op, values, attributes)

    def apply(self, value: ir.Value, steps: Sequence[Reshape | Transpose]) -> ir.Value:
        for step in steps:
            if isinstance(step, Transpose):
                value = self.node("Transpose", value, perm=list(step.order))
            else:
                value = self._reshape(value, step.before, step.after)
        return value

    def _constant(self, op: str, value: Array | Sequence[int]) -> ir.Value:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        return add_constant(self._graph, f"{self._prefix}.{op.lower()}", array)

    def _reshape(self, value: ir.Value, before: Shape, after: Shape) -> ir.Value:
        if axes := _extra_units(before, after):
            return self.node("Squeeze", value, axes)
        if axes := _extra_units(after, before):
            return self.node("Unsqueeze", value, axes)
        if (target := constant_target(before, after)) is not None:
            return self.node("Reshape", value, target)
        sizes = self.node("Concat", *map(self._measure, after), axis=0)
        return self.node("Reshape", value, sizes, allowzero=1)

    def _measure(self, size: Size) -> ir.Value | list[int]:
        if isinstance(size, int):
            return [size]
        origins = [self._shapes.origins[symbol] for symbol in size.symbols]
        result, *others = [self.node("Shape", value, start=axis, end=axis + 1) for value, axis in origins]
        for other in others:
            result = self.node("Mul", result, other)
        return result if size.factor == 1 else self.node("Mul", result, [size.factor])


def _extra_units(longer: Shape, shorter: Shape) -> list[int]:
    """The axes of size 1 whose removal turns `longer` into `shorter`, if there are such."""
    left, extra = list(shorter), []
    for axis, size in enumerate(longer):
        if left[:1] == [size]:
            left.pop(0)
        elif size == 1:
            extra.append(axis)
        else:
            return []
    return [] if left else extra
