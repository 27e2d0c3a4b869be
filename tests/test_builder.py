import math

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import first_output, floats, session_on

import mamdeploy
from mamdeploy import GraphBuilder
from mamdeploy.errors import ModelError


@pytest.mark.parametrize("leading", [("batch",), ("batch", 3)])
def test_a_chain_of_layers(leading, rng):
    w1, b1, w2, b2 = floats(rng, 20, 9), floats(rng, 20), floats(rng, 4, 20), floats(rng, 4)
    model = GraphBuilder([*leading, 9], "pixels").mam(w1, b1).sign(zero=1).dense(w2, b2).build("scores")
    onnx.checker.check_model(model, full_check=True)
    x = floats(rng, 5, *leading[1:], 9)
    products = x[..., None, :] * w1
    expected = np.where(products.max(-1) + products.min(-1) + b1 >= 0, 1, -1) @ w2.T + b2
    assert_allclose(mamdeploy.session(model).run(["scores"], {"pixels": x})[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("add", "formula"),
    [
        (GraphBuilder.relu, lambda x: np.maximum(x, 0)),
        (GraphBuilder.tanh, np.tanh),
        (GraphBuilder.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (GraphBuilder.gelu, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
        (GraphBuilder.softmax, lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
        (GraphBuilder.flatten, lambda x: x.reshape(4, 6)),
        (lambda net: net.leaky_relu(0.25), lambda x: np.where(x > 0, x, x / 4)),
        (lambda net: net.clip(-0.5, 1), lambda x: np.clip(x, -0.5, 1)),
    ],
)
def test_activations(add, formula, rng):
    model, x = add(GraphBuilder(["batch", 2, 3])).build(), floats(rng, 4, 2, 3)
    onnx.checker.check_model(model, full_check=True)
    assert_allclose(first_output(mamdeploy.session(model), x), formula(x), atol=1e-6)


def test_building_leaves_the_builder_usable_and_copies_the_arrays():
    weight = np.ones((1, 2), np.float32)
    net = GraphBuilder(2).dense(weight)
    weight[:] = 5
    first, second = net.build(), net.relu().build()
    x = np.float32([[-1, -2]])
    assert [first_output(mamdeploy.session(model), x).item() for model in (first, second)] == [-3, 0]


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda net: net.mam(np.ones((3, 5))), r"'mam1' needs weights of shape \[neurons, 3\], not \[3, 5\]"),
        (lambda net: net.dense(np.ones((2, 3)), np.ones(3), name="fc"), r"'fc' needs a bias of shape \[2\]"),
        (lambda net: net.mam(np.full((2, 3), np.inf)), "NaN or infinity"),
        (lambda net: net.mam(np.ones((2, 3)), max_start=np.nan), "max_start holds NaN"),
        (lambda net: net.sign(zero=0), "zero must be -1 or 1"),
        (lambda net: net.build(), "no layers"),
        (lambda net: net.binary_dense([[1, 0, -1]]), "'binary_dense1' must be ±1"),
        (lambda net: net.binary_dense([[1, 1, -1]], scale=np.inf), "NaN or infinity"),
        (lambda net: net.binary_dense([[1, 1, -1]]).sign(zero=0), "zero must be -1 or 1"),
        (lambda net: net.max_pool(2), r"'max_pool1' needs \[batch, channels, height, width\]"),
    ],
)
def test_mistakes_name_the_layer(add, message):
    with pytest.raises(ModelError, match=message):
        add(GraphBuilder(3))


def pooled(x):
    batch, channels, height, width = x.shape
    return x[..., : width // 2 * 2].reshape(batch, channels, height // 2, 2, width // 2, 2).max((3, 5))


def convolved(x, weight, pad_value):
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=pad_value)
    return np.einsum("bchwij,ncij->bnhw", np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)), weight)


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        (
            "conv pool sign conv sign pool flatten dense sign dense",
            "BinaryConv BinaryConv Flatten BinaryGemm BinaryGemm",
        ),
        ("sign conv sign pool pool conv", "BinaryConv BinaryMaxPool BinaryConv"),
        ("conv flatten sign dense", "BinaryConv Flatten BinaryGemm"),
        ("sign pool flatten dense sign", "MaxPool Flatten BinaryGemm Cast"),
        ("conv pool pool sign conv sign", "BinaryConv MaxPool BinaryConv Transpose Cast"),
        ("conv sign dense", "BinaryConv Transpose Cast BinaryGemm"),
        ("dense sign pool", "BinaryGemm Cast MaxPool"),
        ("conv sign relu conv", "BinaryConv Transpose Cast Relu BinaryConv"),
    ],
)
@pytest.mark.parametrize("zero", [-1, 1])
def test_binary_layers_fuse(chain, expected, zero, rng, monkeypatch):
    net, x = GraphBuilder(["batch", 3, 8, 12]), rng.integers(-3, 4, (6, 3, 8, 12)).astype(np.float32)
    y = x
    for step in chain.split():
        scale, bias = np.float32([1, -1, 0, 0.5, -2]), rng.integers(-2, 3, 5)
        if step == "conv":
            weight = rng.choice([-1, 1], (5, y.shape[1], 3, 3))
            net.binary_conv(weight, bias, scale=scale, padding=1, pad_value=min(zero, 0))
            y = convolved(y, weight, min(zero, 0)) * scale[:, None, None] + bias[:, None, None]
        elif step == "dense":
            weight = rng.choice([-2, 2], (5, y.shape[-1]))
            net.binary_dense(weight, bias, scale=scale)
            y = y @ weight.T * scale + bias
        else:
            net, y = {
                "sign": lambda net, y: (net.sign(zero=zero), np.where(y == 0, zero, np.sign(y))),
                "pool": lambda net, y: (net.max_pool(2), pooled(y)),
                "relu": lambda net, y: (net.relu(), np.maximum(y, 0)),
                "flatten": lambda net, y: (net.flatten(), y.reshape(6, -1)),
            }[step](net, y)
    model = net.build()
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node] == expected.split()
    assert_array_equal(first_output(session_on("body", model, monkeypatch), x), y)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda net: net.binary_conv(np.ones((2, 3, 1, 1))), r"needs weights of shape \[neurons, 4 / groups"),
        (lambda net: net.binary_conv(np.ones((3, 2, 1, 1)), groups=2), "3 neurons cannot form 2 groups"),
        (lambda net: net.binary_conv(np.ones((2, 4, 7, 1))), "kernel is larger"),
        (lambda net: net.binary_conv(np.ones((2, 4, 1, 1)), stride=1.5), "one integer or two"),
        (lambda net: net.max_pool(2, padding=2), "less than the pool's size"),
        (lambda net: net.max_pool(7), "pool is larger"),
    ],
)
def test_a_refused_image_layer_leaves_the_chain_as_it_was(add, message):
    net = GraphBuilder(["batch", 1, 6, 6]).binary_conv(np.ones((4, 1, 1, 1))).sign(zero=1)
    before = net.build()
    with pytest.raises(ModelError, match=message):
        add(net)
    assert net.build() == before
