"""Each encoding of MAM and sparse layers, against the NumPy reference."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from mcu.layer_cases import BUILDS, check_cases, in_each_encoding, layer_case, sparse_layer
from support import floats, random_inputs, random_layer

from mamdeploy import ops


def uneven_cases(rng, kind, int8):
    """Rows that are full, empty and of one weight, with indices of each width."""
    for neurons, inputs, density in [(1, 1, 1), (9, 7, 0.4), (33, 256, 0.1), (5, 257, 0.03), (8, 20, 1), (3, 9, 0)]:
        layer = random_layer(rng, kind, neurons, inputs, density, int8)
        yield layer_case(layer, random_inputs(rng, layer, 3), int32=int8 and neurons == 9)
    layer = sparse_layer(rng, kind, 3, 66_000, 0.0005, int8)
    yield layer_case(replace(layer, weight=layer.sparse()), random_inputs(rng, layer, 1))


def column_cases(rng):
    """Pruned rows, in one tile and in two, with starts that can win."""
    for neurons, inputs, x_zero in [(1, 2, 0), (256, 31, 0), (257, 18, 0), (35, 40, 100), (7, 33, 255)]:
        layer = sparse_layer(rng, "mam", neurons, inputs, 0.3, True, x_zero)
        starts = rng.integers(0, 9000, (2, neurons), np.int16) * np.int16([[1], [-1]])
        x = rng.integers(0, 256, (2, inputs), np.uint8) * (rng.random((2, inputs)) < 0.7)
        yield layer_case(layer, x)
        yield layer_case(replace(layer, max_start=starts[0], min_start=starts[1], relu=False), x, int32=True)


def extreme_int8_cases():
    """The largest products; and a skipped input of 0, whose product still competes in a full row."""
    weight, x = np.int8([[1, 2], [-128, -128], [127, -128], [127, 127]]), np.uint8([[3, 0], [255, 255], [0, 0]])
    for x_zero in (0, 255):
        quantization = ops.Quantization(x_zero, np.ones(4, np.float32), None)
        yield layer_case(ops.Layer("mam", weight, np.zeros(4, np.int32), quantization=quantization), x)


def extreme_float_cases(rng):
    for kind in ("mam", "gemm"):
        layer, x = random_layer(rng, kind, 6, 9, 0.2), floats(rng, 4, 9)
        x[0, 0], x[1, 8], x[2, 4] = np.nan, np.inf, -np.inf
        yield layer_case(replace(layer, relu=True), x)
    # Products that are subnormal, that overflow, and that are close, which an estimate must not rule out.
    weight = np.abs(floats(rng, 12, 40)) * np.where(np.arange(12) % 3, np.sign(floats(rng, 40, 12)), 1).T
    for size in (1e-21, 1e-19, 1e19):
        layer = ops.Layer("mam", weight * np.float32(size), np.zeros(12, np.float32))
        yield layer_case(layer, np.float32(size) * np.stack([floats(rng, 40), 1 + floats(rng, 40) / 99]))
    near = rng.uniform(1.35, 1.6, (13, 60)).astype(np.float32) * (rng.random((13, 60)) < 0.9)
    yield layer_case(ops.Layer("mam", near[1:], np.zeros(12, np.float32)), np.stack([near[0], -near[0]]))


@cache
def cases():
    rng = np.random.default_rng(0)
    uneven = [case for kind in ("mam", "gemm") for int8 in (False, True) for case in uneven_cases(rng, kind, int8)]
    return in_each_encoding([*uneven, *column_cases(rng), *extreme_int8_cases(), *extreme_float_cases(rng)])


def test_the_cases_reach_every_kernel():
    kernels = {f"{name}_{dtype}" for name in ("mam", "sparse_mam", "sparse_gemm") for dtype in ("int8", "float")}
    assert {case.kernel for case in cases()} == {*kernels, "column_mam_int8"}


@pytest.mark.parametrize(("target", "compiler"), BUILDS)
def test_each_encoding_equals_the_reference(target, compiler):
    check_cases(cases(), target, compiler=compiler)


def test_columns_of_more_weights_than_16_bit_offsets_hold(rng):
    layer = sparse_layer(rng, "mam", 200, 400, 0.9, int8=True)
    check_cases([replace(layer_case(layer, random_inputs(rng, layer, 1)), kernel="column_mam_int8")], "host")
