from pathlib import Path

import numpy as np
import onnx
import pytest
from tflite_building import File, int8_network

import mamdeploy
from mamdeploy.api.sources import Source
from mamdeploy.errors import DataError, VerificationError
from mamdeploy.recognize import tflite
from mamdeploy.recognize.tflite import arithmetic
from mamdeploy.runtime.tflite_interpreter import Interpreter

KERAS = Path(__file__).with_name("keras")


@pytest.mark.parametrize("name", ["conv1d_int8", "mixed_float16", "mixed_uint8io", "resid_sparse"])
def test_keras_files_keep_their_interface_and_results(name, rng, tmp_path):
    path, out = KERAS / f"{name}.tflite", tmp_path / "out.onnx"
    native = Interpreter(path, name, reference=True)
    (port,) = native.inputs
    x = (rng.normal(size=(5, *port.shape[1:])) / (port.scale or 1) + port.zero).astype(int if port.scale else float)
    x = (x.clip(np.iinfo(port.dtype).min, np.iinfo(port.dtype).max) if port.scale else x).astype(port.dtype)
    report = mamdeploy.export(path, out, data=x)
    session = mamdeploy.session(out)
    assert [(x.name, x.shape) for x in session.get_inputs()] == [(port.name, ["batch", *port.shape[1:]])]
    actual = session.run([y.name for y in native.outputs], {port.name: x})
    expected = [np.concatenate(rows) for rows in zip(*(native.run([row[None]]) for row in x), strict=True)]
    for a, b in zip(actual, expected, strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a.astype(float), b, atol=1 if port.scale else 1e-5)
    apart = [np.abs(a.astype(float) - b) for a, b in zip(actual, expected, strict=True) if port.scale]
    assert [(x.mean, x.largest) for x in report.tflite_source.steps] == [(x.mean(), x.max()) for x in apart]


def test_layers_have_their_keras_names_and_stay_int8():
    layers = mamdeploy.inspect(KERAS / "conv1d_int8.tflite").layers
    assert [(x.name, x.op) for x in layers] == [
        ("conv1d", "Int8Conv"),
        ("conv1d_1", "Int8Conv"),
        ("hidden", "Int8Gemm"),
        ("dense", "Int8Gemm"),
    ]


def test_a_hybrid_file_keeps_int8_weights_until_it_is_pruned(tmp_path):
    path, out = KERAS / "conv1d_dynamic.tflite", tmp_path / "out.onnx"
    assert mamdeploy.export(path, out).verification.relative_error < 0.01
    assert max(onnx.load(out).graph.initializer, key=lambda x: np.prod(x.dims)).data_type == onnx.TensorProto.INT8
    assert mamdeploy.export(path, out, keep="25%", layers="hidden").compression.pruning.kept_weights == 48 * 24 // 4


def test_float16_layers_are_listed_and_can_be_quantised(rng, tmp_path):
    path, x = KERAS / "mixed_float16.tflite", rng.normal(size=(8, 8, 8, 4))
    assert [layer.op for layer in mamdeploy.inspect(path).layers] == ["Conv"] * 3 + ["Gemm"] * 3
    report = mamdeploy.export(tflite.read_tflite(path).model, tmp_path / "out.onnx", quantize="int8", data=x)
    assert [layer.op for layer in report.layers] == ["Int8Conv"] * 3 + ["Int8Gemm"] * 3
    assert report.verification.relative_error < 0.05


@pytest.mark.parametrize("grid", [None, (0.01, 0)])
def test_a_misread_op_fails_the_export(grid, monkeypatch, tmp_path):
    file, dtype = File(), "int8" if grid else "float32"
    file.op("RELU", [file.input((1, 50), dtype, grid)], file.tensor((1, 50), dtype, grid))
    # At most three steps off.
    leak = arithmetic._each_value(lambda draft, op, x: draft.node("LeakyRelu", x, alpha=0.02))
    monkeypatch.setitem(tflite._RULES, "RELU", leak)
    with pytest.raises(VerificationError, match="RELU op 't1'"):
        mamdeploy.export(file.save(tmp_path / "m.tflite"), tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


def test_data_for_an_int8_input(rng, tmp_path):
    source, real = Source.open(int8_network(rng, tmp_path / "m.tflite")), rng.normal(size=(4, 24)).astype("f4") * 2
    expected = np.clip(np.rint(real / np.float32(0.02)) + 3, -128, 127).astype(np.int8)
    for data in (real, expected, expected.astype(int)):
        np.testing.assert_array_equal(source.read_samples(data).arrays["t0"], expected, strict=True)
    for data in (expected.astype("f4"), np.full((4, 24), 200, np.uint8)):
        with pytest.raises(DataError, match=r"could be real or already quantised.*\(q - 3\) \* 0.02"):
            source.read_samples(data)
    generated = source.samples(None, None, 48).arrays["t0"]
    assert (generated.min(), generated.max()) == (-128, 127)


def test_c_and_validation(tmp_path):
    path = KERAS / "resid_int8.tflite"
    assert mamdeploy.export(path, tmp_path / "c", format="c", prefix="net").tflite_source.steps[0].mean < 1
    assert mamdeploy.validate(path, tmp_path / "c").passed
    (port,) = Interpreter(path, "").inputs
    assert f"NET_INPUT0_SCALE {port.scale:.8e}f" in (tmp_path / "c/src/net.h").read_text()


def test_validation_tells_another_model(rng, tmp_path):
    first, second = (int8_network(rng, tmp_path / f"{name}.tflite") for name in "ab")
    assert not mamdeploy.validate(first, tflite.read_tflite(second).model).passed


def test_our_own_export_reads_back(rng, tmp_path):
    path, x = tmp_path / "mam.tflite", rng.random((2, 1, 28, 28), np.float32)
    mamdeploy.export("zoo:fashion-mam", path, keep="1%", data=x, recover=False)
    (expected,), (actual,) = (
        Interpreter(path, "").run([x[:1]]),
        mamdeploy.run(tflite.read_tflite(path).model, x[:1]).outputs.values(),
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_the_mlperf_keyword_model(corpus, tmp_path):
    data = np.load(corpus / "mlperf_kws_int8.io.npz")
    model = tflite.read_tflite(corpus / "mlperf_kws_int8.tflite").model
    (actual,) = mamdeploy.run(model, data["input"]).outputs.values()
    assert np.abs(actual.astype(int) - data["output"]).mean() <= 1


def test_a_pruned_tflite_file_keeps_the_scales_of_inputs_and_outputs(rng, tmp_path):
    source, out = int8_network(rng, tmp_path / "m.tflite"), tmp_path / "out.tflite"
    x = rng.integers(-128, 128, (20, 24)).astype(np.int8)
    labels = mamdeploy.run(tflite.read_tflite(source).model, x).outputs["t9"].argmax(axis=1)
    assert mamdeploy.export(source, out, data=dict(x=x, y=labels), keep="60%").verification.reference_accuracy >= 90
    before, after = (Interpreter(path, "") for path in (source, out))
    assert [(x.scale, x.zero) for x in (*after.inputs, *after.outputs)] == [
        (x.scale, x.zero) for x in (*before.inputs, *before.outputs)
    ]
