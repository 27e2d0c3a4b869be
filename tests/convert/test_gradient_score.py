"""The tail of a graph, and the score that is backpropagated through it."""

from dataclasses import replace

import numpy as np
import pytest
from support import floats, parse

import mamdeploy
from mamdeploy import GraphBuilder, ops
from mamdeploy.api import drafts
from mamdeploy.compress import Probe
from mamdeploy.compress.gradients import gradient_scores
from mamdeploy.compress.tail import find_tail
from mamdeploy.data import Samples
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.recognize import load_model

BETWEEN = {
    "relu": "m = Relu (h)",
    "gelu": "e = Erf (h) f = Add (e, one) m = Mul (h, f)",
    "batch norm": "n = BatchNormalization (h, v, v, v, positive) m = Tanh (n)",
    "layer norm": "n = LayerNormalization (h, v, v) m = Softplus (n)",
    "reshape": "n = Reshape (h, wide) s = Sigmoid (n) m = Reshape (s, flat)",
}


def two_layers(rng, between="m = Relu (h)", ending="y = Identity (z)", outputs="float[batch, 3] y", width=3):
    graph = f"""g (float[batch, 5] x) => ({outputs}) {{
        h = Gemm <transB = 1> (x, first)  {between}  z = Gemm <transB = 1> (m, second)  {ending}
    }}"""
    v = floats(rng, 4)
    constants = {"v": v, "positive": np.abs(v), "one": np.float32(1), "wide": [-1, 1, 4], "flat": [-1, 4]}
    return parse(graph, first=floats(rng, 4, 5), second=floats(rng, width, 4), **constants)


def by_perturbation(model, index, x):
    """The mean |w·∂y/∂w| for the one output y, from running the model with each weight a little larger and smaller."""
    placed = ops.find_layers(model)[index]

    def output(position, factor):
        copy, weight = model.clone(), placed.layer.dense().copy()
        weight[position] *= factor
        ops.replace_layer(copy, ops.find_layers(copy)[index], replace(placed.layer, weight=weight))
        return drafts.load(copy).execute({"x": x})[0]

    shape = placed.layer.weight.shape
    changes = [np.abs(output(position, 1.001) - output(position, 0.999)).mean() for position in np.ndindex(shape)]
    return np.reshape(changes, shape) / np.sqrt(np.mean(np.square(changes)))


@pytest.mark.parametrize("between", [*BETWEEN, "mam"])
def test_the_score_is_the_mean_change_of_the_output(between, rng):
    if between == "mam":
        builder = GraphBuilder(5, "x").mam(floats(rng, 4, 5)).relu().mam(floats(rng, 3, 4) * np.tri(3, 4, 1))
        model = load_model(builder.dense(floats(rng, 1, 3)).build())
        placed = ops.find_layers(model)[1]
        ops.replace_layer(model, placed, replace(placed.layer, weight=placed.layer.sparse()))
    else:
        model = load_model(two_layers(rng, BETWEEN[between], outputs="float[batch, 1] y", width=1))
    x = floats(rng, 12, 5)
    first, _ = gradient_scores(model, [0, 1], Probe(drafts.load), Samples({"x": x}))
    np.testing.assert_allclose(next(first.blocks())[1], by_perturbation(model, 0, x), rtol=0.02, atol=2e-3)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"ending": "y = LogSoftmax (z)"}, (2, "softmax", True)),
        ({"ending": "y = Softmax <axis = 0> (z)"}, (2, None, False)),
        ({"ending": "s = Tanh (z) y = Sigmoid (s)"}, (2, "sigmoid", True)),
        (
            {"ending": "s = Softmax (z) y = ArgMax <axis = 1> (s)", "outputs": "int64[batch, 1] y"},
            (2, "softmax", False),
        ),
        ({"between": "m = Softmax (h)"}, (1, None, True)),
        ({"between": "m = Relu (h)", "outputs": "float[batch, 3] y, float[batch, 4] m"}, (1, None, True)),
        ({"between": "m = Tanh (h) o = Neg (h)", "outputs": "float[batch, 3] y, float[batch, 4] o"}, (1, None, True)),
    ],
)
def test_where_a_tail_starts_and_how_it_ends(parts, expected, rng):
    tail = find_tail(load_model(two_layers(rng, **parts)), "the test")
    assert (len(tail.links), tail.squash, tail.output is not None) == expected


def test_it_keeps_the_weights_that_reach_the_output(rng, tmp_path):
    """The large weights feed neurons that the output all but ignores."""
    first, second = floats(rng, 8, 6), floats(rng, 2, 8)
    first[:4] *= 100
    second[:, :4] *= 1e-6
    model, x = GraphBuilder(6).dense(first).relu().dense(second).build(), floats(rng, 40, 6)
    points = mamdeploy.sweep(model, x, keep="50%", score=["magnitude", "gradient"], recover=False).points
    assert points[0].relative_error > 0.9
    assert points[1].relative_error < 0.01
    report = mamdeploy.export(model, tmp_path / "out.onnx", data=x, keep="50%", score="gradient")
    assert (report.compression.pruning.score, report.compression.pruning.kept_weights) == ("gradient", 24)


def test_layers_outside_the_tail_are_refused_but_still_swept(rng, tmp_path):
    x, out = floats(rng, 20, 5), tmp_path / "out.onnx"
    broken = two_layers(rng, between="m = Softmax (h)")
    with pytest.raises(UsageError, match=r"end the model \(second\), and not 'first'"):
        mamdeploy.export(broken, out, data=x, keep=0.5, score="gradient")
    mixed = two_layers(rng, ending="r = ReduceMax (x) y = Add (z, r)")
    with pytest.raises(
        ModelError, match="needs a model that ends in float32 dense layers, but output 'y' comes from Add"
    ):
        mamdeploy.export(mixed, out, data=x, keep=0.5, score="gradient")
    with pytest.raises(UsageError, match="--score gradient needs real samples"):
        mamdeploy.export(two_layers(rng), out, keep=0.5, score="gradient")
    assert [point.score for point in mamdeploy.sweep(mixed, x, keep=0.5).points] == ["magnitude", "selection"]
