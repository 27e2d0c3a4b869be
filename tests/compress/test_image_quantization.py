from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from image_networks import batch_norm, inputs_for, keras_mobilenet, op_types, resnet, sound, weights
from support import first_output, floats, model_of, parse, random_layer

import mamdeploy
from mamdeploy import ops
from mamdeploy.compress.affines import fold_affines
from mamdeploy.compress.rounding import quantize_filters
from mamdeploy.errors import ModelError, VerificationError
from mamdeploy.ops.int8_writing import Grid
from mamdeploy.recognize import load_model
from mamdeploy.runtime.library import open_session

ON_BYTES = {"MaxPool", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def quantized(model, x, out, most_error=0.03):
    report = mamdeploy.export(model, out, data=x, quantize="int8")
    onnx.checker.check_model(out, full_check=True)
    assert 0 < report.verification.relative_error < most_error
    return report, op_types(onnx.load(out))


def run(model, x):
    model = model.clone()
    ops.attach_bodies(model)
    return first_output(open_session(ir.to_proto(model).SerializeToString(), "the model"), x)


@pytest.mark.parametrize(
    ("network", "last"), [(resnet, "Int8Gemm"), (keras_mobilenet, "Int8Gemm"), (sound, "DequantizeLinear")]
)
def test_a_network_is_integer_from_its_first_node_to_its_last(network, last, rng, out):
    report, found = quantized(model := network(rng), inputs_for(rng, model, 60), out)
    assert (found[0], found[-1], report.compression.left_float) == ("QuantizeLinear", last, [])
    assert {op for op in found[1:-1] if not op.startswith("Int8")} <= ON_BYTES
    assert found.count("Transpose") == (network is keras_mobilenet)
    assert [layer.name for layer in report.layers if layer.op == "Int8Conv"][:2] == ["w1", "w2"]
    for node in load_model(out).graph:
        if node.op_type in ("Int8Conv", "Int8Add", "Int8AveragePool"):
            assert not (node.inputs[-1].const_value.numpy() * 2**16 % 1).any()


def test_the_corpus_cnn_keeps_its_answers(corpus, out):
    report, found = quantized(corpus / "onnxzoo_mnist8.onnx", corpus / "onnxzoo_mnist8.io.npz", out, 0.02)
    assert found == ["QuantizeLinear", "Int8Conv", "MaxPool", "Int8Conv", "MaxPool", "Reshape", "Int8Gemm"]
    assert report.verification.top1_agreement == 100


def test_a_mam_head_with_batch_norm_on_images_of_any_size(rng, out):
    graph = """g (float[n, 2, h, w] x) => (float[n, 4] y) {
        c = Conv <auto_pad = "SAME_UPPER"> (x, w1) r = Relu (c)
        p = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (r) f = Reshape (p, rows)
        m = ai.mamdeploy.MAM <relu = 0> (f, w2, b2, high, low)
        normal = BatchNormalization (m, ns, nb, nm, nv) a = Clip (normal, least, most) y = MatMul (a, w3)
    }"""
    head = dict(w2=floats(rng, 9, 24), b2=floats(rng, 9), high=np.float32([-np.inf]), low=np.float32([np.inf]))
    limits = dict(rows=[-1, 24], least=np.float32(0.5), most=np.float32(6))
    model = parse(graph, w1=weights(rng, 6, 2, 3, 3), w3=floats(rng, 9, 4), **head, **limits, **batch_norm(rng, "n", 9))
    ops.attach_bodies(loaded := load_model(model))
    _, found = quantized(ir.to_proto(loaded), floats(rng, 60, 2, 8, 8), out)
    assert found == ["QuantizeLinear", "Int8Conv", "MaxPool", "Reshape", "Int8MAM", "Clip", "Int8Gemm"]


@pytest.mark.parametrize("seed", range(8))
def test_folding_keeps_the_results_of_a_layer(seed):
    rng = np.random.default_rng(seed)
    layer = random_layer(rng, ["mam", "gemm"][seed % 2], 6, 10, 0.5)
    proto = model_of(ops.Layer(layer.kind, layer.weight, layer.bias, *layer.starts()), ["dense", "sparse"][seed // 4])
    graph = """g (float[batch, 6] h) => (float[batch, 6] z) {
        a = BatchNormalization (h, ns, nb, nm, nv) b = Sub (c, a) d = Mul (b, gains) z = Div (d, c)
    }"""
    tail = parse(graph, c=floats(rng, 1, 6), gains=np.float32([1, -2, 0, 3, -1, 1]), **batch_norm(rng, "n", 6))
    model = load_model(onnx.compose.merge_models(proto, tail, [(proto.graph.output[0].name, "h")]))
    expected = run(model, x := floats(rng, 20, 10))
    fold_affines(model)
    assert len(model.graph) == 1
    np.testing.assert_allclose(run(model, x), expected, rtol=1e-4, atol=1e-4)


def test_what_stays_float_is_named_with_its_reason(rng, out):
    graph = """g (float[n, 2, 6, 6] x) => (float[n, 2, 8, 8] y, float[n, 2, 6, 6] c) {
        c = Conv (x, w)
        by_column = Add (c, columns)
        p = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (c)
        both = Mul (by_column, p)
        y = ConvTranspose (both, up)
    }"""
    model = parse(graph, w=weights(rng, 2, 2, 1, 1), columns=floats(rng, 6), up=weights(rng, 2, 2, 3, 3))
    report, found = quantized(model, floats(rng, 40, 2, 6, 6), out, 0.05)
    assert found.count("DequantizeLinear") == 1
    reasons = zip(report.compression.left_float, ["up (a transposed", "broadcast or constant", "divisor"], strict=True)
    assert all(words in entry for entry, words in reasons)


def test_a_model_whose_only_convolution_has_no_int8_form(rng, out):
    model = parse(
        "g (float[n, 1, 3, 3, 3] x) => (float[n, 2, 1, 1, 1] y) { y = Conv (x, w) }", w=floats(rng, 2, 1, 3, 3, 3)
    )
    with pytest.raises(ModelError, match=r"nothing to quantise.*w \(only 1-D and 2-D"):
        mamdeploy.export(model, out, data=inputs_for(rng, model, 9), quantize="int8")


def test_a_small_multiplier_does_not_coarsen_a_long_filter(rng):
    weight = np.abs(floats(rng, 3, 4608)) * np.float32(1e-4)
    layer = quantize_filters(ops.Layer("gemm", weight, np.zeros(3, np.float32)), Grid(1, 0), Grid(1, 0))
    assert (layer.quantization.scale < 2**-16).all()
    assert (layer.weight.max(axis=1) == 127).all()


@pytest.mark.parametrize("op", [ops.INT8_CONV, ops.INT8_ADD, ops.INT8_AVERAGE_POOL], ids=lambda op: op.name)
def test_a_body_that_differs_from_its_reference_fails_the_export(op, rng, out, monkeypatch):
    wrong = op.body.replace("value_int: int = @y_zero", "value_int = 9")
    monkeypatch.setitem(ops.OPS, op.name, replace(op, body=wrong))
    with pytest.raises(VerificationError, match=op.name):
        mamdeploy.export(model := resnet(rng), out, data=inputs_for(rng, model, 6), quantize="int8")
