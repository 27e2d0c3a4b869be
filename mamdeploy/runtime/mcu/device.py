"""What the host, the emulators and boards have in common."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mamdeploy.errors import DataError
from mamdeploy.graph import Array
from mamdeploy.manifest import Argument, Entry, Manifest


@dataclass(frozen=True)
class Result:
    outputs: list[Array]
    # In the device's unit: of the whole call, and of each of the entry's stages.
    cost: float | None
    stage_costs: Sequence[float] | None
    # Measured by the emulators alone.
    stack_bytes: int | None


@dataclass(frozen=True)
class Footprint:
    # Its name, version and flags.
    compiler: str
    # One entry's code and constants, with the compiler's helpers that it calls; and the code's share of that.
    flash_bytes: int
    code_bytes: int


@dataclass(frozen=True)
class Program:
    """One entry of an exported folder."""

    folder: Path
    manifest: Manifest
    entry: Entry

    @property
    def source(self) -> Path:
        return self.folder.absolute() / "src" / f"{self.manifest.prefix}.c"


class Device(ABC):
    # "instructions" in an emulator, else "microseconds"; or "ticks", on a board that does not know its timer's rate.
    unit: str
    # Known for the emulated targets.
    footprint: Footprint | None = None

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    def run(self, inputs: Sequence[Array]) -> Result:
        """One call of the entry, on arrays in its order, types and shapes."""
        given = [(str(array.dtype), array.shape) for array in inputs]
        wanted = [(argument.dtype, tuple(argument.shape)) for argument in self.entry.inputs]
        if given != wanted:
            raise DataError(f"{self.entry.function} takes {_listed(wanted)}, not {_listed(given)}")
        return self._call([array.tobytes() for array in inputs])

    @abstractmethod
    def _call(self, inputs: Sequence[bytes]) -> Result: ...


def _listed(types: Sequence[tuple[str, tuple[int, ...]]]) -> str:
    return ", ".join(f"{dtype} {list(shape)}" for dtype, shape in types) or "nothing"


def byte_size(argument: Argument) -> int:
    return math.prod(argument.shape) * np.dtype(argument.dtype).itemsize


def buffer_sizes(entry: Entry) -> list[int]:
    """Of the entry's parameters: the inputs, the outputs and the arena."""
    return [*map(byte_size, (*entry.inputs, *entry.outputs)), entry.arena_bytes]


def read_array(memory: bytes, offset: int, argument: Argument) -> Array:
    return np.frombuffer(memory, argument.dtype, math.prod(argument.shape), offset).reshape(argument.shape).copy()


def estimated_instructions(entry: Entry) -> int:
    return sum(stage.estimated_instructions for stage in entry.stages)


def place(entry: Entry, stages_done: int) -> str:
    """Where a call stopped, for an error."""
    if stages_done >= len(entry.stages):
        return "after its last stage"
    stage = entry.stages[stages_done]
    return f"in stage {stages_done} ({stage.name!r}, kernel {stage.kernel})"
