"""Encodings of the steps that only move values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from mamdeploy.targets import Target
from mamdeploy.writers.c.calls import Call
from mamdeploy.writers.plan.steps import Cast, Concatenate, Recenter, Reshape, Slice, Step, Transpose

_WORD = 4


def encodings(step: Step, target: Target) -> list[Call]:
    match step:
        case Reshape():
            return [_strided(step, [(step.y.size, 1)])]
        case Transpose():
            return [_strided(step, [(step.x.shape[axis], math.prod(step.x.shape[axis + 1 :])) for axis in step.order])]
        case Slice():
            (outer, count, inner), taken = step.x.shape, step.y.shape[1]
            axes = [(outer, count * inner), (taken, step.stride * inner), (inner, 1)]
            return [_strided(step, axes, step.start * inner)]
        case Cast() if (step.x.dtype, step.y.dtype) == ("int64", "int32"):
            # The low words, since every target is little-endian.
            return [_strided(step, [(step.y.size, 2)])]
        case Concatenate():
            rows, (a, b) = step.y.shape[0], (x.shape[1] * np.dtype(x.dtype).itemsize for x in step.inputs)
            units = (a + b) // (1 if a % _WORD or b % _WORD else _WORD)
            return [Call("join_rows", dict(rows=rows, x_bytes=a, other_bytes=b), 15 + rows * (20 + 4 * units))]
        case Recenter():
            return [Call("recenter_bytes", dict(size=step.y.size), 15 + step.y.size * 5 // _WORD, in_place=True)]
    return []


def merged_axes(axes: Iterable[Sequence[int]]) -> list[tuple[int, ...]]:
    """Axes as `(size, *strides)`, slowest first, without those of size 1, and joined where every stride allows."""
    merged: list[tuple[int, ...]] = []
    for size, *strides in axes:
        if merged and merged[-1][1:] == tuple(size * stride for stride in strides):
            merged[-1] = merged[-1][0] * size, *strides
        elif size != 1:
            merged.append((size, *strides))
    return merged


def _strided(step: Step, axes: list[tuple[int, int]], start: int = 0) -> Call:
    """`axes` are the sizes of `y`, and their strides in `x`. These and `start` count values of `y`'s type."""
    width = np.dtype(step.y.dtype).itemsize
    *outer, (run, stride) = merged_axes([*((size, stride * width) for size, stride in axes), (width, 1)]) or [(1, 1)]
    words = stride == 1 and not any(count % _WORD for count in (start * width, run, *(axis[1] for axis in outer)))
    unit = _WORD if words else 1
    units = merged_axes([*((size, gap // unit) for size, gap in outer), (run // unit, stride)]) or [(1, 1)]
    shape, strides = zip(*reversed(units), strict=True)
    parameters = dict(start=start * width // unit, shape=shape, strides=strides, rank=len(shape), words=int(words))
    return Call("strided_copy", parameters, 25 + math.prod(shape[1:]) * (6 + 3 * shape[0]))  # type: ignore[arg-type]
