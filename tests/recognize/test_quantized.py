from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from image_networks import inputs_for, keras_mobilenet, op_types, resnet, sound
from onnxruntime import quantization as tool
from support import first_output, floats, parse, saved

import mamdeploy
from mamdeploy import GraphBuilder
from mamdeploy.api import exporting
from mamdeploy.errors import VerificationError
from mamdeploy.recognize import load_model, recognize
from mamdeploy.recognize.quantized import layers
from mamdeploy.runtime.library import open_session

QDQ, OPERATORS = tool.QuantFormat.QDQ, tool.QuantFormat.QOperator
SIGNED, UNSIGNED = tool.QuantType.QInt8, tool.QuantType.QUInt8


class Calibration(tool.CalibrationDataReader):
    def __init__(self, x):
        self.batches = iter([{"x": x}])

    def get_next(self):
        return next(self.batches, None)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture(autouse=True)
def converted(request, monkeypatch):
    """Most of these models are dense, so an ONNX export would keep their nodes. C and TFLite need them converted."""
    if "unchanged" not in request.node.name:
        monkeypatch.setattr(exporting, "write_if_best_unchanged", lambda *_: None)


def quantized(model, x, folder, **options):
    path = folder / "quantized.onnx"
    tool.quantize_static(saved(model, folder / "float.onnx"), path, Calibration(x), **options)
    return path


def run(path, x, **options):
    return first_output(open_session(path, "the model", **options), x)


def dense_network(rng, density=1.0):
    weight = floats(rng, 96, 200) * (rng.random((96, 200)) < density)
    graph = "g (float[n, 200] x) => (float[n, 7] y) { h = Gemm <transB = 1> (x, u, b) r = Relu (h) y = MatMul (r, v) }"
    return parse(graph, u=weight, b=floats(rng, 96), v=floats(rng, 96, 7))


@pytest.mark.parametrize(
    ("network", "form", "activations", "per_channel"),
    [
        (resnet, QDQ, SIGNED, True),
        (resnet, OPERATORS, UNSIGNED, False),
        (resnet, OPERATORS, SIGNED, True),
        (sound, QDQ, UNSIGNED, False),
        (sound, OPERATORS, UNSIGNED, True),
        (dense_network, QDQ, UNSIGNED, True),
        (dense_network, OPERATORS, SIGNED, False),
    ],
)
def test_what_onnxruntime_quantised_is_integer_throughout(network, form, activations, per_channel, rng, out):
    x = inputs_for(rng, model := network(rng), 40)
    source = quantized(model, x, out.parent, quant_format=form, activation_type=activations, per_channel=per_channel)
    report = mamdeploy.export(source, out, data=x)
    first, *middle, last = op_types(onnx.load(out))
    assert (first, last, report.not_recognized) == ("QuantizeLinear", "DequantizeLinear", [])
    assert {op for op in middle if not op.startswith("Int8")} <= {"MaxPool", "Flatten", "Squeeze", "Unsqueeze"}
    assert report.verification.relative_error < 0.01
    np.testing.assert_array_equal(run(out, x, kernels=False), run(out, x, kernels=False, optimize=False))


@pytest.mark.parametrize("form", [QDQ, OPERATORS])
def test_nodes_without_an_int8_form_stay_float_between_the_layers(form, rng, out):
    x = inputs_for(rng, model := keras_mobilenet(rng), 20)
    source = quantized(model, x, out.parent, quant_format=form, activation_type=UNSIGNED)
    mamdeploy.export(source, out, data=x)
    found = op_types(onnx.load(out))
    assert [found.count(op) for op in ("Int8Conv", "BatchNormalization", "Mul", "Pad")] == [3, 1, 1, 0]
    assert mamdeploy.validate(source, out, x).passed


def test_other_operators_of_onnxruntime_become_standard_nodes(rng, out):
    graph = """g (float[n, 16] x) => (float[n, 48] y) {
        h = MatMul (x, w) s = Sigmoid (h) l = LeakyRelu (h) p = Mul (s, l) c = Concat <axis = 1> (p, l) y = Softmax (c)
    }"""
    x = floats(rng, 300, 16)
    source = quantized(
        parse(graph, w=floats(rng, 16, 24) / 3), x, out.parent, quant_format=OPERATORS, activation_type=UNSIGNED
    )
    assert {"QLinearSigmoid", "QLinearConcat", "QLinearSoftmax"} <= set(op_types(onnx.load(source)))
    mamdeploy.export(source, out, data=x)
    assert {node.domain for node in onnx.load(out).graph.node} == {"", "ai.mamdeploy"}


@pytest.mark.parametrize("form", [QDQ, OPERATORS])
def test_a_pruned_layer_goes_sparse_with_its_own_integers(form, rng, out):
    x = floats(rng, 50, 200)
    source = quantized(dense_network(rng, 0.02), x, out.parent, quant_format=form, per_channel=True)
    report = mamdeploy.export(source, out, data=x)
    assert [(layer.name, layer.op) for layer in report.layers] == [("u", "Int8SparseGemm"), ("v", "Int8Gemm")]
    before, after = (
        {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(p).graph.initializer} for p in (source, out)
    )
    np.testing.assert_array_equal(after["u.values"], before["u_quantized"][before["u_quantized"] != 0])


@pytest.mark.parametrize(("network", "form"), [(resnet, QDQ), (dense_network, OPERATORS)])
def test_dense_int8_layers_stay_unchanged(network, form, rng, out):
    x = inputs_for(rng, model := network(rng), 20)
    source = quantized(model, x, out.parent, quant_format=form)
    report = mamdeploy.export(source, out, data=x)
    assert (report.unchanged, report.kernel, report.verification.relative_error) == (True, None, 0)
    assert sorted(op_types(onnx.load(out))) == sorted(op_types(onnx.load(source)))
    np.testing.assert_array_equal(run(out, x), run(source, x))
    assert mamdeploy.validate(source, out, x).passed


def test_a_source_that_can_shrink_is_not_left_unchanged(rng, out):
    x = floats(rng, 50, 200)
    for density, quantizing, exporting_options in (
        (0.02, {}, {}),
        (1, {"extra_options": {"AddQDQPairToWeight": True}}, {}),
        (1, {}, {"keep": "50%"}),
    ):
        source = quantized(dense_network(rng, density), x, out.parent, **quantizing)
        assert not mamdeploy.export(source, out, data=x, **exporting_options).unchanged


def test_a_source_with_idle_neurons_or_a_pruned_layer_is_not_left_unchanged(rng, out):
    graph = "g (float[n, 200] x) => (float[n, 96] y) { [first] h = MatMul (x, w) k = MatMul (h, u) y = MatMul (k, v) }"
    x, w, u, v = floats(rng, 50, 200), floats(rng, 200, 200), floats(rng, 200, 200), floats(rng, 200, 96)
    idle, pruned = v * (np.arange(200) > 2)[:, None], v * (rng.random(v.shape) < 0.25)
    source = quantized(parse(graph, w=w, u=u, v=idle), x, out.parent, nodes_to_quantize=["first"])
    report = mamdeploy.export(source, out, data=x)
    assert (report.unchanged, report.compression.neurons_removed) == (False, 3)
    report = mamdeploy.export(quantized(parse(graph, w=w, u=u, v=pruned), x, out.parent), out, data=x)
    assert report.layers[-1].storage != "dense"
    assert not report.unchanged


@pytest.mark.parametrize("stays_float", [False, True])
def test_weights_in_constant_nodes_are_counted_to_leave_a_source_unchanged(stays_float, rng, out):
    x, source = floats(rng, 50, 200), out.with_name("source.onnx")
    options = {"AddQDQPairToWeight": stays_float}
    model = onnx.load(quantized(dense_network(rng), x, out.parent, extra_options=options))
    while model.graph.initializer:
        tensor = model.graph.initializer.pop()
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
    onnx.save(model, source, save_as_external_data=True, location="weights", convert_attribute=True)
    report = mamdeploy.export(source, out, data=x)
    assert report.unchanged != stays_float
    assert report.before.bytes == source.stat().st_size + out.with_name("weights").stat().st_size
    out.with_name("weights").unlink()
    assert run(out, x).any()


def test_an_unchanged_source_loses_its_stack_traces_and_validates(rng, out):
    graph = """g (float[n, 64] x) => (float[n, 10] y) {
        h = Gemm <transB = 1> (x, u, b) r = Relu (h) k = Gemm <transB = 1> (r, u, b) a = Add (k, r)
        s = Sigmoid (a) l = MatMul (s, v) y = Softmax (l)
    }"""
    x, arrays = floats(rng, 200, 64), dict(u=floats(rng, 64, 64) / 8, b=floats(rng, 64), v=floats(rng, 64, 10) / 5)
    model = onnx.load(quantized(parse(graph, **arrays), x, out.parent, activation_type=UNSIGNED))
    model.graph.node[-1].doc_string = "/home/someone/train.py"
    assert mamdeploy.export(model, out, data=x).unchanged
    assert b"someone" not in out.read_bytes()
    assert mamdeploy.validate(model, out, x).passed


def from_tflite(rng):
    """int8 at both ends, channels last, with activations inside the layers and a grid that changes by itself."""
    graph = """g (int8[n, 8, 8, 3] x) => (int8[n, 4, 4, 4] y, int8[n, 4] z) {
        xf = DequantizeLinear (x, s1, z1)
        padded = Pad (xf, pads)
        pq = QuantizeLinear (padded, s1, z1)
        pf = DequantizeLinear (pq, s1, z1)
        t = Transpose <perm = [0, 3, 1, 2]> (pf)
        wf = DequantizeLinear <axis = 0> (w, ws)
        bf = DequantizeLinear <axis = 0> (b, bs)
        c = Conv <strides = [2, 2]> (t, wf, bf)
        u = Transpose <perm = [0, 2, 3, 1]> (c)
        r = Clip (u, low, high)
        cq = QuantizeLinear (r, s2, z2)
        cf = DequantizeLinear (cq, s2, z2)
        rq = QuantizeLinear (cf, s3, z1)
        rf = DequantizeLinear (rq, s3, z1)
        sum = Add (cf, rf)
        rectified = Relu (sum)
        y = QuantizeLinear (rectified, s3, z1)
        yf = DequantizeLinear (y, s3, z1)
        mean = ReduceMean <keepdims = 0> (yf, axes)
        mq = QuantizeLinear (mean, s2, z2)
        mf = DequantizeLinear (mq, s2, z2)
        soft = Softmax (mf)
        z = QuantizeLinear (soft, s4, z4)
    }"""
    steps = dict(zip(("s1", "s2", "s3", "s4"), np.float32([0.02, 0.03, 0.05, 1 / 256]), strict=True))
    zeros = dict(z1=np.int8(-7), z2=np.int8(-90), z4=np.int8(-128))
    w, ws = rng.integers(-128, 128, (4, 3, 3, 3), np.int8), rng.uniform(0.002, 0.004, 4).astype(np.float32)
    layer = dict(w=w, ws=ws, b=rng.integers(-9999, 9999, 4, np.int32), bs=ws * steps["s1"])
    others = dict(pads=[0, 0, 0, 0, 0, 1, 1, 0], axes=[1, 2], low=np.float32(-1), high=np.float32(4))
    return parse(graph, **steps, **zeros, **layer, **others)


def test_int8_inputs_and_outputs_keep_their_type_and_layout(rng, out):
    source, x = saved(from_tflite(rng), out.with_name("source.onnx")), rng.integers(-128, 128, (30, 8, 8, 3), np.int8)
    report = mamdeploy.export(source, out, data=x)
    found = op_types(onnx.load(out))
    assert [op for op in found if op.startswith("Int8")] == ["Int8Conv", "Int8Add", "Int8Add", "Int8AveragePool"]
    assert not {"Pad", "Relu", "Conv", "Add"} & set(found)
    assert [(layer.op, layer.neurons, layer.inputs) for layer in report.layers] == [("Int8Conv", 4, 27)]
    actual, expected = run(out, x, kernels=False), run(source, x, optimize=False)
    assert actual.dtype == np.int8
    assert np.abs(actual.astype(int) - expected).mean() < 0.01
    mamdeploy.export(out, again := out.with_name("again.onnx"))
    assert sorted(op_types(onnx.load(again))) == sorted(found)


@pytest.mark.parametrize("fault", ["bias", "scale"])
def test_an_error_of_a_tenth_of_a_step_fails_the_export(fault, rng, out, monkeypatch):
    right = layers.Weights.layer

    def wrong(*arguments, **options):
        layer, drift = right(*arguments, **options)
        scale = layer.quantization.scale
        if fault == "bias":
            return replace(layer, bias=layer.bias + (0.1 / scale).astype(np.int32)), drift
        return replace(layer, quantization=replace(layer.quantization, scale=scale * np.float32(1.001))), drift

    monkeypatch.setattr(layers.Weights, "layer", wrong)
    with pytest.raises(VerificationError, match=r"Int8Conv node .* by up to 1;"):
        mamdeploy.export(from_tflite(rng), out, data=rng.integers(-128, 128, (10, 8, 8, 3), np.int8))


@pytest.mark.parametrize("is_quantized", [False, True])
def test_float_weights_and_biases_as_training_leaves_them(is_quantized, rng, out):
    ending = (
        "q = QuantizeLinear (r, step, zero) y = DequantizeLinear (q, step, zero)" if is_quantized else "y = Neg (r)"
    )
    graph = f"""g (float[n, 3, 30] x) => (float[n, 3, 9] y) {{
        xq = QuantizeLinear (x, step, zero) xf = DequantizeLinear (xq, step, zero)
        wq = QuantizeLinear <axis = 0> (w, ws, wz) narrow = Clip (wq, least, most)
        wf = DequantizeLinear <axis = 0> (narrow, ws, wz) wt = Transpose (wf)
        h = MatMul (xf, wt) biased = Add (b, h) r = Relu (biased) {ending}
    }}"""
    weights = dict(w=floats(rng, 9, 30) / 4, ws=np.float32(rng.uniform(0.003, 0.005, 9)), wz=np.zeros(9, np.int8))
    limits = dict(least=np.int8(-100), most=np.int8(100), step=np.float32(0.03), zero=np.int8(0))
    report = mamdeploy.export(parse(graph, b=floats(rng, 9), **weights, **limits), out, data=floats(rng, 200, 3, 30))
    # A float result would show the rounding of the bias.
    assert op_types(onnx.load(out))[1:-1] == (["Int8Gemm"] if is_quantized else ["Int8Gemm", "Add", "Relu"])
    assert report.verification.relative_error < (2e-3 if is_quantized else 1e-6)


def weight_only(rng, *densities):
    nodes = [f"f{at} = DequantizeLinear (w{at}, s) h{at + 1} = MatMul (h{at}, f{at})" for at in range(len(densities))]
    graph = f"g (float[n, 256] h0) => (float[n, 256] h{len(densities)}) {{ {' '.join(nodes)} }}"
    shape = 256, 256
    weights = {
        f"w{at}": rng.integers(-127, 128, shape, np.int8) * (rng.random(shape) < d) for at, d in enumerate(densities)
    }
    return parse(graph, s=np.float32(rng.uniform(0.001, 0.002, 256)), **weights)


@pytest.mark.parametrize(
    ("densities", "expected", "most_bytes"),
    [((1,), ["MatMul"], 67_000), ((0.2,), ["MatMul"], 45_000), ((0.02, 1), ["SparseGemm", "MatMul"], 85_000)],
)
def test_int8_weights_of_float_layers_stay_small_and_shrink_if_pruned(densities, expected, most_bytes, rng, out):
    report = mamdeploy.export(weight_only(rng, *densities), out)
    assert [op for op in op_types(onnx.load(out)) if op in expected] == expected
    assert (len(report.layers), len(report.not_recognized)) == (len(expected), 1)
    assert report.after.bytes < most_bytes


@pytest.mark.parametrize("form", [QDQ, OPERATORS])
def test_asymmetric_weights_pass_through(form, rng, out):
    model = GraphBuilder(20, input_name="x").dense(floats(rng, 9, 20) + 1).build()
    options = dict(quant_format=form, activation_type=UNSIGNED, weight_type=UNSIGNED)
    source = quantized(model, x := floats(rng, 30, 20), out.parent, **options)
    (skipped,) = mamdeploy.export(source, out, data=x).not_recognized
    assert "do not fit int8" in skipped.reason
    assert op_types(onnx.load(out)) == op_types(onnx.load(source))


def test_half_floats_and_four_bits_pass_through(rng, out):
    half = parse("g (float16[n, 8] x) => (float16[n, 4] y) { y = MatMul (x, w) }", w=np.float16(floats(rng, 8, 4)))
    graph = "g (float[n, 32] x) => (float[n, 4] y) { f = DequantizeLinear (w, s) y = MatMul (x, f) }"
    nibbles = parse(graph, 21, 10, w=rng.integers(-8, 8, (32, 4)).astype(ir.DataType.INT4.numpy()), s=np.float32(0.1))
    graph = """g (float[n, 32] x) => (float[n, 4] y) {
        y = com.microsoft.MatMulNBits <K = 32, N = 4, bits = 4, block_size = 32> (x, w, s)
    }"""
    blocks = parse(graph, w=rng.integers(0, 256, (4, 1, 16), np.uint8), s=np.full(4, 0.1, np.float32))
    blocks.opset_import.add(domain="com.microsoft", version=1)
    double = parse("g (double[n, 8] x) => (double[n, 4] y) { y = MatMul (x, w) }", w=rng.random((8, 4)))
    for model, word in ((half, "float16"), (double, "float64"), (nibbles, "int4"), (blocks, "4-bit")):
        (skipped,) = mamdeploy.export(model, out).not_recognized
        assert word in skipped.reason
        assert op_types(onnx.load(out)) == op_types(model)


@pytest.mark.parametrize(
    ("axis", "ending", "reason"),
    [(0, "y = Sigmoid (c)", "gives no floats"), (1, "q = QuantizeLinear (c, s) y = DequantizeLinear (q, s)", "vary")],
)
def test_a_convolution_that_does_not_fit_is_named(axis, ending, reason, rng):
    graph = f"""g (float[1, 2, 5, 5] x) => (float[1, 2, 3, 3] y) {{
        xq = QuantizeLinear (x, s) xf = DequantizeLinear (xq, s) wf = DequantizeLinear <axis = {axis}> (w, ws)
        c = Conv (xf, wf) {ending}
    }}"""
    w = rng.integers(-9, 9, (2, 2, 3, 3), np.int8)
    model = load_model(parse(graph, w=w, ws=np.float32([0.1, 0.2]), s=np.float32(0.1)))
    (skipped,) = recognize(model)
    assert reason in skipped.reason
    assert "Conv" in [node.op_type for node in model.graph]
