"""Boards: the exported harness behind QEMU's UART, and behind pseudo-terminals that misbehave."""

import hashlib
import os
import re
import select
import subprocess
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from mcu_folders import write_folder
from mcu_support import require

import mamdeploy
from mamdeploy.errors import DeviceError, UsageError
from mamdeploy.manifest import Manifest
from mamdeploy.runtime.mcu import board, open_device, write_harness
from mamdeploy.runtime.mcu.toolchain import cross_compiler, harness_file, host_compiler
from mamdeploy.targets import DEFAULT_TARGET, TARGETS

pytest.importorskip("serial")

# With the bytes that frames escape, and those that a terminal would act on.
SAMPLE = [np.array([[0xC0, 0xDB, 0x0D, 0x0A, 0x11]], np.uint8)]
SUMS = [int(SAMPLE[0].sum()), int((SAMPLE[0].astype(int) ** 2).sum())]
INTEGER = ["y[0] = -x[0]; y[1] = x[1];"]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
RESULT = b"M\x82"

# Its timer wraps in the first call.
PIPE_FIRMWARE = """
#include <stdio.h>
#include <stdlib.h>
#include "mamdeploy_harness.h"
static int get(void) { int byte; fflush(stdout); if ((byte = getchar()) < 0) exit(0); return byte; }
static void put(uint8_t byte) { putchar(byte); }
static uint32_t timer(void) { static uint32_t now = 0xFFFFFFFF - 150; return now += 100; }
int main(void) { static const struct mamdeploy_port port = {get, put, timer, 0}; mamdeploy_serve(&port); }
"""
UART_FIRMWARE = """
#include "mamdeploy_harness.h"
#define UART ((volatile uint32_t *)0x49303000)
static int get(void) { return UART[1] & 2 ? (int)UART[0] : -1; }
static void put(uint8_t byte) { while (UART[1] & 1) continue; UART[0] = byte; }
static uint32_t timer(void) { return *(volatile uint32_t *)0x58101000; }
void on_exception(void) { for (;;) continue; }
int main(void) {
  static const struct mamdeploy_port port = {get, put, timer, 32000000};
  UART[4] = 16;
  UART[2] = 3;
  (void)UART[0]; /* Only a read makes QEMU look for input. */
  mamdeploy_serve(&port);
  return 0;
}
"""


def firmware_sources(folder, main):
    (folder / "main.c").write_text(main)
    sources = [folder / "main.c", folder / "harness/mamdeploy_harness.c", folder / "src/net.c"]
    return [*STRICT, "-I", folder / "src", "-I", folder / "harness", *sources]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require("host")
    path = tmp_path_factory.mktemp("board")
    write_harness(path, write_folder(path, integer=INTEGER))
    host_compiler().build(firmware_sources(path, PIPE_FIRMWARE), path / "firmware")
    return path


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(board._SerialLink, "patience", 1.0)
    monkeypatch.setattr(board._SerialLink, "pause", 0.1)


@contextmanager
def pty_board(firmware, request=lambda data: data, reply=lambda data: data):
    """A port to the program, with functions that tamper with what goes each way."""
    master, slave = os.openpty()
    process = subprocess.Popen([firmware], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def relay():
        while True:
            if master in select.select([master, process.stdout], [], [])[0]:
                process.stdin.write(request(os.read(master, 4096)))
            elif data := process.stdout.read(4096):
                os.write(master, reply(data))
            else:
                return

    thread = threading.Thread(target=relay)
    with process:
        thread.start()
        try:
            yield os.ttyname(slave)
        finally:
            process.kill()
            thread.join()
            os.close(master)
            os.close(slave)


def run_on(folder, port, **options):
    with open_device(folder, DEFAULT_TARGET, port=port, **options) as device:
        return device.run(SAMPLE)


def tamper(marker, change, times=99):
    """Changes the first few frames that hold `marker`."""
    left = iter(range(times))
    return lambda data: change(data) if marker in data and next(left, None) is not None else data


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


def test_the_harness_is_in_the_manifest(folder):
    files = Manifest.read(folder).files
    for path in (folder / "harness").iterdir():
        assert files[f"harness/{path.name}"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert len(files) == 4


def test_both_entries_through_qemus_uart(tmp_path):
    require("cortex-m55")
    write_harness(tmp_path, write_folder(tmp_path, integer=INTEGER))
    sources = [*firmware_sources(tmp_path, UART_FIRMWARE), harness_file("an547_start.c")]
    cross_compiler(TARGETS["cortex-m55"]).link_firmware(sources, "an547.ld", "reset", tmp_path / "firmware.elf")
    command = "qemu-system-arm -machine mps3-an547 -nodefaults -nic none -display none -serial pty -kernel firmware.elf"
    with subprocess.Popen(command.split(), cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as qemu:
        try:
            port = next(found[0] for line in qemu.stdout if (found := re.search(r"/dev/\S+", line.decode())))
            with open_device(tmp_path, DEFAULT_TARGET, port=f"{port}@921600") as device:
                assert device.run(SAMPLE).outputs[0].tolist() == SUMS
                assert (device.unit, device.footprint) == ("microseconds", None)
            assert run_on(tmp_path, port, integer=True).outputs[0].tolist() == [-0xC0, 0xDB]
        finally:
            qemu.kill()


def test_a_board_that_boots_late_and_chatters_and_whose_timer_wraps(folder):
    deaf = tamper(b"M\x01", lambda data: data[3:6], times=2)
    with (
        pty_board(folder / "firmware", deaf, lambda data: b"rst:0x1\xc0\xdb\xff booting\r\n" + data) as port,
        open_device(folder, DEFAULT_TARGET, port=port) as device,
    ):
        result = device.run(SAMPLE)
    assert result.outputs[0].tolist() == SUMS
    assert (device.unit, result.cost, result.stage_costs) == ("ticks", 200, [100, 100])


@pytest.mark.parametrize(
    "faults",
    [
        *(dict(reply=tamper(RESULT, flip(at), 1)) for at in (1, 2, 3, 14, -2)),
        dict(reply=tamper(RESULT, lambda data: data[:9] + b"\xc0" + data[10:], 1)),
        dict(request=tamper(b"M\x02", flip(9), 1)),
        dict(request=tamper(b"M\x02", lambda data: data[:6], 1)),
    ],
)
def test_a_glitch_is_retried(folder, impatient, faults):
    with pty_board(folder / "firmware", **faults) as port:
        assert run_on(folder, port).outputs[0].tolist() == SUMS


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (dict(reply=lambda data: b""), "is silent"),
        (dict(reply=lambda data: bytes(byte ^ 0x55 for byte in data)), "no valid reply; check the baud rate"),
        (dict(reply=tamper(RESULT, flip(14))), "garbled its reply"),
        (dict(reply=tamper(RESULT, lambda data: data[:12])), "cut its reply short"),
        (dict(request=tamper(b"M\x02", flip(9))), "received a garbled request"),
        (dict(request=lambda data: data if data.startswith(b"\xc0M\x01\x00") else b""), "did not answer"),
    ],
)
def test_a_faulty_board_is_an_error(folder, impatient, faults, message):
    with pty_board(folder / "firmware", **faults) as port, pytest.raises(DeviceError, match=message):
        run_on(folder, port)


def test_stale_firmware_is_an_error(folder, tmp_path):
    write_folder(tmp_path, ["y[0] = y[1] = 0;", ""])
    with pty_board(folder / "firmware") as port, pytest.raises(DeviceError, match="runs another model"):
        run_on(tmp_path, port)


def test_firmware_with_the_integer_entry_alone(folder, tmp_path):
    host_compiler().build(["-DNET_INTEGER_ONLY", *firmware_sources(folder, PIPE_FIRMWARE)], tmp_path / "firmware")
    with pty_board(tmp_path / "firmware") as port:
        assert run_on(folder, port, integer=True).outputs[0].tolist() == [-0xC0, 0xDB]
        with pytest.raises(DeviceError, match="only the integer entry"):
            run_on(folder, port)
        (result,) = mamdeploy.benchmark(folder, port=port).results
    assert (result.function, result.cost, result.float_entry) == ("net_run_integer", 100, None)


def test_a_board_that_is_unplugged(folder):
    with pty_board(folder / "firmware") as port:
        opened = open_device(folder, DEFAULT_TARGET, port=port)
        device = opened.__enter__()
    with pytest.raises(DeviceError, match="lost the board"):
        device.run(SAMPLE)
    opened.__exit__(None, None, None)


def test_what_is_no_port(folder, tmp_path):
    for port in ("", "loop://", f"{tmp_path}/tty@fast", f"{tmp_path}/tty@0"):
        with pytest.raises(UsageError, match="must be a serial device"):
            run_on(folder, port)
    (tmp_path / "notes").write_text("mine")
    for name in ("absent", "notes"):
        with pytest.raises(DeviceError, match="cannot open"):
            run_on(folder, str(tmp_path / name))
    assert (tmp_path / "notes").read_text() == "mine"
