"""Finds C compilers, runs them, and reads what they link."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mamdeploy.errors import DeviceError, UsageError
from mamdeploy.extras import needs_extra
from mamdeploy.files import packaged
from mamdeploy.targets import Target

_ZIG = (sys.executable, "-m", "ziglang", "cc")
_ZIG_FLAGS = {
    "cortex-m0": "-target thumb-freestanding-eabi -mcpu=cortex_m0",
    "cortex-m4": "-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp",
    "cortex-m7": "-target thumb-freestanding-eabihf -mcpu=cortex_m7+fp_armv8d16sp",
    "cortex-m55": "-target thumb-freestanding-eabihf -mcpu=cortex_m55+mve_fp+fp_armv8d16",
    "rv32imc": "-target riscv32-freestanding-none -mcpu=generic_rv32+m+c",
}
_GCC_FLAGS = {
    "cortex-m0": "-mthumb -mcpu=cortex-m0",
    "cortex-m4": "-mthumb -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard",
    "cortex-m7": "-mthumb -mcpu=cortex-m7 -mfpu=fpv5-sp-d16 -mfloat-abi=hard",
    "cortex-m55": "-mthumb -mcpu=cortex-m55 -mfloat-abi=hard",
    "rv32imc": "-march=rv32imc -mabi=ilp32",
}
_FIRMWARE_FLAGS = ("-ffreestanding", "-fomit-frame-pointer")
# These change no instruction, and leave out what the entry does not need.
_LEAN_FLAGS = ("-g0", "-fno-unwind-tables", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
_SHOWN_CHARACTERS = 3000
_LONGEST_ERROR = 300


def harness_file(name: str) -> Path:
    return packaged("mcu") / "harness" / name


def excerpt(output: bytes) -> str:
    """The start of what a program printed, for an error."""
    return output.decode(errors="replace").strip()[:_SHOWN_CHARACTERS]


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    flags: tuple[str, ...]
    libraries: tuple[str, ...] = ()

    @classmethod
    def of(cls, command: tuple[str, ...], flags: Sequence[str] = (), libraries: tuple[str, ...] = ()) -> Compiler:
        """The command's own options come last, so that they win over `flags` and -O2."""
        own = next((index for index, word in enumerate(command) if word.startswith("-")), len(command))
        own = len(command) if "ziglang" in command else own
        level = () if any(word.startswith("-O") for word in command) else ("-O2",)
        return cls(command[:own], (*flags, *level, *command[own:]), libraries)

    def build(self, arguments: Sequence[str | Path], output: Path) -> None:
        """`output` is in a temporary folder, where zig then caches its objects: for a second link, and not for ever."""
        command = [*self.command, *self.flags, *map(str, arguments), *self.libraries, "-o", output.name]
        environment = {**os.environ, "ZIG_LOCAL_CACHE_DIR": str(output.parent / "zig-cache")}
        _run(command, "zig" if self.command == _ZIG else self.command[0], output.parent, environment)

    def link_firmware(self, arguments: Sequence[str | Path], script: str, entry: str, output: Path) -> None:
        self.build([*arguments, *_LEAN_FLAGS, "-T", harness_file(script), f"-Wl,--entry={entry}"], output)

    def __str__(self) -> str:
        return " ".join([_version(self.command), *self.flags])


def _run(command: Sequence[str], name: str, folder: Path | None = None, env: dict[str, str] | None = None) -> bytes:
    try:
        done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise DeviceError(f"cannot run {name}: {error.strerror}") from error
    if done.returncode:
        raise DeviceError(f"{name} cannot build the C code: {_first_error(done.stderr or done.stdout)}")
    return done.stdout


def _first_error(output: bytes) -> str:
    lines = output.decode(errors="replace").strip().splitlines() or ["it gave no reason"]
    first = next((line for line in lines if re.search(r"\berror\b|undefined", line)), lines[0]).strip()[:_LONGEST_ERROR]
    if re.search(r"-m(thumb|cpu|arch|abi|fpu|float-abi)\b|rv32imc", first):
        return f"{first}; name a cross GCC for this target, such as arm-none-eabi-gcc, or omit --compiler to use zig"
    return first


@cache
def _version(command: tuple[str, ...]) -> str:
    line = excerpt(_run([*command, "--version"], command[0])).partition("\n")[0]
    return f"zig cc ({line})" if command == _ZIG else line


def _command(text: str) -> tuple[str, ...]:
    """A program's path, or a command line such as `ccache gcc`."""
    try:
        words = [text] if shutil.which(text) else shlex.split(text)
    except ValueError as error:
        raise UsageError(f"cannot read the compiler command {text!r}: {error}") from error
    if not words or not (program := shutil.which(words[0])):
        raise DeviceError(f"there is no compiler {text!r}; install it, or name another")
    return str(Path(program).absolute()), *words[1:]


def host_compiler(name: str | None = None) -> Compiler:
    if name := name or os.environ.get("CC") or shutil.which("cc"):
        return Compiler.of(_command(name))
    if importlib.util.find_spec("ziglang"):
        return Compiler.of(_ZIG)
    raise DeviceError("running C needs a compiler: install cc, set CC, or run `pip install '.[mcu]'` for zig")


def cross_compiler(target: Target, name: str | None = None) -> Compiler:
    """zig, or the GCC that `name` gives."""
    if name is not None:
        return Compiler.of(_command(name), (*_GCC_FLAGS[target.name].split(), *_FIRMWARE_FLAGS), ("-nostdlib", "-lgcc"))
    with needs_extra("mcu", f"building for {target.name}"):
        importlib.import_module("ziglang")
    return Compiler.of(_ZIG, (*_ZIG_FLAGS[target.name].split(), *_FIRMWARE_FLAGS))


@dataclass(frozen=True)
class Image:
    """What a 32-bit ELF file puts in flash. The code comes first."""

    address: int
    contents: bytes
    code_bytes: int
    entry_point: int

    @classmethod
    def read(cls, path: Path) -> Image:
        elf = path.read_bytes()
        entry_point, table, stride, count = struct.unpack_from("<24xI4xI10xHH", elf)
        sections = [struct.unpack_from("<4x5I", elf, table + stride * index) for index in range(count)]
        allocated, executable, no_bits = 2, 4, 8
        loaded = sorted(
            (at, offset, size, flags)
            for kind, flags, at, offset, size in sections
            if flags & allocated and kind != no_bits
        )
        # Linkers only warn of a missing entry.
        if not loaded:
            raise DeviceError("the C code lacks the function that its manifest names; export the model again")
        address = loaded[0][0]
        contents = b""
        for at, offset, size, _ in loaded:
            contents = contents.ljust(at - address, b"\0") + elf[offset : offset + size]
        return cls(address, contents, sum(size for *_, size, flags in loaded if flags & executable), entry_point)
