"""A value of the graph as a rearrangement of a tensor, so that reshapes and transposes cost nothing until read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.writers.plan.steps import Tensor


@dataclass(frozen=True)
class View:
    """`tensor.reshape(sizes).transpose(order).reshape(shape)`, where no size is 1."""

    tensor: Tensor
    sizes: tuple[int, ...]
    order: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor, shape: Sequence[int] | None = None, axes: Sequence[int] | None = None) -> View:
        """A value of `shape`, whose `axes` lie in the tensor from the outermost to the innermost."""
        shape = tuple(tensor.shape if shape is None else shape)
        long = [axis for axis in (range(len(shape)) if axes is None else axes) if shape[axis] != 1]
        return cls(tensor, tuple(shape[axis] for axis in long), inverse(long), shape)

    @property
    def is_plain(self) -> bool:
        return self.order == tuple(range(len(self.order)))

    def axes(self) -> tuple[int, ...] | None:
        """The value's axes as they lie in the tensor, unless a reshape has mixed them."""
        if self.is_plain:
            return tuple(range(len(self.shape)))
        long = [axis for axis, size in enumerate(self.shape) if size != 1]
        if [self.shape[axis] for axis in long] != [self.sizes[axis] for axis in self.order]:
            return None
        return (*(axis for axis, size in enumerate(self.shape) if size == 1), *(long[i] for i in inverse(self.order)))

    def reshaped(self, shape: Sequence[int]) -> View:
        return replace(self, shape=tuple(shape))

    def positions(self) -> Array:
        """For each element of the tensor, its place in the value."""
        places = np.arange(self.tensor.size).reshape([self.sizes[axis] for axis in self.order])
        return places.transpose(inverse(self.order)).ravel()

    def transposition(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """`sizes` and `order`, with axes that stay neighbours merged."""
        runs: list[list[int]] = []
        for axis in self.order:
            if runs and runs[-1][-1] + 1 == axis:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        stored = sorted(runs)
        return tuple(math.prod(self.sizes[axis] for axis in run) for run in stored), tuple(map(stored.index, runs))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))
