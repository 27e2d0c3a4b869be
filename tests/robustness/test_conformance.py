"""The check of C and TFLite forgives what rounding is shown to do in that sample, and no more."""

from dataclasses import replace

import numpy as np
import pytest
from mcu_support import require
from robustness.formats import HAS_TFLITE
from support import floats, parse, saved

import mamdeploy
from mamdeploy.api.conformance import agreement
from mamdeploy.api.integer_check import stands_for
from mamdeploy.api.sources import Source
from mamdeploy.api.ties import Ties
from mamdeploy.data import Samples
from mamdeploy.errors import ModelError
from mamdeploy.recognize import load_model, recognize
from mamdeploy.runtime.library import open_session
from mamdeploy.writers.plan import make_plan
from mamdeploy.writers.plan.rounding import exact_outputs
from mamdeploy.writers.plan.steps import Grid

STEPS = dict(step=np.float32(0.05), zero=np.uint8(128))
ENDINGS = {
    "argmax": ("int64[n, 1] z", "ArgMax <axis = 1> (y)"),
    "quantize": ("uint8[n, 4] z", "QuantizeLinear (y, step, zero)"),
    "sign": ("float[n, 4] z", "Sign (y)"),
}


def passes(model, x, spoil):
    source = Source.open(model)
    expected = source.reference(optimize=False)
    actual = replace(expected, execute=lambda feeds: spoil(feeds["x"], *map(np.array, expected.execute(feeds))))
    recognize(source.model)
    return agreement(expected, actual, Samples({"x": x}), ties=Ties(source.model)).fault is None


@pytest.mark.parametrize(
    ("ending", "row", "change", "is_tie"),
    [
        *((ending, row, 1, row == 0) for ending in ENDINGS for row in (0, 1)),
        ("quantize", 0, 5, False),
        ("sign", 0, 9, False),
    ],
)
def test_only_a_shown_tie_passes(ending, row, change, is_tie):
    output, node = ENDINGS[ending]
    graph = f"g (float[n, 4] x) => ({output}) {{ y = MatMul (x, w) z = {node} }}"
    tie = {"argmax": [1, 1, 0, 0], "quantize": [0.025, 1, 1, 1], "sign": [0, 1, 1, 1]}[ending]
    x = np.float32([tie, *[[2, 1, 1, 1]] * 99])

    def spoil(given, z):
        z[row, 0] += change * (len(given) == len(x))
        return [z]

    assert passes(parse(graph, w=np.eye(4, dtype=np.float32), **STEPS), x, spoil) == is_tie


def test_a_tie_in_one_output_excuses_no_other():
    graph = "g (float[n, 4] x) => (float[n, 4] y, int64[n, 1] z) { y = MatMul (x, w) z = ArgMax <axis = 1> (y) }"
    model, x = parse(graph, w=np.eye(4, dtype=np.float32)), np.float32([[1, 1, 0, 0]] * 2)
    assert passes(model, x, lambda x, y, z: [y, z + 1])
    assert not passes(model, x, lambda x, y, z: [y * np.float32(1.001), z + 1])


def test_exactness_is_decided_for_each_output(rng):
    graph = "g (float[1, 4] x) => (float[1, 4] y, float[1, 4] z) { y = Relu (x) z = MatMul (y, w) }"
    assert exact_outputs(make_plan(load_model(parse(graph, w=floats(rng, 4, 4))))) == {"y"}


@pytest.mark.parametrize("output", ["out/", "out.tflite"][: 1 + HAS_TFLITE])
def test_a_retrained_classifier_is_not_its_old_export(output, rng, tmp_path):
    require("host")
    graph = "g (float[n, 8] x) => (int64[n, 1] z) { y = Gemm (x, w, b) z = ArgMax <axis = 1> (y) }"
    w, x, path = floats(rng, 8, 4), floats(rng, 300, 8), f"{tmp_path}/{output}"
    old, new = (parse(graph, w=w, b=np.float32([bias, 0, 0, 0])) for bias in (0, 0.15))
    mamdeploy.export(old, path, data=x)
    report = mamdeploy.validate(new, path, x)
    assert mamdeploy.validate(old, path, x).passed
    assert not report.passed and 0 < report.comparison.relative_error < 0.05


def test_an_int8_model_is_not_the_float_folder(rng, tmp_path):
    require("host")
    graph = "g (float[n, 8] x) => (float[n, 8] y) { a = Gemm (x, v) t = Tanh (a) y = Gemm (t, w, b) }"
    model = parse(graph, v=floats(rng, 8, 8) / 4, w=floats(rng, 8, 8), b=np.full(8, 9, np.float32))
    mamdeploy.export(model, tmp_path / "int8.onnx", quantize="int8", data=(x := floats(rng, 64, 8)))
    mamdeploy.export(model, f"{tmp_path}/out/")
    report = mamdeploy.validate(tmp_path / "int8.onnx", tmp_path / "out", x)
    assert not report.passed and report.comparison.relative_error < 0.01


def quantized(name):
    return f"{name}q = QuantizeLinear ({name}, step, zero) {name}d = DequantizeLinear ({name}q, step, zero)"


@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [
        ("float[n, 16] hd", f"{quantized('x')} h = Gemm (xd, w, b) {quantized('h')}"),
        ("float[n, 16] hd", f"{quantized('x')} a = Gemm (xd, w, b) h = Relu (a) {quantized('h')}"),
        (
            "float[n, 16] k, float[16, n] hd",
            f"a = Gemm (x, w, b) k = Reshape (a, flat) h = Transpose (k) {quantized('h')}",
        ),
        ("float[n, 16] k, float[16, n] hd", f"k = Gemm (x, w, b) h = Transpose (k) {quantized('h')}"),
        (
            "float[n, 16] k, float[16, n] hd",
            f"a = Gemm (x, w, b) k = Tanh (a) h = Transpose (a) {quantized('h')}",
        ),
    ],
    ids=["float weights", "and a Relu", "a reshaped output in front", "an output in front", "another reader"],
)
def test_onnxruntimes_optimiser_changes_nothing_in_a_written_file(outputs, nodes, rng, tmp_path):
    shapes = dict(flat=np.array([-1, 16]))
    graph = f"g (float[8, 16] x) => ({outputs}) {{ {nodes} }}"
    source = saved(parse(graph, w=floats(rng, 16, 16), b=floats(rng, 16), **STEPS, **shapes), tmp_path / "source.onnx")
    feeds = {"x": floats(rng, 8, 16)}
    mamdeploy.export(source, tmp_path / "once.onnx", data=feeds)
    mamdeploy.export(tmp_path / "once.onnx", tmp_path / "twice.onnx", data=feeds)
    assert (tmp_path / "twice.onnx").read_bytes().count(b"Sum") == (tmp_path / "once.onnx").read_bytes().count(b"Sum")
    expected = open_session(source, "the source", optimize=False).run(None, feeds)
    for first, second in zip(expected, open_session(tmp_path / "once.onnx", "ours").run(None, feeds), strict=True):
        np.testing.assert_allclose(second, first, atol=1e-5)


def test_a_dilated_same_convolution_gets_a_remedy(rng, tmp_path):
    graph = 'g (float[1, 1, 9] x) => (float[1, 1, 9] y) { y = Conv <auto_pad = "SAME_UPPER", dilations = [2]> (x, w) }'
    with pytest.raises(ModelError, match="padding as numbers"):
        mamdeploy.export(parse(graph, w=floats(rng, 1, 1, 3)), tmp_path / "m.onnx")


def test_a_quantised_softmax_is_held_to_its_own_arithmetic(rng, tmp_path):
    require("host")
    nodes = f"{quantized('x')} s = Softmax (xd) q = QuantizeLinear (s, fine) y = DequantizeLinear (q, fine)"
    model = parse(f"g (float[n, 12] x) => (float[n, 12] y) {{ {nodes} }}", fine=np.float32(1 / 255), **STEPS)
    report = mamdeploy.export(model, f"{tmp_path}/out/", data=(x := floats(rng, 100, 12)))
    assert report.c.check.equal and mamdeploy.validate(model, tmp_path / "out", x).passed


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("Tanh", np.tanh),
        ("Softmax", lambda x: np.exp(x) / np.exp(x).sum()),
        ("LogSoftmax", lambda x: x - np.log(np.exp(x).sum())),
    ],
)
def test_the_integer_check_applies_omitted_ops_and_scales(op, function):
    q = np.int32([[700]] if op == "Sigmoid" else [[700, -300, 20]])
    expected = function((q + 0.6) / 1000).astype(np.float32)
    verdicts = [stands_for(q, Grid(scale, 0, (op,)), expected, None, None) for scale in (0.001, 0.00102)]
    assert verdicts == [True, False]
