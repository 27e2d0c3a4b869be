"""The harness as a program on this machine."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mamdeploy.errors import DeviceError
from mamdeploy.runtime.mcu.child import Child, Ended, start
from mamdeploy.runtime.mcu.device import Device, Program, Result, place
from mamdeploy.runtime.mcu.harness import MODEL_HEADER, model_header
from mamdeploy.runtime.mcu.protocol import HarnessDevice, Silence
from mamdeploy.runtime.mcu.toolchain import harness_file, host_compiler

_SANITIZE = (
    "-O1",
    "-g",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "-DHARNESS_HEAP",
)


class _HostDevice(HarnessDevice):
    def __init__(self, program: Program, child: Child) -> None:
        super().__init__(program, child)
        self._child = child

    def _call(self, inputs: Sequence[bytes]) -> Result:
        try:
            return super()._call(inputs)
        except (Ended, Silence) as error:
            # host.c names the stage when a signal ends it.
            stage = re.fullmatch(rb"stage (\d+)\n", self._child.terminate())
            if stage is None:
                raise
            cause = "it did not return" if isinstance(error, Silence) else str(error).partition("\n")[0]
            raise DeviceError(f"{self.entry.function} stopped {place(self.entry, int(stage[1]))}: {cause}") from error


@contextmanager
def open_host(program: Program, scratch: Path, compiler: str | None, sanitize: bool) -> Iterator[Device]:
    executable = scratch / "model"
    # It serves both entries.
    if not executable.exists():
        (scratch / MODEL_HEADER).write_text(model_header(program.manifest), encoding="ascii")
        # Only for quoted names, so that a model called `time` does not hide <time.h>.
        includes: list[str | Path] = ["-iquote", scratch, "-iquote", program.source.parent]
        host_compiler(compiler).build([*(_SANITIZE if sanitize else ()), *includes, harness_file("host.c")], executable)
    with start("the host's build", [str(executable)], scratch) as child:
        yield _HostDevice(program, child)
