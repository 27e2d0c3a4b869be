"""Each neuron of a layer with one input is a case: its bias is a sum, and the rows add -2 to 2."""

import numpy as np
import pytest
from mcu.dense_cases import check, plan_of, tensor

from mamdeploy.ops import Layer, Quantization
from mamdeploy.writers.c.requantization import requantization, sum_reach
from mamdeploy.writers.plan.steps import FullyConnected

CASES = 1501
ROWS = np.arange(126, 131, dtype=np.uint8)[:, None]
LARGEST_SUM = 2**31 - 256


def _at_edges(rng, scale):
    """Sums at which the output steps, and a tenth far out of its range."""
    edges = rng.integers(-260, 260, len(scale)) + 0.5
    edges[::10] *= 50
    return np.clip(edges / np.where(scale == 0, 1, scale), -LARGEST_SUM, LARGEST_SUM)


def _near_ties(rng, lowest, highest):
    """Any scales, half of them such that some sum's product lies within a few float32 steps of a tie."""
    scale = np.exp2(rng.uniform(lowest, highest, CASES)) * rng.choice([1, 1, -1], CASES)
    sums = np.rint(_at_edges(rng, scale))
    ties = (np.floor(sums * scale) + 0.5) / np.where(sums == 0, np.inf, sums)
    ties = ties.astype(np.float32) * (1 + rng.integers(-2, 3, CASES) * 2.0**-23)
    return np.where(rng.random(CASES) < 0.5, ties, scale), sums


def _cases(rng, form):
    if form == "short":
        scale = np.ldexp(rng.integers(0, 128, CASES), -rng.integers(7, 17, CASES))
        return scale, _at_edges(rng, scale)
    if form == "long":
        return _near_ties(rng, -34, 5)
    scale, sums = _near_ties(rng, -34, 10)
    # Any finite bit pattern, with zeros and subnormals, times sums of any size.
    patterns = rng.integers(0, 0x7F800000, CASES) >> rng.choice([0, 0, 8, 20, 31], CASES)
    scale[::2] = (patterns.astype(np.uint32).view(np.float32) * rng.choice([1, -1], CASES))[::2]
    sums[::2] = (rng.integers(-LARGEST_SUM, LARGEST_SUM, CASES) >> rng.integers(0, 32, CASES))[::2]
    return scale, sums


def _step(rng, x, form, y_zero, relu):
    scale, sums = _cases(rng, form)
    dtype = form if y_zero is None else "uint8"
    grid = Quantization(128, scale.astype(np.float32), y_zero)
    layer = Layer("gemm", np.ones((CASES, 1), np.int8), sums.astype(np.int32), relu=relu, quantization=grid)
    assert requantization(grid, dtype, relu, sum_reach(layer.weight, layer.bias, 128)).form == form
    return FullyConnected(form, x, tensor(dtype, (len(ROWS), CASES)), layer)


@pytest.mark.parametrize("target", ["host", "cortex-m0", "cortex-m4", "cortex-m55", "rv32imc"])
def test_every_form_has_the_bits_of_float32(target):
    rng, x = np.random.default_rng(list(target.encode())), tensor("uint8", ROWS.shape)
    options = [
        (form, *each) for form in ("short", "long", "checked") for each in [(0, False), (255, False), (77, True)]
    ]
    options += [("float32", None, False), ("float32", None, True), ("int32", None, True)]
    plan = plan_of([_step(rng, x, *option) for option in options])
    check(plan, [[ROWS]], target, choose=lambda _, calls: next(call for call in calls if call.encoding == "dense"))


@pytest.mark.parametrize(
    ("scale", "reach", "form"),
    [(3 / 1024, 10**7, "short"), (3 / 1024, 1.2 * 10**7, "long"), (3 / 1024, 10**8, "checked"), (1.0, 99, "long")],
)
def test_a_form_is_used_only_where_it_cannot_overflow(scale, reach, form):
    assert requantization(Quantization(0, np.float32([scale]), 0), "uint8", False, int(reach)).form == form
