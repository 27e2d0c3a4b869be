"""The geometry of binary layers, as custom_ops/mcu/binary_walk.h takes it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops.windows import Window
from mamdeploy.targets import Target
from mamdeploy.writers.c.calls import Call, Field
from mamdeploy.writers.c.layer_costs import estimate
from mamdeploy.writers.plan.steps import BinaryConvolution, BinaryDense


def words_in(bits: int) -> int:
    return -(-bits // 32)


def words_of(bits: Array) -> Array:
    """The last axis as uint32, least significant first, with spare bits of 0."""
    padded = np.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % 32)])
    return np.ascontiguousarray(np.packbits(padded, axis=-1, bitorder="little")).view("<u4")


@dataclass(frozen=True)
class Slide:
    size: int
    outputs: int
    taps: int
    stride: int
    pad: int
    dilation: int

    def inside(self) -> Array:
        """`[outputs, taps]`: which are not padding."""
        pixels = np.arange(self.outputs)[:, None] * self.stride + np.arange(self.taps) * self.dilation - self.pad
        return np.asarray((pixels >= 0) & (pixels < self.size))


def slides(window: Window, sizes: Sequence[int]) -> list[Slide]:
    """Down and across."""
    numbers = window.shape, window.strides, window.pads, window.dilations
    return [
        Slide(size, window.output_size(axis, size) or 0, *(int(each[axis]) for each in numbers))
        for axis, size in enumerate(sizes)
    ]


def pool_fields(images: int, pool: Sequence[Slide]) -> dict[str, Field]:
    return {"images": images, "rows": asdict(pool[0]), "columns": asdict(pool[1])}


@dataclass(frozen=True)
class BinaryShape:
    step: BinaryConvolution
    window: Sequence[Slide]
    pool: Sequence[Slide]

    @classmethod
    def of(cls, step: BinaryDense | BinaryConvolution) -> BinaryShape:
        if isinstance(step, BinaryDense):
            x, y = (replace(tensor, shape=(tensor.shape[0], 1, 1, tensor.shape[1])) for tensor in (step.x, step.y))
            step = BinaryConvolution(step.name, x, y, step.signs, step.scale, step.offset, Window(), 1, 0, Window())
        window = slides(step.window, step.x.shape[1:3])
        return cls(step, window, slides(step.pool, [slide.outputs for slide in window]))

    @property
    def neurons(self) -> int:
        return int(self.step.signs.shape[0])

    @property
    def length(self) -> int:
        return int(self.step.signs.shape[1])

    @property
    def depth(self) -> int:
        return self.step.x.shape[3] // self.step.group

    @property
    def outputs(self) -> int:
        """Pixels."""
        return self.step.y.size // self.neurons

    @property
    def visits(self) -> int:
        """Pixels of the convolution, once for each pool window that holds them."""
        return self.step.x.shape[0] * math.prod(int(slide.inside().sum()) for slide in self.pool)

    @property
    def is_dense(self) -> bool:
        step = self.step
        return step.x.shape[1:3] == (1, 1) and step.group == 1 and step.window == step.pool == Window()

    @property
    def pads_with_zeros(self) -> bool:
        return self.step.pad_value == 0 and self.padded_share() > 0

    def padded_share(self) -> float:
        return 1 - math.prod(float(slide.inside().all(axis=1).mean()) for slide in self.window)

    def fields(self) -> dict[str, Field]:
        window: dict[str, Field] = {"rows": asdict(self.window[0]), "columns": asdict(self.window[1])}
        window |= {"channels": self.step.x.shape[3], "depth": self.depth, "length": self.length}
        return {
            "pool": pool_fields(self.step.x.shape[0], self.pool),
            "window": {**window, "pad_value": int(self.step.pad_value)},
        }

    def sign_call(self, name: str, layer: Mapping[str, Field], instructions: int, scratch: int, encoding: str) -> Call:
        """Of a kernel that `SIGN_KERNEL` defines."""
        rows: dict[str, Field] = {"rows": self.outputs, "length": self.length}
        kind, geometry = ("rows", rows) if self.is_dense else ("images", self.fields())
        fields: dict[str, Field] = {"geometry": geometry, "layer": layer}
        return Call(f"{name}_{kind}", fields, instructions, scratch, self.outputs == 1, encoding)

    def runs(self) -> float:
        """The copies that gather all patches. A window's row is one copy, unless it has gaps or padding."""
        down, across = self.window
        whole = float(across.inside().all(axis=1).mean()) * (self.step.group == across.dilation == 1)
        return self.visits * self.step.group * down.taps * (whole + (1 - whole) * across.taps)

    def gather_instructions(self, target: Target) -> int:
        """For patches of signs."""
        patches = self.visits * self.step.group
        is_aligned = self.depth % 32 == 0 or self.step.x.size == self.length == self.depth
        words = (
            {"word": patches * self.length / 32}
            if is_aligned
            else {"shifted_word": max(patches * self.length / 32, self.runs())}
        )
        return estimate("binary_patch", target, patch=patches * (not self.is_dense), run=self.runs(), **words)
