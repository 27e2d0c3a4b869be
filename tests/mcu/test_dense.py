from dataclasses import replace

import numpy as np
import pytest
from mcu.dense_cases import BUILDS, check, dense, estimates, mlp, plan_of, random_input, tensor

from mamdeploy.ops import Layer, SparseMatrix
from mamdeploy.targets import HOST
from mamdeploy.writers.c.dense_layers import encodings
from mamdeploy.writers.plan.steps import FullyConnected

# On and around the sizes of the kernels' blocks, units and parts.
SHAPES = [(1, 1, 1), (1, 2, 8), (2, 3, 9), (1, 7, 16), (3, 15, 2), (1, 16, 7), (1, 33, 10), (2, 257, 3), (1, 600, 9)]


def stored_densely(step, calls):
    return next(call for call in calls if call.kernel.startswith("dense_"))


def _extreme(rng):
    """The largest sums of either sign, whatever the layout makes of odd and even inputs."""
    step = dense(rng, tensor("uint8", (4, 530)), 4, dtype="int32")
    weight = np.tile(np.array([[127, 127], [-128, -128], [127, -128], [-128, 127]], np.int8), 265)
    return replace(step, layer=replace(step.layer, weight=weight, bias=np.array([1, -1, 1, -1], np.int32) * 2 * 10**9))


@pytest.mark.parametrize(("target", "tuned_for", "compiler"), BUILDS)
def test_dense_layers_equal_numpy(target, tuned_for, compiler):
    rng = np.random.default_rng(0)
    layers = [_extreme(rng)]
    for index, (rows, inputs, neurons) in enumerate(SHAPES):
        x, dtype = tensor("uint8", (rows, inputs)), ("uint8", "int32", "uint8", "float32")[index % 4]
        layers.append(dense(rng, x, neurons, dtype=dtype, relu=index % 3 == 0, short=index % 4 == 0))
        layers.append(dense(rng, tensor("float32", x.shape), neurons, relu=index % 2 == 0))
    # The middle layers lie in the arena, and the one that narrows works in place.
    for x, neurons in [(tensor("uint8", (3, 5)), 6), (None, 20), (None, 9), (None, 4)]:
        layers.append(dense(rng, x or layers[-1].y, neurons))
    plan = plan_of(layers)
    samples = [[random_input(rng, x) for x in plan.inputs] for _ in range(2)]
    samples[0][0] = np.tile(np.array([[255, 255], [0, 0], [255, 0], [0, 255]], np.uint8), 265)
    samples[1] = [x * (rng.random(x.shape) < 0.5) for x in samples[1]]
    samples[1][2][:] = np.nan
    check(plan, samples, target, tuned_for, compiler, stored_densely)


@pytest.mark.parametrize(
    ("target", "most"), [("cortex-m0", 3.7), ("cortex-m4", 1.0), ("cortex-m55", 0.179), ("rv32imc", 3.6)]
)
def test_instructions_for_each_product(target, most):
    rng = np.random.default_rng(1)
    plan = mlp(rng, "uint8")
    [result] = check(plan, [[random_input(rng, plan.inputs[0])]], target, choose=stored_densely)
    assert result.cost / sum(step.layer.weight.size for step in plan.steps) <= most
    np.testing.assert_allclose(result.stage_costs[0], estimates(plan, target)[0], rtol=0.3)


def test_inputs_of_zero_cost_little_without_simd():
    rng = np.random.default_rng(2)
    plan = plan_of([dense(rng, tensor("uint8", (1, 256)), 64, short=True)])
    x = random_input(rng, plan.inputs[0])
    full, half = check(plan, [[x], [x * (np.arange(256) % 2 == 0)]], "cortex-m0", choose=stored_densely)
    assert half.cost < 0.65 * full.cost


def test_a_huge_sparse_layer_is_not_expanded():
    weight = SparseMatrix.from_dense(np.eye(2, 1 << 20, dtype=np.float32))
    layer = Layer("gemm", weight, np.zeros(2, np.float32))
    assert encodings(FullyConnected("", tensor("float32", (1, 1 << 20)), tensor("float32", (1, 2)), layer), HOST) == []
