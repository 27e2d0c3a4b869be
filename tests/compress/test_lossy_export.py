import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from support import first_output, floats, parse

import mamdeploy
from mamdeploy import GraphBuilder, ops
from mamdeploy.errors import MamdeployError, ModelError, UsageError
from mamdeploy.writers import onnx_file


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def network(rng, kind="mam"):
    builder = GraphBuilder(30)
    for name, shape, gain in (("block.0", (40, 30), 1), ("block.1", (20, 40), 0.3)):
        getattr(builder, kind)(gain * floats(rng, *shape) ** 3, floats(rng, shape[0]), name=name).relu()
    return builder.dense(floats(rng, 4, 20), name="head").build()


def inputs(rng, count):
    """Correlated, as real features are."""
    return np.abs(floats(rng, count, 6) @ floats(np.random.default_rng(1), 6, 30))


@pytest.mark.parametrize(
    ("kind", "layers", "names", "weights"),
    [
        ("mam", (), ["block.0", "block.1"], 2000),
        ("dense", (), ["block.0", "block.1"], 2000),
        ("mam", "head", ["head"], 80),
        ("dense", ["*.1", "h*"], ["block.1", "head"], 880),
    ],
)
def test_the_share_is_of_the_chosen_layers(kind, layers, names, weights, rng, out):
    report = mamdeploy.export(network(rng, kind), out, keep="10%", layers=layers)
    pruning, check = report.compression.pruning, report.verification
    assert (pruning.layers, pruning.weights, pruning.kept_weights) == (names, weights, weights // 10)
    assert (pruning.score, pruning.recovery, check.data, check.top1_agreement) == ("magnitude", {}, "generated", None)
    assert sum(layer.nonzero_weights for layer in report.layers if layer.name in names) <= weights // 10


def test_per_layer_keeps_the_share_of_each(rng, out):
    graph = "g (float[n, 10] x) => (float[n, 10] a, float[n, 10] b) { a = MatMul (x, u) \n b = MatMul (x, v) }"
    model = parse(graph, u=100 + floats(rng, 10, 10), v=floats(rng, 10, 10))
    for per_layer, kept, emptied in ((False, [40, 0], ["v"]), (True, [20, 20], [])):
        report = mamdeploy.export(model, out, keep=0.2, layers="*", per_layer=per_layer)
        assert [layer.nonzero_weights for layer in report.layers] == kept
        assert report.compression.pruning.emptied == emptied


@pytest.mark.parametrize("kind", ["mam", "dense"])
def test_selection_and_recovery_each_help_on_fresh_samples(kind, rng, out):
    model, scales, errors = network(rng, kind), np.geomspace(0.02, 2, 30, dtype=np.float32), []
    data, fresh = inputs(rng, 600) * scales, inputs(rng, 300) * scales
    for options in (dict(score="magnitude", recover=False), dict(recover=False), {}):
        report = mamdeploy.export(model, out, keep="8%", data=data, **options)
        assert sum(layer.nonzero_weights for layer in report.layers[:2]) <= 160
        errors.append(mamdeploy.validate(model, out, fresh).comparison.relative_error)
    assert errors[2] < 0.8 * errors[1] < 0.8 * errors[0]


@pytest.mark.parametrize("kind", ["mam", "dense"])
def test_selection_does_not_depend_on_the_scale_of_a_layer(kind, rng, out):
    first, second, data, counts = floats(rng, 30, 30), floats(rng, 30, 30), inputs(rng, 50), []
    for gain in (1, 1024):
        model = getattr(getattr(GraphBuilder(30), kind)(first).relu(), kind)(gain * second).build()
        report = mamdeploy.export(model, out, keep="10%", layers="*", data=data, recover=False)
        counts.append([layer.nonzero_weights for layer in report.layers])
    assert counts[0] == counts[1]


@pytest.mark.parametrize("count", [1, 20, 40])
def test_few_samples_do_not_make_recovery_harmful(count, rng, out):
    model, data, fresh, errors = network(rng), inputs(rng, count), inputs(rng, 500), []
    for recover in (False, True):
        mamdeploy.export(model, out, keep="10%", data=data, recover=recover)
        errors.append(mamdeploy.validate(model, out, fresh).comparison.relative_error)
    assert errors[1] <= errors[0]


def test_the_same_input_gives_the_same_bytes_and_int8_is_final(rng, out, tmp_path, capfd):
    model, data, stages = network(rng), inputs(rng, 100), {}
    mamdeploy.export(model, out, keep=0.1, quantize="int8", data=data)
    again = tmp_path / "again.onnx"
    mamdeploy.export(model, again, keep="10%", quantize="int8", data=data, progress=lambda *x: stages.update({x[0]: x}))
    assert again.read_bytes() == out.read_bytes()
    assert len(stages) == 4
    assert all(done == total for _, done, total in stages.values())
    assert capfd.readouterr() == ("", "")
    assert mamdeploy.export(out, again, data=data).verification.relative_error == 0
    for options in (dict(keep=0.5), dict(quantize="int8")):
        assert all(x.op.startswith("Int8") for x in mamdeploy.export(out, again, data=data, **options).layers)


def test_weights_in_external_files(rng, out, tmp_path, monkeypatch):
    source, data = tmp_path / "source.onnx", inputs(rng, 50)
    onnx.save(network(rng), source, save_as_external_data=True, location="weights", size_threshold=0)
    assert mamdeploy.sweep(source, data, keep="100%").points[0].relative_error < 1e-5
    monkeypatch.setattr(onnx_file, "MOST_EMBEDDED_BYTES", 0)
    report = mamdeploy.export(source, out, keep="50%", quantize="int8", data=data)
    assert report.before.bytes == source.stat().st_size + (tmp_path / "weights").stat().st_size
    assert mamdeploy.validate(source, out, data, max_error=0.2).passed


def test_a_layer_behind_a_binariser(rng, out):
    graph = """g (float[n, 8] x) => (float[n, 8] y) {
        positive = Greater (x, zero) \n signs = Where (positive, one, minus_one)
        h = MatMul (signs, u) \n t = Tanh (h) \n y = MatMul (t, v)
    }"""
    scalars = dict(zero=np.float32(0), one=np.float32(1), minus_one=np.float32(-1))
    model = parse(graph, u=floats(rng, 8, 8), v=floats(rng, 8, 8), **scalars)
    assert mamdeploy.export(model, out, quantize="int8", data=floats(rng, 40, 8)).verification.relative_error < 0.05


@pytest.mark.parametrize("curve", ["Elu", "Erf", "Gelu"])
def test_no_steps_are_spent_where_a_curve_is_flat(curve, rng, out):
    graph = f"g (float[n, 8] x) => (float[n, 8] y) {{ h = Gemm (x, u, b) t = {curve} (h) y = MatMul (t, v) }}"
    model = parse(graph, 20, 9, u=floats(rng, 8, 8) / 3, b=np.float32([-60, *[0] * 7]), v=floats(rng, 8, 8))
    assert mamdeploy.export(model, out, quantize="int8", data=floats(rng, 99, 8)).verification.relative_error < 0.03


def test_a_layer_in_a_subgraph_is_pruned_by_magnitude_and_stays_float(rng, out):
    graph = """g (float[n, 8] x) => (float[n, 8] y) {
        h = MatMul (x, u) \n top = ReduceMax <keepdims = 0> (h) \n any = Greater (top, zero)
        y = If (any) <
            then_branch = a () => (float[n, 8] p) { p = MatMul (h, v) },
            else_branch = b () => (float[n, 8] q) { q = Neg (h) }
        >
    }"""
    model = parse(graph, u=floats(rng, 8, 8), v=floats(rng, 8, 8), zero=np.float32(-99))
    options = dict(keep="50%", layers="*", data=floats(rng, 40, 8))
    done = mamdeploy.export(model, out, quantize="int8", **options).compression
    assert (done.pruning.score, done.pruning.kept_weights, done.left_float) == (
        "magnitude",
        64,
        ["v (inside an If or a Loop)"],
    )
    with pytest.raises(ModelError, match="inside an If"):
        mamdeploy.export(model, out, score="selection", **options)


def test_layers_in_a_subgraph_count_as_hidden_and_as_readers(rng, out):
    graph = """g (float[n, 8] x) => (float[n, 8] y) {
        h = MatMul (x, u)
        z = Loop (trips, go, h) <body = b (int64 i, bool c, float[n, 8] s) => (bool d, float[n, 8] t) {
            d = Identity (c) \n t = MatMul (s, v)
        }>
        y = MatMul (z, w)
    }"""
    weights = dict(zip("uvw", floats(rng, 3, 8, 8), strict=True))
    model = parse(graph, trips=np.int64(2), go=np.True_, **weights)
    assert mamdeploy.export(model, out, keep="50%").compression.pruning.layers == ["u", "v"]


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Transpose (x) \n h = Gemm <transA = 1, alpha = 0.5, beta = 2.0> (t, u, bias)",
        "h = Gemm <transB = 1, beta = 3.0> (x, u, x)",
        "h = Gemm <beta = 0.0> (x, u, x)",
        "h = Gemm (x, u, column)",
        "h = Gemm (x, u, mask)",
    ],
)
def test_a_gemm_that_holds_more_than_a_layer(nodes, rng, out):
    graph = f"g (float[4, 80] x) => (float[4, 5] y) {{ {nodes} \n r = Relu (h) \n y = MatMul (r, v) }}"
    weights = dict(u=floats(rng, 80, 80) * (rng.random((80, 80)) < 0.04), v=floats(rng, 80, 5))
    addends = dict(bias=floats(rng, 80), column=floats(rng, 4, 1), mask=np.float32([-np.inf, 1] * 40))
    model, data = parse(graph, **weights, **{k: a for k, a in addends.items() if k in nodes}), floats(rng, 40, 80)
    for options, op, error in (({}, "SparseGemm", 1e-6), (dict(keep="50%", quantize="int8"), "Int8Gemm", 0.05)):
        report = mamdeploy.export(model, out, data=data, **options)
        assert report.layers[0].op == op
        assert report.verification.relative_error < error


@pytest.mark.parametrize("kind", ["mam", "gemm"])
def test_a_layer_too_large_to_be_made_dense(kind, rng, out):
    size = 1 << 20
    lengths = np.where(np.arange(size) < 50, 4, 0)
    weight = ops.SparseMatrix(floats(rng, 200), np.arange(200) * 5000, lengths, size)
    graph = f"g (float[n, {size}] x) => (float[n, {size}] y) {{ y = Gemm (x, w) }}"
    model = ir.from_proto(parse(graph, w=np.ones((1, 1), np.float32)))
    ops.replace_layer(model, ops.find_layers(model)[0], ops.Layer(kind, weight, np.zeros(size, np.float32)))
    ops.attach_bodies(model)
    report = mamdeploy.export(ir.to_proto(model), out, keep=100 / size**2, layers="*", data=floats(rng, 2, size))
    assert (report.layers[0].storage, report.layers[0].nonzero_weights) == ("sparse", 100)


def test_a_looser_error_gives_a_sparser_model(rng, out):
    model, data = network(rng, "dense"), inputs(rng, 200)
    tight, loose = (mamdeploy.export(model, out, max_error=limit, data=data, recover=False) for limit in (0.02, 0.2))
    search = loose.compression.search
    assert loose.compression.pruning.kept < tight.compression.pruning.kept < 1
    assert (loose.compression.calibration_samples, search.samples, search.held_out_samples) == (100, 50, 50)
    assert 0.15 < search.value <= 0.2
    assert loose.verification.samples == 50
    assert search.held_out_value == pytest.approx(loose.verification.relative_error, rel=1e-4)


def test_a_metric_sees_the_held_out_samples_only_once_the_search_is_over(rng, out):
    seen = []

    def largest_error(expected, actual, labels):
        seen.append(frozenset(labels[:, 0]))
        return np.abs(expected - actual).max()

    data = {"x": inputs(rng, 40), "y": np.arange(160.0).reshape(40, 4)}
    report = mamdeploy.export(network(rng), out, max_error=30, metric=largest_error, data=data, recover=False)
    assert 0 < report.compression.search.value <= 30
    assert len(set(seen[:-1])) == 1
    assert seen[-1].isdisjoint(seen[0])


def test_max_drop(out):
    compression = mamdeploy.export("zoo:fashion-mam", out, max_drop=3, recover=False).compression
    assert compression.pruning.kept < 0.05
    assert (compression.search.measure, compression.search.value <= 3) == ("accuracy drop", True)


def test_a_limit_that_int8_alone_exceeds(rng, out):
    with pytest.raises(ModelError, match="even with every weight kept"):
        mamdeploy.export(network(rng), out, max_error=1e-6, quantize="int8", data=inputs(rng, 20), recover=False)
    assert not out.exists()


@pytest.mark.parametrize("options", [dict(keep=1), dict(keep=True), dict(keep=0.1, score="best"), dict(metric=max)])
def test_bad_arguments(options, rng, out):
    with pytest.raises(UsageError):
        mamdeploy.export(network(rng), out, **options)


def test_a_sweep_of_a_regression_model(rng, tmp_path):
    report = mamdeploy.sweep(network(rng), inputs(rng, 60), keep=["5%", "100%"], plot=tmp_path / "sweep.svg")
    assert [(x.score, x.kept_weights, x.accuracy) for x in report.points] == [
        (score, kept, None) for score in ("magnitude", "selection") for kept in (2000, 100)
    ]
    whole, pruned = report.points[:2]
    assert whole.relative_error < 1e-5 < pruned.relative_error
    assert pruned.bytes < whole.bytes
    assert "Relative error" in (tmp_path / "sweep.svg").read_text()


def test_a_plot_without_matplotlib_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(MamdeployError, match=r"needs matplotlib: run `pip install .\.\[plot\]"):
        mamdeploy.sweep("missing.onnx", plot=tmp_path / "sweep.png")


def test_fashion_mam_at_two_percent_in_int8(corpus, out):
    fashion = runpy.run_path(str(Path(__file__).parents[2] / "tools/fashion_mnist.py"))
    if not fashion["FOLDER"].is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    train, test = fashion["load"]("train", 2000), fashion["load"]("test")
    report = mamdeploy.export(corpus / "fashion_mam.onnx", out, keep="2%", quantize="int8", data=train)
    assert (first_output(mamdeploy.session(out), test["input"]).argmax(axis=1) == test["label"]).mean() >= 0.87
    assert report.before.bytes >= 30 * report.after.bytes
