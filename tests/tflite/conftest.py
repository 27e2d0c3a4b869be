import json
import os
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

from mamdeploy.errors import MamdeployError
from mamdeploy.runtime.tflite_interpreter import Interpreter, runtime_name


@pytest.fixture(scope="session", autouse=True)
def installed_runtime():
    try:
        runtime_name()
    except MamdeployError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def run_old(tmp_path_factory):
    """Like `run`, after the runtime's name and with the arena's size. Raises RuntimeError if the file does not run."""
    python = os.environ.get("MAMDEPLOY_OLD_TFLITE_PYTHON")
    if not python:
        pytest.skip("MAMDEPLOY_OLD_TFLITE_PYTHON does not name a Python with tflite-runtime and tflite-micro")
    log = tmp_path_factory.mktemp("old") / "log"
    command = [python, Path(__file__).with_name("old_runtimes.py")]
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(runtime, path, arena, inputs, output_count):
        if runtime == "micro" and platform.machine() != "x86_64":
            pytest.skip("tflite-micro is built only for x86-64")
        np.savez(f"{path}.in.npz", *inputs)
        print(json.dumps([runtime, str(path), arena, output_count]), file=child.stdin, flush=True)
        if (status := child.stdout.readline().strip()) != "0":
            raise RuntimeError(f"{runtime} ended with status {status}: {log.read_text()[-2000:]}")
        return list(np.load(f"{path}.out.npz").values())

    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **pipes) as child:
        yield run


@pytest.fixture(params=["default", "reference", "tflite-runtime", "micro"])
def run(request):
    """Runs a file in each runtime, TFLite Micro in the reported arena. Arrays have one more axis, for the samples."""
    if request.param in ("tflite-runtime", "micro"):
        old = request.getfixturevalue("run_old")
        return lambda path, facts, inputs, count=1: old(request.param, path, facts.arena_bytes, inputs, count)
    if request.param == "reference" and not runtime_name().startswith("LiteRT"):
        pytest.skip("tflite-runtime's reference kernels lack ROUND")

    def here(path, facts, inputs, count=1):
        interpreter = Interpreter(path, "the model", reference=request.param == "reference")
        results = [interpreter.run(list(map(np.asarray, sample))) for sample in zip(*inputs, strict=True)]
        return list(map(np.stack, zip(*results, strict=True)))

    return here
