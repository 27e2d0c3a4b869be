"""Where the C writer puts tensors."""

import itertools

import numpy as np
import pytest
from mcu_support import run_plan

from mamdeploy.writers.c import write_c
from mamdeploy.writers.c.arena import live_bytes, plan_arena
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Tensor

NUMBERS = itertools.count()


def random_buffer(rng, stages):
    first = int(rng.integers(stages))
    sizes = np.repeat(8 * rng.integers(1, 50, 2), rng.integers(1, 4, 2))
    return dict(enumerate(sizes.tolist(), first))


def test_live_buffers_never_overlap_and_little_is_wasted():
    rng, waste = np.random.default_rng(0), []
    for _ in range(200):
        buffers = [random_buffer(rng, 12) for _ in range(rng.integers(1, 20))]
        offsets, size = plan_arena(buffers)
        for (a, at), (b, other) in itertools.combinations(zip(buffers, offsets, strict=True), 2):
            assert all(at + a[stage] <= other or other + b[stage] <= at for stage in a.keys() & b.keys())
        assert all(at % 8 == 0 and 0 <= at <= size - max(a.values()) for a, at in zip(buffers, offsets, strict=True))
        waste.append(size / max(live_bytes(buffers).values()))
    assert np.mean(waste) < 1.25


def test_a_chain_with_scratch_takes_the_least_possible():
    rng = np.random.default_rng(1)
    for _ in range(100):
        sizes = (8 * rng.integers(1, 100, (10, 2))).tolist()
        buffers = [each for at, (y, scratch) in enumerate(sizes) for each in ({at: y, at + 1: y}, {at: scratch})]
        assert plan_arena(buffers)[1] == max(live_bytes(buffers).values())


def vector(size=6):
    return Tensor(f"t{next(NUMBERS)}", "float32", (size,))


def test_reshapes_and_steps_in_place_take_no_memory(tmp_path):
    t = [vector(100) for _ in range(8)]
    chain = [
        steps.Clip("clip", x, y, 0, 1) if index % 2 else steps.Reshape("view", x, y)
        for index, (x, y) in enumerate(itertools.pairwise(t))
    ]
    entry = write_c(Plan(t[:1], t[-1:], chain), tmp_path, prefix="net").entry
    assert [stage.name for stage in entry.stages] == ["clip"] * 3
    assert entry.arena_bytes == 400


def test_empty_tensors_and_unused_inputs_take_no_stage():
    x, unused, empty, clipped = vector(), vector(), vector(0), vector(0)
    rows, row, y = (Tensor("row", "float32", (1, size)) for size in (0, 6, 6))
    chain = [
        steps.Elementwise("nothing", empty, clipped, empty, "add"),
        steps.Reshape("view", clipped, rows),
        steps.Reshape("view", x, row),
        steps.Concatenate("join", rows, y, row),
    ]
    values = np.arange(6, dtype=np.float32)
    result = run_plan(Plan([x, unused, empty], [y], chain), [[values, values, values[:0]]], "host")[0]
    assert result.outputs[0].tolist() == [values.tolist()]


@pytest.mark.parametrize("seed", range(2))
def test_a_tangled_graph_computes_what_numpy_does(seed):
    """With tensors read twice, aliases of inputs and of outputs, and outputs that are read again."""
    rng = np.random.default_rng(seed)
    inputs = [vector(), vector()]
    values = {x: np.float32(rng.normal(size=6)) for x in inputs}
    chain = []
    for _ in range(120):
        x, other, y = *rng.choice([*inputs, *list(values)[-5:] * 3], 2), vector()
        kind = rng.choice(["view", "abs", "sub"])
        if kind == "sub":
            chain.append(steps.Elementwise(kind, x, y, other, "sub"))
            values[y] = values[x] - values[other]
        else:
            chain.append(steps.Reshape(kind, x, y) if kind == "view" else steps.Activation(kind, x, y, "abs"))
            values[y] = values[x] if kind == "view" else np.abs(values[x])
    outputs = [step.y for step in chain if rng.random() < 0.25]
    result = run_plan(Plan(inputs, outputs, chain), [[values[x] for x in inputs]], "host")[0]
    np.testing.assert_array_equal(result.outputs, [values[y] for y in outputs])
