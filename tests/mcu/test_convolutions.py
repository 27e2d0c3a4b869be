import itertools

import numpy as np
import pytest
from mcu import dense_cases as cases
from mcu.dense_cases import BUILDS, check, plan_of, random_input, tensor

from mamdeploy.ops.windows import Window
from mamdeploy.targets import DEFAULT_TARGET
from mamdeploy.writers.c import write_c
from mamdeploy.writers.plan.steps import Convolution

SAME = Window((3, 3), pads=(1, 1, 1, 1))


def _random_window(rng, *, pool):
    """With the shape of an image that it fits."""
    shape, strides = rng.integers(1, 4, (2, 2))
    dilations = np.ones(2, int) if pool else rng.choice([1, 1, 2], 2)
    pads = rng.integers(0, np.tile(shape, 2) if pool else 4, 4)
    window = Window(*(tuple(map(int, values)) for values in (shape, strides, pads, dilations)))
    sizes = [max(window.reach(axis) - pads[axis] - pads[axis + 2], 1) + rng.integers(3) for axis in (0, 1)]
    return window, (rng.integers(1, 3), *sizes)


def _layers(rng, dtype):
    layers = []
    # Channels, filters and groups.
    for channels, filters, group in [(1, 9, 1), (3, 2, 1), (33, 5, 1), (6, 18, 2), (8, 8, 8), (39, 39, 39), (3, 6, 3)]:
        window, shape = _random_window(rng, pool=False)
        x = tensor(dtype, (*shape, channels))
        layers.append(cases.convolution(rng, x, filters, window, group=group, relu=filters % 2 == 1))
    x = tensor(dtype, (1, 1, 9, 3))
    # A 1-D convolution; then pointwise ones, of which the second works in place; and one of over 256 inputs.
    for filters, window in [(5, Window((1, 4), pads=(0, 2, 0, 0))), (32, Window()), (31, Window()), (3, SAME)]:
        layers.append(cases.convolution(rng, x, filters, window, short=filters == 31))
        x = layers[-1].y
    for channels, group in [(20, 20), (16, 16), (1, 1)]:
        x = tensor(dtype, (1, 3, 2, channels))
        layers.append(cases.convolution(rng, x, channels, Window((3, group // 20 + 1)), group=group))
    for channels in (1, 7):
        window, shape = _random_window(rng, pool=True)
        x = tensor(dtype, (*shape, channels))
        counts_pads = dtype == "uint8" or channels == 1
        layers += [cases.max_pool(x, window), cases.average_pool(rng, x, window, counts_pads=counts_pads)]
    return layers


def _most_special(step, calls):
    return calls[-1]


@pytest.mark.parametrize(("target", "tuned_for", "compiler"), BUILDS)
def test_windows_and_sums_equal_numpy(target, tuned_for, compiler):
    rng = np.random.default_rng(BUILDS.index((target, tuned_for, compiler)))
    sums = [cases.add(rng, tensor("uint8", (131,)), tensor("uint8", (131,)))]
    sums += [cases.add(rng, sums[0].y, sums[0].x, relu=True)]
    sums += [cases.add(rng, sums[1].y, sums[0].other)]
    plan = plan_of([*_layers(rng, "uint8"), *_layers(rng, "float32"), *sums])
    check(plan, [[random_input(rng, x) for x in plan.inputs]], target, tuned_for, compiler, _most_special)


def test_the_keyword_model_is_fast_and_small(tmp_path):
    rng = np.random.default_rng(0)
    plan = cases.keyword_model(rng)
    [result] = check(plan, [[random_input(rng, plan.inputs[0])]], "cortex-m4")
    products = sum(step.y.size * step.weight[0].size for step in plan.steps if isinstance(step, Convolution))
    assert result.cost / products <= 1.5
    arena = write_c(plan, tmp_path, prefix="model", target=DEFAULT_TARGET).entry.arena_bytes
    assert arena + result.stack_bytes + plan.inputs[0].size <= 18_000


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4", "cortex-m55", "rv32imc"])
def test_estimates_are_close_to_the_counts(target):
    """Each kernel has two callers: a compiler may specialise it for a single one, which no estimate follows."""
    rng = np.random.default_rng(2)
    layers = []
    for dtype, channels in itertools.product(("uint8", "float32"), (16, 24)):
        x = tensor(dtype, (1, 4, 4, channels))
        layers += [cases.convolution(rng, x, 8, SAME), cases.convolution(rng, x, channels, SAME, group=channels)]
        layers += [cases.convolution(rng, x, 16, Window()), cases.dense(rng, tensor(dtype, (2, 100)), channels - 4)]
        window = Window((channels // 8, 2))
        layers += [cases.max_pool(x, window), cases.average_pool(rng, x, window)]
    plan = plan_of([*layers, cases.add(rng, layers[0].x, tensor("uint8", layers[0].x.shape))])
    [result] = check(plan, [[random_input(rng, x) for x in plan.inputs]], target)
    np.testing.assert_allclose(cases.estimates(plan, target), result.stage_costs, rtol=0.3)
