import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import mamdeploy

EXAMPLE = Path(__file__).parents[2] / "examples" / "run_model.c"


def test_the_c_example_runs_our_kernels(written, tmp_path):
    root = os.environ.get("MAMDEPLOY_ONNXRUNTIME")
    if not root:
        pytest.skip("MAMDEPLOY_ONNXRUNTIME is not set to an installation of onnxruntime's C library")
    headers, program = next(Path(root).rglob("onnxruntime_c_api.h")).parent, tmp_path / "run_model"
    linking = [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lonnxruntime"]
    subprocess.run(["cc", "-Wall", "-Werror", f"-I{headers}", EXAMPLE, "-o", program, *linking], check=True)

    files = written("mam-network")
    # Without its functions, only our library can run the file.
    model = onnx.load(files.default)
    for function in [function for function in model.functions if function.name != "Densify"]:
        model.functions.remove(function)
    onnx.save(model, tmp_path / "bare.onnx")

    def run(sample):
        command = [program, mamdeploy.library_path(), tmp_path / "bare.onnx"]
        return subprocess.run(command, input=sample, capture_output=True, check=False)

    sample = files.case.calls[-1]["input"].tobytes()
    assert_array_equal(np.float32(run(sample).stdout.split()), files.expected[-1][0], strict=True)
    short = run(sample[:-4])
    assert short.returncode == 1 and b"50 floats" in short.stderr
