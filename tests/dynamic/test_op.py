import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx_ir as ir
import pytest
from dynamic_models import expected, quantized_weights
from support import BACK_ENDS, first_output, floats, parse, saved, session_on

from mamdeploy import ops
from mamdeploy.errors import ModelError
from mamdeploy.recognize import load_model


def stored(arrays):
    kept = ops.SparseMatrix.from_dense((arrays["w"] != arrays["zero"]).T)
    values = arrays["w"][kept.columns, kept.rows()]
    weight = ops.SparseMatrix(values, kept.columns, kept.row_lengths, kept.inputs).stored()
    return weight | {role: np.atleast_1d(arrays[role]) for role in ("zero", "scale", "bias")}


def model_of(constants, inputs, portable=False):
    graph = f"""g (float[batch, tokens, {inputs}] x) => (float[batch, tokens, n] y) {{
        y = ai.mamdeploy.DynamicSparseGemm <inputs = {inputs}> (x, values, columns, row_lengths, zero, scale, bias)
    }}"""
    model = ir.from_proto(parse(graph, **constants))
    ops.attach_bodies(model, portable=portable)
    return ir.to_proto(model)


@pytest.mark.parametrize("back_end", [*BACK_ENDS, "portable", "reference"])
@pytest.mark.parametrize(("inputs", "neurons", "per_channel"), [(7, 1, False), (67, 130, True), (300, 33, False)])
def test_every_back_end_follows_the_specification(back_end, inputs, neurons, per_channel, rng, monkeypatch):
    arrays = quantized_weights(rng, inputs, neurons, 0.3, per_channel=per_channel, symmetric=False)
    constants = stored(arrays)
    model = model_of(constants, inputs, portable=back_end == "portable")
    session = session_on(back_end if back_end in BACK_ENDS else "body", model, monkeypatch, threads=2)
    signed = floats(rng, 2, 35, inputs)
    ties = rng.integers(-202, 308, signed.shape).astype(np.float32) / 2
    ties.flat[:2] = -101, 154
    for x in (signed, signed[:1, :1], abs(signed), -abs(signed), ties, 0 * signed, signed[:0]):
        if back_end == "reference":
            actual = ops.DYNAMIC_GEMM.reference(x, *constants.values(), inputs=inputs)
        else:
            actual = first_output(session, x)
        # A runtime may fuse the last multiplication with the bias.
        slack = 1e-5 if back_end in ("body", "portable") else 0
        np.testing.assert_allclose(actual, expected(arrays, x), rtol=slack, atol=slack)


FAULTS = {
    "weight_zero has shape": {"zero": np.zeros(3, np.int8)},
    "scale has shape": {"scale": np.ones(0, np.float32)},
    "scale holds NaN": {"scale": np.array([np.nan], np.float32)},
    "bias has shape": {"bias": np.zeros(1, np.float32)},
    "row lengths do not add up": {"row_lengths": np.full(5, 200, np.uint8)},
}


@pytest.mark.parametrize("message", FAULTS)
def test_loader_and_kernel_refuse_a_bad_node(message, rng, monkeypatch):
    model = model_of(stored(quantized_weights(rng, 9, 5, 0.5)) | FAULTS[message], 9)
    with pytest.raises(ModelError, match=message):
        load_model(model)
    with pytest.raises(ModelError, match=message):
        session_on(BACK_ENDS[1], model, monkeypatch)


def test_a_small_file_cannot_ask_for_a_huge_matrix(rng):
    with pytest.raises(ModelError, match="would expand"):
        load_model(model_of(stored(quantized_weights(rng, 9, 5, 0.5)), 1 << 24))


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
def test_the_body_does_not_saturate_on_a_cpu_without_vnni(rng, tmp_path):
    arrays, x = quantized_weights(rng, 64, 8, 1), floats(rng, 1, 3, 64)
    saved(model_of(stored(arrays), 64), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x)
    run = "onnxruntime.InferenceSession('m.onnx').run(None, {'x': numpy.load('x.npy')})[0]"
    script = f"import numpy, onnxruntime; numpy.save('y.npy', {run})"
    subprocess.run(["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected(arrays, x), atol=1e-5)
