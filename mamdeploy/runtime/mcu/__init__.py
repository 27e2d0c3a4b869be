"""Builds and runs an exported C folder: on the host, in an emulator, or on a board."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mamdeploy.errors import ModelError, UsageError
from mamdeploy.files import temporary_writes
from mamdeploy.manifest import Manifest
from mamdeploy.runtime.mcu.board import open_board
from mamdeploy.runtime.mcu.device import Device, Footprint, Program, Result
from mamdeploy.runtime.mcu.harness import write_harness
from mamdeploy.runtime.mcu.host import open_host
from mamdeploy.runtime.mcu.qemu_device import open_qemu
from mamdeploy.runtime.mcu.unicorn_device import UnicornDevice
from mamdeploy.targets import HOST, Target

__all__ = ["Device", "Footprint", "Result", "open_device", "write_harness"]


@contextmanager
def open_device(
    folder: Path,
    target: Target,
    *,
    integer: bool = False,
    port: str | None = None,
    compiler: str | None = None,
    sanitize: bool = False,
) -> Iterator[Device]:
    """One of the folder's entries, ready to run on `target`, or on the board at `port`, `DEVICE[@BAUD]`.

    `compiler` is a command such as `arm-none-eabi-gcc`. `sanitize` builds for the host with ASan and UBSan.
    """
    if port is not None and compiler is not None:
        raise UsageError("a board runs the firmware that you built for it; give a port or a compiler, not both")
    if sanitize and (port is not None or target != HOST):
        raise UsageError("the sanitizers run only on the host")
    manifest = Manifest.read(folder)
    entry = manifest.integer_entry if integer else manifest.entry
    if entry is None:
        raise ModelError(f"{folder} has no integer entry; only int8 and binary models have one")
    program = Program(folder, manifest, entry)
    with ExitStack() as stack:
        if port is not None:
            yield stack.enter_context(open_board(program, port))
            return
        if not program.source.is_file():
            raise ModelError(f"{folder} has no src/{program.source.name}; export the model again")
        with temporary_writes():
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mamdeploy-")))
            if target == HOST:
                device: Device = stack.enter_context(open_host(program, scratch, compiler, sanitize))
            elif target.helium:
                device = stack.enter_context(open_qemu(program, target, scratch, compiler))
            else:
                device = UnicornDevice(program, target, scratch, compiler)
        yield device
