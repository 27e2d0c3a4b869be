import json
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support import floats, parse, saved

import mamdeploy
from mamdeploy import GraphBuilder, convert, ops
from mamdeploy.api import drafts
from mamdeploy.api.converting import _split
from mamdeploy.cli import converting as command
from mamdeploy.compress import Probe
from mamdeploy.compress.tail import find_tail
from mamdeploy.compress.tail_rows import TailFunction
from mamdeploy.data import Samples
from mamdeploy.errors import DataError, MamdeployError, ModelError, OutputError, UsageError
from mamdeploy.images.folder import ImageFolder
from mamdeploy.images.preprocessing import Preprocessing
from mamdeploy.recognize import load_model

torch = pytest.importorskip("torch")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def clusters(rng, count, classes=3, width=12):
    """Samples around a centre a class, and a network that tells them apart."""
    centres, labels = 1.5 * floats(rng, classes, width), rng.integers(classes, size=count)
    x, first = centres[labels] + floats(rng, count, width), floats(rng, 32, width)
    hidden = np.maximum(x @ first.T, 0)
    last = np.linalg.lstsq(hidden, 8 * np.eye(classes)[labels], rcond=0.05)[0].T
    return GraphBuilder(width).dense(first, name="hidden").relu().dense(last, name="last"), {"x": x, "y": labels}


def outputs(model, x):
    return next(iter(mamdeploy.run(model, data=x).outputs.values()))


@pytest.mark.parametrize(
    ("options", "count", "op"),
    [({}, 50, "MAM"), ({"keep": "25%"}, 500, "MAM"), ({"to": "sparse", "keep": 0.25}, 500, "Gemm"),
     ({"to": "binary"}, 500, "BinaryGemm")],
)  # fmt: skip
def test_a_classifier_stays_accurate(options, count, op, rng, out):
    builder, data = clusters(rng, count + 300)
    model, stages = builder.softmax().build("scores"), []
    given = {name: array[:count] for name, array in data.items()}
    report = convert(model, given, out, epochs=5, progress=lambda *step: stages.append(step), **options)
    assert (outputs(out, data["x"][count:]).argmax(axis=1) == data["y"][count:]).mean() > 0.93
    assert op in report.layers[0].op
    assert (report.converted, report.retrained, report.labels_used) == (["hidden"], ["hidden", "last"], True)
    assert (report.training_samples, report.held_out.samples, report.steps) == (count * 4 // 5, count // 5, 250)
    assert report.kept_weights == (96 if "keep" in options else 0)
    assert ("Training", 250, 250) in stages
    written = onnx.load(out).graph
    assert (written.input, written.output) == (model.graph.input, model.graph.output)


def test_regression_in_any_units(rng, out):
    spans, means, units = np.float32([1e-3, 1, 1e3, 1]), np.float32([0, 2000, 0, 0]), np.float32([1e-6, 1e6])
    first, last = floats(rng, 32, 4) / spans / 2, floats(rng, 2, 32) * units[:, None]
    x = floats(rng, 400, 4) * spans + means
    model = GraphBuilder(4).dense(first, -first @ means).tanh().dense(last, 100 * units).build()
    y = outputs(model, x)
    report = convert(model, {"x": x, "y": y + 0.1 * units * floats(rng, 400, 2)}, out, epochs=8)
    assert report.source_rms_error == pytest.approx(0.1 * np.sqrt(np.mean(units**2)), rel=0.2)
    assert report.source_rms_error < report.rms_error
    assert (np.sqrt(np.mean((outputs(out, x) - y) ** 2, axis=0)) < 0.25 * y.std(axis=0)).all()


def test_an_autoencoder_has_its_output_layer_pruned_too(rng, out):
    basis = floats(rng, 3, 36)
    graph = """g (float[4, 6, 6] x) => (float[4, 6, 6] y) {
        flat = Flatten (x)  h = MatMul (flat, encoder)  a = LeakyRelu <alpha = 0.5> (h)  z = MatMul (a, decoder)
        image = Reshape (z, shape)  y = Sigmoid (image)
    }"""
    encoder = np.linalg.pinv(basis) @ floats(rng, 3, 16)
    model = parse(graph, encoder=encoder, decoder=floats(rng, 16, 36) / 4, shape=[4, 6, 6])
    report = convert(model, (floats(rng, 203, 3) @ basis).reshape(-1, 6, 6), out, keep="30%", epochs=8)
    assert (report.converted, report.pruned) == (["encoder"], ["encoder", "decoder"])
    assert report.kept_weights == round(0.3 * 2 * 16 * 36)
    assert report.held_out.relative_error < 0.1


@pytest.mark.parametrize("kinds", [("mam", "mam", "gemm"), ("binary", "binary", "gemm"), ("gemm", "binary", "binary")])
def test_the_graph_computes_what_was_trained(kinds, rng):
    from mamdeploy.torch.tail_network import TailNetwork

    graph = """g (float[batch, 2, 5] x) => (float[batch, 2, 3] y) {
        h = MatMul (x, a)  n = LayerNormalization (h, v)  e = Sigmoid (n)  s = Mul (n, e)
        g = MatMul (s, b)  r = Relu (g)  z = MatMul (r, c)  y = Tanh (z)
    }"""
    weights = {"a": floats(rng, 7, 5).T, "b": floats(rng, 7, 7), "c": floats(rng, 7, 3), "v": floats(rng, 7)}
    model, x = load_model(parse(graph, **weights)), floats(rng, 30, 2, 5) + np.float32([0, 9, 0, 0, 0])
    rows = x.reshape(-1, 5)
    network = TailNetwork(TailFunction(model, find_tail(model, ""), Probe(drafts.load)), kinds, rows)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.copy_(torch.from_numpy(floats(rng, *parameter.shape)))
        network(torch.from_numpy(rows))
        expected = network.eval()(torch.from_numpy(rows)).numpy()
    network.write(model)
    np.testing.assert_allclose(drafts.load(model).execute({"x": x})[0], expected.reshape(30, 2, 3), atol=1e-3)


def test_chosen_layers_of_a_pruned_mam_model(rng, out):
    """What comes before the first chosen layer is untouched, and what was pruned stays pruned."""
    first, sparse = floats(rng, 8, 6), floats(rng, 8, 8) * (rng.random((8, 8)) < 0.5)
    builder = GraphBuilder(6).dense(first, name="a").tanh().dense(floats(rng, 8, 8), name="b").tanh()
    model = builder.mam(sparse, name="c").tanh().dense(floats(rng, 2, 8), name="d").build()
    report = convert(model, floats(rng, 15, 6), out, layers="b", epochs=1)
    a, b, c, d = (placed.layer for placed in ops.find_layers(load_model(out)))
    assert (report.retrained, [x.kind for x in (a, b, c, d)]) == (["b", "c", "d"], ["gemm", "mam", "mam", "gemm"])
    assert np.array_equal(a.dense(), first)
    assert np.array_equal(c.dense() != 0, sparse != 0)


def test_layers_come_out_with_comparable_weights(rng, out):
    """Otherwise pruning by magnitude would take all of one layer first."""
    builder = GraphBuilder(8).dense(1000 * floats(rng, 8, 8)).relu().dense(floats(rng, 8, 8) / 1e6).relu()
    convert(builder.dense(floats(rng, 2, 8)).build(), floats(rng, 100, 8), out, epochs=1)
    first, second, _ = (np.abs(placed.layer.dense()).mean() for placed in ops.find_layers(load_model(out)))
    assert 0.2 < first / second < 5


def test_a_seed_fixes_the_bytes_and_held_out_samples_do_not_change_them(rng, out):
    builder, data = clusters(rng, 50)
    model, state = builder.build(), torch.get_rng_state()

    def content(seed):
        with torch.no_grad():
            convert(model, data, out, keep=0.5, epochs=1, seed=seed)
        return out.read_bytes()

    first = content(0)
    data["x"][np.random.default_rng(0).permutation(50)[:10]] += 5
    assert first == content(0) != content(1)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("width", "shape", "reason"),
    [(8, (), "no better than chance"), (1, (), "no better than their mean"), (1, (2,), "shape [400, 2]")],
)
def test_labels_that_the_outputs_do_not_stand_for_are_left_out(width, shape, reason, rng, out, capsys):
    model, x = GraphBuilder(4).dense(floats(rng, 8, 4)).relu().dense(floats(rng, width, 8)).build(), floats(rng, 400, 4)
    report = convert(model, {"x": x, "y": rng.integers(3, size=(400, *shape))}, out, epochs=1)
    assert (report.labels_used, report.held_out.accuracy, report.rms_error) == (False, None, None)
    command.show(report)
    assert reason in capsys.readouterr().out


@pytest.mark.parametrize(
    ("width", "results", "ending"),
    [
        (1, "float[n, 1] y", "y = Identity (z)"),
        (1, "float[n, 1] y", "y = Sigmoid (z)"),
        (2, "int64[n] y", "y = ArgMax <axis = 1, keepdims = 0> (z)"),
        (2, "int64[n] y, float[n, 2] p", "y = ArgMax <axis = 1, keepdims = 0> (z)  p = Softmax (z)"),
        (2, "float[n, 8] h, float[n, 2] z", ""),
        (2, "int8[n, 2] y", "y = QuantizeLinear (z, scale, zero)"),
    ],
)
def test_any_classifier_learns_from_its_labels(width, results, ending, rng, out):
    graph = f"g (float[n, 4] x) => ({results}) {{ a = MatMul (x, v)  h = Relu (a)  z = MatMul (h, w)  {ending} }}"
    v, x = np.float32(np.hstack([np.eye(4), -np.eye(4)])), floats(rng, 200, 4)
    w = np.float32([[-5, 5], [0, 0], [0, 0], [0, 0], [5, -5], [0, 0], [0, 0], [0, 0]])[:, -width:]
    model, labels = parse(graph, v=v, w=w, scale=np.float32(0.2), zero=np.int8(-20)), x[:, 0] > 0
    x[:, 0] += np.where(labels, 0.5, -0.5)
    report = convert(model, {"x": x, "y": labels}, out, epochs=2)
    assert (report.labels_used, report.passed, report.held_out.reference_accuracy) == (True, True, 100)
    assert report.held_out.accuracy > 85


def test_copies_of_a_training_sample_are_not_held_out(rng):
    x = np.repeat(floats(rng, 20, 3), 7, axis=0)
    training, held_out = ({row.tobytes() for row in part.arrays["x"]} for part in _split(Samples({"x": x}), 0))
    assert (len(training), len(held_out), training & held_out) == (16, 4, set())


def test_a_constant_result_fails(rng, tmp_path, out):
    model = GraphBuilder(8).dense(floats(rng, 32, 8)).tanh().dense(floats(rng, 1, 32), np.float32([1e4])).build()
    np.save(tmp_path / "x.npy", floats(rng, 300, 8))
    arguments = [saved(model, tmp_path / "in.onnx"), "--data", tmp_path / "x.npy", "-o", out, "--keep", "0.1%"]
    result = CliRunner().invoke(command.convert, [*map(str, arguments), "--epochs", "1"])
    assert result.exit_code == 1
    assert "no better than a constant" in result.output


def test_images(rng, tmp_path, out):
    image = pytest.importorskip("PIL.Image")
    (folder := tmp_path / "images").mkdir()
    for index in range(12):
        image.fromarray(rng.integers(256, size=(4, 4), dtype=np.uint8)).save(folder / f"{index}.png")
    model = GraphBuilder(16).dense(floats(rng, 8, 16)).relu().dense(floats(rng, 2, 8)).build()
    settings = Preprocessing(scale=1 / 255, mean=0.5)
    convert(model, ImageFolder(folder, settings), out, epochs=1)
    assert Preprocessing.from_metadata(load_model(out).metadata_props) == settings
    pytest.importorskip("onnxruntime_extensions")
    mamdeploy.export(out, tmp_path / "bytes.onnx", images=True)
    with pytest.raises(UsageError, match="then export that with --images"):
        convert(tmp_path / "bytes.onnx", folder, out, progress=pytest.fail)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"to": "sparse"}, UsageError, "needs --keep"),
        ({"to": "binary", "keep": 0.1}, UsageError, "cannot take --keep"),
        ({"to": "ternary"}, UsageError, "must be mam, sparse or binary"),
        ({"epochs": 0}, UsageError, "--epochs must be"),
        ({"seed": -1}, UsageError, "--seed must be"),
        ({"layers": "nothing"}, UsageError, "no layer matches"),
        ({"data": None}, UsageError, "needs real samples"),
        ({"model": "zoo:fashion-mlp", "data": None}, UsageError, "own are test images"),
        ({"data": np.tile(np.eye(9, 12), (5, 1))}, DataError, "at least 10 samples that differ, and the data has 9"),
        ({"output": "out.tflite"}, UsageError, "must end in .onnx"),
        ({"output": "in.onnx"}, OutputError, "is an input"),
        ({"model": GraphBuilder(12).relu().build()}, ModelError, "comes from Relu"),
    ],
)
def test_refusals_come_before_training(options, error, message, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builder, data = clusters(rng, 20)
    arguments = {"model": saved(builder.build(), "in.onnx"), "data": data, "output": "out.onnx"} | options
    with pytest.raises(error, match=message):
        convert(**arguments, progress=pytest.fail)
    assert [file.name for file in tmp_path.iterdir()] == ["in.onnx"]


def test_without_pytorch(out, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("mamdeploy.torch")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MamdeployError, match=r"^convert needs torch: run `pip install '\.\[torch\]'`"):
        convert("zoo:fashion-mam", None, out)
    with pytest.raises(ImportError, match=r"^mamdeploy\.torch needs torch"):
        import mamdeploy.torch  # noqa: F401


def test_the_command_and_its_report(rng, tmp_path, out, capsys):
    builder, data = clusters(rng, 50)
    model = saved(builder.build(), tmp_path / "in.onnx")
    np.savez(tmp_path / "data.npz", **data)
    arguments = [model, "--data", tmp_path / "data.npz", "-o", out, "--keep", "50%", "--epochs", 1, "--json"]
    printed = json.loads(CliRunner().invoke(command.convert, list(map(str, arguments))).stdout)
    report = convert(model, data, out, keep="50%", epochs=1)
    assert printed["held_out"]["accuracy"] == report.held_out.accuracy
    command.show(report)
    text = capsys.readouterr().out
    assert all(words in text for words in ("Accuracy", "Kept 192 of 384 weights (50%) in hidden", "10 held-out"))
