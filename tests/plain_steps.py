"""Steps without weights, each with inputs and the result that NumPy or onnxruntime gives."""

import itertools
from dataclasses import dataclass

import numpy as np
import onnxruntime
from support import floats, parse

from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Tensor

_NUMBERS = itertools.count()

SPECIAL = np.float32([0, -0.0, 1e-45, -1e-45, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3e38, -3e38, np.inf, -np.inf, np.nan])
OPERATIONS = dict(add=np.add, sub=np.subtract, mul=np.multiply, div=np.divide, max=np.maximum, min=np.minimum)


@dataclass(frozen=True)
class Case:
    step: steps.Step
    inputs: list
    expected: np.ndarray
    # Relative; 0 asks for equal values.
    tolerance: float


def tensor(values, name=None):
    return Tensor(name or f"t{next(_NUMBERS)}", values.dtype.name, values.shape)


def case(step_class, inputs, expected, *fields, tolerance=0.0):
    x, *others = map(tensor, inputs)
    name = f"{step_class.__name__} {[str(field)[:12] for field in fields]} {[(a.dtype.name, a.shape) for a in inputs]}"
    expected = expected.astype(np.float32) if expected.dtype.kind == "f" else expected
    return Case(step_class(name, x, tensor(expected), *others, *fields), inputs, expected, tolerance)


def side_by_side(cases):
    """One plan, so that one build runs them all."""
    inputs = [x for each in cases for x in each.step.inputs]
    return Plan(inputs, [each.step.y for each in cases], [each.step for each in cases])


def integers(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def quantized(x, step, zero):
    text = f"g (float[n] x) => ({zero.dtype.name}[n] y) {{ y = QuantizeLinear(x, step, zero) }}"
    model = parse(text, step=np.array(step, np.float32), zero=np.array(zero))
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def around_ties(step, ulps=2):
    """The floats nearest to every half step that a byte can hold."""
    ties = (np.arange(-257, 257) + 0.5).astype(np.float32) * np.float32(step)
    return (ties.view(np.int32) + np.arange(-ulps, ulps + 1, dtype=np.int32)[:, None]).view(np.float32).ravel()


def elementwise_cases(rng):
    shapes = [((64,), (64,)), ((64,), (1,)), ((1,), (64,)), ((5, 16), (1, 16)), ((2, 1, 4, 1), (1, 3, 1, 5))]
    for index, (kind, operation) in enumerate(OPERATIONS.items()):
        for shape, other in [*shapes[: 3 + index % 2], shapes[-1]]:
            x, y, relu = floats(rng, *shape), floats(rng, *other), len(shape) > 1
            yield case(steps.Elementwise, [x, y], np.maximum(operation(x, y), 0 if relu else -np.inf), kind, relu)
        # Helium, and zig's software division, flush subnormals.
        special = SPECIAL if kind in ("max", "min") else SPECIAL[~np.isin(np.abs(SPECIAL), np.float32([1e-45, 3e38]))]
        x, y = special[:, None], special[None]
        yield case(steps.Elementwise, [x, y], operation(x, y), kind, False)
    yield case(steps.Elementwise, [SPECIAL[6:7], SPECIAL[8:9]], np.float32([-0.5]), "sub", False)


def function_cases(rng):
    wide = floats(rng, 100) * np.exp2(rng.integers(-20, 28, 100)).astype(np.float32)
    x = np.concatenate([SPECIAL, wide, 3 * floats(rng, 100), np.linspace(-110, 20, 41, dtype=np.float32)])
    exact = dict(round=np.round(x), floor=np.floor(x), abs=np.abs(x), sign=np.sign(x))
    for kind, expected in (exact | dict(leaky_relu=np.where(x < 0, x * np.float32(0.1), x))).items():
        yield case(steps.Activation, [x], expected, kind, 0.1)
    yield case(steps.Activation, [x], np.tanh(np.float64(x)), "tanh", tolerance=1e-6)
    yield case(steps.Activation, [x], 1 / (1 + np.exp(-np.float64(x))), "sigmoid", tolerance=1e-6)
    for low, high in [(0, np.inf), (0, 6), (-np.inf, -1), (2, 1)]:
        yield case(steps.Clip, [x], np.clip(x, low, high), low, high)
    levels = np.arange(256, dtype=np.uint8)
    yield case(steps.Clip, [levels], np.clip(levels, 3, 200), 3, 200)
    logits = np.round(64 * floats(rng, 8, 10)) / np.float32(16)
    logits[0, 0], logits[1, 1], logits[2, 2], logits[3], logits[4, 4] = -np.inf, np.inf, np.nan, 1e30, 25
    for rows in (logits, np.round(16 * floats(rng, 1, 600)) / np.float32(16), logits[:, 5:6]):
        gaps = np.float64(rows) - rows.max(axis=1, keepdims=True)
        logarithms = gaps - np.log1p(np.exp(np.sort(gaps)[:, :-1]).sum(axis=1, keepdims=True) + gaps.max(1)[:, None])
        yield case(steps.Softmax, [rows], logarithms, True, tolerance=1e-6)
        yield case(steps.Softmax, [rows], np.exp(logarithms), False, tolerance=1e-6)


def conversion_cases(rng):
    for step, zero in [(1 / 255, np.uint8(0)), (0.37, np.int8(-5)), (2.0**-120, np.uint8(128))]:
        x = np.concatenate([SPECIAL, around_ties(step, ulps=1)[::3]])
        yield case(steps.Quantize, [x], quantized(x, step, zero), step, int(zero))
        levels = integers(rng, zero.dtype, 67)
        yield case(steps.Dequantize, [levels], (np.float32(levels) - zero) * np.float32(step), step, int(zero))
    levels = integers(rng, np.int8, 259)
    yield case(steps.Recenter, [levels], (levels.astype(int) + 128).astype(np.uint8))
    for dtype in (np.uint8, np.int8, np.int16, np.int32, np.int64):
        x = integers(rng, dtype, 41)
        yield case(steps.Cast, [x], x.astype(np.float32))
    yield case(steps.Cast, [x >> 33], (x >> 33).astype(np.int32))
    x, multipliers = integers(rng, np.int32, 3, 20), integers(rng, np.int32, 20)
    offsets = integers(rng, np.int64, 20) >> 4
    yield case(steps.Rescale, [x], np.int32((np.int64(x) * multipliers + offsets) >> 33), multipliers, offsets, 33)


def reduction_cases(rng):
    for shape in [(2, 300, 1), (2, 5, 7)]:
        x = np.abs(floats(rng, *shape))
        x[0, 1, 0] = np.nan
        for kind in ("sum", "mean"):
            yield case(steps.Reduce, [x], getattr(np.float64(x), kind)(axis=1), kind, tolerance=2e-6)
        for kind in ("max", "min"):
            yield case(steps.Reduce, [x - 1], getattr(x - 1, kind)(axis=1), kind)
    ties = np.float32(rng.integers(-3, 1, (6, 9))) * np.float32(rng.choice([-1, 1], (6, 9)))
    for x in (ties, np.float32([[-1, -0.0, 0]]), integers(rng, np.uint8, 4, 30) // 50, integers(rng, np.int32, 4, 30)):
        yield case(steps.ArgMax, [x], x.argmax(axis=1))


def movement_cases(rng):
    image = floats(rng, 1, 3, 20, 21)
    yield case(steps.Transpose, [image], image.transpose(0, 2, 3, 1), (0, 2, 3, 1))
    for dtype in (np.uint8, np.int16, np.int64):
        for shape in [(7, 9), (2, 3, 1, 4), (2, 3, 2, 3, 2)]:
            x, order = integers(rng, dtype, *shape), tuple(map(int, rng.permutation(len(shape))))
            yield case(steps.Transpose, [x], x.transpose(order), order)
        for shape, start, stride in [((3, 9, 4), 1, 3), ((2, 13, 1), 1, 1), ((1, 8, 1), 7, 1)]:
            x = integers(rng, dtype, *shape)
            yield case(steps.Slice, [x], x[:, start::stride], start, stride)
        x, other = integers(rng, dtype, 3, 8), integers(rng, dtype, 3, 5)
        yield case(steps.Concatenate, [x, other], np.hstack([x, other]))
        yield case(steps.Reshape, [other], other.ravel())


def all_cases():
    rng = np.random.default_rng(0)
    groups = elementwise_cases, function_cases, conversion_cases, reduction_cases, movement_cases
    with np.errstate(all="ignore"):
        return [each for group in groups for each in group(rng)]
