"""Says which index runs along each axis of a tensor, and follows it through ops that only move elements.

Like a NumPy view, an axis is described by sizes and strides, so splitting, merging and transposing axes are
all exact. A reshape that cuts across two unrelated indices has no such description, and gives None.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import onnx_ir as ir

from mamdeploy.ops.int8_reading import RESHAPES
from mamdeploy.recognize.editing import integer, operands, standard_op
from mamdeploy.recognize.sizes import Shape, Size, product, quotient


class Index(enum.Enum):
    ELEMENT = enum.auto()  # of the flattened tensor that is being viewed
    COPY = enum.auto()  # nothing changes along it
    SAMPLE = enum.auto()
    NEURON = enum.auto()
    FEATURE = enum.auto()  # an input of the layer
    CHUNK = enum.auto()  # a group of features with its own max and min


@dataclass(frozen=True)
class Run:
    """`size` steps of `stride` in one index."""

    index: Index
    size: Size
    stride: Size = 1


# Runs from the outermost to the innermost. An axis of size 1 has none.
Axis: TypeAlias = tuple[Run, ...]
Layout: TypeAlias = tuple[Axis, ...]

REARRANGEMENTS = (*RESHAPES, "Transpose", "Gather")


def extent(runs: Iterable[Run]) -> Size:
    return product(run.size for run in runs)


def shape_of(layout: Layout) -> Shape:
    return tuple(map(extent, layout))


def runs_of(layout: Iterable[Axis], index: Index | None = None) -> Axis:
    return tuple(run for axis in layout for run in axis if index in (None, run.index))


def padded(layout: Layout, rank: int) -> Layout:
    """With the leading axes that broadcasting adds."""
    return ((),) * (rank - len(layout)) + layout


def merged(runs: Iterable[Run]) -> Axis:
    """The same axis in the fewest runs, so that equal axes compare equal."""
    result: list[Run] = []
    for run in runs:
        if run.size == 1:
            continue
        if result and result[-1].index == run.index and result[-1].stride == product([run.size, run.stride]):
            run = replace(run, size=product([result.pop().size, run.size]))
        result.append(run)
    return tuple(result)


def regrouped(runs: Iterable[Run], shape: Shape) -> Layout | None:
    """The layout of the same elements in the same order, reshaped to `shape`."""
    left = list(merged(runs))
    layout: list[Axis] = []
    for size in reversed(shape):
        axis: Axis = ()
        while size != 1:
            if not left:
                return None
            run = left.pop()
            if (rest := quotient(size, run.size)) is not None:
                axis, size = (run, *axis), rest
            elif (outer := quotient(run.size, size)) is not None:
                left.append(Run(run.index, outer, product([run.stride, size])))
                axis, size = (replace(run, size=size), *axis), 1
            else:
                return None
        layout.append(axis)
    return None if left else tuple(reversed(layout))


def whole(shape: Shape) -> Layout:
    """That of a tensor as it lies. No size may be 0."""
    layout = regrouped([Run(Index.ELEMENT, product(shape))], shape)
    assert layout is not None
    return layout


def transpose_order(node: ir.Node, rank: int) -> Sequence[int] | None:
    order = node.attributes.get_ints("perm") or range(rank - 1, -1, -1)
    return order if sorted(order) == list(range(rank)) else None


def in_index_order(runs: Sequence[Run]) -> list[Run]:
    """Runs of one index from the largest stride down. Each stride is a multiple of the smaller ones."""

    def magnitude(run: Run) -> tuple[int, int]:
        stride = run.stride
        return (0, stride) if isinstance(stride, int) else (len(stride.symbols), stride.factor)

    return sorted(runs, key=magnitude, reverse=True)


def renumbered(runs: Sequence[Run], index: Index) -> dict[Run, Run]:
    """Each run's part in a new, gapless index that counts through `runs` in the order given."""
    return {run: Run(index, run.size, extent(runs[place + 1 :])) for place, run in enumerate(runs)}


def rearranged(layout: Layout, node: ir.Node, shape: Shape | None) -> Layout | None:
    """The layout of the output of `node`, which has `shape`, if the node only rearranges its first input."""
    op = standard_op(node)
    if shape is None or 0 in shape:
        return None
    if op == "Transpose":
        order = transpose_order(node, len(layout))
        return None if order is None else tuple(layout[axis] for axis in order)
    if op == "Gather":
        # Picking the only element of an axis, as in `topk(1).values[..., 0]`.
        axis = integer(node, "axis", 0)
        if not -len(layout) <= axis < len(layout) or layout[axis] or operands(node)[1].const_value is None:
            return None
    elif op not in RESHAPES:
        return None
    return regrouped(runs_of(layout), shape)
