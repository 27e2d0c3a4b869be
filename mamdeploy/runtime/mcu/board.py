"""A board that runs the harness behind a serial port."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mamdeploy.errors import DeviceError, UsageError
from mamdeploy.extras import needs_extra
from mamdeploy.runtime.mcu.device import Device, Program
from mamdeploy.runtime.mcu.protocol import HarnessDevice

_DEFAULT_BAUD = 115200
_POLL_SECONDS = 0.05
_WRITE_BYTES = 256


class _SerialLink:
    patience = 4.0
    pause = 0.5

    def __init__(self, port: Any) -> None:
        self.name = f"the board at {port.port}"
        # A start bit, eight of data and a stop bit.
        self.seconds_per_byte = 10 / port.baudrate
        port.write_timeout = self.patience + _WRITE_BYTES * self.seconds_per_byte
        self._port = port

    def write(self, data: bytes) -> None:
        with self._connected():
            for start in range(0, len(data), _WRITE_BYTES):
                self._port.write(data[start : start + _WRITE_BYTES])

    def read(self, seconds: float) -> bytes:
        # Changing the port's timeout would set up the line again, which makes some adapters drop bytes.
        with self._connected():
            for _ in range(1 + int(seconds / _POLL_SECONDS)):
                if data := self._port.read(self._port.in_waiting or 1):
                    return bytes(data)
        return b""

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DeviceError(f"lost {self.name}: {error}") from error


@contextmanager
def open_board(program: Program, port: str) -> Iterator[Device]:
    """`port` is `DEVICE` or `DEVICE@BAUD`."""
    parts = re.fullmatch(r"([^@]+)(?:@([1-9][0-9]{1,7}))?", port)
    if parts is None or "://" in port:
        raise UsageError(f"the port must be a serial device, as in /dev/ttyACM0 or /dev/ttyACM0@921600, not {port!r}")
    with needs_extra("mcu", "talking to a board"):
        import serial
    try:
        connection = serial.Serial(parts[1], int(parts[2] or _DEFAULT_BAUD), timeout=_POLL_SECONDS, exclusive=True)
    except (OSError, ValueError) as error:
        raise DeviceError(f"cannot open {parts[1]} as a serial port: {error}") from error
    with connection:
        yield HarnessDevice(program, _SerialLink(connection))
