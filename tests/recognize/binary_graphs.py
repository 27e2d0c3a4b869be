"""Spells binary networks in standard ops, and checks a recognised one against its source."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

from mamdeploy import ops
from mamdeploy.ops.binary import undecided
from mamdeploy.recognize import checkpoints, load_model, recognize


class Net:
    """`net("Add", x, 1)` appends a node. Strings are values; anything else is a constant, float32 unless int64."""

    def __init__(self, *shape):
        self.input = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        self.nodes, self.constants = [], []

    def __call__(self, op, *inputs, **attributes):
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, list(map(self._value, inputs)), [name], name, **attributes))
        return name

    def _value(self, given):
        if isinstance(given, str):
            return given
        array = given if getattr(given, "dtype", None) == np.int64 else np.float32(given)
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def model(self, *outputs):
        outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", [self.input], outputs, self.constants)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])


def ones_like(net, x):
    return net("ConstantOfShape", net("Shape", x), value=numpy_helper.from_array(np.float32([1])))


BINARIZERS = {
    "greater": lambda net, x: net("Where", net("Greater", x, 0), 1, -1),
    "at least": lambda net, x: net("Where", net("GreaterOrEqual", x, 0), [1], [-1]),
    "less": lambda net, x: net("Where", net("Less", x, 0), -1, 1),
    "zero first": lambda net, x: net("Where", net("LessOrEqual", 0, x), 1, -1),
    "not": lambda net, x: net("Where", net("Not", net("LessOrEqual", x, 0)), 1, -1),
    "falling": lambda net, x: net("Where", net("Greater", x, 0), -1, 1),
    "halves": lambda net, x: net("Where", net("GreaterOrEqual", x, 0), 0.5, -0.5),
    "threshold": lambda net, x: net("Where", net("Greater", x, 1), 1, -1),
    "cast": lambda net, x: net("Sub", net("Mul", net("Cast", net("Greater", x, 0), to=1), 2), 1),
    "integers": lambda net, x: net("Cast", net("Where", net("Greater", x, 0), np.int64(1), np.int64(-1)), to=1),
    "larq": lambda net, x: net("Sign", net("Add", net("Sign", x), 0.1)),
    "larq, zero down": lambda net, x: net("Sign", net("Sub", net("Sign", x), 0.1)),
    "hardtanh": lambda net, x: net("Where", net("GreaterOrEqual", net("Clip", x, -1, 1), 0), 1, -1),
}


def signs(rng, *shape):
    return rng.choice(np.float32([-1, 1]), shape)


def integers(rng, *shape):
    """Inputs whose sums are exact, and often exactly 0."""
    return rng.integers(-3, 4, shape).astype(np.float32)


def batch_norm(net, rng, x, channels):
    """With scales of both signs, one of them zero."""
    scale, bias, mean = rng.standard_normal((3, channels))
    scale[2:3] = 0
    return net("BatchNormalization", x, scale, bias, mean, rng.uniform(0.5, 9, channels))


def run(model, x, extra=(), optimize=True):
    """All outputs and the `extra` values by name, from stock onnxruntime."""
    ops.attach_bodies(model)
    proto = ir.to_proto(model)
    present = {output.name for output in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(extra) if name not in present)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {session.get_inputs()[0].name: x}), strict=True))


def recognized(source, x, atol=0):
    """The model and its skipped layers, once its outputs and checkpoints have been compared with the source's."""
    model = load_model(source)
    skipped = recognize(model)
    points = checkpoints(model)
    assert [point.value.producer() for point in points] == [n for n in ops.custom_nodes(model) if n.op_type != "Sign"]
    expected = run(load_model(source), x, [point.source_name for point in points], optimize=False)
    actual = run(model, x, [point.value.name for point in points])
    for point in points:
        got, wanted = actual[point.value.name], point.from_source(expected[point.source_name])
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert_allclose(got, wanted, rtol=0, atol=atol, err_msg=point.source_name)
    for output in source.graph.output:
        assert_allclose(actual[output.name], expected[output.name], rtol=0, atol=atol)
    return model, skipped


def outline(model):
    """The ops in order, with binary layers as `Xnor`, or `Real` for real inputs, and `>` for int8 results."""

    def word(node):
        if "binarize" not in node.attributes:
            return node.op_type
        kind = "Xnor" if node.attributes["binarize"].value else "Real"
        return kind + node.op_type.removeprefix("Binary") + ">" * (node.outputs[0].dtype == ir.DataType.INT8)

    return " ".join(map(word, model.graph))


def assert_differences_are_undecided(source, x):
    """For a model whose first node is its only binary one. Returns the mask."""
    model = load_model(source)
    recognize(model)
    (point,) = checkpoints(model)
    mask, actual = undecided(model.graph[0], x), run(model, x, [point.value.name])[point.value.name]
    for optimize in (False, True):
        expected = point.from_source(run(load_model(source), x, [point.source_name], optimize)[point.source_name])
        assert_array_equal(actual[~mask], expected[~mask])
    return mask
