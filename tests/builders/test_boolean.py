"""Boolean synthesis, against a forward pass and brute force written out here."""

import ctypes
import itertools
import os

import numpy as np
import pytest
from support import first_output

import mamdeploy
from mamdeploy.builders import boolean, programs
from mamdeploy.builders.tables import read_table
from mamdeploy.builders.truth_tables import truth_table

optimize = pytest.importorskip("scipy.optimize")


def cube(inputs):
    """Row -1 - k is the opposite of row k."""
    return np.array(list(itertools.product((-1, 1), repeat=inputs)))


def signs(rng, *shape):
    return rng.choice([-1, 1], shape)


def forward(weights, x):
    x = np.hstack([x, np.ones((len(x), weights[0].shape[1] - x.shape[1]), int)])
    for layer in weights:
        assert layer.shape[1] % 2 and (np.abs(layer) == 1).all()
        x = np.sign(x @ layer.T.astype(int))
    return x


def solved(x, y, seconds=60):
    found = boolean.synthesize(truth_table(read_table({"x": x, "y": y})), 0, seconds)
    assert np.array_equal(forward(found.weights, x)[:, 0], y)
    return found


def run(networks, x):
    return first_output(mamdeploy.session(boolean.network(x.shape[1], networks)), x.astype(np.float32))


def test_example_2_4_with_both_weight_sets():
    x = np.array([(-1, 1, 1), (1, -1, 1), (1, 1, -1), (-1, -1, -1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1), (1, 1, 1)])
    y = np.repeat([1, -1], 4)
    first = [np.array([(-1, -1, 1), (1, -1, -1), (-1, 1, -1)]), np.array([(1, 1, 1)])]
    second = [np.array([(1, 1, -1), (-1, 1, 1), (1, -1, 1)]), np.array([(-1, -1, -1)])]
    assert np.array_equal(run([first, second], x), np.stack([y, y], axis=1))
    assert np.array_equal(boolean.normalized(x, y), np.vstack([x[:4], x[:4]]))
    found = solved(x, y)
    assert (found.is_odd, found.one_layer, found.hidden_neurons, found.proven_least) == (True, False, 3, True)


def test_all_16_odd_functions_of_3_inputs():
    found = [solved(cube(3), np.append(half, -half[::-1])) for half in cube(4)]
    assert all(x.is_odd and x.constant_inputs == 0 and x.proven_least for x in found)
    assert sorted(x.hidden_neurons for x in found) == [0] * 8 + [3] * 8


def test_all_256_functions_of_3_inputs_have_their_least_width():
    x, tables = cube(3), cube(8)
    found = [solved(x, y) for y in tables]
    assert np.array_equal(run([network.weights for network in found], x), tables.T)
    neurons = np.unique(forward([cube(5)], x).T, axis=0)
    widths = {}
    for width in (5, 3, 1):
        choices = np.array(list(itertools.combinations_with_replacement(range(len(neurons)), width)))
        widths |= dict.fromkeys(map(tuple, np.sign(neurons.astype(np.int8)[choices].sum(axis=1)).tolist()), width)
    for y, network in zip(tables, found, strict=True):
        assert network.proven_least and network.is_odd == np.array_equal(y, -y[::-1])
        if not network.is_odd:
            first, second = np.array(network.opposite_rows) - 1
            assert (first + second, y[first], network.constant_inputs) == (7, y[second], 2)
            assert min(max(network.hidden_neurons, 1), 7) == widths.get(tuple(y), 7)


@pytest.mark.parametrize("inputs", [3, 5, 7])
def test_parity_needs_as_many_neurons_as_inputs(inputs):
    found = solved(cube(inputs), cube(inputs).prod(axis=1))
    assert (found.hidden_neurons, found.proven_least) == (inputs, True)


@pytest.mark.parametrize("seed", range(12))
def test_proposition_1_4(seed):
    """A network gives y on x exactly where it gives +1 on the normalised y·x."""
    rng = np.random.default_rng(seed)
    widths = [*(2 * rng.integers(0, 6, rng.integers(1, 4)) + 1), 1]
    weights = [signs(rng, after, before) for before, after in itertools.pairwise(widths)]
    x, y = signs(rng, 64, widths[0]), signs(rng, 64)
    is_right = forward(weights, x)[:, 0] == y
    assert 0 < is_right.sum() < 64
    assert np.array_equal(run([weights], boolean.normalized(x, y))[:, 0] == 1, is_right)


@pytest.mark.parametrize("inputs", range(1, 10))
def test_every_table_of_up_to_9_inputs_succeeds_without_the_solver(inputs):
    rng, x = np.random.default_rng(inputs), cube(inputs)
    for y in (signs(rng, len(x)), x[:, : inputs // 2].prod(axis=1), x.min(axis=1)):
        found = solved(x, y, seconds=0)
        assert found.constant_inputs == (1 if inputs % 2 == 0 else 0 if np.array_equal(y, -y[::-1]) else 2)
        assert found.proven_least == (found.hidden_neurons <= 3)


def test_a_partial_table_of_32_inputs():
    rng = np.random.default_rng(0)
    x = signs(rng, 200, 32)
    found = solved(x, signs(rng, 200))
    assert (found.one_layer, found.found_by, found.proven_least) == (False, "boosting", False)
    assert found.hidden_neurons < 40
    assert solved(x, np.sign(x @ signs(rng, 32) - 1)).one_layer


def test_the_solver_decides_one_layer_as_brute_force_does():
    rng, answers = np.random.default_rng(0), set()
    for _ in range(20):
        z = signs(rng, 9, 9)
        exists, answer = ((cube(9) @ z.T).min(axis=1) > 0).any(), programs.separating_neuron(z, 60)
        assert answer.is_proven and exists == (answer.solution is not None)
        assert not exists or (z @ answer.solution).min() > 0
        answers.add(exists)
    assert len(answers) == 2


def test_the_solver_improves_on_boosting_and_running_out_of_time_is_labelled():
    y = signs(np.random.default_rng(7), 32)
    best, hurried = solved(cube(5), y), solved(cube(5), y, seconds=1e-9)
    assert (best.found_by, best.proven_least) == ("solver", True)
    assert (hurried.found_by, hurried.proven_least) == ("boosting", False)
    assert best.hidden_neurons < hurried.hidden_neurons


def test_the_solver_prints_nothing_and_swallows_nothing_else(capfd, monkeypatch):
    milp = optimize.milp

    def noisy(*arguments, **options):
        os.write(1, b"from another thread\n")
        ctypes.CDLL(None).puts(b"HighsMipSolverData::transformNewIntegerFeasibleSolution")
        return milp(*arguments, **options)

    monkeypatch.setattr(optimize, "milp", noisy)
    solved(cube(5), cube(5).prod(axis=1))
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr() == ("from another thread\n", "")
