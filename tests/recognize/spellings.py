"""Small graphs in ONNX text, and the comparison of what they compute before and after recognition."""

import json
import re

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import onnxruntime

from mamdeploy import ops
from mamdeploy.recognize import load_model, recognize

# Names that any test graph may use: 5 neurons, 12 inputs.
WEIGHTS = {"w": (5, 12), "v": (5, 12), "b": (5,), "c": (5,)}


def model_of(body, inputs="float[N,12] x", outputs="float[N,5] y", opset=18, **constants):
    """A tuple in `constants` is the shape of random weights. `body` may hold literals: `$[1,2]`, `$0.5`."""
    arrays = {}
    for name, given in (WEIGHTS | constants).items():
        rng = np.random.default_rng(list(name.encode()))
        arrays[name] = rng.standard_normal(given).astype(np.float32) if isinstance(given, tuple) else given

    def literal(match):
        name = f"literal{len(arrays)}"
        arrays[name] = np.array(json.loads(match[1]), np.float32 if "." in match[1] else np.int64)
        return name

    body = re.sub(r"\$(\[[^]]*]|[-\d.]+)", literal, body)
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> graph ({inputs}) => ({outputs}) {{ {body} }}'
    )
    used = set(re.findall(r"\w+", body))
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items() if name in used
    )
    return model


def weights(name):
    """The values that `model_of` gives one of the standard names."""
    return np.random.default_rng(list(name.encode())).standard_normal(WEIGHTS[name]).astype(np.float32)


def op_types(model):
    return [node.op_type for node in model.graph.all_nodes()]


def run(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def written(model):
    ops.attach_bodies(model)
    proto = ir.to_proto(model)
    onnx.checker.check_model(proto)
    return proto


def samples(proto, **sizes):
    rng = np.random.default_rng(1)
    sizes = {"N": 3, "T": 4, "K": 12} | sizes
    stored = {tensor.name for tensor in proto.graph.initializer}
    feeds = {}
    for value in proto.graph.input:
        if value.name not in stored:
            tensor = value.type.tensor_type
            shape = [dim.dim_value or sizes.get(dim.dim_param, 2) for dim in tensor.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            feeds[value.name] = np.asarray(rng.standard_normal(shape)).astype(dtype)
    return feeds


def assert_same(source, model, *, exact=True, feeds=None):
    """`model` has the interface of `source` and gives its outputs."""
    result = written(model)
    feeds = samples(source) if feeds is None else feeds
    assert [(v.name, v.type) for v in result.graph.output] == [(v.name, v.type) for v in source.graph.output]
    assert [(v.name, v.type) for v in result.graph.input] == [
        (v.name, v.type) for v in source.graph.input if v.name in feeds
    ]
    tolerance = 0 if exact else 1e-5
    for actual, expected in zip(run(result, feeds), run(source, feeds), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def recognized(source, *, exact=True):
    """The model after recognition and what was skipped, checked against `source`."""
    model = load_model(source)
    skipped = recognize(model)
    assert_same(source, model, exact=exact)
    return model, skipped
