"""Builds and runs an exported C folder: on the host, in an emulator, or on a board."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mamdeploy.errors import ModelError, UsageError
from mamdeploy.files import temporary_writes
from mamdeploy.manifest import Manifest
from mamdeploy.runtime.mcu.board import open_board
from mamdeploy.runtime.mcu.device import Device, Footprint, Program, Result
from mamdeploy.runtime.mcu.harness import write_harness
from mamdeploy.runtime.mcu.host import open_host
from mamdeploy.runtime.mcu.protocol import IntegerOnly
from mamdeploy.runtime.mcu.qemu_device import open_qemu
from mamdeploy.runtime.mcu.unicorn_device import UnicornDevice
from mamdeploy.targets import HOST, Target

__all__ = ["Build", "Device", "Footprint", "IntegerOnly", "Result", "open_build", "open_device", "write_harness"]


@dataclass(frozen=True)
class Build:
    """A folder on one target. What its two entries share is compiled once, in `scratch`."""

    folder: Path
    manifest: Manifest
    target: Target
    scratch: Path
    port: str | None
    compiler: str | None
    sanitize: bool

    @contextmanager
    def open(self, *, integer: bool = False) -> Iterator[Device]:
        entry = self.manifest.integer_entry if integer else self.manifest.entry
        if entry is None:
            raise ModelError(f"{self.folder} has no integer entry; only int8 and binary models have one")
        program = Program(self.folder, self.manifest, entry)
        with ExitStack() as stack:
            yield self._start(program, stack)

    def _start(self, program: Program, stack: ExitStack) -> Device:
        if self.port is not None:
            return stack.enter_context(open_board(program, self.port))
        if not program.source.is_file():
            raise ModelError(f"{self.folder} has no src/{program.source.name}; export the model again")
        with temporary_writes():
            if self.target == HOST:
                return stack.enter_context(open_host(program, self.scratch, self.compiler, self.sanitize))
            if self.target.helium:
                return stack.enter_context(open_qemu(program, self.target, self.scratch, self.compiler))
            return UnicornDevice(program, self.target, self.scratch, self.compiler)


@contextmanager
def open_build(
    folder: Path, target: Target, *, port: str | None = None, compiler: str | None = None, sanitize: bool = False
) -> Iterator[Build]:
    """The folder for `target`, or on the board at `port`, `DEVICE[@BAUD]`.

    `compiler` is a command such as `arm-none-eabi-gcc`. `sanitize` builds for the host with ASan and UBSan.
    """
    if port is not None and compiler is not None:
        raise UsageError("a board runs the firmware that you built for it; give a port or a compiler, not both")
    if sanitize and (port is not None or target != HOST):
        raise UsageError("the sanitizers run only on the host")
    manifest = Manifest.read(folder)
    with temporary_writes():
        directory = tempfile.TemporaryDirectory(prefix="mamdeploy-")
    with directory as scratch:
        yield Build(folder, manifest, target, Path(scratch), port, compiler, sanitize)


@contextmanager
def open_device(folder: Path, target: Target, *, integer: bool = False, **options: Any) -> Iterator[Device]:
    """One of the folder's entries, ready to run. The options are those of `open_build`."""
    with open_build(folder, target, **options) as build, build.open(integer=integer) as device:
        yield device
