"""Exports that are stopped at their worst moment, and sessions that run for long."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from robustness.formats import FORMATS
from support import floats, saved, spelled_mam

import mamdeploy

GOLDEN = sorted(Path(__file__).parents[1].glob("golden/*.onnx"))

# Each fault gets a fork of one process, since importing takes longer than an export.
_FAULTY_EXPORTS = """
import atexit, os, resource, signal, sys
from mamdeploy.api import conformance, exporting, verification
from mamdeploy.cli import main

for line in sys.stdin:
    fault, format = line.split()
    if child := os.fork():
        print(child, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    os.setpgrp()
    signal.alarm(100)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if fault == "full":
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    else:
        # The draft is written, and the process that runs it is alive.
        stage = verification if format == "onnx" else conformance
        stage.compare_outputs = lambda *arguments: signal.raise_signal(getattr(signal, fault))
    try:
        main(["export", "new.onnx", "-o", "out", "--format", format])
    except SystemExit as ending:
        status = ending.code
    # An ordinary exit would wait for onnxruntime's threads, which a fork does not have.
    atexit._run_exitfuncs()
    os._exit(status)
"""


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def running_in_group(group):
    states = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True, check=True).stdout
    return any(int(pgid) == group and state[0] != "Z" for pgid, state in map(str.split, states.splitlines()))


@pytest.mark.parametrize("format", FORMATS)
def test_a_stopped_export_leaves_the_earlier_one_and_nothing_else(format, rng, tmp_path):
    work, temporary = tmp_path / "work", tmp_path / "tmp"
    work.mkdir(), temporary.mkdir()
    saved(spelled_mam(floats(rng, 30, 40), floats(rng, 30)), work / "new.onnx")
    mamdeploy.export(spelled_mam(floats(rng, 3, 4), floats(rng, 3)), work / "out", format=format)
    before = contents(work)
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    environment = {**os.environ, "TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-B", "-c", _FAULTY_EXPORTS], cwd=work, env=environment, **pipes) as server:
        for fault, status in {"SIGINT": 130, "SIGTERM": 143, "full": 1, "SIGKILL": -signal.SIGKILL}.items():
            print(fault, format, file=server.stdin, flush=True)
            group, actual = map(int, server.stdout.readline().split())
            after = contents(work)
            assert actual == status
            assert {name: after[name] for name in before} == before
            if fault != "SIGKILL":
                assert after == before
                # onnxruntime itself leaves this one.
                assert set(contents(temporary)) <= {".ses"}
                assert not running_in_group(group)
        # This waits for whatever outlived the kill and holds the pipes.
        assert "Traceback" not in server.communicate(timeout=60)[1]


def every_kernel():
    """A session and its feeds for each golden file."""
    for path in GOLDEN:
        if "-" not in path.stem:
            stored = np.load(path.with_suffix(".npz"))
            yield mamdeploy.session(path, threads=2), {x.name: stored[x.name] for x in onnx.load(path).graph.input}


def test_threads_share_every_kernel():
    for session, feeds in every_kernel():
        # Batches of different sizes take different paths, and need different scratch memory.
        calls = [{name: np.resize(x, (n, *x.shape[1:])) for name, x in feeds.items()} for n in (1, 2, 5, 17, 70)]
        expected = [session.run(None, call)[0] for call in calls]
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda call, session=session: session.run(None, call)[0], calls * 16))
        assert all(map(np.array_equal, results, expected * 16))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_100_000_runs_leak_nothing():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def run(times):
        for session, feeds in cases:
            for _ in range(times):
                session.run(None, feeds)
        return resident_bytes()

    cases = list(every_kernel())
    before = run(100)
    # The smallest allocation of 32 bytes, in one op alone, would come to 200 kB.
    assert run(100_000 // len(cases)) - before < 100_000
