"""The approximators, run in stock onnxruntime, against formulas written out here."""

import itertools
import tracemalloc

import numpy as np
import onnxruntime as ort
import pytest
from support import BACK_ENDS, first_output, session_on

import mamdeploy
from mamdeploy.builders.functions import fit, function_truth
from mamdeploy.errors import DataError, UsageError

METHODS = ["simplex", "pyramid", "affine"]
# For n = 7, 14 and 28: the largest error at uniform points, the mean error, and the W^{1,1} error.
PUBLISHED = {
    "pyramid": [(0.144, 0.038, 1.64), (0.056, 0.013, 1.46), (0.024, 0.0056, 1.40)],
    "affine": [(4.7, 0.167, 82), (4.6, 0.085, 162), (4.5, 0.045, 337)],
    "simplex": [(0.190, 0.032, 1.00), (0.053, 0.0083, 0.50), (0.014, 0.0021, 0.25)],
}


def example(x):
    u, v = 4 * x[:, 0] - 2, 4 * x[:, 1] - 2
    return u * v * (4 * x[:, 0] + 0.5) / (1 + u**2 + v**2) + 3


def wavy(x):
    return np.stack([np.sin(3 * x + np.arange(x.shape[1])).prod(axis=1), np.cos(2 * x.sum(axis=1)) + 2], axis=1)


def outputs(model, x):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return first_output(ort.InferenceSession(model.SerializeToString(), options), np.asarray(x, np.float32))


def uniform(count, dims):
    return np.random.default_rng(0).random((count, dims)).astype(np.float32).astype(np.float64)


def errors_of(f, dims, n, method="simplex", p=1):
    truth = function_truth(f, dims, None, None)
    return truth.errors(fit(truth, n, method, None), p)[0]


def by_formula(method, f, n, point):
    cell = np.minimum(np.floor(point * n), n - 1)
    fraction = point * n - cell
    if method == "pyramid":
        corners = np.array(list(itertools.product((0, 1), repeat=len(point))))
        heights = 1 - np.abs(fraction - corners).max(axis=1)
        return heights @ f((cell + corners) / n) / heights.sum()
    order = np.argsort(-fraction)
    path = np.cumsum(np.vstack([cell, np.eye(len(point))[order]]), axis=0)
    return -np.diff([1, *fraction[order], 0]) @ f(path / n)


@pytest.mark.parametrize("method", METHODS)
def test_the_published_errors(method):
    x = uniform(20_000, 2)
    for n, (largest, mean, sobolev) in zip((7, 14, 28), PUBLISHED[method], strict=True):
        actual = first_output(mamdeploy.session(mamdeploy.approximate(example, n=n, method=method)), x.astype("f4"))
        misses, reported = np.abs(actual[:, 0] - example(x)), errors_of(example, 2, n, method)
        assert (misses.max(), misses.mean()) == pytest.approx((largest, mean), rel=0.1)
        assert (reported.lp, reported.sobolev) == pytest.approx((mean, sobolev), rel=0.1)
        assert misses.max() - 1e-6 <= reported.max < 1.15 * misses.max()


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_simplex_converges_with_order_two_and_its_gradient_with_order_one(dims):
    coarse, fine = (errors_of(lambda x: wavy(x)[:, 1], dims, n, p=2) for n in (10, 20))
    orders = np.log2([coarse.max / fine.max, coarse.lp / fine.lp, coarse.sobolev / fine.sobolev])
    assert orders == pytest.approx([2, 2, 1], abs=0.06)


def test_the_norms_of_a_known_error():
    # The chord of x² misses it by x - x², whose derivative is 1 - 2x.
    errors = errors_of(lambda x: x[:, 0] ** 2, 1, 1, p=2)
    assert (errors.max, errors.lp, errors.sobolev) == pytest.approx((1 / 4, 30**-0.5, (1 / 30 + 1 / 3) ** 0.5), 0.01)


@pytest.mark.parametrize("method", ["simplex", "pyramid"])
@pytest.mark.parametrize("n", [[1], [5], [1, 1], [3, 7], [2, 4, 3], [2, 1, 3, 2]], ids=str)
def test_interpolants_equal_their_formulas_and_clamp(method, n):
    x = uniform(60, len(n)) * 1.4 - 0.2
    expected = [by_formula(method, wavy, np.array(n), point) for point in np.clip(x, 0, 1)]
    np.testing.assert_allclose(outputs(mamdeploy.approximate(wavy, len(n), n, method), x), expected, atol=1e-5)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_simplex_is_exact_on_affine_functions_in_any_box(back_end, monkeypatch):
    box = np.array([(1e6, 1e6 + 10), (-3e-5, -1e-5), (-500, 250)])

    def plane(x):
        return (x - box[:, 0]) @ [0.3, -1e5, 0.004] + 1

    for n in (3, [5, 4, 2]):
        x = (box[:, 0] + uniform(200, 3) * np.ptp(box, axis=1)).astype(np.float32)
        session = session_on(back_end, mamdeploy.approximate(plane, box=box, n=n), monkeypatch)
        np.testing.assert_allclose(first_output(session, x)[:, 0], plane(x.astype(np.float64)), atol=1e-5)


def test_a_long_thin_grid_stays_flat_where_the_function_is():
    model = mamdeploy.approximate(lambda x: np.where(x[:, 0] < 0.01, 0, 1000), n=[10_000, 1])
    np.testing.assert_allclose(outputs(model, uniform(40, 2) * [0.9, 1] + [0.1, 0]), 1000, rtol=1e-6)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_affine_is_the_tangent_plane_inside_a_cell_and_zero_on_its_border(dims):
    def bowl(x):
        return (x**2).sum(axis=1) + 1

    centres = (np.floor(uniform(30, dims) * 4) + 0.5) / 2
    x = centres + 0.4 * (uniform(60, dims)[30:] - 0.5)
    for gradient, slopes in ((None, 2 * centres), (lambda x: x * 0 + 5, 5)):
        model = mamdeploy.approximate(bowl, dims, 4, "affine", box=(0, 2), gradient=gradient)
        expected = bowl(centres) + (slopes * (x - centres)).sum(axis=1)
        np.testing.assert_allclose(outputs(model, x)[:, 0], expected, atol=1e-4)
    x[:, 0] = 1
    assert not outputs(model, x).any()


@pytest.mark.parametrize("dims", [1, 3])
def test_the_bump_of_lemma_1(dims):
    centre, plateau, left, right = uniform(4, dims) * [[1], [0.2], [1], [1]] + [[1e6], [0], [0.2], [0.2]]
    x = (centre + 2.4 * uniform(300, dims) - 1.2).astype(np.float32)
    distances = (np.abs(x - centre) - plateau) / np.where(x < centre, left, right)
    expected = np.maximum(1 - distances.max(axis=1, initial=0), 0)
    assert 0 < np.count_nonzero(expected) < len(x)
    np.testing.assert_allclose(outputs(mamdeploy.bump(centre, plateau, left, right), x)[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("sizes", [([], 0, 1), (0, -1, 1), (0, 0, 0), ([0, 0], [1, 2, 3], 1), (np.nan, 0, 1)])
def test_a_bad_bump_is_refused(sizes):
    with pytest.raises(UsageError):
        mamdeploy.bump(*sizes)


@pytest.mark.parametrize(("method", "tolerance"), [("simplex", 0.02), ("pyramid", 0.05), ("simplex", 0.002)])
def test_a_tolerance_gives_the_smallest_grid_that_meets_it(method, tolerance):
    network = fit(function_truth(example, 2, None, None), None, method, tolerance)
    x = uniform(23_000, 2)[20_000:]
    assert np.abs(first_output(mamdeploy.session(network.model()), x.astype("f4"))[:, 0] - example(x)).max() < tolerance
    assert errors_of(example, 2, network.grid.cells[0] - 1, method).max > tolerance


def test_a_tolerance_finds_a_lucky_small_grid():
    def kink(x):
        return np.abs(x[:, 0] - 3 / 11)

    assert mamdeploy.approximate(kink, 1, tolerance=1e-6) == mamdeploy.approximate(kink, 1, 11)


def test_a_jump_is_not_overlooked_on_a_fine_grid():
    assert errors_of(lambda x: x[:, 0] > 0.3137, 1, 1 << 19).max >= 0.5


def test_a_tolerance_out_of_reach_says_what_was_reached():
    with pytest.raises(UsageError, match=r"out of reach.*leaves an error of"):
        mamdeploy.approximate(lambda x: x[:, 0] ** 2, box=[(1e6, 1e6 + 20)], tolerance=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_first_layer_neurons_are_shared_and_memory_is_linear(method):
    tracemalloc.start()
    model = mamdeploy.approximate(example, n=316, method=method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600 * 316**2
    assert next(x.dims[0] for x in model.graph.initializer if x.name == "ramps.bias") <= 8 * 317


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": 3, "n": 10**6}, "over 2,000,000 points"),
        ({"dims": 20, "n": 1}, "weights, over 50,000,000"),
        ({"dims": 10**9}, "dims must be"),
        ({"n": 0}, "n must be"),
        ({"n": 2.5}, "n must be"),
        ({"n": [2, 3, 4]}, "each of 2 inputs"),
        ({"method": "cubic"}, "method must be"),
        ({"n": 3, "tolerance": 1}, "not both"),
        ({"tolerance": float("nan")}, "above 0"),
        ({"tolerance": 1, "method": "affine"}, "meets no tolerance"),
        ({"box": (1, 0)}, "low below its high"),
        ({"box": (1e9, 1e9 + 1)}, "in float32 too"),
        ({"box": (0, np.inf)}, "finite"),
        ({"box": [(0, 1)] * 3, "dims": 2}, "box must be"),
    ],
)
def test_bad_options_are_refused_before_f_is_called(options, message):
    with pytest.raises(UsageError, match=message):
        mamdeploy.approximate(lambda x: pytest.fail("f was called"), **options)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: 1.0, "for each row"),
        (lambda x: x[0] + x[1], "for each row"),
        (lambda x: x[:, 0] * 1j, "complex"),
        (lambda x: np.where(x[:, 0] == 1, np.nan, 0), r"not finite at \(1, 0\)"),
        (lambda x: x[:, 0] * 1e39, "too much for float32"),
    ],
)
def test_a_bad_function_is_refused(f, message):
    with pytest.raises(DataError, match=message):
        mamdeploy.approximate(f)
