"""The expected values in the tables come from the executor of qonnx 1.0.0."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from recognize.binary_graphs import Net, run
from support import first_output, floats, parse

import mamdeploy
from mamdeploy.api.sources import Source
from mamdeploy.errors import ModelError, VerificationError
from mamdeploy.graph import constant
from mamdeploy.recognize import load_model, qonnx

X = [-9, -2.5, -1.5, -0.75, -0.5, -0.0, 0.25, 0.5, 1.5, 2.5, 9]
SUMS = [-200, -25, -24, -1, 0, 7, 8, 24, 127, 200]
IMAGE = (np.arange(18) * 7 % 16 - 8).reshape(1, 2, 3, 3).tolist()
IMAGE_NHWC = np.transpose(IMAGE, (0, 2, 3, 1)).tolist()
SQUARE = [[[0, 1], [2, 3]]]
ROWS = [[2, 0, 1], [1, 3, 3]]

# The node, its inputs from x on, and the result.
CASES = [
    ("BipolarQuant", [X, 0.5], [-0.5, -0.5, -0.5, -0.5, -0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5]),
    ("Quant <signed = 1, narrow = 1>", [X, 2, 0, 1], [-2, -2, -2, -2, -2, 2, 2, 2, 2, 2, 2]),
    ("Quant <signed = 1, narrow = 0>", [X, 0.5, 1, 1], [-1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0]),
    ("Quant <signed = 0, narrow = 0>", [X, 1, 0, 1], [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1]),
    ("Quant <signed = 1, narrow = 1>", [X, 1, 0, 2], [-1, -1, -1, -1, 0, 0, 0, 0, 1, 1, 1]),
    ("Quant <signed = 0, narrow = 1>", [X, 0.5, 3, 3], [-1.5, -1.5, -1.5, -0.5, -0.5, 0, 0.5, 0.5, 1.5, 1.5, 1.5]),
    ("IntQuant <signed = 1, narrow = 0>", [[[-9, 0.75], [-9, 0.75]], [[0.5], [2]], 0, 4], [[-4, 1], [-8, 0]]),
    ('Quant <narrow = 0, rounding_mode = "half_even">', [X, 1, 0, 3], [-4, -2, -2, -1, 0, 0, 0, 0, 2, 2, 3]),
    ('Quant <narrow = 0, rounding_mode = "CEIL">', [X, 1, 0, 3], [-4, -2, -1, 0, 0, 0, 1, 1, 2, 3, 3]),
    ('Quant <narrow = 0, rounding_mode = "FLOOR">', [X, 1, 0, 3], [-4, -3, -2, -1, -1, 0, 0, 0, 1, 2, 3]),
    ('Quant <narrow = 0, rounding_mode = "UP">', [X, 1, 0, 3], [-4, -3, -2, -1, -1, 0, 1, 1, 2, 3, 3]),
    ('Quant <narrow = 0, rounding_mode = "DOWN">', [X, 1, 0, 3], [-4, -2, -1, 0, 0, 0, 0, 0, 1, 2, 3]),
    ('Quant <narrow = 0, rounding_mode = "HALF_UP">', [X, 1, 0, 3], [-4, -3, -2, -1, -1, 0, 0, 1, 2, 3, 3]),
    ('Quant <narrow = 0, rounding_mode = "HALF_DOWN">', [X, 1, 0, 3], [-4, -2, -1, -1, 0, 0, 0, 0, 1, 2, 3]),
    ('Trunc <rounding_mode = "FLOOR">', [SUMS, 0.5, 2, 8, 4], [-13.5, -2.5, -2.5, -1, -1, -0.5, -0.5, 0.5, 7, 11.5]),
    ('Trunc <rounding_mode = "ROUND">', [SUMS, 1, 16, 8, 16, 4], [-144, -32, -16, 0, 0, 0, 16, 16, 96, 96]),
    ("MultiThreshold <out_scale = 2.0, out_bias = -1.0>", [[X], [[0.5]]], [[-1, -1, -1, -1, -1, -1, -1, 1, 1, 1, 1]]),
    ("MultiThreshold", [SQUARE, [[1], [2]]], [[[0, 0], [1, 1]]]),
    (
        "MultiThreshold <out_scale = 0.5, out_bias = -1.0>",
        [[X], [[1.5, -1.5, 0, 0, 9]]],
        [[-1, -1, -0.5, -0.5, -0.5, 0.5, 0.5, 0.5, 1, 1, 1.5]],
    ),
    ("MultiThreshold", [SQUARE, ROWS], [[[1, 1], [3, 3]]]),
    ('MultiThreshold <data_layout = "NCW">', [SQUARE, ROWS], [[[1, 2], [1, 3]]]),
    ("MultiThreshold", [[SQUARE * 2], ROWS], [[[[1, 2], [3, 3]], [[0, 1], [1, 3]]]]),
    ('MultiThreshold <data_layout = "NHWC">', [[SQUARE], ROWS], [[[[1, 1], [3, 3]]]]),
    (
        "QuantAvgPool2d <kernel = 2, stride = 1, ibits = 4, obits = 4, signed = 1>",
        [IMAGE],
        [[[[-2, 1], [-1, -2]], [[1, 0], [-2, -3]]]],
    ),
    (
        'QuantAvgPool2d <kernel = 2, stride = 2, ibits = 4, obits = 5, signed = 1, data_layout = "NHWC">',
        [IMAGE_NHWC],
        [[[[-4, 2]]]],
    ),
    (
        "MaxPoolNHWC <kernel_shape = [2, 2], strides = [2, 2], pads = [1, 0, 0, 1]>",
        [IMAGE_NHWC],
        [[[[-1, 7], [6, 5]], [[4, 3], [0, -1]]]],
    ),
    ("XnorPopcountMatMul", [[[1, 0, 1], [0, 0, 1]], [[1, 0], [0, 0], [1, 0]]], [[3, 1], [2, 2]]),
]


def one_node(node, x, *constants, domain="qonnx.custom_op.general"):
    """As in many real files, the domain is never imported."""
    named = {f"c{index}": np.float32(array) for index, array in enumerate(constants)}
    shape = ", ".join(map(str, np.shape(x)))
    graph = f"g (float[{shape}] x) => (float[] y) {{ [it] y = {domain}.{node} ({', '.join(['x', *named])}) }}"
    return parse(graph, opset=11, **named)


@pytest.mark.parametrize(("node", "inputs", "expected"), CASES)
def test_the_lowering_and_the_reference_equal_qonnx(node, inputs, expected):
    source = Source.open(one_node(node, *inputs))
    assert {node.domain for node in source.model.graph} == {""}
    for runner in (source.runner(), source.reference()):
        assert_array_equal(runner.call({"x": np.float32(inputs[0])})["y"], np.float32(expected), strict=True)


@pytest.mark.parametrize("domain", ["onnx.brevitas", "finn.custom_op.general", "qonnx.custom_op.general"])
@pytest.mark.parametrize(
    ("node", "constants", "expected"),
    [
        ("BipolarQuant", [0.5], [0, 0.5, -0.5]),
        ("Quant <signed = 1>", [0.5, 0, 1], [0, 0.5, -0.5]),
        ("MultiThreshold <out_scale = 2.0, out_bias = -1.0>", [[[3], [4]]], [[[3], [4]], 1, -1]),
    ],
)
def test_two_levels_become_a_where(node, constants, expected, domain):
    compare, where = load_model(one_node(node, np.zeros((1, 2, 5)), *constants, domain=domain)).graph
    assert (compare.op_type, compare.inputs[0].name, where.op_type) == ("GreaterOrEqual", "x", "Where")
    assert [constant(value).tolist() for value in (compare.inputs[1], *where.inputs[1:])] == expected


def test_a_quantiser_of_weights_folds_and_keeps_their_name(rng):
    graph = """g (float[n, 4] x) => (float[n, 3] y) {
        scale = Abs (learned)
        quantized = onnx.brevitas.Quant <signed = 1, narrow = 1> (weight, scale, zero, bits)
        y = MatMul (x, quantized)
    }"""
    weight, learned = floats(rng, 4, 3), np.float32([0.5, -1, 0.25])
    (node,) = load_model(parse(graph, weight=weight, learned=learned, zero=np.float32(0), bits=np.float32(2))).graph
    assert node.inputs[1].name == "weight"
    assert_array_equal(constant(node.inputs[1]), np.clip(np.rint(weight / abs(learned)), -1, 1) * abs(learned))


def test_many_thresholds_need_no_tensor_larger_than_the_input(rng):
    x, thresholds = floats(rng, 2, 3, 20, 20), floats(rng, 3, 255)
    source = Source.open(one_node("MultiThreshold", x, thresholds))
    assert max(np.prod(node.outputs[0].shape.numpy()) for node in source.model.graph[:-1]) == x.size
    assert len(source.model.graph) < 40
    assert_array_equal(source.runner().call({"x": x})["y"], (x[..., None] >= thresholds[:, None, None]).sum(-1))


def test_a_scale_may_be_computed_and_a_quantiser_may_sit_in_a_branch(rng, tmp_path):
    graph = """g (float[1, 6] x) => (float[1, 6] y) {
        scale = ReduceMax (x)
        go = Greater (scale, zero)
        y = If <
            then_branch = a () => (float[1, 6] signs) { signs = onnx.brevitas.BipolarQuant (x, scale) },
            else_branch = b () => (float[1, 6] same) { same = Identity (x) }
        > (go)
    }"""
    mamdeploy.export(parse(graph, zero=np.float32(0)), tmp_path / "out.onnx")
    x = np.float32([[-1, 0, 3, -2, 1, 1]])
    assert first_output(ort.InferenceSession(tmp_path / "out.onnx"), x).tolist() == [[-3, 3, 3, -3, 3, 3]]


@pytest.mark.parametrize(
    ("node", "constants", "reason"),
    [
        ("Im2Col", [], "only BipolarQuant"),
        ("Quant", [1, 0], "its inputs must be x, scale, zero point, bit width"),
        ("Quant", [1, 0, 2.5], "one whole number"),
        ("Quant", [1, 0, [2, 3]], "one whole number"),
        ('Quant <rounding_mode = "NEAR">', [1, 0, 4], "rounding mode 'NEAR'"),
        ("Quant <rounding_mode = 1>", [1, 0, 4], "wrong type"),
        ("MultiThreshold", [[1, 2]], r"not \[channels, steps\]"),
        ("MultiThreshold", [np.ones((4, 2))], "thresholds for 4 channels"),
        ("QuantAvgPool2d <kernel = 2>", [], "positive kernel, stride"),
    ],
)
def test_what_cannot_be_lowered_is_named(node, constants, reason):
    with pytest.raises(ModelError, match=f"node 'it' of qonnx.custom_op.general cannot .*{reason}"):
        load_model(one_node(node, np.zeros((1, 3)), *constants))


def test_export_catches_a_wrong_lowering(tmp_path, monkeypatch):
    monkeypatch.setitem(qonnx._SIGNED_ROUNDINGS, "ROUND", "Floor")
    with pytest.raises(VerificationError, match="'y' differs"):
        mamdeploy.export(one_node("Quant", [X], 1, 0, 4), tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["TFC_1W1A", "TFC_1W2A", "finn_tfc_w1a1_multithreshold", "hls4ml_bnn_fc_1layer"])
def test_corpus_files_run_export_and_validate(corpus, name, tmp_path):
    source, data, output = corpus / f"{name}.onnx", corpus / f"{name}.io.npz", tmp_path / "out.onnx"
    assert mamdeploy.export(source, output, data=data).before.bytes == source.stat().st_size
    onnx.checker.check_model(output, full_check=True)
    assert mamdeploy.validate(source, output, data).passed
    with np.load(data) as stored:
        stock = ort.InferenceSession(output)
        exported = np.concatenate([first_output(stock, x[None]) for x in stored["input"]])
        for outputs in (exported, *mamdeploy.run(source, data).outputs.values()):
            assert_allclose(outputs, stored["output"], atol=1e-5)


def test_benchmark_takes_a_qonnx_model():
    (result,) = mamdeploy.benchmark(one_node("Quant", [X], 1, 0, 4), seconds=0.01).results
    assert result.runs >= 5


def test_a_quantiser_looks_only_a_short_way_back_for_constants():
    net, x = Net(1, 3), "x"
    for _ in range(1000):
        x = net("Neg", x)
    model = load_model(net.model(net("BipolarQuant", x, 2, domain="qonnx.custom_op.general")))
    assert_array_equal(run(model, np.float32([[-1, 0, 5]])).popitem()[1], [[-2, 2, 2]])
