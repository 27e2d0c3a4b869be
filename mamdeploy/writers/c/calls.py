"""What an encoder gives for a step of a plan: one call of a kernel in custom_ops/mcu/."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from mamdeploy.graph import Array

# A field of a C struct. An array becomes a pointer to constants of its dtype, aligned to 4 bytes or their own size;
# None becomes a null pointer, a float a float32, a tuple an array in place, and a mapping a struct in place.
Field: TypeAlias = "int | float | Array | tuple[int, ...] | Mapping[str, Field] | None"


@dataclass(frozen=True)
class Call:
    """The file `KERNEL.c` defines `struct KERNEL` and the function

        static void KERNEL(const struct KERNEL *p, const T *x, [const T *other,] T *y, void *scratch)

    Tensors and scratch are aligned to 4 bytes, or to their type. Signs are a stream of bits in uint32 words, least
    significant first and 1 for +1, with no gaps; the last word's spare bits hold anything.
    """

    kernel: str
    parameters: Mapping[str, Field]
    # The cost model's estimate for the target that the encoder was given.
    instructions: int
    scratch_bytes: int = 0
    # Whether `y` may start where `x` does.
    in_place: bool = False
    # How the weights are stored, for reports.
    encoding: str = ""
