"""Our side of the protocol that mamdeploy_harness.c describes."""

from __future__ import annotations

import itertools
import struct
import time
import zlib
from collections.abc import Sequence
from typing import Protocol

from mamdeploy.errors import DeviceError
from mamdeploy.runtime.mcu.device import Device, Program, Result, byte_size, estimated_instructions, read_array
from mamdeploy.runtime.mcu.harness import FINGERPRINT_BYTES, fingerprint

_EDGE, _ESCAPE, _ESCAPED_EDGE, _ESCAPED_ESCAPE = b"\xc0", b"\xdb", b"\xdb\xdc", b"\xdb\xdd"
_MAGIC, _VERSION = b"M", 1
_HELLO, _RUN, _HELLO_REPLY, _RESULT, _AGAIN = 1, 2, 0x81, 0x82, 0x83
_GREETING = struct.Struct(f"<B{FINGERPRINT_BYTES}sBI")
_ATTEMPTS = 3
# A board that resets when its port opens hears nothing until it has booted.
_HELLO_SECONDS = 0.25
_QUIET_SECONDS = 0.05
# What a call may take for each instruction that the cost model expects: a slow clock, and software floating point.
_SECONDS_PER_ESTIMATE = 2e-5


class Link(Protocol):
    """A byte stream to a harness."""

    name: str
    seconds_per_byte: float
    # How long it may take to start, or to answer for a model that does next to nothing; and to pause within a reply.
    patience: float
    pause: float

    def write(self, data: bytes) -> None: ...

    def read(self, seconds: float) -> bytes:
        """What has arrived, after waiting up to `seconds` for the first byte."""


class Silence(DeviceError):
    """No reply began in time."""


class IntegerOnly(DeviceError):
    """The firmware was built without the entry that needs floating point."""


class _Garbled(Exception):
    """An exchange that is worth repeating."""


def _frame(kind: int, sequence: int, body: bytes) -> bytes:
    content = _MAGIC + bytes([kind, sequence]) + body
    content += struct.pack("<I", zlib.crc32(content))
    return _EDGE + content.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_EDGE, _ESCAPED_EDGE) + _EDGE


class HarnessDevice(Device):
    def __init__(self, program: Program, link: Link) -> None:
        super().__init__(program.entry)
        self._link = link
        self._index = int(program.entry is not program.manifest.entry)
        self._sequence = 0
        self._pending = bytearray()
        # The start of all that it sent, for an error.
        self._heard = b""
        expected = fingerprint(program.manifest)
        greeting = self._greet()
        if len(greeting) != _GREETING.size or greeting[0] != _VERSION:
            raise DeviceError(f"{link.name} has the harness of another mamdeploy; export and flash the model again")
        _, model, entries, rate = _GREETING.unpack(greeting)
        if model != expected:
            raise DeviceError(f"{link.name} runs another model than {program.folder}; build its harness/ and flash it")
        if not entries >> self._index & 1:
            macro = f"{program.manifest.prefix.upper()}_INTEGER_ONLY"
            raise IntegerOnly(f"{link.name} has only the integer entry; build it without {macro}")
        self.unit = "microseconds" if rate else "ticks"
        self._units_per_tick = 1e6 / rate if rate else 1

    def _greet(self) -> bytes:
        deadline = time.monotonic() + self._link.patience
        # One sequence number for all, so that a slow answer to an earlier hello counts.
        while time.monotonic() < deadline:
            if (greeting := self._hello()) is not None:
                return greeting
        symptom = f"sends {self._heard!r}, which is no valid reply" if self._heard else "is silent"
        raise DeviceError(f"{self._link.name} {symptom}; check the baud rate, and that it calls mamdeploy_serve")

    def _hello(self) -> bytes | None:
        try:
            return self._exchange(_HELLO, b"", _HELLO_REPLY, _HELLO_SECONDS + 64 * self._link.seconds_per_byte)
        except (Silence, _Garbled):
            return None

    def _call(self, inputs: Sequence[bytes]) -> Result:
        stages = len(self.entry.stages)
        *offsets, size = itertools.accumulate(map(byte_size, self.entry.outputs), initial=1 + 4 * stages)
        reply = self._request(b"".join(inputs), size)
        if reply[0]:
            raise DeviceError(f"{self.entry.function} wrote past a buffer, or to an input, on {self._link.name}")
        costs = [ticks * self._units_per_tick for ticks in struct.unpack_from(f"<{stages}I", reply, 1)]
        outputs = [
            read_array(reply, offset, output) for offset, output in zip(offsets, self.entry.outputs, strict=True)
        ]
        return Result(outputs, sum(costs), costs, None)

    def _request(self, body: bytes, reply_bytes: int) -> bytes:
        # Escaping may double the bytes.
        transfer = 2 * (len(body) + reply_bytes) * self._link.seconds_per_byte
        seconds = self._link.patience + transfer + _SECONDS_PER_ESTIMATE * estimated_instructions(self.entry)
        for _ in range(_ATTEMPTS):
            self._advance()
            try:
                reply = self._exchange(_RUN + self._index, body, _RESULT, seconds)
            except Silence:
                self._advance()
                if self._hello() is None:
                    raise
                problem = "lost the request, or was reset"
                continue
            except _Garbled as error:
                problem = str(error)
                self._wait_for_quiet(time.monotonic() + self._link.pause + transfer)
                continue
            if len(reply) != reply_bytes:
                raise DeviceError(f"{self._link.name} sent {len(reply)} bytes for {reply_bytes}; flash the model again")
            return reply
        raise DeviceError(f"{self._link.name} {problem}, {_ATTEMPTS} times; check the cable, or lower the baud rate")

    def _advance(self) -> None:
        """From here on, replies to earlier requests are ignored."""
        self._sequence = (self._sequence + 1) % 256

    def _wait_for_quiet(self, deadline: float) -> None:
        """A board that is still sending would miss the start of the next request."""
        self._pending.clear()
        while self._link.read(_QUIET_SECONDS) and time.monotonic() < deadline:
            pass

    def _exchange(self, kind: int, body: bytes, reply_kind: int, seconds: float) -> bytes:
        self._link.write(_frame(kind, self._sequence, body))
        deadline = time.monotonic() + seconds
        while (frame := self._next_frame(deadline)) is not None:
            content = frame.replace(_ESCAPED_EDGE, _EDGE).replace(_ESCAPED_ESCAPE, _ESCAPE)
            header = _MAGIC + bytes([reply_kind, self._sequence])
            if len(content) < 7 or content[-4:] != struct.pack("<I", zlib.crc32(content[:-4])):
                # One damaged byte leaves two of the header's. Anything else is the firmware's own text.
                if sum(a == b for a, b in zip(content, header, strict=False)) >= 2:
                    raise _Garbled("garbled its reply")
            elif content.startswith(header):
                return content[3:-4]
            elif content[1] == _AGAIN and content[2] == self._sequence:
                raise _Garbled("received a garbled request")
        raise Silence(f"{self._link.name} did not answer within {seconds:.0f} s; it may have crashed")

    def _next_frame(self, deadline: float) -> bytes | None:
        """What comes before the next edge, or None at the deadline."""
        searched = 0
        while (end := self._pending.find(_EDGE, searched)) < 0:
            searched = len(self._pending)
            if (seconds := deadline - time.monotonic()) <= 0:
                return None
            replying = self._pending.startswith(_MAGIC + bytes([_RESULT]))
            data = self._link.read(min(seconds, self._link.pause) if replying else seconds)
            if replying and not data:
                raise _Garbled("cut its reply short")
            self._pending += data
            self._heard = (self._heard + data[:40])[:40]
        frame = bytes(self._pending[:end])
        del self._pending[: end + 1]
        return frame
