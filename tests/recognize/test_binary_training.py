"""Binary networks as PyTorch's training code leaves them."""

import numpy as np
import pytest
from recognize.binary_graphs import (
    BINARIZERS,
    Net,
    assert_differences_are_undecided,
    integers,
    ones_like,
    outline,
    recognized,
    signs,
)
from support import floats

sign = BINARIZERS["at least"]


def straight_through(net, hard, soft):
    return net("Add", soft, net("Sub", hard, soft))


def with_ones_like(net, x):
    return net("Where", net("GreaterOrEqual", x, 0), ones_like(net, x), net("Neg", ones_like(net, x)))


ESTIMATORS = {
    "identity": lambda net, x: straight_through(net, sign(net, x), x),
    "clipped": lambda net, x: straight_through(net, BINARIZERS["cast"](net, x), net("Clip", x, -1, 1)),
    "added last": lambda net, x: net("Add", net("Sub", sign(net, x), x), x),
    "ones_like": lambda net, x: straight_through(net, with_ones_like(net, x), x),
}


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_straight_through_estimator_is_its_binarizer(estimator, rng):
    net, binarize = Net("batch", 8), ESTIMATORS[estimator]
    hidden = binarize(net, net("Mul", net("MatMul", binarize(net, "x"), signs(rng, 8, 6)), floats(rng, 6)))
    x = floats(rng, 500, 8) * np.float32(10) ** rng.integers(-9, 6, (500, 8)).astype(np.float32)
    model, skipped = recognized(net.model(net("MatMul", hidden, signs(rng, 6, 4))), x)
    assert outline(model) == "XnorGemm> XnorGemm" and not skipped


def test_other_differences_do_not_cancel(rng):
    net = Net("batch", 4)
    rounded = straight_through(net, net("Tanh", "x"), "x")
    other = net("Add", net("Relu", "x"), net("Sub", sign(net, "x"), "x"))
    model, _ = recognized(net.model(net("MatMul", other, signs(rng, 4, 3)), rounded), integers(rng, 9, 4))
    assert outline(model).split().count("Sub") == 2


@pytest.mark.parametrize("batch", ["batch", 2])
def test_an_expanded_shift_is_one_number_a_channel(batch, rng):
    net, shift = Net(batch, 3, 5, 5), integers(rng, 1, 4, 1, 1)
    y = net("Conv", sign(net, "x"), signs(rng, 4, 3, 1, 1))
    expanded = np.tile(shift, (2, 1, 5, 5)) if batch == 2 else net("Expand", shift, net("Shape", y))
    y = net("Conv", sign(net, net("Add", y, expanded)), signs(rng, 4, 4, 1, 1))
    model, _ = recognized(net.model(net("Add", net("Relu", y), expanded)), integers(rng, 2, 3, 5, 5))
    assert outline(model) == "XnorConv> XnorConv Relu Add"
    assert max(value.const_value.size for value in model.graph.initializers.values()) == 4


def test_an_expand_that_sets_the_shape_stays(rng):
    net = Net("batch", 4)
    y = net("MatMul", sign(net, "x"), signs(rng, 4, 1))
    recognized(net.model(net("Add", y, ones_like(net, "x"))), integers(rng, 3, 4))


ROWS = np.int64([1])
SCALES = {
    "mean": lambda net, w: net("ReduceMean", net("Abs", w), ROWS),
    "whole mean": lambda net, w: net("ReduceMean", net("Abs", w), keepdims=0),
    "norm": lambda net, w: net("Div", net("ReduceL1", w, ROWS), 40),
    "deviation": lambda net, w: net("Pow", net("ReduceMean", net("Pow", w, 2), ROWS), 0.5),
}


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("is_straight_through", [False, True])
def test_weights_scaled_in_the_graph_pack(scale, is_straight_through, rng):
    net, latent = Net("batch", 40), floats(rng, 6, 40)
    centered = net("Sub", latent, net("ReduceMean", latent, ROWS))
    weight = net("Mul", SCALES[scale](net, centered), net("Sign", centered))
    if is_straight_through:
        weight = straight_through(net, weight, net("Clip", latent, -3, 3))
    model, _ = recognized(net.model(net("Gemm", sign(net, "x"), weight, transB=1)), floats(rng, 9, 40), atol=2e-5)
    assert outline(model) == "XnorGemm"


def test_a_layer_is_named_after_its_latent_weights(rng):
    net = Net("batch", 8)
    weight = net("Mul", 0.5, net("Sign", floats(rng, 8, 3)))
    net.constants[0].name = net.nodes[0].input[0] = "encoder.fc.weight"
    model, _ = recognized(net.model(net("MatMul", "x", weight)), integers(rng, 2, 8))
    assert [node.name for node in model.graph] == ["encoder.fc"]


def test_weights_within_rounding_of_one_leave_ties_undecided(rng):
    net, weight, x = Net("batch", 200), signs(rng, 200, 30), signs(rng, 100, 200)
    rounded = weight * rng.choice(np.float32([1, 1, 1, 1 + 2**-23, 1 - 2**-24]), weight.shape)
    mask = assert_differences_are_undecided(net.model(sign(net, net("MatMul", sign(net, "x"), rounded))), x)
    assert np.array_equal(mask, x @ weight == 0)


@pytest.mark.parametrize(("rows", "error"), [(slice(1), 1e-4), (slice(None, None, 2), 4e-6)])
def test_weights_beyond_rounding_stay_float(rows, error, rng):
    net, weight = Net("batch", 2000), signs(rng, 2000, 3)
    weight[rows] *= 1 + error
    model, _ = recognized(net.model(net("MatMul", sign(net, "x"), weight)), floats(rng, 2, 2000), atol=1e-3)
    assert "MatMul" in outline(model)


@pytest.mark.parametrize(
    ("shift", "fill", "expected"),
    [
        (0.5, 0, "Sign RealConv> XnorConv"),
        (1, 0, "Sign RealConv Sign RealConv"),
        (0.5, 0.5, "Sign Pad RealConv Sign RealConv"),
    ],
)
def test_sums_after_a_bare_sign_are_integers(shift, fill, expected, rng):
    net = Net("batch", 2, 6, 6)
    y = net("Pad", net("Sign", "x"), np.int64([0, 0, 1, 0] * 2), fill)
    y = net("Sign", net("Add", net("Conv", y, signs(rng, 8, 2, 2, 1)), shift))
    model, _ = recognized(net.model(net("Conv", y, signs(rng, 3, 8, 1, 1))), integers(rng, 9, 2, 6, 6))
    assert outline(model) == expected
