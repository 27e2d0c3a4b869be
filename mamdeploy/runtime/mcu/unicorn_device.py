"""Cortex-M0, M4 and M7, and RV32IMC, in the Unicorn emulator."""

from __future__ import annotations

import ctypes
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from mamdeploy.errors import DeviceError
from mamdeploy.extras import needs_extra
from mamdeploy.runtime.mcu.device import Program
from mamdeploy.runtime.mcu.emulated import RAM_ADDRESS, EmulatedDevice, Execution, Mark
from mamdeploy.runtime.mcu.toolchain import harness_file, host_compiler
from mamdeploy.targets import Target

_PAGE = 4096
# QEMU's numbers for exceptions. Unicorn's RISC-V reports every ecall as from user mode.
_ARM_TRAP, _RISCV_TRAP = 2, 8
_ARM_FAULTS = {
    1: "an undefined instruction",
    3: "a jump to a bad address",
    4: "an unaligned access",
    17: "an instruction for a missing coprocessor",
}
_RISCV_FAULTS = {2: "an undefined instruction", 4: "an unaligned access", 6: "an unaligned access"}


class _Counter(ctypes.Structure):
    """As in block_counter.c."""

    _fields_ = (
        ("instructions", ctypes.c_uint64),
        ("limit", ctypes.c_uint64),
        ("code", ctypes.c_char_p),
        ("blocks", ctypes.POINTER(ctypes.c_uint32)),
        ("stop", ctypes.c_void_p),
        ("address", ctypes.c_uint32),
        ("halfwords", ctypes.c_uint32),
        ("thumb", ctypes.c_uint32),
    )


@cache
def _counter_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(prefix="mamdeploy-") as folder:
        path = Path(folder, "block_counter.so")
        host_compiler().build(["-shared", "-fPIC", harness_file("block_counter.c")], path)
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            raise DeviceError(f"cannot load the instruction counter: {error}; TMPDIR must allow programs") from error


def _pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


class UnicornDevice(EmulatedDevice):
    def __init__(self, program: Program, target: Target, scratch: Path, compiler: str | None) -> None:
        with needs_extra("mcu", f"emulating {target.name}"):
            import unicorn
        self._unicorn: Any = unicorn
        self._thumb = target.name != "rv32imc"
        super().__init__(program, target, scratch, compiler, Mark("MAMDEPLOY_TRAP", 1, 2 if self._thumb else 4))
        self._engine = self._riscv_engine() if not self._thumb else self._arm_engine()
        # The entry returns to a page of its own, where the emulation ends.
        flash_bytes = _pages(len(self._image.contents)) + _PAGE
        self._exit = self._image.address + flash_bytes - _PAGE
        self._engine.mem_map(self._image.address, flash_bytes, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        self._engine.mem_write(self._image.address, self._image.contents)
        self._engine.mem_map(RAM_ADDRESS, _pages(self._ram_bytes), unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        self._engine.hook_add(unicorn.UC_HOOK_INTR, self._on_exception)
        self._counter = self._count_blocks()
        self._start = self._engine.context_save()
        self._counts: list[int] = []
        self._fault: str | None = None

    def _arm_engine(self) -> Any:
        arm = self._unicorn.arm_const
        # UC_MODE_MCLASS would ignore the model, and let an M0 run DSP instructions and unaligned loads.
        engine = self._unicorn.Uc(self._unicorn.UC_ARCH_ARM, self._unicorn.UC_MODE_THUMB)
        engine.ctl_set_cpu_model(getattr(arm, f"UC_CPU_ARM_{self._target.name.replace('-', '_').upper()}"))
        for index, value in enumerate(self._registers):
            engine.reg_write(arm.UC_ARM_REG_R0 + index, value)
        engine.reg_write(arm.UC_ARM_REG_SP, self._stack_pointer)
        self._pc, self._link = arm.UC_ARM_REG_PC, arm.UC_ARM_REG_LR
        return engine

    def _riscv_engine(self) -> Any:
        riscv = self._unicorn.riscv_const
        engine = self._unicorn.Uc(self._unicorn.UC_ARCH_RISCV, self._unicorn.UC_MODE_RISCV32)
        engine.ctl_set_cpu_model(riscv.UC_CPU_RISCV32_SIFIVE_E31)
        for index, value in enumerate(self._registers):
            engine.reg_write(riscv.UC_RISCV_REG_A0 + index, value)
        engine.reg_write(riscv.UC_RISCV_REG_SP, self._stack_pointer)
        self._pc, self._link = riscv.UC_RISCV_REG_PC, riscv.UC_RISCV_REG_RA
        return engine

    def _count_blocks(self) -> _Counter:
        """Unicorn's hook for single instructions miscounts, and its Python binding takes no native hook."""
        library = self._unicorn.unicorn_py3.unicorn.uclib
        image, halfwords = self._image, self._image.code_bytes // 2
        blocks, stop = (ctypes.c_uint32 * halfwords)(), ctypes.cast(library.uc_emu_stop, ctypes.c_void_p)
        counter = _Counter(0, self._limit, image.contents, blocks, stop, image.address, halfwords, self._thumb)
        hook, handle = ctypes.cast(_counter_library().count_block, ctypes.c_void_p), ctypes.c_size_t()
        kind, everywhere = self._unicorn.UC_HOOK_BLOCK, (ctypes.c_uint64(1), ctypes.c_uint64(0))
        if library.uc_hook_add(self._engine._uch, ctypes.byref(handle), kind, hook, ctypes.byref(counter), *everywhere):
            raise DeviceError("this version of unicorn refuses the instruction counter; install unicorn 2.1.4")
        return counter

    def _on_exception(self, engine: Any, number: int, _: object) -> None:
        if number == (_ARM_TRAP if self._thumb else _RISCV_TRAP):
            self._counts.append(self._counter.instructions)
        else:
            self._fault = (_ARM_FAULTS if self._thumb else _RISCV_FAULTS).get(number, f"exception {number}")
            engine.emu_stop()

    def _execute(self, ram: bytes) -> Execution:
        engine = self._engine
        engine.context_restore(self._start)
        engine.reg_write(self._link, self._exit | self._thumb)
        engine.mem_write(RAM_ADDRESS, ram)
        self._counter.instructions, self._counts, self._fault = 0, [], None
        try:
            engine.emu_start(self._image.entry_point, self._exit)
        except self._unicorn.UcError as error:
            self._fault = str(error).partition(" (")[0].lower()
        address = engine.reg_read(self._pc)
        if self._fault or address != self._exit:
            ran_away = self._counter.instructions > self._limit
            fault = self._fault or (None if ran_away else "it left its code")
            raise self._stopped(fault, address, len(self._counts))
        return Execution(bytes(engine.mem_read(RAM_ADDRESS, len(ram))), [*self._counts, self._counter.instructions])
