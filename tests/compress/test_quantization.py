from dataclasses import replace

import numpy as np
import onnx
import pytest
from support import floats, parse, random_layer

import mamdeploy
from mamdeploy import GraphBuilder, ops
from mamdeploy.compress.rounding import quantize_layer
from mamdeploy.ops.fully_connected import accumulator_reach
from mamdeploy.ops.int8_writing import Grid
from mamdeploy.recognize import load_model


@pytest.mark.parametrize("seed", range(24))
def test_a_quantised_layer_is_close_and_requantises_by_multiply_and_shift(seed):
    rng = np.random.default_rng(seed)
    layer = random_layer(rng, ["mam", "gemm"][seed % 2], 12, 40, rng.choice([0.2, 1]))
    if seed % 4 < 2:
        layer = replace(layer, weight=layer.sparse())
    x = Grid.spanning(rng.choice([0, -2]), 3)
    integers = rng.integers(0, 256, (200, 40), np.uint8)
    expected = layer.apply((integers.astype(np.float32) - x.zero) * np.float32(x.step))
    tolerance = 0.02 * np.abs(expected).max()
    assert np.abs(quantize_layer(layer, x, None).apply(integers) - expected).max() < tolerance

    y = Grid.spanning(min(expected.min(), 0), expected.max())
    quantized = quantize_layer(layer, x, y)
    actual = quantized.apply(integers).astype(int)
    assert np.abs((actual - y.zero) * y.step - expected).max() < tolerance
    multiplier = quantized.quantization.scale.astype(np.float64) * 2**16
    assert (multiplier == multiplier.round()).all()
    sums = replace(quantized, quantization=ops.Quantization(x.zero, np.ones(12, np.float32), None)).apply(integers)
    assert (actual == np.clip(np.rint(sums * multiplier / 2**16) + y.zero, 0, 255)).all()


@pytest.mark.parametrize("kind", ["mam", "gemm"])
def test_huge_biases_starts_and_sums_widen_the_weight_scale(kind):
    weight = np.full((3, 70_000), 1e-3, np.float32)
    starts = [np.float32([-np.inf, 50, -1e9]), np.float32([np.inf, -20, 1e9])] if kind == "mam" else []
    layer = ops.Layer(kind, weight, np.float32([1e6, 0, 0]), *starts)
    quantized = quantize_layer(layer, Grid.spanning(0, 1), None)
    assert (accumulator_reach(kind, quantized.weight) + np.abs(quantized.bias.astype(int)) < 2**31).all()
    actual, expected = quantized.apply(np.full(70_000, 255, np.uint8)), layer.apply(np.ones(70_000, np.float32))
    np.testing.assert_allclose(actual, expected, rtol=0.02)


def quantizations(model, data, path):
    report = mamdeploy.export(model, path, data=data, quantize="int8")
    onnx.checker.check_model(path, full_check=True)
    assert 0 < report.verification.relative_error < 0.05
    return [placed.layer.quantization for placed in ops.find_layers(load_model(path))]


def test_integers_pass_between_layers_but_not_to_float_readers(rng, tmp_path):
    builder = GraphBuilder(["batch", 3, 8]).mam(floats(rng, 9, 8)).relu().dense(floats(rng, 9, 9) / 4)
    model = builder.dense(floats(rng, 9, 9) / 4).softmax().dense(floats(rng, 4, 9)).build()
    first, second, third, last = quantizations(model, floats(rng, 300, 3, 8), tmp_path / "out.onnx")
    assert (first.y_zero, second.x_zero, third.y_zero, last.y_zero) == (0, 0, None, None)
    assert 64 < first.x_zero < 192
    assert 64 < second.y_zero == third.x_zero < 192


def test_layers_share_a_quantiser_and_an_output_stays_float(rng, tmp_path):
    graph = """g (float[4, 8] x) => (float[4, 8] h, float[4, 8] y) {
        h = MatMul (x, u) \n a = MatMul (x, v) \n b = MatMul (h, w) \n y = Add (a, b)
    }"""
    model = parse(graph, u=floats(rng, 8, 8), v=floats(rng, 8, 8), w=floats(rng, 8, 8))
    assert [layer.y_zero for layer in quantizations(model, floats(rng, 202, 8), tmp_path / "out.onnx")] == [None] * 3
    assert [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node].count("QuantizeLinear") == 2


def test_activations_that_are_always_zero(rng, tmp_path):
    model = GraphBuilder(4).dense(floats(rng, 5, 4), -100).relu().mam(floats(rng, 3, 5), floats(rng, 3)).build()
    report = mamdeploy.export(model, tmp_path / "out.onnx", data=floats(rng, 30, 4), quantize="int8")
    assert report.verification.relative_error < 1e-3


def test_a_rare_outlier_does_not_set_the_range(rng, tmp_path):
    x = floats(rng, 5000, 200)
    x[0, 0] = 30
    quantizations(GraphBuilder(200).dense(floats(rng, 4, 200)).build(), x, tmp_path / "out.onnx")
    step = next(t for t in onnx.load(tmp_path / "out.onnx").graph.initializer if t.name.endswith("x_scale"))
    assert 8 < 255 * onnx.numpy_helper.to_array(step) < 28
