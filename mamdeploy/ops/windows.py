"""The sliding windows of convolutions and pools, on channels-last images."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mamdeploy.graph import Array, Dim

# The kernels' limits, as in custom_ops/kernels/window.h.
_LARGEST_SIZE = 1 << 16
_MOST_GROWTH = 16


@dataclass(frozen=True)
class Window:
    """The default reads each pixel once, which for a pool means no pooling."""

    shape: tuple[int, ...] = (1, 1)
    strides: tuple[int, ...] = (1, 1)
    # Top, left, bottom, right.
    pads: tuple[int, ...] = (0, 0, 0, 0)
    dilations: tuple[int, ...] = (1, 1)

    @classmethod
    def of_conv(cls, attributes: Mapping[str, Any]) -> Window:
        return cls(*(tuple(attributes[name]) for name in ("kernel_shape", "strides", "pads", "dilations")))

    @classmethod
    def of_pool(cls, attributes: Mapping[str, Any]) -> Window:
        return cls(*(tuple(attributes[name]) for name in ("pool_shape", "pool_strides", "pool_pads")))

    def conv_attributes(self) -> dict[str, Any]:
        return dict(kernel_shape=self.shape, strides=self.strides, dilations=self.dilations, pads=self.pads)

    def pool_attributes(self) -> dict[str, Any]:
        return dict(pool_shape=self.shape, pool_strides=self.strides, pool_pads=self.pads)

    def fault(self, *, pool: bool) -> str | None:
        """Why no node can have this window, if so."""
        sizes, kind = (*self.shape, *self.strides, *self.dilations), "pool" if pool else "kernel"
        if min(sizes) < 1 or min(self.pads) < 0 or max(*sizes, *self.pads) > _LARGEST_SIZE:
            return f"its {kind}'s sizes and steps must be from 1, and its pads from 0, up to {_LARGEST_SIZE:,}"
        if pool and any(pad >= size for pad, size in zip(self.pads, self.shape * 2, strict=True)):
            return "each pad of its pool must be less than the pool's size"
        return None

    def misfit(self, sizes: Sequence[Dim], *, pool: bool) -> str | None:
        """Why this window cannot slide over an image of this height and width, if so."""
        counts = (self.output_size(axis, size) for axis, size in enumerate(sizes))
        if any(count is not None and count < 1 for count in counts):
            return f"its {'pool' if pool else 'kernel'} is larger than the padded image"
        known = [size for size in sizes if isinstance(size, int)]
        if len(known) == 2 and self.overpads(known):
            return f"the pads of its {'pool' if pool else 'kernel'} are too large for the image"
        return None

    def overpads(self, sizes: Sequence[int]) -> bool:
        """Whether the kernels refuse to pad an image of this height and width so much."""
        (height, width), (top, left, bottom, right) = sizes, self.pads
        return (top + height + bottom) * (left + width + right) > _MOST_GROWTH * height * width + _LARGEST_SIZE

    def reach(self, axis: int) -> int:
        return (self.shape[axis] - 1) * self.dilations[axis] + 1

    def output_size(self, axis: int, size: Dim) -> int | None:
        """Under 1 if the window does not fit."""
        if not isinstance(size, int):
            return None
        return (size + self.pads[axis] + self.pads[axis + 2] - self.reach(axis)) // self.strides[axis] + 1

    def taps(self, image: Array, fill: float) -> Iterator[Array]:
        """For each place in the window, row by row, the pixel that every output sees there."""
        top, left, bottom, right = self.pads
        padded = np.pad(image, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=fill)
        height, width = (self.output_size(axis, image.shape[axis + 1]) for axis in (0, 1))
        for row, column in itertools.product(*map(range, self.shape)):
            shifted = padded[:, row * self.dilations[0] :, column * self.dilations[1] :]
            yield shifted[:, :: self.strides[0], :: self.strides[1]][:, :height, :width]

    def convolve(self, image: Array, filters: Array, fill: float) -> Array:
        """`filters` is `[place in the window, group, channel, neuron]`."""
        _, groups, depth, neurons = filters.shape
        sums: Any = 0
        for tap, weights in zip(self.taps(image, fill), filters, strict=True):
            sums = sums + tap.reshape(-1, groups, depth).swapaxes(0, 1) @ weights
        return np.asarray(sums.swapaxes(0, 1).reshape(*tap.shape[:3], groups * neurons))
