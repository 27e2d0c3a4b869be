import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import BACK_ENDS, INSTRUCTION_SETS, first_output, floats, parse, session_on

import mamdeploy
from mamdeploy import GraphBuilder, ops
from mamdeploy.errors import ModelError

INF = np.float32(np.inf)


def reference(x, weight, bias=0, max_start=-INF, min_start=INF):
    return ops.MAM.reference(*(np.asarray(a, np.float32) for a in (x, weight, bias, max_start, min_start)), relu=0)


WORKED_EXAMPLES = {
    "max plus min plus bias": (dict(weight=[[1, -2, 3]], bias=[10]), [2, 1, 1], 11),
    "a zero input competes": (dict(weight=[[1, 2]]), [3, 0], 3),
    "a full row has no zero": (dict(weight=[[1, 2]]), [3, 1], 5),
    "a lone survivor counts once": (dict(weight=[[0, 2, 0]]), [5, 3, 5], 6),
    "a lone input counts twice": (dict(weight=[[2]]), [3], 12),
    "an empty row gives its bias": (dict(weight=[[0, 0]], bias=[7]), [3, -1], 7),
    "starting values compete": (dict(weight=[[1, 2]], max_start=[9], min_start=[-1]), [3, 1], 8),
    "max and min are added first": (dict(weight=[[1e8, -1e8]], bias=[1]), [1, 1], 1),
}


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("example", WORKED_EXAMPLES)
def test_worked_examples(back_end, example, monkeypatch):
    layer, x, expected = WORKED_EXAMPLES[example]
    assert reference([x], **layer) == expected
    # Forty copies of the neuron and of the sample reach the packed and the batched kernels too.
    for neurons, samples in ((1, 1), (40, 1), (40, 40)):
        tiled = {role: np.repeat(values, neurons, axis=0) for role, values in layer.items()}
        session = session_on(back_end, GraphBuilder(len(x)).mam(**tiled).build(), monkeypatch)
        y = first_output(session, np.tile(np.float32(x), (samples, 1)))
        assert_array_equal(y, np.full((samples, neurons), expected))


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("seed", range(12))
def test_random_layers_equal_the_reference(back_end, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    neurons, inputs = rng.choice([1, 15, 33, 64, 130]), rng.choice([1, 7, 65, 300, 1025])
    weight = rng.standard_t(3, (neurons, inputs)) * (rng.random((neurons, inputs)) < rng.choice([0.05, 1]))
    layer = dict(
        weight=weight,
        bias=floats(rng, neurons),
        max_start=rng.choice([-np.inf, 0, 1], neurons),
        min_start=rng.choice([np.inf, 0, -1], neurons),
    )
    session = session_on(back_end, GraphBuilder(inputs).mam(**layer).build(), monkeypatch, threads=1 + seed % 2)
    for samples in (0, 1, 5, 13, 64, 67):
        x = floats(rng, samples, inputs)
        for variant in (x, np.maximum(x, 0), np.abs(x), np.sign(x)):
            assert_array_equal(first_output(session, variant), reference(variant, **layer), strict=True)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("leading", [(), (3,), (2, 5), (2, 1, 3), (0, 4), (4, 0)])
def test_any_rank(back_end, leading, rng, monkeypatch):
    weight, x = floats(rng, 20, 9), floats(rng, *leading, 9)
    model = GraphBuilder([*"abc"[: len(leading)], 9]).mam(weight).build()
    onnx.checker.check_model(model, full_check=True)
    assert_array_equal(first_output(session_on(back_end, model, monkeypatch), x), reference(x, weight), strict=True)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("samples", [2, 33])
def test_a_non_finite_input_spoils_its_own_sample_only(back_end, bad, samples, rng, monkeypatch):
    weight = floats(rng, 40, 70)
    session = session_on(back_end, GraphBuilder(70).mam(weight).build(), monkeypatch)
    for position in (0, 31, 69):
        x = floats(rng, samples, 70)
        expected = reference(x, weight)
        x[1, position], expected[1] = bad, np.nan
        assert_array_equal(reference(x, weight), expected)
        assert_array_equal(first_output(session, x), expected)


RUN_TIME_WEIGHTS = """
layer (float[n, k] x, float[a, b] w, float[c] bias, float[d] high, float[e] low) => (float[n, a] y) {
    y = ai.mamdeploy.MAM <relu = 0> (x, w, bias, high, low)
}"""


def feeds(rng, samples=3, **changes):
    starts = dict(high=np.full(20, -INF), low=np.full(20, INF))
    return dict(x=floats(rng, samples, 37), w=floats(rng, 20, 37), bias=floats(rng, 20), **starts) | changes


@pytest.mark.parametrize("back_end", INSTRUCTION_SETS)
@pytest.mark.parametrize("samples", [1, 50])
def test_weights_may_arrive_at_run_time(back_end, samples, rng, monkeypatch):
    session = session_on(back_end, parse(RUN_TIME_WEIGHTS), monkeypatch)
    for arrays in (feeds(rng, samples), feeds(rng, samples)):
        assert_array_equal(session.run(None, arrays)[0], reference(*arrays.values()))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("x", (3, 36), r"x has shape \[3, 36\], but the weights take 37 inputs"),
        ("bias", (19,), r"bias has shape \[19\], not \[20\]"),
        ("low", (0,), r"min_start has shape \[0\], not \[1\] or \[20\]"),
        ("w", (20, 0), "neither 0"),
    ],
)
def test_the_kernel_checks_shapes(name, shape, message, rng):
    with pytest.raises(Exception, match=message):
        mamdeploy.session(parse(RUN_TIME_WEIGHTS)).run(None, feeds(rng, **{name: floats(rng, *shape)}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(bias=np.zeros(3, np.float32)), r"bias has shape \[3\], not \[20\]"),
        (dict(w=np.full((20, 37), np.nan, np.float32)), "weights hold NaN or infinity"),
        (dict(w=np.zeros(20, np.float32)), "weight"),
    ],
)
def test_an_inconsistent_node_is_refused_by_kernel_and_loader_alike(changes, message, rng):
    constants = feeds(rng, **changes)
    del constants["x"]
    graph = "g (float[n, 37] x) => (float[n, 20] y) { [fc] y = ai.mamdeploy.MAM <relu = 0> (x, w, bias, high, low) }"
    for load in (mamdeploy.session, mamdeploy.inspect):
        with pytest.raises(ModelError, match=f"MAM node 'fc'.*{message}"):
            load(parse(graph, **constants))
