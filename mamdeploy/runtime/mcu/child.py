"""A program that we talk to through pipes, so that its crash is an error and never ours."""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mamdeploy.errors import DeviceError
from mamdeploy.runtime.mcu.toolchain import excerpt


class Ended(DeviceError):
    """The program is gone."""


class Child:
    seconds_per_byte = 0.0
    # Generous, because a busy machine is no fault.
    patience = pause = 30.0

    def __init__(self, name: str, process: subprocess.Popen[bytes], log: Path) -> None:
        assert process.stdin and process.stdout
        self.name = name
        self._process, self._log = process, log
        self._input, self._output = process.stdin, process.stdout.fileno()
        self._selector = selectors.PollSelector()
        self._selector.register(self._output, selectors.EVENT_READ)

    def write(self, data: bytes) -> None:
        try:
            self._input.write(data)
            self._input.flush()
        except BrokenPipeError:
            raise self._ended() from None

    def read(self, seconds: float) -> bytes:
        # poll() takes an int of milliseconds.
        if not self._selector.select(min(seconds, 2e6)):
            return b""
        if not (data := os.read(self._output, 1 << 16)):
            raise self._ended()
        return data

    def terminate(self) -> bytes:
        """Ends it, and gives what it wrote to its standard error."""
        self._process.terminate()
        self._process.wait()
        return self._log.read_bytes()

    def _ended(self) -> Ended:
        status = self._process.wait()
        cause = f"died ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        return Ended(f"{self.name} {cause}\n{excerpt(self._log.read_bytes())}".strip())


@contextmanager
def start(name: str, command: Sequence[str], folder: Path) -> Iterator[Child]:
    try:
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as errors:
            process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
            )
    except OSError as error:
        raise DeviceError(f"cannot start {command[0]}: {error.strerror}") from error
    try:
        yield Child(name, process, Path(errors.name))
    finally:
        process.kill()
        # Closes the pipes and waits. A request may be stuck in the buffer of one.
        with suppress(BrokenPipeError), process:
            pass
