"""Layers of everyday sizes on everyday inputs, for the cost model."""

import numpy as np
from mcu.layer_cases import (
    cast_case,
    in_each_encoding,
    layer_case,
    pool_case,
    random_binary_case,
    random_signs,
    sign_case,
    sparse_layer,
)
from support import floats

from mamdeploy.ops.windows import Window


def _between(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def _layers(rng):
    for kind, int8, x_zero in [
        ("mam", True, 0),
        ("mam", True, 128),
        ("gemm", True, 0),
        ("mam", False, 0),
        ("gemm", False, 0),
    ]:
        inputs, neurons = _between(rng, 60, 600), _between(rng, 16, 130 if int8 else 40)
        density = min(_between(rng, 4, 120) / inputs, 0.4)
        layer = sparse_layer(rng, kind, neurons, inputs, density, int8, x_zero)
        x = rng.integers(1, 256, (1, inputs), np.uint8) if int8 else np.abs(floats(rng, 1, inputs))
        yield layer_case(layer, x if x_zero else x * (rng.permutation(inputs) < 0.55 * inputs))


def _binary(rng):
    for x_dtype in ("sign", "sign", "int16", "float32"):
        y_dtypes = ["sign", "float32"] + ["int32"] * (x_dtype != "float32")
        most = 2000 if x_dtype == "sign" else 300
        shape = (1, _between(rng, 32, most))
        yield random_binary_case(rng, x_dtype, shape, _between(rng, 8, 128), str(rng.choice(y_dtypes)))
        taps, pad = int(rng.choice([3, 5])), int(rng.integers(2))
        geometry = dict(window=Window((taps, taps), pads=(pad,) * 4), pad_value=int(rng.integers(2)))
        geometry["pool"] = Window((2, 2), (2, 2)) if rng.integers(2) else Window()
        channels = int(rng.choice([8, 24, 32, 64] if x_dtype == "sign" else [1, 3]))
        shape = (1, taps + 1, taps + 3, channels)
        yield random_binary_case(rng, x_dtype, shape, _between(rng, 8, 64), str(rng.choice(y_dtypes)), **geometry)


def _signs(rng):
    for dtype in (np.float32, np.uint8, np.int16, np.int32):
        yield sign_case(rng.integers(0, 200, _between(rng, 100, 1000)).astype(dtype), 99)
    yield cast_case(random_signs(rng, _between(rng, 100, 1000)), str(rng.choice(["int8", "float32"])))
    taps = int(rng.integers(2, 4))
    yield pool_case(random_signs(rng, 1, 7, 9, 32 * _between(rng, 1, 5)), Window((taps, taps), (2, 2)))


def cost_cases(seed):
    rng = np.random.default_rng(seed)
    return in_each_encoding([*_layers(rng), *_binary(rng), *_signs(rng)])
