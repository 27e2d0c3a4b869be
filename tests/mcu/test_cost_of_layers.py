"""The cost model against the emulators, and the instruction counts and sizes that the docs promise."""

from dataclasses import replace

import numpy as np
import pytest
from mcu.cost_cases import cost_cases
from mcu.layer_cases import random_binary_case, run_cases
from mcu_support import require

import mamdeploy
from mamdeploy.files import packaged
from mamdeploy.recognize import load_model, recognize
from mamdeploy.runtime.mcu import open_device
from mamdeploy.targets import TARGETS
from mamdeploy.writers.c import write_c
from mamdeploy.writers.c.choice import candidates, preferred
from mamdeploy.writers.plan import integer_plan, make_plan

FASHION = packaged("models") / "fashion-mnist-test.npz"


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4", "cortex-m55", "rv32imc"])
def test_estimates_are_within_a_quarter_of_the_counts(target):
    cases = [*cost_cases(0), *cost_cases(1)]
    results = zip(cases, run_cases(cases, target), strict=True)
    wrong = [(case.kernel, guess, count) for case, (_, guess, count) in results if abs(guess - count) > count / 4]
    assert not wrong


@pytest.mark.parametrize(("target", "large", "small"), [("cortex-m4", 0.25, 0.9), ("cortex-m0", 0.36, 1.3)])
def test_instructions_for_each_binary_product(rng, target, large, small):
    layers = [(1024, 256, "sign", large), (1024, 256, "int32", large), (64, 64, "int32", small)]
    cases = [random_binary_case(rng, "sign", (1, inputs), neurons, y_dtype) for inputs, neurons, y_dtype, _ in layers]
    cases = [replace(case, kernel=preferred(candidates(case.step, TARGETS[target]), "speed").kernel) for case in cases]
    for (inputs, neurons, _, most), (_, _, count) in zip(layers, run_cases(cases, target), strict=True):
        assert count <= most * inputs * neurons


def measure(path, images, target, folder):
    """The integer entry's mean instructions, its flash and its RAM."""
    require(target)
    model = load_model(path)
    recognize(model)
    plan = make_plan(model)
    write_c(plan, folder, prefix="model", integer=integer_plan(plan, float(images.max())), target=TARGETS[target])
    with open_device(folder, TARGETS[target], integer=True) as device:
        (x,) = device.entry.inputs
        results = [device.run([np.rint(image / x.scale + x.zero).astype(x.dtype).reshape(x.shape)]) for image in images]
        ram = device.entry.arena_bytes + max(result.stack_bytes for result in results)
        return np.mean([result.cost for result in results]), device.footprint.flash_bytes, ram


@pytest.fixture(scope="module")
def pruned_mam(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("pruned") / "mam.onnx"
    mamdeploy.export(corpus / "fashion_mam.onnx", path, keep=0.02, quantize="int8", data=FASHION)
    return path


@pytest.mark.parametrize(("target", "most"), [("cortex-m4", 40_000), ("cortex-m0", 64_000)])
def test_the_pruned_mam_network_is_small_and_fast(pruned_mam, tmp_path, target, most):
    instructions, flash, ram = measure(pruned_mam, np.load(FASHION)["input"][:20], target, tmp_path)
    assert instructions <= most and flash <= 24_000 and ram <= 2_000


def test_the_binary_network_is_small_and_fast(corpus, tmp_path):
    images = np.load(corpus / "TFC_1W1A.io.npz")["input"][:20]
    instructions, flash, _ = measure(corpus / "TFC_1W1A.onnx", images, "cortex-m4", tmp_path)
    assert instructions <= 15_000 and flash <= 12_000
