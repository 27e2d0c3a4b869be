"""The C kernels without weights, on every target."""

from functools import cache

import numpy as np
import pytest
from mcu_support import TARGETS, run_plan
from plain_steps import SPECIAL, all_cases, around_ties, case, quantized, side_by_side

from mamdeploy import targets
from mamdeploy.writers.c.choice import candidates, preferred
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Tensor

CASES = all_cases()
INPUTS = [x for each in CASES for x in each.inputs]


@cache
def result_on(target, compiler=None):
    return run_plan(side_by_side(CASES), [INPUTS], target, compiler=compiler)[0]


def check(cases, outputs):
    for each, found in zip(cases, outputs, strict=True):
        if each.tolerance:
            np.testing.assert_allclose(found, each.expected, each.tolerance, 3e-45, err_msg=each.step.name)
        else:
            np.testing.assert_array_equal(found, each.expected, err_msg=each.step.name)


@pytest.mark.parametrize("target", [name for name in TARGETS if name != "cortex-m7"])
def test_every_step_matches_its_reference(target):
    check(CASES, result_on(target).outputs)


def test_floats_are_the_same_where_the_compiler_would_fuse():
    """GCC fuses by default for a core with FMA, and the M0 has none."""
    fused, plain = result_on("cortex-m4", "arm-none-eabi-gcc"), result_on("cortex-m0")
    for each, a, b in zip(CASES, fused.outputs, plain.outputs, strict=True):
        np.testing.assert_array_equal(a, b, err_msg=each.step.name)


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4", "rv32imc"])
def test_estimates_are_near_the_emulators_counts(target):
    ratios = {}
    for each, counted in zip(CASES, result_on(target).stage_costs, strict=True):
        # Compilers unroll the smallest steps whole.
        if counted > 400:
            call = preferred(candidates(each.step, targets.TARGETS[target]), "speed")
            ratios[each.step.name] = call.instructions / counted
    assert {name: ratio for name, ratio in ratios.items() if not 1 / 3 < ratio < 3} == {}
    assert 0.8 < np.median(list(ratios.values())) < 1.25


def copied(x, y):
    """Steps that the writer cannot turn into an alias."""
    a, b = (Tensor("flat", x.dtype, (1, x.size, 1)) for _ in range(2))
    return [steps.Reshape("in", x, a), steps.Slice("copy", a, b, 0, 1), steps.Reshape("out", b, y)]


def test_steps_work_in_place():
    cases = [each for each in CASES if any(call.in_place for call in candidates(each.step, targets.HOST))]
    inputs, outputs, chain = [], [], []
    for step in (each.step for each in cases):
        x, y = (Tensor(end.name, end.dtype, end.shape) for end in (step.x, step.y))
        inputs += [x, *step.inputs[1:]]
        outputs.append(y)
        chain += [*copied(x, step.x), step, *copied(step.y, y)]
    sample = [x for each in cases for x in each.inputs]
    check(cases, run_plan(Plan(inputs, outputs, chain), [sample], "host")[0].outputs)


def test_quantizing_without_floats_gives_onnxruntimes_bytes():
    rng = np.random.default_rng(1)
    cases = []
    for step in np.float32([1, 1 / 255, 2 - 2**-23, 1 + 2**-23, *np.exp2(rng.uniform(-90, 90, 26))]):
        zero = rng.choice(np.uint8([0, 1, 128, 255])) if len(cases) % 2 else np.int8(rng.integers(-128, 128))
        x = np.concatenate([SPECIAL, around_ties(step), np.float32(rng.uniform(-1100, 1100, 2000)) * step])
        cases.append(case(steps.Quantize, [x], quantized(x, step, zero), float(step), int(zero)))

    def by_integers(_, calls):
        return next(call for call in calls if call.kernel == "quantize_by_integers")

    check(cases, run_plan(side_by_side(cases), [[x.inputs[0] for x in cases]], "host", choose=by_integers)[0].outputs)
