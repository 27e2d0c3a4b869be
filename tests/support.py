"""Small models and runs that several test files share."""

import platform

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import pytest
from onnx import numpy_helper

from mamdeploy import GraphBuilder, ops
from mamdeploy.errors import UsageError
from mamdeploy.graph import tidy
from mamdeploy.runtime.library import instruction_set, open_session

INSTRUCTION_SETS = ["neon"] if platform.machine() in ("aarch64", "arm64") else ["sse2", "avx2", "avx512bw", "avx512"]
# The standard-op body, then each kernel.
BACK_ENDS = ["body", *INSTRUCTION_SETS]


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def parse(graph, opset=18, ir_version=8, **constants):
    """A model from the ONNX text of its graph, with `constants` as initializers."""
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "ai.mamdeploy": 1]>'
    model = onnx.parser.parse_model(header + graph)
    if "ai.mamdeploy" not in graph:
        del model.opset_import[1]
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    return model


def spelled_mam(weight, bias, shape="batch, {inputs}", **versions):
    """A MAM layer as an exporter writes it, from `x` to `y`."""
    neurons, inputs = weight.shape
    x_shape = shape.format(inputs=inputs)
    y_shape = shape.format(inputs=neurons)
    graph = f"""layer (float[{x_shape}] x) => (float[{y_shape}] y) {{
        wide = Unsqueeze (x, before_last)
        products = Mul (wide, w)
        high = ReduceMax <keepdims = 0> (products, last)
        low = ReduceMin <keepdims = 0> (products, last)
        both = Add (high, low)
        y = Add (both, b)
    }}"""
    return parse(graph, w=weight, b=bias, before_last=[-2], last=[-1], **versions)


def random_layer(rng, kind, neurons, inputs, density, int8=False):
    """A layer with uneven rows: the first is full, the second empty, and the third has one weight."""
    row_density = density * rng.exponential(size=(neurons, 1)) if density < 1 else 1
    kept = rng.random((neurons, inputs), np.float32) < row_density
    if density > 0:
        kept[:1], kept[1:3], kept[2:3, -1] = True, False, True
    starts = [None, None]
    if kind == "mam" and rng.random() < 0.5:
        starts = rng.integers(-3000, 3000, (2, neurons), np.int16) if int8 else floats(rng, 2, neurons)
    relu = bool(rng.integers(2))
    if not int8:
        weight = floats(rng, neurons, inputs)
        weight[0] = np.abs(weight[0])
        return ops.Layer(kind, weight * kept, floats(rng, neurons), *starts, relu)
    weight = rng.integers(-128, 128, (neurons, inputs), np.int8)
    weight[0] = rng.integers(1, 128, inputs)
    scale = np.float32(2) ** rng.uniform(-12, -6, neurons).astype(np.float32)
    quantization = ops.Quantization(int(rng.choice([0, 3, 128, 255])), scale, [None, 0, 131][rng.integers(3)])
    return ops.Layer(kind, weight * kept, rng.integers(-9999, 9999, neurons, np.int32), *starts, relu, quantization)


def random_inputs(rng, layer, *leading):
    """Signed, rectified or strictly positive."""
    x = [np.positive, lambda x: np.maximum(x, 0), np.abs][rng.integers(3)](floats(rng, *leading, layer.inputs))
    if layer.quantization:
        return np.clip(np.ceil(x * 100) + layer.quantization.x_zero, 0, 255).astype(np.uint8)
    return x


def model_of(layer, storage, leading=("batch",)):
    """A model of one layer, named `layer`."""
    blank = np.zeros((layer.neurons, layer.inputs), np.float32)
    model = ir.from_proto(GraphBuilder([*leading, layer.inputs]).dense(blank, name="layer").build())
    if layer.quantization:
        model.graph.inputs[0].dtype = ir.DataType.UINT8
    ops.replace_layer(model, ops.find_layers(model)[0], layer, storage)
    tidy(model)
    ops.attach_bodies(model)
    return ir.to_proto(model)


def saved(model, path):
    onnx.save(model, path)
    return path


def session_on(back_end, model, monkeypatch, threads=1):
    """A session that can only run on `back_end`: for a kernel, the functions are taken away."""
    if back_end == "body":
        return open_session(model.SerializeToString(), "the model", threads, kernels=False)
    monkeypatch.setenv("MAMDEPLOY_ISA", back_end)
    try:
        instruction_set()
    except UsageError:
        pytest.skip(f"this CPU has no {back_end}")
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    bare.ClearField("functions")
    bare.functions.extend(function for function in model.functions if function.name == "Densify")
    return open_session(bare.SerializeToString(), "the model", threads)


def first_output(session, x):
    return session.run(None, {session.get_inputs()[0].name: x})[0]
