"""Models and folders that are right, but that the usual way of feeding or reading a model would refuse."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import floats, parse, saved, spelled_mam

import mamdeploy
from mamdeploy.errors import DataError, ModelError, UsageError

_MAM = """
    wide = Unsqueeze (x, before_last)  products = Mul (wide, w)
    high = ReduceMax <keepdims = 0> (products, last)  low = ReduceMin <keepdims = 0> (products, last)
    m = Add (high, low)
"""


def around_mam(signature, tail, weight=None, **constants):
    """A MAM layer from `x` to `m`, and then `tail`."""
    weight = floats(np.random.default_rng(0), 6, 8) if weight is None else weight
    return parse(f"g {signature} {{ {_MAM} {tail} }}", w=weight, before_last=[-2], last=[-1], **constants)


@pytest.mark.parametrize(
    "tail",
    [
        "noise = RandomNormalLike (m)  y = Add (m, noise)",
        "noise = RandomUniform <shape = [6]> ()  z = Add (m, noise)  y = Softmax (z)",
        "chance = Sigmoid (m)  y = Bernoulli (chance)",
        "y = Dropout (m, half, training)",
    ],
)
def test_random_nodes_are_verified_and_stay_random(tail, rng, tmp_path):
    signature, constants = "(float[n, 8] x) => (float[n, 6] y)", {"half": np.float32(0.5), "training": True}
    model, out = around_mam(signature, tail, **constants), tmp_path / "out.onnx"
    assert mamdeploy.export(model, out).layers[0].op == "MAM"
    assert not any(a.name == "seed" for node in onnx.load(out).graph.node for a in node.attribute)
    assert mamdeploy.validate(model, out, floats(rng, 300, 8)).passed
    assert not mamdeploy.validate(around_mam(signature, tail, floats(rng, 6, 8) + 1, **constants), out).passed


@pytest.mark.parametrize(
    ("signature", "tail", "shapes"),
    [
        ("(float[n, 8] x, string[n] s) => (float[n, 6] m, string[n] t)", "t = Identity (s)", None),
        ("(float[n, 8] x, string s) => (float[n, 6] m, string t)", "t = Identity (s)", None),
        ("(float[n, 8] x, int64[n] k) => (float[n, 6] m, int64[n] q)", "q = Div (last, k)", None),
        ("(float[t, n, 8] x, float[n, 6] h) => (float[t, n, 6] y)", "y = Add (m, h)", None),
        ("(float[n, 8] x, float[n, n] edges) => (float[n, 6] y)", "y = MatMul (edges, m)", None),
        ("(float[n, 8] x) => (float[n, 6] y)", "y = Reshape (m, one_row)", {"x": [1, 8]}),
        ("(float[n, 8] x, float[k, n] a) => (float[k, 6] y)", "y = MatMul (a, m)", {"x": [3, 8], "a": [5, 3]}),
    ],
)
def test_generated_inputs_fit(signature, tail, shapes, tmp_path):
    report = mamdeploy.export(around_mam(signature, tail, one_row=[1, 6]), tmp_path / "out.onnx", shapes=shapes)
    assert report.layers[0].op == "MAM"


def test_an_axis_of_minus_one_is_dynamic(rng):
    model = around_mam("(float[-1, 8] x) => (float[-1, 6] m)", "")
    assert mamdeploy.run(model, floats(rng, 300, 8)).outputs["m"].shape == (300, 6)


def test_one_input_may_be_empty(rng):
    model = around_mam("(float[n, 8] x, float[n, k] past) => (float[n, ?] y)", "y = Concat <axis = 1> (past, m)")
    assert mamdeploy.run(model, {"x": floats(rng, 3, 8), "past": floats(rng, 3, 0)}).outputs["y"].shape == (3, 6)


def test_fewer_samples_are_still_whole_batches(rng, tmp_path):
    model = around_mam("(float[7, 8] x) => (float y)", "y = ReduceMean <keepdims = 0> (m)")
    assert mamdeploy.export(model, tmp_path / "out.onnx", data=floats(rng, 1400, 8)).verification.samples == 1001


def test_strings():
    same, upper = (
        parse(f"g (string[n] s) => (string[n] t) {{ t = {op} }}", word=np.array(["z"], object), no=False)
        for op in ("Identity (s)", "Where (no, s, word)")
    )
    assert mamdeploy.run(same, np.array([b"a", b"bc"] * 200)).outputs["t"].tolist() == ["a", "bc"] * 200
    assert not mamdeploy.validate(same, upper, max_error=0.1).passed
    with pytest.raises(DataError, match="takes strings"):
        mamdeploy.run(same, np.arange(3))


def test_ragged_data(rng):
    with pytest.raises(DataError, match="not an array"):
        mamdeploy.run(spelled_mam(floats(rng, 2, 2), floats(rng, 2)), [[1, 2], [3]])


def test_external_data_behind_links_as_in_a_hub_cache(rng, tmp_path):
    model, x = spelled_mam(floats(rng, 40, 70), floats(rng, 40)), floats(rng, 3, 70)
    expected = mamdeploy.run(model, x).outputs["y"]
    snapshot, blobs = tmp_path / "snapshot", tmp_path / "blobs"
    snapshot.mkdir()
    blobs.mkdir()
    onnx.save(model, snapshot / "m.onnx", save_as_external_data=True, location="m.data")
    for name, blob in (("m.onnx", "0a"), ("m.data", "1b")):
        (snapshot / name).symlink_to((snapshot / name).rename(blobs / blob))
    mamdeploy.export(snapshot / "m.onnx", tmp_path / "out.onnx")
    assert_array_equal(mamdeploy.run(tmp_path / "out.onnx", x).outputs["y"], expected)
    assert mamdeploy.benchmark(snapshot / "m.onnx", seconds=0.01).results[0].runs > 0


def test_a_session_says_what_to_do(tmp_path):
    model = parse("g (float[n, 2] x) => (float[n, 2] y) { y = onnx.brevitas.BipolarQuant (x, s) }", s=np.float32(1))
    for source in (model, saved(model, tmp_path / "q.onnx")):
        with pytest.raises(ModelError, match=r"QONNX ops.*mamdeploy export"):
            mamdeploy.session(source)
    with pytest.raises(UsageError, match="not bytes"):
        mamdeploy.session(b"")


def test_a_layer_that_pytorch_pruned_keeps_its_modules_name(rng):
    graph = 'g (float[n, 8] x) => (float[n, 6] y) { w = Mul ("fc.weight_mask", "fc.weight_orig")  y = MatMul (x, w) }'
    model = parse(
        graph, **{"fc.weight_mask": np.float32(rng.random((8, 6)) < 0.5), "fc.weight_orig": floats(rng, 8, 6)}
    )
    assert [layer.name for layer in mamdeploy.inspect(model).layers] == ["fc"]
