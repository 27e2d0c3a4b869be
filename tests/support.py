"""Small models and runs that several test files share."""

import platform

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

from mamdeploy.errors import UsageError
from mamdeploy.runtime.library import instruction_set, open_session

INSTRUCTION_SETS = ["neon"] if platform.machine() in ("aarch64", "arm64") else ["sse2", "avx2", "avx512"]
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
    del bare.functions[:]
    return open_session(bare.SerializeToString(), "the model", threads)


def first_output(session, x):
    return session.run(None, {session.get_inputs()[0].name: x})[0]
