"""Random steps for the dense kernels, and what NumPy makes of them."""

import itertools
from dataclasses import replace

import numpy as np
from mcu_support import TARGETS, run_plan

from mamdeploy.ops import Layer, Quantization
from mamdeploy.ops.windows import Window
from mamdeploy.targets import find_target
from mamdeploy.writers.c.choice import candidates, preferred
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Tensor

GCC = "arm-none-eabi-gcc"
# (target, tuned for, compiler): each layout on its own core, in its portable form, and on a core with other paths.
BUILDS = [
    *((target, target, None) for target in TARGETS if target != "cortex-m7"),
    ("host", "cortex-m4", None),
    ("host", "cortex-m55", None),
    *((target, target, GCC) for target in ("cortex-m0", "cortex-m4", "cortex-m55")),
]
_NUMBERS = itertools.count()


def tensor(dtype, shape):
    return Tensor(f"t{next(_NUMBERS)}", dtype, tuple(map(int, shape)))


def random_input(rng, x):
    if x.dtype == "float32":
        return rng.standard_normal(x.shape, np.float32)
    return rng.integers(0, 256, x.shape, np.uint8)


def quantization(rng, count, spread, *, short=False):
    """Sums of about `spread` fill the output's range."""
    scale = rng.uniform(30, 90, count) / spread
    scale = np.ceil(scale * 2**16) / 2**16 if short else scale
    return Quantization(int(rng.choice([0, 83, 128, 255])), scale.astype(np.float32), int(rng.choice([0, 5, 128])))


def _parameters(rng, dtype, shape, short):
    if dtype == "float32":
        return rng.standard_normal(shape, np.float32), rng.standard_normal(shape[0], np.float32), None
    spread = 8000 * np.sqrt(np.prod(shape[1:]))
    bias = rng.normal(0, spread / 2, shape[0]).astype(np.int32)
    return rng.integers(-128, 128, shape, np.int8), bias, quantization(rng, shape[0], spread, short=short)


def dense(rng, x, neurons, *, dtype=None, relu=False, short=False):
    weight, bias, grid = _parameters(rng, x.dtype, (neurons, x.shape[1]), short)
    if grid and dtype not in (None, "uint8"):
        grid = replace(grid, y_zero=None)
    layer = Layer("gemm", weight, bias, relu=relu, quantization=grid)
    return steps.FullyConnected("dense", x, tensor(dtype or x.dtype, (x.shape[0], neurons)), layer)


def slid(x, window, channels):
    return tensor(x.dtype, (x.shape[0], *(window.output_size(axis, x.shape[axis + 1]) for axis in (0, 1)), channels))


def convolution(rng, x, filters, window, *, group=1, relu=False, short=False):
    weight, bias, grid = _parameters(rng, x.dtype, (filters, *window.shape, x.shape[3] // group), short)
    return steps.Convolution("conv", x, slid(x, window, filters), weight, bias, window, group, relu, grid)


def average_pool(rng, x, window, *, counts_pads=True):
    grid = quantization(rng, 1, 100 * np.prod(window.shape)) if x.dtype == "uint8" else None
    return steps.AveragePool("average", x, slid(x, window, x.shape[3]), window, counts_pads, grid)


def max_pool(x, window):
    return steps.MaxPool("max", x, slid(x, window, x.shape[3]), window)


def add(rng, x, other, *, relu=False):
    weights = tuple(map(int, rng.integers(-(2**15), 2**15 + 1, 2)))
    grid = quantization(rng, 1, 100 * np.abs(weights).sum())
    return steps.QuantizedAdd("add", x, tensor("uint8", x.shape), other, weights, int(rng.integers(256)), grid, relu)


def requantized(sums, grid, relu, dtype="uint8"):
    if dtype == "int32":
        return np.maximum(sums, 0 if relu else -(2**31)).astype(np.int32)
    with np.errstate(over="ignore", under="ignore"):
        real = np.asarray(sums).astype(np.float32) * grid.scale
    real = np.maximum(real, np.float32(0)) if relu else real
    return real if dtype == "float32" else np.clip(np.rint(real) + grid.y_zero, 0, 255).astype(np.uint8)


def _finished(sums, grid, relu, dtype):
    return requantized(sums, grid, relu, dtype) if grid else np.maximum(sums, 0 if relu else -np.inf)


def reference(step, x, other=None):
    holder = getattr(step, "layer", step)
    grid = getattr(holder, "quantization", None)
    x = x.astype(np.float64) - (grid.x_zero if grid else 0)
    match step:
        case steps.FullyConnected(layer=layer):
            return _finished(x @ layer.dense().T + layer.bias, grid, layer.relu, step.y.dtype)
        case steps.Convolution():
            patches = np.stack(list(step.window.taps(x, 0)), axis=3)
            patches = patches.reshape(*patches.shape[:4], step.group, -1)
            weight = step.weight.reshape(step.group, -1, patches.shape[3], patches.shape[5])
            sums = np.einsum("nhwtgc,gftc->nhwgf", patches, weight, optimize=True).reshape(step.y.shape)
            return _finished(sums + step.bias, grid, step.relu, step.y.dtype)
        case steps.MaxPool():
            return np.max(list(step.window.taps(x, -np.inf)), axis=0)
        case steps.AveragePool():
            sums, counts = sum(step.window.taps(x, 0)), sum(step.window.taps(np.ones_like(x), step.counts_pads))
            return requantized(sums, grid, False) if grid else sums / counts
    return requantized(step.weights[0] * x + step.weights[1] * (other.astype(int) - step.other_zero), grid, step.relu)


def plan_of(layers):
    """Its inputs are what no step makes, and its outputs what none reads."""
    made, read = [step.y for step in layers], dict.fromkeys(x for step in layers for x in step.inputs)
    return Plan([x for x in read if x not in made], [y for y in made if y not in read], layers)


def check(plan, samples, target, tuned_for=None, compiler=None, choose=None):
    """Runs the plan as C, holds its outputs to NumPy's, and returns the results."""
    results = run_plan(plan, samples, target, tuned_for=tuned_for, compiler=compiler, choose=choose)
    for sample, result in zip(samples, results, strict=True):
        values = dict(zip(plan.inputs, sample, strict=True))
        for step in plan.steps:
            values[step.y] = reference(step, *(values[x] for x in step.inputs))
        for index, (y, got) in enumerate(zip(plan.outputs, result.outputs, strict=True)):
            if next(step for step in plan.steps if step.y is y).x.dtype == "float32":
                size = np.abs(np.nan_to_num(values[y])).max()
                np.testing.assert_allclose(got, values[y], rtol=1e-5, atol=1e-5 * size, err_msg=f"output {index}")
            else:
                np.testing.assert_array_equal(got, values[y], err_msg=f"output {index}")
    return results


def estimates(plan, target):
    return [preferred(candidates(step, find_target(target)), "speed").instructions for step in plan.steps]


def mlp(rng, dtype, sizes=(784, 256, 256, 10), *, short=True):
    layers = [dense(rng, tensor(dtype, (1, sizes[0])), sizes[1], relu=True, short=short)]
    for neurons in sizes[2:]:
        layers.append(dense(rng, layers[-1].y, neurons, short=short))
    return plan_of(layers)


def keyword_model(rng):
    """The shapes of MLPerf Tiny's keyword spotter, up to its pool."""
    layers = [convolution(rng, tensor("uint8", (1, 49, 10, 1)), 64, Window((10, 4), (2, 2), (4, 1, 5, 1)), relu=True)]
    for _ in range(4):
        layers.append(convolution(rng, layers[-1].y, 64, Window((3, 3), pads=(1, 1, 1, 1)), group=64, relu=True))
        layers.append(convolution(rng, layers[-1].y, 64, Window(), relu=True))
    # As after any ReLU, 0 is the lowest value.
    layers = [replace(step, quantization=replace(step.quantization, y_zero=0)) for step in layers]
    return plan_of([*layers, average_pool(rng, layers[-1].y, Window((25, 5)))])
