"""The check of C and TFLite forgives what rounding can do in that model, and no more."""

import numpy as np
import onnx_ir as ir
import pytest
from support import floats, parse

from mamdeploy.api.conformance import agreement
from mamdeploy.data import Samples
from mamdeploy.graph import TensorSpec
from mamdeploy.runtime.runner import Runner
from mamdeploy.writers.plan import make_plan
from mamdeploy.writers.plan.rounding import rounding

ENDINGS = {"relu": "float[n, 4] z", "argmax": "int64[n, 1] z", "quantize": "uint8[n, 4] z"}
NODES = {"relu": "Relu (y)", "argmax": "ArgMax <axis = 1> (y)", "quantize": "QuantizeLinear (y, step)"}


@pytest.mark.parametrize("batch", [1, 48])
@pytest.mark.parametrize(
    ("ending", "wrong_samples", "factor", "passes"),
    [
        ("relu", 1, -1, False),
        ("argmax", 1, -1, True),
        ("argmax", 5, -1, False),
        ("argmax", 48, 1.005, False),
        ("quantize", 48, 1.005, True),
        ("quantize", 48, 1.05, False),
    ],
)
def test_what_passes(ending, wrong_samples, factor, passes, batch, rng):
    graph = f"g (float[n, 4] x) => ({ENDINGS[ending]}) {{ y = MatMul (x, w) z = {NODES[ending]} }}"
    plan = make_plan(ir.from_proto(parse(graph, w=floats(rng, 4, 4), step=np.float32(0.1))))
    x = floats(rng, 48, 4)

    def spoiled(feeds):
        return [np.where(np.isin(feeds["x"], x[:wrong_samples]), feeds["x"] * np.float32(factor), feeds["x"])]

    inputs = [TensorSpec("x", "float32", (batch, 4))]
    expected, actual = Runner("a", inputs, ["y"], lambda feeds: [feeds["x"]]), Runner("b", inputs, ["y"], spoiled)
    assert (agreement(expected, actual, Samples({"x": x}), rounding(plan)).fault is None) == passes
