"""Seeded random plans of every kind of step, each with samples and its results in NumPy."""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from plain_steps import OPERATIONS
from support import floats, random_inputs, random_layer

from mamdeploy.ops import Quantization
from mamdeploy.ops.windows import Window
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Tensor

SAMPLES = 3


class Known(NamedTuple):
    """A tensor, and its values for each sample."""

    tensor: Tensor
    values: np.ndarray


class Draft:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.outputs, self.steps = [], [], []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def input(self, values):
        self.inputs.append(Known(Tensor(f"x{len(self.inputs)}", values.dtype.name, values.shape[1:]), values))
        return self.inputs[-1]

    def random(self, dtype, *shape):
        if dtype == "sign":
            x = self.random("float32", *shape)
            return self.step(steps.Sign, x, np.where(x.values >= 0, 1, -1), "sign", threshold=0.0)
        if dtype == "float32":
            return self.input(floats(self.rng, SAMPLES, *shape))
        return self.input(self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (SAMPLES, *shape), dtype, True))

    def step(self, step_type, x, values, dtype=None, **fields):
        dtype = dtype or x.tensor.dtype
        y = Tensor(f"y{len(self.steps)}", dtype, values.shape[1:])
        self.steps.append(step_type(y.name, x.tensor, y, **fields))
        return Known(y, values.astype("int8" if dtype == "sign" else dtype))

    def output(self, y):
        self.outputs.append(self.step(steps.Cast, y, y.values, "float32") if y.tensor.dtype == "sign" else y)

    def plan(self):
        return Plan([x.tensor for x in self.inputs], [y.tensor for y in self.outputs], self.steps)

    def window(self, pool=False):
        shape, strides = (tuple(self.rng.integers(1, most, 2).tolist()) for most in (4, 3))
        same = tuple((size - 1 + end) // 2 for end in (0, 1) for size in shape)
        pads = self.pick((0, 0, 0, 0), same, tuple(int(self.rng.integers(size)) for size in shape * 2))
        return Window(shape, strides, pads, self.pick((1, 1), (1, 1), (2, 1), (1, 2)) if not pool else (1, 1))

    def quantization(self, count, least, most):
        scale = (2 ** self.rng.uniform(least, most, count)).astype(np.float32)
        return Quantization(self.pick(0, 7, 128, 255), scale, self.pick(0, 100, 131))


def taps(window, images, fill):
    """`Window.taps` for samples of images."""
    for tap in window.taps(images.reshape(-1, *images.shape[2:]).astype(np.float64), fill):
        yield tap.reshape(*images.shape[:2], *tap.shape[1:])


def convolved(images, weight, window, fill=0):
    patches, depth = np.stack(list(taps(window, images, fill)), axis=-2), weight.shape[-1]
    groups = images.shape[-1] // depth
    filters = weight.reshape(groups, len(weight) // groups, -1, depth).astype(np.float64)
    sums = np.einsum("...tgc,gftc->...gf", patches.reshape(*patches.shape[:-1], groups, depth), filters)
    return sums.reshape(*sums.shape[:-2], -1)


def pooled(images, window):
    return functools.reduce(np.maximum, taps(window, images, -np.inf))


def requantized(sums, quantization, relu=False):
    real = sums.astype(np.float32) * quantization.scale
    return np.clip(np.rint(np.maximum(real, 0) if relu else real) + quantization.y_zero, 0, 255)


def layers(draft, kind, int8):
    rng = draft.rng
    for neurons, inputs, density in [
        (1, 1, 1),
        (5, 33, 1),
        (7, 20, 0.3),
        (90, 120, 0.02),
        (300, 400, 0.04),
        (40, 99, 0),
        (97, 1100, 1),
    ]:
        layer = random_layer(rng, kind, neurons, inputs, density, int8)
        if int8 and draft.pick(False, False, True):
            layer = replace(
                layer,
                bias=layer.bias * 30001,
                quantization=replace(layer.quantization, scale=layer.quantization.scale / 4096),
            )
        x = draft.input(random_inputs(rng, layer, SAMPLES, draft.pick(1, 1, 3)))
        y = layer.apply(x.values)
        draft.output(draft.step(steps.FullyConnected, x, y, y.dtype.name, layer=layer))


def convolutions(draft, int8):
    for group, depth, each in [(1, 1, 1), (1, 3, 5), (1, 8, 4), (2, 3, 2), (4, 1, 1), (3, 1, 2)]:
        window, relu, filters = draft.window(), draft.pick(False, True), group * each
        x = draft.random("uint8" if int8 else "float32", draft.pick(1, 2), 7, 6, group * depth)
        if int8:
            quantization = draft.quantization(filters, -11, -8)
            weight = draft.rng.integers(-128, 128, (filters, *window.shape, depth), np.int8)
            bias = draft.rng.integers(-9999, 9999, filters, np.int32)
            # Scales that TFLite's op does not take.
            quantization.scale[0] *= draft.pick(1, 1, 1, -1, 0, 2**30)
            y = requantized(convolved(x.values - float(quantization.x_zero), weight, window) + bias, quantization, relu)
        else:
            quantization, weight, bias = (
                None,
                floats(draft.rng, filters, *window.shape, depth),
                floats(draft.rng, filters),
            )
            y = np.maximum(convolved(x.values, weight, window) + bias, 0 if relu else -np.inf)
        fields = dict(weight=weight, bias=bias, window=window, group=group, relu=relu, quantization=quantization)
        draft.output(draft.step(steps.Convolution, x, y, **fields))


def binary_layers(draft, x_type, y_type):
    def random_x(*shape):
        if x_type == "sign":
            return draft.random("sign", *shape)
        # Whole numbers, so that sums meet thresholds exactly, in any order.
        return draft.input(draft.rng.integers(-9, 10, (SAMPLES, *shape)).astype(np.float32))

    def finish(step_type, x, signs, sums, **fields):
        count = len(signs)
        if y_type == "sign":
            scale = draft.rng.choice(np.int8([-1, 1]), count)
            offset = sums.reshape(-1, count)[0] + draft.rng.choice([0, 0, 0, 1, 0.25, -1, np.inf, -np.inf], count)
            y = np.where(sums >= offset, scale, -scale)
        else:
            scale, offset = floats(draft.rng, 2, count)
            y = sums.astype(np.float32) * scale + offset
        fields |= dict(signs=signs.reshape(count, -1), scale=scale, offset=offset.astype(np.float32))
        draft.output(draft.step(step_type, x, y, y_type, **fields))

    for inputs in (1, 33, 700):
        x, signs = random_x(draft.pick(1, 2), inputs), draft.rng.choice(np.int8([-1, 1]), (40, inputs))
        # Sums far past int8.
        signs[:4] = np.where(x.values[0, 0] >= 0, 1, -1) * np.array([[1], [-1], [1], [-1]])
        finish(steps.BinaryDense, x, signs, x.values.astype(np.float64) @ signs.T)
    for group, depth, each in [(1, 1, 3), (1, 65, 8), (2, 5, 3), (4, 1, 2)]:
        window, pad_value, pool = draft.window(), draft.pick(-1, 0, 1), draft.pick(Window(), draft.window(pool=True))
        x = random_x(1, 10, 11, group * depth)
        signs = draft.rng.choice(np.int8([-1, 1]), (group * each, *window.shape, depth))
        sums = pooled(convolved(x.values, signs, window, pad_value), pool)
        finish(steps.BinaryConvolution, x, signs, sums, window=window, group=group, pad_value=pad_value, pool=pool)


def pools(draft):
    for dtype in ("float32", "uint8", "sign") * 2:
        x, window = draft.random(dtype, draft.pick(1, 2), 7, 8, 3), draft.window(pool=True)
        draft.output(draft.step(steps.MaxPool, x, pooled(x.values, window), window=window))
    for counts_pads in (False, True) * 3:
        x, window = draft.random("float32", 1, 7, 8, draft.pick(1, 3)), draft.window(pool=True)
        y = sum(taps(window, x.values, 0)) / sum(taps(window, np.ones_like(x.values), counts_pads))
        draft.output(draft.step(steps.AveragePool, x, y, window=window, counts_pads=counts_pads, quantization=None))


def int8_pools_and_sums(draft):
    for channels in (1, 3, 4):
        x, window, quantization = (
            draft.random("uint8", 1, 7, 8, channels),
            draft.window(pool=True),
            draft.quantization(1, -3, -1),
        )
        y = requantized(sum(taps(window, x.values - float(quantization.x_zero), 0)), quantization)
        draft.output(draft.step(steps.AveragePool, x, y, window=window, counts_pads=True, quantization=quantization))
    shared = draft.random("uint8", 2, 50)
    for x in (shared, draft.random("uint8", 2, 50), shared):
        other, quantization, relu = (
            draft.random("uint8", 2, 50),
            draft.quantization(1, -15, -14),
            draft.pick(False, True),
        )
        weights, zero = tuple(draft.rng.integers(3000, 1 << 15, 2).tolist()), draft.pick(0, 90)
        sums = weights[0] * (x.values - float(quantization.x_zero)) + weights[1] * (other.values - float(zero))
        fields = dict(other=other.tensor, weights=weights, other_zero=zero, quantization=quantization, relu=relu)
        draft.output(draft.step(steps.QuantizedAdd, x, requantized(sums, quantization, relu), **fields))


def arithmetic(draft):
    for kind, function in OPERATIONS.items():
        rank, relu = draft.pick(1, 2, 3, 4), draft.pick(False, True)
        x, other = (draft.random("float32", *[draft.pick(1, n, n) for n in (2, 3, 4, 5)[:rank]]) for _ in range(2))
        data = floats(draft.rng, *x.tensor.shape)
        constant = Known(Tensor("c", "float32", data.shape, data), data)
        for first, second in ((x, other), (constant, other), (other, constant)):
            y = np.maximum(function(first.values, second.values), 0 if relu else -np.inf)
            draft.output(draft.step(steps.Elementwise, first, y, other=second.tensor, kind=kind, relu=relu))
    x = draft.random("float32", draft.pick(1, 2), 9, draft.pick(1, 3))
    for kind in ("sum", "mean", "max", "min"):
        draft.output(draft.step(steps.Reduce, x, getattr(np, kind)(x.values, axis=2), kind=kind))
    x = draft.input(np.round(floats(draft.rng, SAMPLES, 3, 20) * 8) / 4)
    results = dict(tanh=np.tanh, round=np.rint, floor=np.floor, abs=np.abs, sign=np.sign)
    results |= dict(sigmoid=lambda x: 1 / (1 + np.exp(-x)), leaky_relu=lambda x: np.where(x > 0, x, 0.3 * x))
    for kind, function in results.items():
        draft.output(draft.step(steps.Activation, x, function(x.values), kind=kind, alpha=0.3))
    for low, high in [(0, np.inf), (0, 6), (-np.inf, 0.5), (-1, 2), (-np.inf, np.inf)]:
        draft.output(draft.step(steps.Clip, x, np.clip(x.values, low, high), low=low, high=high))
    shares = np.exp(x.values) / np.exp(x.values).sum(axis=-1, keepdims=True)
    for log in (False, True):
        draft.output(draft.step(steps.Softmax, x, np.log(shares) if log else shares, log=log))


def conversions(draft):
    for dtype in ("uint8", "int8"):
        limits, step = np.iinfo(dtype), draft.pick(0.25, float(np.float32(0.0137)))
        zero, other_zero = draft.rng.integers(limits.min, limits.max, 2).tolist()
        values = (draft.rng.integers(-600, 600, (SAMPLES, 200)) / 2 * step).astype(np.float32)
        values[0, :4] = [1e30, -1e30, np.inf, -np.inf]
        x = draft.input(values.reshape(SAMPLES, *draft.pick((200,), (2, 2, 2, 5, 5))))
        y = np.clip(np.rint(x.values / np.float32(step)) + zero, limits.min, limits.max)
        q = draft.step(steps.Quantize, x, y, dtype, step=step, zero=zero)
        draft.output(q)
        for scale, offset in ((step, zero), (0.5, other_zero)):
            y = (q.values - float(offset)) * scale
            draft.output(draft.step(steps.Dequantize, q, y, "float32", step=scale, zero=offset))
        draft.output(
            draft.step(steps.Recenter, q, q.values.view(np.uint8) ^ 128, "int8" if dtype == "uint8" else "uint8")
        )
    for dtype in ("uint8", "int8", "int16", "int32"):
        x = draft.random(dtype, *draft.pick((), (40,)))
        draft.output(draft.step(steps.Cast, x, x.values, "float32"))
        threshold = float(np.float32(x.values.flat[0]))
        signs = draft.step(
            steps.Sign, x, np.where(np.float32(x.values) >= threshold, 1, -1), "sign", threshold=threshold
        )
        draft.output(draft.step(steps.Cast, signs, signs.values, "int8"))
    x = draft.random("uint8", 3, 40)
    draft.output(draft.step(steps.Clip, x, np.clip(x.values, 30, 140), low=30, high=140))
    for ties in (draft.input(x.values // 64), draft.input(np.float32(x.values // 64))):
        indices = draft.step(steps.ArgMax, ties, ties.values.argmax(axis=-1), "int64")
        draft.output(draft.step(steps.Cast, indices, indices.values, "int32"))
        draft.output(draft.step(steps.Cast, indices, indices.values, "float32"))


def movements(draft):
    for dtype in ("float32", "uint8", "int8"):
        for rank in (2, 3, 5):
            x, order = draft.random(dtype, *(2, 3, 4, 2, 3)[:rank]), draft.rng.permutation(rank)
            draft.output(draft.step(steps.Transpose, x, x.values.transpose(0, *order + 1), order=tuple(order.tolist())))
        x, start, stride = draft.random(dtype, 2, 9, 3), draft.pick(0, 2), draft.pick(1, 3)
        draft.output(draft.step(steps.Slice, x, x.values[:, :, start:8:stride], start=start, stride=stride))
        flat = draft.step(steps.Reshape, x, x.values.reshape(SAMPLES, 2, 27))
        draft.output(flat)
        draft.output(draft.step(steps.Reshape, x, x.values))
        constant = Tensor("c", dtype, (2, 4), flat.values[0, :, :4])
        joined = np.concatenate([flat.values, np.stack([constant.data] * SAMPLES)], axis=-1)
        draft.output(draft.step(steps.Concatenate, flat, joined, other=constant))


CASES = {
    **{f"{kind}{'-int8' * int8}": (layers, kind, int8) for kind in ("mam", "gemm") for int8 in (False, True)},
    **{f"convolution{'-int8' * int8}": (convolutions, int8) for int8 in (False, True)},
    **{f"binary-{x}-{y}": (binary_layers, x, y) for x in ("sign", "float32") for y in ("sign", "float32")},
    **{case.__name__: (case,) for case in (pools, int8_pools_and_sums, arithmetic, conversions, movements)},
}


@functools.cache
def random_draft(case, seed):
    draft, (build, *arguments) = Draft([seed, list(CASES).index(case)]), CASES[case]
    build(draft, *arguments)
    return draft
