from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import floats, parse, spelled_mam

import mamdeploy
from mamdeploy import GraphBuilder
from mamdeploy.errors import DataError, ModelError, UsageError
from mamdeploy.runtime.library import instruction_set


def test_the_public_names():
    assert all(callable(getattr(mamdeploy, name)) for name in mamdeploy.__all__)
    assert set(mamdeploy._MODULES) == set(mamdeploy.__all__)


def test_inspect_counts_weights(rng):
    weight = floats(rng, 8, 10)
    weight[:, 1:] = 0
    report = mamdeploy.inspect(GraphBuilder(10).mam(weight, name="first").relu().dense(floats(rng, 3, 8)).build())
    assert [(x.name, x.op, x.inputs, x.neurons, x.nonzero_weights, x.density) for x in report.layers] == [
        ("first", "MAM", 10, 8, 8, 0.1),
        ("dense1", "Gemm", 8, 3, 24, 1.0),
    ]
    assert (report.inputs[0].shape, report.ops["ai.mamdeploy.MAM"]) == (("batch", 10), 1)


@pytest.mark.parametrize("shape", ["batch, {inputs}", "1, {inputs}", "7, {inputs}", "{inputs}"])
def test_run_takes_any_number_of_samples_whatever_the_batch(shape, rng, tmp_path):
    weight, bias, x = floats(rng, 4, 9), floats(rng, 4), floats(rng, 600, 9)
    report = mamdeploy.run(spelled_mam(weight, bias, shape), x, tmp_path / "y.npz")
    products = x[:, None] * weight
    with np.load(tmp_path / "y.npz") as stored:
        for y in (report.outputs["y"], stored["y"]):
            assert_array_equal(y, products.max(-1) + products.min(-1) + bias)


@pytest.mark.parametrize(
    ("node", "formula"),
    [
        ("Softmax <axis = 0> (x)", lambda x: np.exp(x) / np.exp(x).sum(0)),
        ("ReduceMax (x, first)", lambda x: x.max(0, keepdims=True)),
    ],
)
def test_run_does_not_split_an_axis_that_the_model_mixes(node, formula, rng, tmp_path):
    model, x = (
        parse(f"g (float[n, 3] x) => (float[m, 3] file) {{ file = {node} }}", first=[0]),
        floats(rng, 600, 3),
    )
    mamdeploy.run(model, x, tmp_path / "y.npz")
    with np.load(tmp_path / "y.npz") as stored:
        assert_allclose(stored["file"], formula(x), rtol=1e-5)


def test_run_does_not_pad_a_fixed_axis_that_the_model_mixes(rng):
    model = parse("g (float[4, 3] x) => (float[4, 3] y) { y = Softmax <axis = 0> (x) }")
    assert_allclose(mamdeploy.run(model, floats(rng, 8, 3)).outputs["y"].sum(), 6, rtol=1e-5)
    for count in (3, 6):
        with pytest.raises(DataError, match="a multiple of them"):
            mamdeploy.run(model, floats(rng, count, 3))


def test_validate(rng):
    weight, bias = floats(rng, 4, 9), floats(rng, 4)
    source, fused = spelled_mam(weight, bias), GraphBuilder(9, "x").mam(weight, bias).build("y")
    scaled = spelled_mam(weight * np.float32(1.01), bias * np.float32(1.01))
    assert mamdeploy.validate(source, fused).passed
    assert not mamdeploy.validate(source, scaled).passed
    assert mamdeploy.validate(source, scaled).comparison.relative_error == pytest.approx(0.01, rel=1e-3)
    assert [mamdeploy.validate(source, scaled, max_error=e).passed for e in (0.009, 0.011)] == [False, True]
    with pytest.raises(ModelError, match="outputs differ"):
        mamdeploy.validate(source, GraphBuilder(9, "x").mam(weight).build())


def test_validate_refuses_a_constant_however_near(rng):
    weight, bias = floats(rng, 4, 9), np.full(4, 1e4)
    source, flat = (GraphBuilder(9).dense(w, bias).build() for w in (weight, 0 * weight))
    report = mamdeploy.validate(source, flat, max_error=0.01)
    assert not report.passed
    assert "within 0.01, but output 'output' is no better than a constant" in report.verdict


def test_benchmark_times_a_file_with_and_without_the_library(rng):
    weight = floats(rng, 40, 9)
    fused, plain = GraphBuilder(9).mam(weight).build(), GraphBuilder(9).dense(weight).build()
    ours, other = mamdeploy.benchmark(fused, plain, batch=300, threads=2, seconds=0.01).results
    assert (ours.kernel, ours.batch, ours.threads, ours.data) == (instruction_set(), 300, 2, "generated")
    assert (other.kernel, other.without_library) == (None, None)
    for timing in (ours, ours.without_library, other):
        assert timing.runs >= 5
        assert timing.p95_us >= timing.median_us > 0
        assert timing.peak_memory_bytes > 0


def test_benchmark_cannot_change_a_fixed_batch(rng):
    with pytest.raises(UsageError, match="exactly 2, not 3"):
        mamdeploy.benchmark(GraphBuilder([2, 9]).relu().build(), batch=3)


def test_the_zoo():
    models = mamdeploy.zoo().models
    assert (len(models), models[0].name) == (6, "zoo:fashion-mam")
    assert sum(file.stat().st_size for file in Path(models[0].path).parent.iterdir()) < 5e6
    for entry in models:
        with np.load(entry.data) as data:
            right = mamdeploy.run(entry.name).outputs["output"].argmax(1) == data["label"]
        # The card's figure is of all 10,000 images, and these 500 are within two standard errors of it.
        assert 100 * right.mean() == pytest.approx(entry.accuracy, abs=2.8)
        assert entry is not models[0] or right.mean() == 0.88
    with pytest.raises(ModelError, match="the zoo has zoo:fashion-mam"):
        mamdeploy.inspect("zoo:nothing")
