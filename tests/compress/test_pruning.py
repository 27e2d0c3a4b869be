from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import floats, model_of, random_layer

from mamdeploy import GraphBuilder, ops
from mamdeploy.api import drafts
from mamdeploy.compress import Compressor, Probe, Settings, split_samples
from mamdeploy.compress.pruning import prune
from mamdeploy.compress.scores import Scores, selection_scores
from mamdeploy.data import Samples
from mamdeploy.recognize import load_model


def by_magnitude(weight):
    return Scores(ops.Layer("gemm", weight, np.zeros(weight.shape[0], np.float32)))


@pytest.mark.parametrize("share", [0.001, 0.02, 0.37, 0.9])
@pytest.mark.parametrize("decimals", [0, 1, 7])
def test_exactly_the_largest_share_is_kept(share, decimals, rng):
    weights = [floats(rng, 40, 50).round(decimals), (3 * floats(rng, 30, 100)).round(decimals).T]
    group = [by_magnitude(ops.SparseMatrix.from_dense(weights[0])), by_magnitude(weights[1])]
    before = np.concatenate([weight.ravel() for weight in weights])
    after = np.concatenate([layer.dense().ravel() for layer in prune(group, share)])
    kept = after != 0
    assert kept.sum() == min(round(share * 5000), np.count_nonzero(before))
    assert_array_equal(after[kept], before[kept])
    assert np.abs(before[kept]).min() >= np.abs(before[~kept]).max()


def test_ties_are_spread_over_layers_and_neurons():
    layers = prune([by_magnitude(np.ones((10, 20), np.float32))] * 2, 0.1)
    assert [layer.sparse().row_lengths.tolist() for layer in layers] == [[2] * 10] * 2


@pytest.mark.parametrize("kind", ["mam", "gemm"])
@pytest.mark.parametrize("seed", range(4))
def test_scores_do_not_depend_on_the_storage(kind, seed):
    rng = np.random.default_rng(seed)
    layer, samples = random_layer(rng, kind, 23, 10, 0.3), Samples({"input": floats(rng, 30, 10) + seed})
    dense, sparse = (
        next(selection_scores(load_model(model_of(layer, storage)), [0], Probe(drafts.load), samples)[0].blocks())[1]
        for storage in ("dense", "sparse")
    )
    assert_allclose(sparse, dense[layer.weight != 0], rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "starts", "expected"),
    [("mam", {}, [3, 1, 2]), ("mam", {"max_start": 5}, [3, 0, 2]), ("dense", {}, [3.5, 2, 2])],
)
def test_selection_is_the_mean_product_that_counts(kind, starts, expected):
    model = load_model(getattr(GraphBuilder(3), kind)([[1, 2, -1]], **starts).build())
    samples = Samples({"input": np.float32([[6, 1, 1], [1, 1, 3]])})
    (scores,) = selection_scores(model, [0], Probe(drafts.load), samples)
    assert_allclose(next(scores.blocks())[1], [expected] / np.sqrt(np.mean(np.square(expected))), atol=1e-4)


def recovering(rng, x):
    """A compressor of two layers, and for each session that it opens, the rows of each call."""
    sessions = []

    def load(model):
        runner, calls = drafts.load(model), []
        sessions.append(calls)
        return replace(runner, execute=lambda feeds: calls.append(feeds["input"]) or runner.execute(feeds))

    model = load_model(GraphBuilder(9).dense(floats(rng, 9, 9)).relu().dense(floats(rng, 3, 9)).build())
    return Compressor(model, Settings(keep=1, score="magnitude"), Probe(load), Samples({"input": x})), sessions


def test_recovery_checks_on_inputs_that_it_did_not_fit(rng):
    compressor, sessions = recovering(rng, rng.permutation(np.repeat(floats(rng, 30, 9), 4, axis=0)))
    compressor.at(0.3)
    fitting, checking = ({row.tobytes() for row in call} for call in sessions[0])
    assert (len(fitting), len(checking), len(fitting | checking)) == (24, 6, 30)


def test_copies_of_a_few_inputs_are_too_few_to_recover(rng):
    compressor, _ = recovering(rng, np.tile(floats(rng, 19, 9), (10, 1)))
    assert compressor.at(0.3)[1].pruning.recovery == {}


def test_recovery_watches_the_source_once_for_all_shares(rng):
    compressor, sessions = recovering(rng, 3 + floats(rng, 100, 9))
    first = compressor.at(0.3)[0]
    sessions.clear()
    again = compressor.at(0.3)[0]
    # One for each of the two layers, and the whole model before and after.
    assert len(sessions) == 2 + 2
    for one, other in zip(ops.find_layers(first), ops.find_layers(again), strict=True):
        assert_array_equal(one.layer.dense(), other.layer.dense())


def test_parts_of_sorted_data_are_disjoint_mixed_and_repeatable():
    samples = Samples({"x": np.arange(400)}, np.arange(400) // 100)
    parts, again = (split_samples(samples, 0.5, 0.25, 0.25) for _ in range(2))
    assert [len(part) for part in parts] == [200, 100, 100]
    assert sorted(np.concatenate([part.arrays["x"] for part in parts])) == list(range(400))
    for part, same in zip(parts, again, strict=True):
        assert set(part.labels) == {0, 1, 2, 3}
        assert_array_equal(part.arrays["x"], same.arrays["x"])
