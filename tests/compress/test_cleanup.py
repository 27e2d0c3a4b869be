import numpy as np
import onnx_ir as ir
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import first_output, floats, parse, random_layer

import mamdeploy
from mamdeploy import GraphBuilder, ops
from mamdeploy.compress import remove_idle_neurons
from mamdeploy.recognize import load_model


def cleaned(proto, x, sparse=False):
    """The layers' shapes after a clean-up, which must not change the outputs for `x`."""
    model = load_model(proto)
    for placed in ops.find_layers(model) if sparse else ():
        ops.replace_layer(model, placed, placed.layer, "sparse")
    before = sum(placed.layer.neurons for placed in ops.find_layers(model))
    removed = remove_idle_neurons(model)
    assert remove_idle_neurons(model) == 0
    ops.attach_bodies(model)
    actual, expected = (first_output(mamdeploy.session(version), x) for version in (ir.to_proto(model), proto))
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    shapes = [placed.layer.weight.shape for placed in ops.find_layers(model)]
    assert removed == before - sum(neurons for neurons, _ in shapes)
    return shapes


@pytest.mark.parametrize("seed", range(40))
def test_random_pruned_networks_keep_their_outputs(seed):
    rng = np.random.default_rng(seed)
    leading = [("batch",), ("batch", 3)][seed % 2]
    builder, inputs = GraphBuilder([*leading, 9]), 9
    for neurons in rng.integers(4, 14, 5).tolist():
        layer = random_layer(rng, rng.choice(["mam", "gemm"]), neurons, inputs, rng.choice([0, 0.1, 0.3]))
        if layer.kind == "mam":
            builder.mam(layer.weight, layer.bias, max_start=layer.max_start, min_start=layer.min_start)
        else:
            builder.dense(layer.weight, layer.bias)
        inputs = neurons
        getattr(builder, rng.choice(["relu", "leaky_relu", "sigmoid", "tanh", "gelu"]))()
    x = floats(rng, 20, *leading[1:], 9)
    shapes = cleaned(builder.dense(floats(rng, 2, inputs)).build(), x, sparse=seed % 4 < 2)
    assert (shapes[0][1], shapes[-1][0]) == (9, 2)
    assert shapes[-1][1] < inputs


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("first", "bias", "second", "expected"),
    [
        # An unread input, an input that is always 0, and one that is always 5.
        ([[1], [1]], [0, 0], [[2, 0]], 6),
        ([[1], [0]], [0, -1], [[2, 7]], 6),
        ([[1], [0]], [0, 5], [[2, 7]], 41),
    ],
)
def test_the_product_of_a_removed_input_still_competes(first, bias, second, expected, sparse, tmp_path):
    model, x = GraphBuilder(1).dense(first, bias).relu().mam(second).build(), np.float32([[3]])
    assert cleaned(model, x, sparse) == [(1, 1), (1, 1)]
    assert mamdeploy.export(model, tmp_path / "out.onnx").compression.neurons_removed == 1
    assert_array_equal(first_output(mamdeploy.session(tmp_path / "out.onnx"), x), [[expected]])


def test_a_network_of_zeros_keeps_a_neuron_in_each_layer(rng):
    builder = GraphBuilder(4).mam(np.zeros((5, 4)), floats(rng, 5)).dense(np.zeros((6, 5)), floats(rng, 6))
    assert cleaned(builder.mam(floats(rng, 3, 6)).build(), floats(rng, 2, 4)) == [(1, 4), (1, 1), (3, 1)]


@pytest.mark.parametrize(
    ("middle", "width"),
    [
        ("t = BatchNormalization (h, v, v, v, positive) \n u = PRelu (t, v)", 4),
        ("t = Sigmoid (h) \n s = Mul (h, t) \n u = Add (s, v)", 4),
        # The second writer fills the empty neuron, so only the unread one goes.
        ("t = MatMul (x, other) \n u = Add (h, t)", 5),
        ("u = Softmax (h)", 6),
        ("u = Add (h, x)", 6),
        ("u = Mul (h, by_sample)", 6),
        ("t = ReduceMax (h) \n u = Add (h, t)", 6),
    ],
)
def test_neurons_go_only_through_nodes_that_act_by_channel(middle, width, rng):
    first, last = floats(rng, 6, 6), floats(rng, 6, 2)
    first[:, 1], last[4] = 0, 0
    graph = f"g (float[6, 6] x) => (float[6, 2] y) {{ h = Gemm (x, first, b) \n {middle} \n y = MatMul (u, last) }}"
    constants = dict(b=floats(rng, 6), v=floats(rng, 6), positive=np.abs(floats(rng, 6)), by_sample=floats(rng, 6, 1))
    model = parse(graph, first=first, last=last, other=floats(rng, 6, 6), **constants)
    assert cleaned(model, floats(rng, 6, 6))[-1] == (2, width)


@pytest.mark.parametrize(("outputs", "width"), [("", 5), (", float[n, 6] h", 6)])
def test_a_neuron_stays_while_any_reader_needs_it(outputs, width, rng):
    left, right = floats(rng, 2, 6, 2)
    left[:2], right[1:3] = 0, 0
    graph = f"""g (float[n, 3] x) => (float[n, 2] y{outputs}) {{
        h = MatMul (x, first) \n a = MatMul (h, left) \n t = Tanh (h) \n b = MatMul (t, right) \n y = Add (a, b)
    }}"""
    assert cleaned(parse(graph, first=floats(rng, 3, 6), left=left, right=right), floats(rng, 4, 3))[0] == (width, 3)
