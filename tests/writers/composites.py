"""Ops that the plan spells in other steps, with their results in float64."""

import math

import numpy as np
from support import floats, parse
from writers.plans import plan_of


def norm(x, axes, epsilon):
    centered = np.float64(x) - x.mean(axes, np.float64, keepdims=True)
    return centered / np.sqrt(np.mean(centered**2, axes, keepdims=True) + epsilon)


def composites(rng):
    """A plan, its inputs, and for each output its float64 result and the scale of its errors."""
    wide = np.geomspace(1e-20, 1e30, 100)
    x = np.float32([*np.linspace(-9, 9, 1801), *wide, *-wide])
    # Flat rows and lone outliers are the furthest from the first guess of a deviation.
    kinds = floats(rng, 1000), np.zeros(1000), np.eye(1, 1000)[0], np.resize([1, -1], 1000)
    rows = np.float32(np.multiply.outer([1e-12, 1e-3, 1, 1e12], kinds))
    gain, bias = np.sign(floats(rng, 1000)), floats(rng, 1000) / 4
    level, outputs = np.float32([[0.1], [1000.1]]).repeat(1000, 1), ", ".join(f"float[] {y}" for y in "abcdefg")
    graph = f"""g (float[{x.size}] x, float[4, 4, 1000] rows, float[2, 1000] level) => ({outputs}) {{
        a = Erf (x)  b = Gelu (x)  c = Gelu <approximate = "tanh"> (x)  d = Elu <alpha = 0.5> (x)
        e = LayerNormalization (rows, gain, bias)  f = LayerNormalization <axis = 1, epsilon = 1e-30> (rows, ones)
        g = LayerNormalization <epsilon = 1e-12> (level, gain) }}"""
    plan = plan_of(parse(graph, 20, 9, gain=gain, bias=bias, ones=np.ones((4, 1000), "f4")))
    real, erf = np.float64(x), np.vectorize(math.erf)
    norms = norm(rows, -1, 1e-5) * gain + bias, norm(rows, (1, 2), 1e-30), 0 * level
    expected = [
        (erf(real), np.minimum(np.abs(real), 1)),
        (real / 2 * (1 + erf(real / math.sqrt(2))), np.abs(real)),
        (real / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (real + 0.044715 * real**3))), np.abs(real)),
        (elu := np.where(real > 0, real, np.expm1(np.minimum(real, 0)) / 2), np.abs(elu)),
        # Sums of thousands of values lose more.
        *((y, 10 * np.maximum(np.abs(y), 1)) for y in norms),
    ]
    return plan, [x, rows, level], expected


def assert_close(plan, results, expected):
    for output, actual, (real, scale) in zip(plan.outputs, results, expected, strict=True):
        assert (np.abs(actual - real) <= 2e-6 * scale).all(), (output.name, np.nanmax(np.abs(actual - real) / scale))
