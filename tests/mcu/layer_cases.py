"""Random MAM, sparse and binary steps with their inputs and expected outputs, and plans of many of them."""

from dataclasses import dataclass, replace

import numpy as np
from mcu_support import TARGETS, run_plan
from support import floats

from mamdeploy import ops
from mamdeploy.ops.binary import BINARY_CONV, pack
from mamdeploy.ops.windows import Window
from mamdeploy.targets import DEFAULT_TARGET
from mamdeploy.writers.c import binary_layers, sparse_layers
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Tensor

# The M7 runs the same code as the M4.
BUILDS = [(target, None) for target in TARGETS if target != "cortex-m7"]
BUILDS += [(target, "arm-none-eabi-gcc") for target in ("cortex-m0", "cortex-m4", "cortex-m55")]


@dataclass(frozen=True)
class Case:
    """Signs go in and come out as int8, through steps of their own."""

    step: steps.Step
    x: np.ndarray
    expected: np.ndarray
    # The largest error of each output.
    tolerance: np.ndarray | float = 0
    kernel: str | None = None


def layer_case(layer, x, int32=False):
    expected, tolerance = layer.apply(x), 0
    if int32:
        exact = replace(layer.quantization, scale=np.ones(layer.neurons, np.float32), y_zero=None)
        expected = replace(layer, quantization=exact).apply(x).astype(np.int32)
    if layer.kind == "gemm" and not layer.quantization:
        tolerance = 1e-6 * (np.abs(np.nan_to_num(x, posinf=0, neginf=0)) @ np.abs(layer.dense().T) + np.abs(layer.bias))
    tensors = (Tensor("", array.dtype.name, array.shape) for array in (x, expected))
    return Case(steps.FullyConnected("layer", *tensors, layer), x, expected, tolerance)


def random_signs(rng, *shape, share=0.5):
    return np.where(rng.random(shape) < share, np.int8(1), np.int8(-1))


def binary_case(x, signs, scale, offset, y_dtype, window=Window(), group=1, pad_value=0, pool=Window()):  # noqa: B008
    """A dense layer if `x` has rank 2. int8 stands for signs."""
    image = x if x.ndim == 4 else x[:, None, None]
    scale, offset = np.asarray(scale, np.int8 if y_dtype == "sign" else np.float32), np.asarray(offset, np.float32)
    attributes = dict(binarize=0, channels=x.shape[-1], group=group, pad_value=pad_value)
    attributes |= dict(x_channels_last=1, y_channels_last=1, **window.conv_attributes(), **pool.pool_attributes())
    affine = (np.float32(1), np.float32(0)) if y_dtype == "int32" else (scale, offset)
    expected = BINARY_CONV.reference(image.astype(np.float32), pack(signs), *affine, **attributes)
    expected = expected.astype({"sign": "int8"}.get(y_dtype, y_dtype))
    expected = expected if x.ndim == 4 else expected[:, 0, 0]
    tensors = Tensor("", {"int8": "sign"}.get(x.dtype.name, x.dtype.name), x.shape), Tensor("", y_dtype, expected.shape)
    if x.ndim == 2:
        return Case(steps.BinaryDense("dense", *tensors, signs, scale, offset), x, expected)
    step = steps.BinaryConvolution("conv", *tensors, signs, scale, offset, window, group, pad_value, pool)
    return Case(step, x, expected)


def random_binary_case(rng, x_dtype, shape, neurons, y_dtype, share=0.5, **geometry):
    """Real inputs are multiples of 1/64, so that their sums are exact in any order."""
    length = np.prod(geometry.get("window", Window()).shape) * shape[-1] // geometry.get("group", 1)
    x = {
        "sign": random_signs(rng, *shape, share=share),
        "float32": np.rint(floats(rng, *shape) * 64) / 64,
        "int16": rng.integers(-32768, 32768, shape, np.int16)
        if length < 512
        else rng.integers(-999, 999, shape, np.int16),
    }[x_dtype]
    spread = np.sqrt(length * np.mean(np.square(x, dtype=np.float64)))
    offset = np.rint(floats(rng, neurons) * spread) / 2
    scale = random_signs(rng, neurons) if y_dtype == "sign" else floats(rng, neurons)
    return binary_case(x, random_signs(rng, neurons, length), scale, offset, y_dtype, **geometry)


def sign_case(x, threshold):
    step = steps.Sign("sign", Tensor("", x.dtype.name, x.shape), Tensor("", "sign", x.shape), float(threshold))
    return Case(step, x, np.array([1 if value >= float(threshold) else -1 for value in x.tolist()], np.int8))


def cast_case(x, dtype):
    return Case(steps.Cast("cast", Tensor("", "sign", x.shape), Tensor("", dtype, x.shape)), x, x.astype(dtype))


def pool_case(x, window):
    expected = np.max(list(window.taps(x, -1)), axis=0)
    step = steps.MaxPool("pool", Tensor("", "sign", x.shape), Tensor("", "sign", expected.shape), window)
    return Case(step, x, expected)


def in_each_encoding(cases):
    return [
        replace(case, kernel=call.kernel)
        for case in cases
        for encoder in (sparse_layers, binary_layers)
        for call in encoder.encodings(case.step, DEFAULT_TARGET)
    ]


def run_cases(cases, target, **options):
    """Runs them as one plan. Gives each one's output, and the estimated and counted instructions of its own step."""
    inputs, outputs, sequence, own = [], [], [], {}
    for index, case in enumerate(cases):
        inputs.append(Tensor(f"x{index}", case.x.dtype.name, case.x.shape))
        outputs.append(Tensor(f"y{index}", case.expected.dtype.name, case.expected.shape))
        x = replace(case.step.x) if case.step.x.dtype == "sign" else inputs[-1]
        y = replace(case.step.y) if case.step.y.dtype == "sign" else outputs[-1]
        own[step := replace(case.step, x=x, y=y)] = case.kernel
        sequence += [steps.Sign("in", inputs[-1], x, 0.0)] if x.dtype == "sign" else []
        sequence += [step, steps.Cast("out", y, outputs[-1])] if y.dtype == "sign" else [step]
    chosen = {}

    def choose(step, calls):
        chosen[step] = next(call for call in calls if own.get(step) in (None, call.kernel))
        return chosen[step]

    plan = Plan(inputs, outputs, sequence)
    (result,) = run_plan(plan, [[case.x for case in cases]], target, choose=choose, **options)
    counted = dict(zip(sequence, result.stage_costs or [None] * len(sequence), strict=True))
    return [(y, chosen[step].instructions, counted[step]) for y, step in zip(result.outputs, own, strict=True)]


def check_cases(cases, target, **options):
    """Gives the outputs."""
    results = [y for y, _, _ in run_cases(cases, target, **options)]
    for index, (case, y) in enumerate(zip(cases, results, strict=True)):
        with np.errstate(invalid="ignore"):
            is_close = np.abs(y.astype(np.float64) - case.expected) <= case.tolerance
        is_right = is_close | (y == case.expected) | (np.isnan(y) & np.isnan(case.expected))
        assert is_right.all(), f"case {index}, {case.kernel}: {y[~is_right][:5]}, not {case.expected[~is_right][:5]}"
    return results


def sparse_layer(rng, kind, neurons, inputs, density, int8=False, x_zero=0):
    """A layer as pruning and quantisation leave it."""
    kept = rng.random((neurons, inputs)) < density
    if not int8:
        return ops.Layer(kind, floats(rng, neurons, inputs) * kept, floats(rng, neurons), relu=True)
    weight = rng.integers(1, 128, kept.shape, np.int8) * random_signs(rng, *kept.shape) * kept
    quantization = ops.Quantization(x_zero, np.ldexp(rng.integers(128, 256, neurons).astype(np.float32), -16), 0)
    bias = rng.integers(-9999, 9999, neurons, np.int32)
    return ops.Layer(kind, weight, bias, relu=True, quantization=quantization)
