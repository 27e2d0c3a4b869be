"""Time the dense MAM kernel beside its alternatives, through `InferenceSession.run`.

Needs the `bench` extra. Set MAMDEPLOY_ISA to time another instruction set.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper
from side_by_side import (
    Contender,
    Floats,
    Rows,
    Section,
    batches_of,
    exported,
    gaussian,
    matmul,
    peak_megabytes,
    race,
    ratio,
    relu_inputs,
    run_sections,
    through_session,
)

import mamdeploy
from mamdeploy import GraphBuilder

SIZES = (1024, 4096)
BATCHES = (1, 64)


def fused(weight: Floats) -> onnx.ModelProto:
    return GraphBuilder(weight.shape[1]).mam(weight).build()


def spelled_out(weight: Floats) -> onnx.ModelProto:
    """The graph that `torch.onnx.export` writes."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18]>
    layer (float[batch, {weight.shape[1]}] input) => (float[batch, {len(weight)}] output)
        <int64[1] before_last = {{-2}}, int64[1] last = {{-1}}> {{
        wide = Unsqueeze (input, before_last)
        products = Mul (wide, weight)
        high = ReduceMax <keepdims = 0> (products, last)
        low = ReduceMin <keepdims = 0> (products, last)
        both = Add (high, low)
        output = Add (both, bias)
    }}""")
    constants = {"weight": weight, "bias": np.zeros(len(weight), np.float32)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def brute_force(weight: Floats) -> Contender:
    """Our kernel computing every product, which it does for weights that a caller may override."""
    model = fused(weight)
    name = model.graph.node[0].input[1]
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, weight.shape))
    return through_session(model)


def tropical(weight: Floats) -> Contender:
    """Two max-times products, with both signs of the weights prepared beforehand."""
    os.environ["RAYON_NUM_THREADS"] = "1"
    import tropical_gemm

    plus, minus = np.ascontiguousarray(weight.T), np.ascontiguousarray(-weight.T)
    return lambda x: tropical_gemm.maxmul_matmul(x, plus) - tropical_gemm.maxmul_matmul(x, minus)


def headline(rng: np.random.Generator) -> Rows:
    for size in SIZES:
        weight, x = gaussian(rng, size, size), relu_inputs(rng, size)
        contenders = {
            "ours": through_session(fused(weight)),
            "matmul": matmul(weight),
            "graph": through_session(spelled_out(weight)),
            "tropical": tropical(weight),
        }
        np.testing.assert_array_equal(contenders["ours"](x[:16]), contenders["graph"](x[:16]))
        for batch in BATCHES:
            ours, *others = race(contenders, batches_of(x, batch)).values()
            yield [f"{size}²", batch, ours, *(f"{time:,.0f} ({ratio(time, ours)})" for time in others)]


def other_inputs(rng: np.random.Generator) -> Rows:
    for size in SIZES:
        normal, signed = gaussian(rng, size, size), gaussian(rng, 256, size)
        cases = {
            "Heavy-tailed weights (Student's t, 3)": (
                rng.standard_t(3, normal.shape).astype(np.float32),
                np.maximum(signed, 0),
            ),
            "Signed inputs": (normal, signed),
            "Inputs all ±1": (normal, np.sign(signed)),
            "Weights and inputs all ±1": (np.sign(normal), np.sign(signed)),
            "Weights and inputs all 1": (np.ones_like(normal), np.ones_like(signed)),
            "Weights and inputs all positive": (np.abs(normal), np.abs(signed)),
        }
        for name, (weight, x) in cases.items():
            contenders = {
                "ours": through_session(fused(weight)),
                "brute": brute_force(weight),
                "mac": matmul(weight),
            }
            for batch in BATCHES:
                ours, *others = race(contenders, batches_of(x, batch)).values()
                yield [name, f"{size}²", batch, ours, *(ratio(time, ours) for time in others)]


def against_matmul(
    rng: np.random.Generator, shapes: Sequence[tuple[int, int]], batches: Sequence[int], threads: int
) -> Rows:
    for inputs, neurons in shapes:
        weight, x = gaussian(rng, neurons, inputs), relu_inputs(rng, inputs, max(256, *batches))
        contenders = {"ours": through_session(fused(weight), threads), "matmul": matmul(weight, threads)}
        times = (race(contenders, batches_of(x, batch), 0.15).values() for batch in batches)
        yield [f"{inputs} → {neurons}", *(f"{ours:,.0f} ({ratio(other, ours)})" for ours, other in times)]


def trained(_rng: np.random.Generator) -> Rows:
    """The zoo's network beside an ordinary one of the same shape, whose time does not depend on its weights."""
    model = exported("zoo:fashion-mam")
    entry = mamdeploy.zoo().models[0]
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(entry.path).graph.initializer}
    first, second, last = ((arrays[f"{layer}.weight"], arrays[f"{layer}.bias"]) for layer in "135")
    ordinary = GraphBuilder(["batch", 1, 28, 28]).flatten().dense(*first).relu().dense(*second).relu().dense(*last)
    contenders = {
        "ours": through_session(model),
        "ordinary": through_session(ordinary.build()),
        "source": through_session(Path(entry.path)),
        "body": through_session(model, kernels=False),
    }
    for batch in BATCHES:
        ours, mac, source, body = race(contenders, batches_of(np.load(entry.data)["input"], batch), 0.5).values()
        yield [batch, ours, f"{mac:,.0f} ({ratio(mac, ours)})", source, body]


def without_library(rng: np.random.Generator) -> Rows:
    for inputs, neurons, batch in (
        (36, 20, 1),
        (36, 20, 256),
        (1024, 1024, 1),
        (1024, 1024, 256),
        (4096, 4096, 1),
    ):
        weight = gaussian(rng, neurons, inputs)
        body, source = fused(weight), spelled_out(weight)
        contenders = {"body": through_session(body, kernels=False), "source": through_session(source)}
        times = race(contenders, batches_of(relu_inputs(rng, inputs), batch))
        peaks = *peak_megabytes(body, batch), peak_megabytes(source, batch)[0]
        yield [f"{inputs} → {neurons}", batch, times["body"], times["source"], *peaks]


_UNTUNED = ((36, 20), (100, 300), (300, 10), (768, 3072), (3072, 768), (25088, 500))
_MANY_BATCHES = (1, 4, 8, 20, 1024)
SECTIONS = {
    "headline": Section(
        "Gaussian weights, ReLU inputs",
        ["Shape", "Batch", "mamdeploy", "MatMul", "Mul + ReduceMax/Min", "tropical-gemm"],
        headline,
    ),
    "inputs": Section(
        "Other weights and inputs",
        ["Case", "Shape", "Batch", "mamdeploy", "vs brute force", "vs MatMul"],
        other_inputs,
    ),
    "threads": Section(
        "Two threads, against MatMul on two",
        ["Shape", *(f"Batch {batch}" for batch in BATCHES)],
        lambda rng: against_matmul(rng, [(size, size) for size in SIZES], BATCHES, 2),
    ),
    "shapes": Section(
        "Other shapes, against MatMul",
        ["Shape", *(f"Batch {batch}" for batch in _MANY_BATCHES)],
        lambda rng: against_matmul(rng, _UNTUNED, _MANY_BATCHES, 1),
    ),
    "trained": Section(
        "zoo:fashion-mam on real images",
        ["Batch", "mamdeploy", "Ordinary network", "Source graph", "Without our library"],
        trained,
    ),
    "stock": Section(
        "Without our library",
        ["Shape", "Batch", "Exported", "Source graph", "Peak MB with library", "without", "source"],
        without_library,
    ),
}


if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
