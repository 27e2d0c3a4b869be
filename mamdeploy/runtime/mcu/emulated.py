"""What the emulators share: the image of one entry, and the RAM that a call starts with and must leave behind."""

from __future__ import annotations

import itertools
import struct
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mamdeploy.errors import DeviceError
from mamdeploy.runtime.mcu.device import (
    Device,
    Footprint,
    Program,
    Result,
    buffer_sizes,
    estimated_instructions,
    place,
    read_array,
)
from mamdeploy.runtime.mcu.toolchain import Image, cross_compiler, harness_file
from mamdeploy.targets import Target

# model.ld puts flash 128 MiB below it. The stack comes first, then each parameter's buffer between guards.
RAM_ADDRESS = 0x6800_0000
_MOST_BYTES = 128 << 20
_STACK_BYTES = 32 << 10
_GUARD_BYTES = 64
# A call has run away after this many instructions, and this many for each that the cost model expects. Its estimate
# may be for Helium, and the call in software floating point.
_SPARE_INSTRUCTIONS = 200_000_000
_INSTRUCTIONS_PER_ESTIMATE = 1000


@dataclass(frozen=True)
class Mark:
    """A macro of stage_marks.h, and what each use of it adds."""

    macro: str
    instructions: int
    code_bytes: int


@dataclass(frozen=True)
class Execution:
    ram: bytes
    # Instructions so far, marks included: at each mark, and on return.
    counts: Sequence[int]


class EmulatedDevice(Device):
    unit = "instructions"

    def __init__(self, program: Program, target: Target, scratch: Path, compiler: str | None, mark: Mark) -> None:
        super().__init__(program.entry)
        self._target, self._mark = target, mark
        self._limit = _SPARE_INSTRUCTIONS + _INSTRUCTIONS_PER_ESTIMATE * estimated_instructions(self.entry)
        self._sizes = buffer_sizes(self.entry)
        spans = [-(-size // 8) * 8 + _GUARD_BYTES for size in self._sizes]
        # Above the stack are the parameters that no register holds.
        first = _STACK_BYTES + 8 * len(spans) + _GUARD_BYTES
        *self._offsets, self._ram_bytes = itertools.accumulate(spans, initial=first)

        tool = cross_compiler(target, compiler)
        marks = [
            "-include",
            str(harness_file("stage_marks.h")),
            f"-D{program.manifest.prefix.upper()}_TRACE={mark.macro}",
        ]
        self.elf = scratch / f"{self.entry.function}.elf"
        tool.link_firmware([*marks, program.source], "model.ld", self.entry.function, self.elf)
        self._image = Image.read(self.elf)
        added = mark.code_bytes * len(self.entry.stages)
        self.footprint = Footprint(str(tool), len(self._image.contents) - added, self._image.code_bytes - added)
        if max(len(self._image.contents), self._ram_bytes) > _MOST_BYTES:
            raise DeviceError(f"the emulators have {_MOST_BYTES >> 20} MiB each of flash and RAM; use the target host")

        pointers = [RAM_ADDRESS + offset for offset in self._offsets]
        in_registers = 8 if target.name == "rv32imc" else 4
        self._registers = (pointers + [0] * in_registers)[:in_registers]
        self._stack_pointer = RAM_ADDRESS + _STACK_BYTES
        self._junk = bytearray(np.random.default_rng(0).bytes(self._ram_bytes))
        spilled = pointers[in_registers:]
        struct.pack_into(f"<{len(spilled)}I", self._junk, _STACK_BYTES, *spilled)

    @abstractmethod
    def _execute(self, ram: bytes) -> Execution: ...

    def _call(self, inputs: Sequence[bytes]) -> Result:
        ram = self._junk.copy()
        for offset, data in zip(self._offsets, inputs, strict=False):
            ram[offset : offset + len(data)] = data
        execution = self._execute(bytes(ram))
        changed = np.frombuffer(execution.ram, np.uint8) != np.frombuffer(ram, np.uint8)
        self._check_writes(changed)
        deepest = int(changed[:_STACK_BYTES].argmax()) // 4 * 4 if changed[:_STACK_BYTES].any() else _STACK_BYTES
        *marks, end = execution.counts
        total = end - self._mark.instructions * len(marks)
        stages = None
        if marks and len(marks) == len(self.entry.stages):
            stages = [after - before - self._mark.instructions for before, after in itertools.pairwise([0, *marks])]
            stages[-1] += end - marks[-1]
        offsets = self._offsets[len(inputs) :]
        outputs = [
            read_array(execution.ram, at, output) for at, output in zip(offsets, self.entry.outputs, strict=False)
        ]
        return Result(outputs, total, stages, _STACK_BYTES - deepest)

    def _check_writes(self, changed: np.typing.NDArray[np.bool_]) -> None:
        names = [f"input {each.name!r}" for each in self.entry.inputs]
        names += [*(f"output {each.name!r}" for each in self.entry.outputs), "the arena"]
        for index, (name, start, size) in enumerate(zip(names, self._offsets, self._sizes, strict=True)):
            zones = {
                "before": (start - _GUARD_BYTES // 2, start),
                "past": (start + size, start + size + _GUARD_BYTES // 2),
            }
            if index < len(self.entry.inputs):
                zones["to"] = (start, start + size)
            for relation, (low, high) in zones.items():
                if changed[low:high].any():
                    raise DeviceError(f"{self.entry.function} wrote {relation} {name} on {self._target.name}")

    def _stopped(self, fault: str | None, address: int, stages_done: int) -> DeviceError:
        """For a fault, or else a runaway."""
        cause = fault or f"it had not returned after {self._limit:,} instructions"
        where = f"{place(self.entry, stages_done)}, near address {address:#x}"
        return DeviceError(f"{self.entry.function} stopped on {self._target.name} {where}: {cause}")
