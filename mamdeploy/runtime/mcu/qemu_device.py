"""The Cortex-M55 on QEMU's MPS3-AN547 board, driven through an547_monitor.c."""

from __future__ import annotations

import shutil
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mamdeploy.errors import DeviceError
from mamdeploy.runtime.mcu.child import Child, start
from mamdeploy.runtime.mcu.device import Device, Program
from mamdeploy.runtime.mcu.emulated import RAM_ADDRESS, EmulatedDevice, Execution, Mark
from mamdeploy.runtime.mcu.toolchain import cross_compiler, harness_file
from mamdeploy.targets import TARGETS, Target

_QEMU = "qemu-system-arm"
# Each instruction advances the virtual clock by 2^7 ns, and the system counter runs at 32 MHz.
_OPTIONS = (
    "-machine mps3-an547 -nodefaults -nic none -display none -icount shift=7,align=off,sleep=off"
    " -semihosting-config enable=on,target=native -kernel monitor.elf"
)
_TICKS_PER_INSTRUCTION = 4.096
# Between two readings of the counter are also the monitor's call, and the second reading.
_OVERHEAD = 2
# In MAMDEPLOY_STAMP, the instructions from the one that reads the counter on.
_STAMP_TAIL = 4
_MOST_STAGES = 0x4000
# `struct job` and `struct outcome`.
_JOB, _OUTCOME = struct.Struct("<Q9I4x"), struct.Struct("<2Q4I")
_TIMER_EXCEPTION = 16 + 3
# By bit of the configurable fault status register.
_FAULTS = {
    0: "a jump to a bad address",
    1: "an invalid memory access",
    8: "a jump to a bad address",
    9: "an invalid memory access",
    16: "an undefined instruction",
    17: "a jump to a bad address",
    20: "a stack overflow",
    24: "an unaligned access",
}
# Only for a QEMU that hangs: the board's timer stops a runaway.
_SLOWEST_INSTRUCTIONS_PER_SECOND = 1e6


class _QemuDevice(EmulatedDevice):
    child: Child

    def _execute(self, ram: bytes) -> Execution:
        stages = len(self.entry.stages)
        limit = int(self._limit * _TICKS_PER_INSTRUCTION)
        call = (*self._registers, self._stack_pointer, self._image.entry_point)
        self.child.write(_JOB.pack(limit, *call, RAM_ADDRESS, len(ram), stages) + ram)
        reply = self._read(_OUTCOME.size + 4 * stages + len(ram))
        begin, end, exception, status, address, _ = _OUTCOME.unpack_from(reply)
        stamps = struct.unpack_from(f"<{stages}I", reply, _OUTCOME.size)
        stamped = max((index + 1 for index, stamp in enumerate(stamps) if stamp), default=0)
        if exception:
            fault = next((text for bit, text in _FAULTS.items() if status >> bit & 1), f"exception {exception}")
            raise self._stopped(None if exception == _TIMER_EXCEPTION else fault, address, stamped)
        counts, now = [], begin
        for stamp in stamps[:stamped]:
            now += (stamp - now) % 2**32
            counts.append(round((now - begin) / _TICKS_PER_INSTRUCTION) - _OVERHEAD + _STAMP_TAIL)
        if stamped and end - now >= 2**32:
            raise DeviceError(f"a stage of {self.entry.function} takes over 10^9 instructions, too many to count here")
        total = round((end - begin) / _TICKS_PER_INSTRUCTION) - _OVERHEAD
        return Execution(reply[len(reply) - len(ram) :], [*counts, total])

    def _read(self, size: int) -> bytes:
        deadline = time.monotonic() + self.child.patience + self._limit / _SLOWEST_INSTRUCTIONS_PER_SECOND
        data = bytearray()
        while len(data) < size:
            if not (part := self.child.read(deadline - time.monotonic())):
                raise DeviceError(f"{_QEMU} stopped answering while it ran {self.entry.function}")
            data += part
        return bytes(data)


@contextmanager
def open_qemu(program: Program, target: Target, scratch: Path, compiler: str | None) -> Iterator[Device]:
    """It runs code for the M4 and M7 too."""
    if not (qemu := shutil.which(_QEMU)):
        raise DeviceError(f"emulating {target.name} needs {_QEMU}; on Debian, run `apt install {_QEMU}`")
    if len(program.entry.stages) > _MOST_STAGES:
        raise DeviceError(f"{target.name} is emulated for models of up to {_MOST_STAGES} stages")
    device = _QemuDevice(program, target, scratch, compiler, Mark("MAMDEPLOY_STAMP", 6, 24))
    if not (monitor := scratch / "monitor.elf").exists():
        sources = [harness_file("an547_start.c"), harness_file("an547_monitor.c")]
        cross_compiler(TARGETS["cortex-m55"], compiler).link_firmware(sources, "an547.ld", "reset", monitor)
    with start(_QEMU, [qemu, *_OPTIONS.split(), "-device", f"loader,file={device.elf.name}"], scratch) as device.child:
        yield device
