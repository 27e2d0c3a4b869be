"""Running and timing files, good and bad, with whichever runtime is installed."""

import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mamdeploy.data import Samples
from mamdeploy.errors import MamdeployError, ModelError
from mamdeploy.graph import TensorSpec
from mamdeploy.runtime import timing
from mamdeploy.runtime.tflite import is_tflite, open_tflite, runtime_name
from mamdeploy.runtime.tflite_interpreter import describe_exit
from mamdeploy.runtime.tflite_process import InterpreterProcess
from mamdeploy.writers.tflite.encoding import encode
from mamdeploy.writers.tflite.graph import Graph, Scaling, Value

X = np.int8([[1, -2, 3]])


def one_op(path, build, dtype="int8"):
    graph, x = Graph(), Value(dtype, X.shape, Scaling((1.0,), 0), name="x")
    graph.inputs, graph.outputs = [x], [build(graph, x)]
    path.write_bytes(encode(graph))
    return path


@pytest.fixture
def good(tmp_path):
    return one_op(tmp_path / "good.bin", lambda graph, x: graph.combine("MAXIMUM", x, 0))


@pytest.mark.parametrize("name", ["mlperf_ad01_int8", "mlperf_kws_int8", "mlperf_resnet8_fp32"])
def test_foreign_files_give_their_references(name, corpus):
    runner, stored = open_tflite(corpus / f"{name}.tflite", name, reference=True), np.load(corpus / f"{name}.io.npz")
    (spec,), x = runner.inputs, stored["input"][:3]
    assert (spec.dtype, spec.shape[1:]) == (x.dtype.name, x.shape[1:])
    assert set(runner.quantization) == ({spec.name, *runner.outputs} if "int8" in name else set())
    # The references are LiteRT's, and tflite-runtime rounds int8 results in another way.
    tolerance = 3 if "int8" in name and not runtime_name().startswith("LiteRT") else 1e-5
    assert_allclose(runner.run(Samples({spec.name: x}))[runner.outputs[0]], stored["output"][:3], atol=tolerance)


def test_a_runner_is_quiet_and_outlives_a_bad_call(good, capfd):
    runner = open_tflite(good, "good")
    assert (runner.inputs, runner.outputs) == ([TensorSpec("x", "int8", (1, 3))], ["output"])
    assert runner.quantization == {"x": (1.0, 0), "output": (1.0, 0)}
    for bad in (X[:, :2], np.float32(X)):
        with pytest.raises(ModelError, match="good cannot run on these inputs"):
            runner.call({"x": bad})
    assert_array_equal(runner.call({"x": X})["output"], np.maximum(X, 0))
    assert capfd.readouterr() == ("", "")


def test_truncated_and_missing_files_are_errors(good, tmp_path):
    (tmp_path / "cut").write_bytes(good.read_bytes()[:100])
    for name in ("cut", "missing"):
        with pytest.raises(ModelError, match=f"cannot load {name}"):
            open_tflite(tmp_path / name, name)


def test_a_file_that_aborts_the_runtime_is_an_error(tmp_path):
    def compare(graph, x):
        return graph.emit("GREATER", [x, x], Value("bool", x.shape))

    path = one_op(tmp_path / "aborts.tflite", compare)
    with pytest.raises(ModelError, match="crashed"):
        open_tflite(path, "it").call({"x": X})
    with pytest.raises(ModelError, match="crashed"):
        timing.measure(path, "it", [{"x": X}], 1, False, 0.01)


def test_a_deadline_ends_a_hang():
    code = "from mamdeploy.runtime.tflite_interpreter import *\nwith deadline(0.01 - MOST_SECONDS): signal.pause()"
    status = subprocess.run([sys.executable, "-c", code], check=False).returncode
    assert status == -signal.SIGALRM
    assert "took over" in describe_exit(status)


def test_the_child_ends_with_its_owner(good):
    process = InterpreterProcess(good, "good", 1, False)
    pid = process._child.pid
    del process
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_file_of_any_name_is_timed(good):
    assert is_tflite(good) and not is_tflite(Path(__file__))
    result = timing.measure(good, "good", [{"x": X}], 2, False, 0.01)
    assert result.runs >= 5 and 0 < result.median_us <= result.p95_us


def test_without_a_runtime_the_error_says_what_to_install(good, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MamdeployError, match=r"pip install '\.\[tflite\]'"):
        open_tflite(good, "good")
