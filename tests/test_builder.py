import math

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from support import first_output, floats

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
    ],
)
def test_mistakes_name_the_layer(add, message):
    with pytest.raises(ModelError, match=message):
        add(GraphBuilder(3))
