"""Each encoding of binary layers, and the steps on signs, against the NumPy reference."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from mcu.layer_cases import (
    BUILDS,
    binary_case,
    cast_case,
    check_cases,
    in_each_encoding,
    pool_case,
    random_binary_case,
    random_signs,
    sign_case,
)
from support import floats

from mamdeploy.ops.windows import Window
from mamdeploy.targets import DEFAULT_TARGET
from mamdeploy.writers.c.choice import candidates, preferred
from mamdeploy.writers.c.constants import arrays_in

CHANNELS = (1, 31, 33, 48, 63, 65, 129)
PAIRS = [("sign", "sign"), ("sign", "float32"), ("sign", "int32"), ("int16", "sign"), ("int16", "int32")]
PAIRS += [("int16", "float32"), ("float32", "sign"), ("float32", "float32")]
SAME = Window((3, 3), pads=(1, 1, 1, 1))


def dense_cases(rng):
    for (x_dtype, y_dtype), inputs, neurons in zip(PAIRS, (*CHANNELS, 97), (9, *CHANNELS), strict=True):
        yield random_binary_case(rng, x_dtype, (3, inputs), neurons, y_dtype)
    yield random_binary_case(rng, "sign", (2, 70), 200, "int32")
    for inputs, share in [(14, 0.5), (15, 0.5), (256, 0), (255, 1), (1000, 0.5), (1022, 0.8)]:
        yield random_binary_case(rng, "sign", (4, inputs), 37, "sign", share)


def convolution_cases(rng):
    for index, channels in enumerate((*CHANNELS, 64)):
        neurons, pad_value = CHANNELS[index % 3], index % 3 - 1
        yield random_binary_case(rng, "sign", (1, 3, 4, channels), neurons, "sign", window=SAME, pad_value=pad_value)
    for index, (x_dtype, y_dtype) in enumerate([*PAIRS, *PAIRS[:1] * 3]):
        shape, strides, dilations = (tuple(rng.integers(1, most, 2).tolist()) for most in (4, 3, 3))
        window = Window(shape, strides, tuple(rng.integers(0, 3, 4).tolist()), dilations)
        pool = [Window(), Window((2, 2), (2, 2)), Window((3, 2), (2, 1), (1, 0, 2, 1))][index % 3]
        group = 3 if index in (1, 3, 7, 8) else 1
        geometry = dict(window=window, pool=pool, group=group, pad_value=(index + 1) % 3 - 1 if index < 8 else 0)
        yield random_binary_case(rng, x_dtype, (2, 7, 8, 3 * (index % 4 + 1)), 9, y_dtype, **geometry)
    yield random_binary_case(rng, "int16", (1, 3, 3, 26), 18, "int32", window=SAME, group=2)


def fault_cases(rng):
    ones, zero = np.ones((1, 3, 3, 1), np.int8), np.zeros(1)
    padded = binary_case(ones, ones.reshape(1, 9), ones[0, 0, 0], zero, "int32", SAME)
    yield replace(padded, expected=np.int32([4, 6, 4, 6, 9, 6, 4, 6, 4]).reshape(ones.shape))
    # Thresholds that no sum reaches or misses, and flipped ones, which do not commute with the pool.
    offset = [np.inf, -np.inf, 1e12, -1e12, 1e-45, -0.0, 0.0, 0.5, -0.5, 2, -2, 3] * 2
    for dtype in (np.int8, np.int16, np.float32):
        x, signs = random_signs(rng, 1, 4, 8, 2).astype(dtype), random_signs(rng, 24, 2)
        yield binary_case(x, signs, np.repeat([1, -1], 12), offset, "sign", pool=Window((1, 2), (1, 2)))
    # Subnormal sums, which Helium would flush; and a sum whose two roundings differ from one.
    tiny = random_signs(rng, 2, 9) * np.float32(1e-45)
    yield binary_case(tiny, random_signs(rng, 16, 9), np.ones(16), np.zeros(16), "float32")
    yield binary_case(np.ones((1, 3), np.int8), np.ones((1, 3), np.int8), [1 / 3], [-1], "float32")
    # Real inputs are not rounded to signs.
    case = binary_case(floats(rng, 2, 203), random_signs(rng, 5, 203), np.ones(5), np.zeros(5), "float32")
    yield replace(case, tolerance=1e-4)


def sign_cases(rng):
    yield cast_case(random_signs(rng, 65), "float32")
    special = np.float32([0, -0.0, 1e-45, -1e-45, np.nan, -np.nan, np.inf, -np.inf, 0.5, -0.5])
    for threshold in (0, -0.0, 1e-45, -1e-45, 0.5, -0.5, np.inf, -np.inf):
        yield sign_case(np.concatenate([special, floats(rng, 23)]), np.float32(threshold))
    for dtype in (np.uint8, np.int8, np.int16, np.int32, np.int64):
        limits = np.iinfo(dtype)
        x = np.array([limits.min, limits.max, 0, 1, 2, 3] * 11, dtype)
        yield from (sign_case(x, np.float32(threshold)) for threshold in (1e-45, 2, np.inf, -np.inf))
    for channels, window in zip(
        (1, 33, 64), (Window((2, 2), (2, 2)), SAME, Window((2, 3), (1, 2), (1, 0, 0, 2), (2, 1))), strict=True
    ):
        yield pool_case(random_signs(rng, 2, 4, 5, channels, share=0.15), window)


@cache
def cases():
    rng = np.random.default_rng(0)
    return in_each_encoding([*dense_cases(rng), *convolution_cases(rng), *fault_cases(rng), *sign_cases(rng)])


def test_the_cases_reach_every_kernel():
    layers = {f"binary_{name}_{kind}" for name in ("popcount", "sliced", "sliced_sums") for kind in ("rows", "images")}
    layers |= {"binary_float", "binary_int16"}
    assert {case.kernel for case in cases()} == {*layers, "sign_float", "sign_integer", "sign_max_pool", "sign_cast"}


@pytest.mark.parametrize(("target", "compiler"), BUILDS)
def test_each_encoding_equals_the_reference(target, compiler):
    check_cases(cases(), target, compiler=compiler)


@pytest.mark.parametrize("x_dtype", ["sign", "float32"])
def test_a_weight_takes_one_bit(rng, x_dtype):
    step = random_binary_case(rng, x_dtype, (1, 1000), 500, "sign").step
    call = preferred(candidates(step, DEFAULT_TARGET), "speed")
    assert 62_500 <= sum(array.nbytes for array in arrays_in(call.parameters)) <= 66_000
