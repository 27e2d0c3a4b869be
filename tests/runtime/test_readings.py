"""What the figures make of each kind of output, and what the searches make of the figures."""

import numpy as np
import pytest
from support import floats, parse
from tflite_building import int8_network

import mamdeploy
from mamdeploy import GraphBuilder
from mamdeploy.compress import split_samples
from mamdeploy.data import Samples
from mamdeploy.errors import DataError
from mamdeploy.ops.ports import port_grids
from mamdeploy.recognize import load_model
from mamdeploy.recognize.tflite import read_tflite


def output(model, x):
    return next(iter(mamdeploy.run(model, x).outputs.values())).astype(float)


@pytest.mark.parametrize(
    ("width", "results", "ending"),
    [
        (1, "float[n, 1] z", ""),
        (1, "float[n, 1] y", "y = Sigmoid (z)"),
        (1, "uint8[n, 1] y", "p = Sigmoid (z)  y = QuantizeLinear (p, scale)"),
        (2, "int64[n] y", "y = ArgMax <axis = 1, keepdims = 0> (z)"),
        (2, "float[n, 2] e, float[n, 2] z", "e = Neg (z)"),
    ],
)
def test_accuracy_of_any_classifier(width, results, ending):
    graph = f"g (float[n, 1] x) => ({results}) {{ a = Add (x, b)  z = MatMul (a, w)  {ending} }}"
    constants = {"w": np.float32([[-1, 1]])[:, -width:], "scale": np.float32(1 / 256)}
    source, shifted = (parse(graph, b=np.float32(b), **constants) for b in (0, 0.2))
    x = np.float32([-2, -2, -1, -1, -0.1, 0.1, 0.3, 1, 2, 2])[:, None]
    result = mamdeploy.validate(source, shifted, {"x": x, "y": x[:, 0] > 0}).comparison
    assert (result.reference_accuracy, result.accuracy, result.top1_agreement) == (100, 90, 90)
    if "ArgMax" in ending:
        assert (result.relative_error, result.describe()) == (0.1, "top-1 agreement 90.00%")


def test_labels_that_give_no_accuracy_are_reported(rng):
    model, x = GraphBuilder(4).dense(floats(rng, 1, 4)).build(), floats(rng, 2000, 4)
    for labels in (floats(rng, 2000), rng.integers(2, size=2000)):
        result = mamdeploy.validate(model, model, {"x": x, "y": labels}).comparison
        assert (result.accuracy, result.unused_labels) == (None, "they are not the classes of any output")


@pytest.mark.parametrize("kind", ["tflite", "int8", "uint8"])
def test_relative_error_of_8_bit_outputs_is_that_of_the_real_numbers(kind, rng, tmp_path):
    if kind == "tflite":
        source, x = int8_network(rng, tmp_path / "m.tflite", None), rng.integers(-128, 128, (64, 24)).astype(np.int8)
        model = load_model(read_tflite(source).model)
        zero = port_grids(model)[model.graph.outputs[0].name].zero
    else:
        graph = f"""g (float[n, 8] x) => ({kind}[n, 4] y) {{
            q = QuantizeLinear (x, s, zero)  a = DequantizeLinear (q, s, zero)  w = DequantizeLinear (stored, fine)
            z = MatMul (a, w)  y = QuantizeLinear (z, s, zero)
        }}"""
        zero, stored = {"int8": -60, "uint8": 190}[kind], rng.integers(-100, 100, (8, 4)).astype(np.int8)
        scales = {"s": np.float32(0.05), "fine": np.float32(0.005)}
        source, x = parse(graph, zero=np.array(zero, kind), stored=stored, **scales), floats(rng, 64, 8)
    report = mamdeploy.export(source, tmp_path / "out.onnx", data=x, keep="50%", layers="*")
    expected, actual = (output(model, x) - zero for model in (source, tmp_path / "out.onnx"))
    assert zero != 0
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert report.verification.relative_error == pytest.approx(error, rel=0.01)


def test_max_error_does_not_end_in_a_constant(rng, tmp_path):
    model = GraphBuilder(8).dense(floats(rng, 16, 8)).relu().dense(floats(rng, 1, 16), np.float32([1e4])).build()
    x = floats(rng, 400, 8)
    mamdeploy.export(model, tmp_path / "out.onnx", data=x, max_error=0.02, recover=False)
    expected = output(model, x)
    assert np.sqrt(np.mean((output(tmp_path / "out.onnx", x) - expected) ** 2)) < 0.6 * expected.std()


def test_max_drop_refuses_a_source_at_chance(rng, tmp_path):
    model = GraphBuilder(4).dense(floats(rng, 8, 4)).relu().dense(floats(rng, 3, 8)).build()
    data = {"x": floats(rng, 600, 4), "y": rng.integers(3, size=600)}
    with pytest.raises(DataError, match="no better than chance"):
        mamdeploy.export(model, tmp_path / "out.onnx", data=data, max_drop=1)


def test_no_input_is_in_two_parts(rng):
    x = rng.integers(40, size=(500, 1))
    parts = [part.arrays["x"].ravel() for part in split_samples(Samples({"x": x}), 0.5, 0.25, 0.25)]
    assert ([len(set(part)) for part in parts], sum(map(len, parts))) == ([20, 10, 10], 500)
    with pytest.raises(DataError, match="more distinct inputs than 1"):
        split_samples(Samples({"x": 0 * x}), 0.5, 0.5)


def test_distinct_inputs_are_split_by_the_seeded_permutation():
    parts = split_samples(Samples({"x": np.arange(41)}), 0.5, 0.25, 0.25)
    expected = np.split(np.random.default_rng(0).permutation(41), [20, 31])
    assert [part.arrays["x"].tolist() for part in parts] == [part.tolist() for part in expected]
