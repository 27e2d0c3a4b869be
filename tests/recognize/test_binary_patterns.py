import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from recognize.binary_graphs import (
    BINARIZERS,
    Net,
    assert_differences_are_undecided,
    batch_norm,
    integers,
    ones_like,
    outline,
    recognized,
    signs,
)
from support import floats, parse

import mamdeploy
from mamdeploy import GraphBuilder
from mamdeploy.recognize import load_model, recognize
from mamdeploy.writers import write_onnx

sign = BINARIZERS["at least"]
POOL = dict(kernel_shape=[2, 2], strides=[2, 2])
NHWC, NCHW = dict(perm=[0, 2, 3, 1]), dict(perm=[0, 3, 1, 2])


def two_dense_layers(rng, between, inputs=8):
    """`between` turns the sums of six neurons into the second layer's input."""
    net = Net("batch", inputs)
    sums = net("MatMul", sign(net, "x"), signs(rng, inputs, 6))
    every_input = np.float32(list(itertools.product([-1, 1], repeat=inputs)))
    return recognized(net.model(net("MatMul", between(net, sums), signs(rng, 6, 4))), every_input)


def two_convolutions(rng, between, shape=("batch", 3, 9, 8), atol=0, **attributes):
    net = Net(*shape)
    sums = net("Conv", sign(net, "x"), signs(rng, 4, 3, 3, 3), pads=[1] * 4)
    y = net("Conv", between(net, sums), signs(rng, 5, 4, 2, 2), **attributes)
    return recognized(net.model(y), integers(rng, 3, 3, 9, 8), atol)


@pytest.mark.parametrize("spelling", BINARIZERS)
def test_each_binarizer_keeps_its_rule_for_zero(spelling, rng):
    net, binarize = Net("batch", 8), BINARIZERS[spelling]
    hidden = binarize(net, net("Gemm", binarize(net, "x"), signs(rng, 6, 8), integers(rng, 6), transB=1))
    x = rng.choice(np.float32([0, -0.0, 1e-45, -1e-45, 1, -1, 2]), (200, 8))
    model, skipped = recognized(net.model(net("MatMul", hidden, signs(rng, 6, 4))), x)
    assert outline(model).removeprefix("Sub ").removeprefix("Clip ") == "XnorGemm> XnorGemm"
    assert not skipped


BY_NEURON = np.float32([2, -2, 0, 0.3, -0.7, 1])
FOLDED = {
    "tiny scale": lambda net, y: net(
        "BatchNormalization", y, [1e-12, -1e-12] * 3, [1, 1, -1, -1, 0, 0], [0] * 6, [1] * 6
    ),
    "huge scale": lambda net, y: net("Mul", y, [3e38, -3e38, 1e-45] * 2),
    "ties": lambda net, y: net("Sub", net("Mul", y, 0.1), np.float32([2, 4, 6, -2, -4, -6]) * np.float32(0.1)),
    "arithmetic": lambda net, y: net("Div", net("Sub", BY_NEURON, net("Mul", BY_NEURON, net("Neg", y))), -3),
    "prelu": lambda net, y: net("Add", net("PRelu", y, np.abs(BY_NEURON)), 1),
    "leaky": lambda net, y: net("Add", net("LeakyRelu", y, alpha=0.25), 1),
    "relu": lambda net, y: net("Sub", net("Relu", y), BY_NEURON),
    "limits": lambda net, y: net("Min", net("Max", BY_NEURON - 1, net("Clip", y, "", 3)), -BY_NEURON),
    "tanh": lambda net, y: net("Tanh", y),
    "squeezed": lambda net, y: net(
        "Squeeze", net("Add", net("Unsqueeze", y, np.int64([2])), BY_NEURON[:, None]), np.int64([2])
    ),
}


@pytest.mark.parametrize("chain", FOLDED)
@pytest.mark.parametrize("spelling", ["greater", "at least"])
def test_monotone_chains_become_thresholds(chain, spelling, rng):
    model, _ = two_dense_layers(rng, lambda net, y: BINARIZERS[spelling](net, FOLDED[chain](net, y)))
    assert outline(model) == "XnorGemm> XnorGemm"


@pytest.mark.parametrize(
    ("between", "inputs", "expected"),
    [
        (lambda net, y: net("Sign", y), 7, "XnorGemm> XnorGemm"),
        (lambda net, y: net("Sign", y), 8, "XnorGemm Sign RealGemm"),
        (lambda net, y: net("Sign", net("Add", y, 1e-9)), 8, "XnorGemm> XnorGemm"),
        (lambda net, y: net("Sign", net("Add", y, [0, 0, 0, 0, 0, 1])), 7, "XnorGemm Sign RealGemm"),
        (lambda net, y: net("Where", net("Less", y, [0, 2, np.inf, -np.inf, 1, 3]), 2, -2), 8, "XnorGemm> XnorGemm"),
        (lambda net, y: net("Where", net("Less", y, 0), 1, 0), 8, "XnorGemm Less Where RealGemm"),
        (lambda net, y: net("Clip", y, -1, 1), 8, "XnorGemm Clip RealGemm"),
        (lambda net, y: sign(net, net("PRelu", y, BY_NEURON)), 8, "XnorGemm PRelu XnorGemm"),
        (lambda net, y: sign(net, net("Div", 1, y)), 7, "XnorGemm Div XnorGemm"),
        (lambda net, y: net("Mul", sign(net, y), [1, 2, 1, 1, 1, 1]), 8, "XnorGemm> Cast Mul RealGemm"),
        (lambda net, y: net("Where", net("Less", y, 0), net("Neg", ones_like(net, y)), 1), 8, "XnorGemm> XnorGemm"),
    ],
)
def test_only_two_levels_become_xnor(between, inputs, expected, rng):
    model, skipped = two_dense_layers(rng, between, inputs)
    assert outline(model) == expected
    assert ["real inputs" in entry.reason for entry in skipped] == [True] * expected.count("Real")


def test_a_tiny_shift_does_not_make_the_sign_of_a_real_number_binary(rng):
    net = Net("batch", 4)
    y = net("MatMul", net("Sign", net("Add", "x", 1e-9)), signs(rng, 4, 3))
    model, (entry,) = recognized(net.model(y), np.float32([[-1e-9, 0, 1, -1]]))
    assert outline(model) == "Add Sign RealGemm" and "bare Sign" in entry.reason


def test_zero_padding_makes_a_zero_sum_possible(rng):
    assert outline(two_convolutions(rng, lambda net, y: net("Sign", y))[0]) == "XnorConv Sign RealConv"


@pytest.mark.parametrize("order", ["".join(order) for order in itertools.permutations("pns") if order[0] != "s"])
def test_pools_fuse_on_either_side_of_scales_of_any_sign(order, rng):
    def between(net, y):
        for step in order:
            if step == "n":
                y = net("BatchNormalization", y, [1, -1, 0, -1], [0.5, 0.5, 1, 7], [0] * 4, [1] * 4)
            else:
                y = net("MaxPool", y, **POOL) if step == "p" else sign(net, y)
        return sign(net, y)

    assert outline(two_convolutions(rng, between)[0]) == "XnorConv> XnorConv"


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        (dict(kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 2, 1]), "XnorConv> XnorConv"),
        (dict(kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1), "XnorConv> XnorConv"),
        (dict(**POOL, auto_pad="SAME_UPPER"), "XnorConv> XnorConv"),
        (dict(**POOL, auto_pad="SAME_LOWER"), "XnorConv> XnorConv"),
        (dict(**POOL, dilations=[2, 2]), "XnorConv> Transpose Cast MaxPool XnorConv"),
    ],
)
def test_kinds_of_pool(pool, expected, rng):
    model, _ = two_convolutions(rng, lambda net, y: net("MaxPool", sign(net, net("Sub", y, 5)), **pool))
    assert outline(model) == expected


@pytest.mark.parametrize(("size", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (3, 3, 0), (4, 3, 1)])
def test_a_pool_that_rounds_up_fuses_on_images_of_any_size(size, stride, pad, rng):
    net = Net("batch", 3, "height", "width")
    y = net("Conv", sign(net, "x"), signs(rng, 4, 3, 1, 1))
    source = net.model(net("MaxPool", y, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[pad] * 4, ceil_mode=1))
    for image in ((4, 5), (6, 7)):
        assert outline(recognized(source, integers(rng, 2, 3, *image))[0]) == "XnorConv"


@pytest.mark.parametrize(
    ("margin", "conv", "pool", "expected"),
    [
        (0, dict(pads=[100] * 4), None, "XnorConv"),
        (0, dict(pads=[130] * 4), None, "GreaterOrEqual Where Conv"),
        (0, dict(strides=[65_537, 1]), None, "GreaterOrEqual Where Conv"),
        (70, dict(pads=[70] * 4), None, "Pad RealConv"),
        (0, {}, dict(kernel_shape=[1, 1], strides=[1, 65_537]), "XnorConv MaxPool"),
        (0, {}, dict(kernel_shape=[200] * 2, strides=[200] * 2, pads=[150] * 4), "XnorConv MaxPool"),
    ],
)
@pytest.mark.parametrize("height", [3, "height"])
def test_no_node_has_a_window_that_the_kernels_refuse(height, margin, conv, pool, expected, rng):
    net, x = Net(1, 2, height, 3), integers(rng, 1, 2, 3, 3)
    y = net("Pad", "x", np.int64([0, 0, margin, margin] * 2)) if margin else sign(net, "x")
    y = net("Conv", y, signs(rng, 4, 2, 2, 2), **conv)
    model, _ = recognized(net.model(net("MaxPool", y, **pool) if pool else y), x)
    assert outline(model) == expected


def test_a_second_pool_stays_int8_on_images_of_any_size(rng):
    def between(net, y):
        return net("MaxPool", net("MaxPool", sign(net, net("Sub", y, 8)), **POOL), **POOL)

    model, _ = two_convolutions(rng, between, ("batch", 3, "height", "width"), auto_pad="SAME_UPPER")
    assert outline(model) == "XnorConv> BinaryMaxPool XnorConv"


@pytest.mark.parametrize(
    ("fill", "pads", "expected"),
    [
        *[(fill, 0, "XnorConv> XnorConv") for fill in (0, 1, -1)],
        (0, 1, "XnorConv> XnorConv"),
        (1, 1, "XnorConv> Cast Pad Transpose XnorConv"),
        (0.5, 0, "XnorConv> Cast Pad Transpose RealConv"),
    ],
)
def test_an_explicit_pad(fill, pads, expected, rng):
    def between(net, y):
        padded = net("Pad", sign(net, net("Transpose", y, **NHWC)), np.int64([0, 1, 0, 0, 0, 2, 1, 0]), fill)
        return net("Transpose", padded, **NCHW)

    assert outline(two_convolutions(rng, between, pads=[pads] * 4)[0]) == expected


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        (lambda net, y: net("Transpose", sign(net, y), perm=[0, 1, 3, 2]), "XnorConv> Transpose Transpose XnorConv"),
        (lambda net, y: sign(net, net("Add", y, np.arange(8.0))), "XnorConv Add XnorConv"),
        (lambda net, y: net("Where", net("Less", y, np.arange(8.0)), 1, -1), "XnorConv Sub XnorConv"),
        (
            lambda net, y: net("Pad", sign(net, y), np.int64([0, 0, 1, 1] * 2), mode="edge"),
            "XnorConv> Transpose Cast Pad XnorConv",
        ),
    ],
)
def test_what_cannot_be_absorbed_stays(between, expected, rng):
    assert outline(two_convolutions(rng, between)[0]) == expected


def test_a_residual_sum_stays_real(rng):
    net = Net("batch", 4, 5, 5)
    y = "x"
    for _ in range(2):
        y = net("Add", y, net("Mul", net("Conv", sign(net, y), signs(rng, 4, 4, 3, 3), pads=[1] * 4), 0.25))
    assert outline(recognized(net.model(y), integers(rng, 2, 4, 5, 5))[0]) == "XnorConv Add XnorConv Add"


def test_signs_with_several_readers_are_computed_once(rng):
    net = Net("batch", 3, 6, 6)
    shared = BINARIZERS["halves"](net, net("Conv", sign(net, "x"), signs(rng, 4, 3, 3, 3)))
    left = net("Conv", net("MaxPool", shared, **POOL), signs(rng, 2, 4, 1, 1))
    right = net("Conv", net("Concat", shared, net("Neg", shared), axis=1), signs(rng, 2, 8, 1, 1))
    model, skipped = recognized(net.model(shared, left, right), integers(rng, 5, 3, 6, 6))
    assert [word for word in outline(model).split() if "Conv" in word] == ["XnorConv>", "XnorConv", "XnorConv"]
    assert "BinaryMaxPool" in outline(model) and not skipped


def test_sequences_of_any_length(rng):
    net = Net("batch", 3, "length")
    y = batch_norm(net, rng, net("Conv", "x", signs(rng, 4, 3, 3), pads=[2, 1], strides=[2]), 4)
    y = net("Conv", net("MaxPool", sign(net, y), kernel_shape=[2]), signs(rng, 2, 4, 2), dilations=[2])
    assert "RealConv> XnorConv" in outline(recognized(net.model(y), integers(rng, 2, 3, 17))[0])


def test_weights_binarized_in_the_graph_and_scaled_gemm(rng):
    net = Net("batch", 9)
    weight = net("Mul", BINARIZERS["larq"](net, floats(rng, 9, 6)), BY_NEURON)
    y = net("Gemm", sign(net, "x"), weight, floats(rng, 1, 6), alpha=-0.5, beta=3.0)
    assert outline(recognized(net.model(y), floats(rng, 7, 9), atol=1e-5)[0]) == "XnorGemm"


def test_binary_weights_do_not_imply_binary_inputs(rng):
    net = Net("batch", 5, 40)
    model, (entry,) = recognized(net.model(net("MatMul", "x", signs(rng, 40, 3))), integers(rng, 2, 5, 40))
    assert outline(model) == "RealGemm" and "no binariser" in entry.reason


def test_a_layer_inside_a_subgraph(rng):
    graph = """g (float[n, 8] x) => (float[n, 4] y) {
        high = Greater (x, zero)
        s = Where (high, one, minus)
        total = ReduceSum <keepdims = 0> (x)
        which = Greater (total, zero)
        y = If <then_branch = t () => (float[n, 4] a) { a = MatMul (s, w) },
                else_branch = e () => (float[n, 4] b) { b = MatMul (x, w) }> (which)
    }"""
    model = load_model(parse(graph, w=signs(rng, 8, 4), zero=np.float32(0), one=np.float32(1), minus=np.float32(-1)))
    recognize(model)
    assert sorted(outline(ir.Model(g, ir_version=8)) for g in model.graph.subgraphs()) == ["RealGemm", "XnorGemm"]


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (lambda net, rng: net("MatMul", sign(net, "x"), floats(rng, 4, 3)), "not +α and -α"),
        (lambda net, rng: net("MatMul", "x", np.eye(4)), "not +α and -α"),
        (lambda net, rng: net("MatMul", "x", signs(rng, 4, 3) * floats(rng, 4, 1)), "not +α and -α"),
        (lambda net, rng: net("MatMul", sign(net, "x"), "x"), "not a constant"),
        (lambda net, rng: net("Gemm", "x", signs(rng, 4, 3), transA=1), "transposes"),
        (lambda net, rng: net("Gemm", "x", signs(rng, 4, 4), "x"), "bias"),
        (lambda net, rng: net("Einsum", "x", signs(rng, 4, 4), equation="ab,bc->ac"), "no binary form"),
        (lambda net, rng: net("MatMul", "x", floats(rng, 4, 3)), None),
        (lambda net, rng: net("MatMul", "x", np.full((4, 3), 0.25)), None),
    ],
)
def test_layers_left_in_float_say_why(layer, reason, rng):
    net = Net(4, 4)
    y = layer(net, rng)
    model, skipped = recognized(net.model(y), floats(rng, 4, 4), atol=1e-6)
    assert "Gemm>" not in outline(model) and "Real" not in outline(model) and "Xnor" not in outline(model)
    assert [(entry.node, reason in entry.reason) for entry in skipped] == ([(y, True)] if reason else [])


@pytest.mark.parametrize(("size", "is_exact"), [(1, True), (0.25, True), (0.1, False)])
def test_a_tie_is_undecided_only_if_the_source_rounds(size, is_exact, rng):
    net, weight, x = Net("batch", 200), signs(rng, 200, 30), signs(rng, 100, 200)
    y = sign(net, net("MatMul", sign(net, "x"), weight * size))
    mask = assert_differences_are_undecided(net.model(y), x)
    assert np.array_equal(mask, (x @ weight == 0) & (not is_exact))


def test_a_real_sum_at_its_threshold_is_undecided(rng):
    net, weight, x = Net("batch", 3, 3, 3), signs(rng, 64, 3, 3, 3), floats(rng, 20, 3, 3, 3)
    y = net(
        "BatchNormalization",
        net("Conv", "x", weight),
        floats(rng, 64),
        [0] * 64,
        np.tensordot(weight, x[0], 3),
        [2] * 64,
    )
    mask = assert_differences_are_undecided(net.model(sign(net, y)), x)
    assert mask[0].all() and not mask[1:].any()


@pytest.mark.parametrize("scaled", [False, True])
def test_a_dense_layer_takes_a_bit_a_weight(scaled, rng, tmp_path):
    weight = signs(rng, 500, 1000) * (floats(rng, 500, 1) if scaled else 1)
    source = GraphBuilder(1000).sign(zero=-1).dense(weight, name="fc").build()
    (layer,) = mamdeploy.inspect(source).layers
    assert (layer.name, layer.storage, layer.neurons, layer.inputs) == ("fc", "packed", 500, 1000)
    model, _ = recognized(source, floats(rng, 3, 1000), atol=1e-3 * scaled)
    write_onnx(model, tmp_path / "packed.onnx")
    onnx.checker.check_model(tmp_path / "packed.onnx", full_check=True)
    assert outline(model) == "XnorGemm" and (tmp_path / "packed.onnx").stat().st_size < 69_000


def test_a_very_long_chain_is_cut_and_stays_right(rng):
    def between(net, y):
        for _ in range(150):
            y = net("Neg", net("Add", y, 1))
        return sign(net, y)

    words = outline(two_dense_layers(rng, between)[0]).split()
    assert words[0] == words[-1] == "XnorGemm"
