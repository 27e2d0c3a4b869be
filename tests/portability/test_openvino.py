import sys

import numpy as np
import pytest
from portability.cases import CASES

# Where the CPU has bfloat16, OpenVINO by default multiplies real numbers in it, which no file can prevent.
NEED_FLOAT32 = ["float-gemm-sparse", "float-gemm-expanded", "dynamic-gemm", "binary-real-network"]


@pytest.fixture(scope="module")
def core():
    with pytest.MonkeyPatch.context() as patch:
        # Importing OpenVINO sends usage statistics if it finds this package.
        patch.setitem(sys.modules, "openvino_telemetry", None)
        return pytest.importorskip("openvino").Core()


def check(core, files, **settings):
    model = core.compile_model(files.portable, "CPU", {"INFERENCE_NUM_THREADS": 1, **settings})
    files.check(lambda feeds: np.array(model(feeds)[0]))


@pytest.mark.parametrize("name", [name for name in CASES if name not in NEED_FLOAT32])
def test_default_precision(name, core, written):
    check(core, written(name))


@pytest.mark.parametrize("name", NEED_FLOAT32)
def test_float32(name, core, written):
    check(core, written(name), INFERENCE_PRECISION_HINT="f32")


def test_the_default_file_is_refused_and_not_run_wrongly(core, written):
    with pytest.raises(RuntimeError, match=r"ai\.mamdeploy"):
        core.compile_model(written("int8-mam-dense").default, "CPU")
