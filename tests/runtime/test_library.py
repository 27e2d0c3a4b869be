import gc
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal
from support import INSTRUCTION_SETS, first_output, floats

import mamdeploy
from mamdeploy import GraphBuilder
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.runtime.library import instruction_set


@pytest.fixture
def model(rng):
    return GraphBuilder(300).mam(floats(rng, 200, 300)).sign(zero=1).mam(floats(rng, 50, 200)).build()


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_the_kernel_wins_over_the_function(model, level, rng, tmp_path):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.register_custom_ops_library(mamdeploy.library_path())
    session = ort.InferenceSession(model.SerializeToString(), options)
    first_output(session, floats(rng, 1, 300))
    events = json.loads(Path(session.end_profiling()).read_bytes())
    assert {event["args"]["op_name"] for event in events if event["cat"] == "Node"} == {"MAM", "Sign"}


def test_a_session_outlives_its_options_and_other_sessions(model, rng):
    x = floats(rng, 4, 300)
    first, second = mamdeploy.session(model), mamdeploy.session(model)
    expected = first_output(first, x)
    del first
    gc.collect()
    assert_array_equal(first_output(second, x), expected)


def test_threads_can_share_a_session(model, rng):
    session = mamdeploy.session(model, threads=2)
    batches = [floats(rng, samples, 300) for samples in (1, 3, 40, 100) * 10]
    expected = [first_output(session, x) for x in batches]
    with ThreadPoolExecutor(4) as pool:
        for actual, wanted in zip(pool.map(lambda x: first_output(session, x), batches), expected, strict=True):
            assert_array_equal(actual, wanted)


def test_the_environment_forces_an_instruction_set(model, monkeypatch):
    monkeypatch.setenv("MAMDEPLOY_ISA", INSTRUCTION_SETS[0])
    assert instruction_set() == INSTRUCTION_SETS[0]
    monkeypatch.setenv("MAMDEPLOY_ISA", "mmx")
    with pytest.raises(UsageError, match=f"'mmx', but this CPU runs only: .*{INSTRUCTION_SETS[0]}"):
        mamdeploy.session(model)


def test_a_session_needs_a_file(tmp_path):
    with pytest.raises(ModelError, match="does not exist"):
        mamdeploy.session(tmp_path / "missing.onnx")


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("import mamdeploy.cli", "numpy onnx onnxruntime rich"),
        ("from mamdeploy import session", "onnx onnx_ir"),
    ],
)
def test_start_up_imports_only_what_it_needs(code, heavy, tmp_path):
    check = f"{code}; import sys; print(*set({heavy.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], cwd=tmp_path, text=True).split() == []
