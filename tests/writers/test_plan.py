"""Standard ops in every arrangement, through the plan to C and TFLite, against onnxruntime."""

import math

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from mcu_support import run_plan
from onnx import helper
from robustness.networks import Nodes
from support import floats, parse, spelled_mam
from writers.composites import assert_close, composites
from writers.plans import plan_of

import mamdeploy
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.recognize import load_model, recognize
from mamdeploy.runtime.compare import differing
from mamdeploy.writers import write_onnx
from mamdeploy.writers.plan import integer_plan, steps
from mamdeploy.writers.plan.rounding import exact_outputs


class Chains(Nodes):
    """Random ops on `x`; onnx's own inference tells each result's shape."""

    def __init__(self, rng, shape):
        super().__init__()
        self.rng, self.shapes = rng, {"x": tuple(shape)}

    def model(self, outputs):
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shapes["x"])
        results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        return onnx.shape_inference.infer_shapes(self.between([x], results), strict_mode=True)

    def add(self, op, *inputs, **attributes):
        name = self.append(op, *inputs, **attributes)
        self.shapes[name] = tuple(ir.from_proto(self.model([name]).graph.output[0]).shape.numpy())
        return name

    def window(self, x):
        rng, (_, channels, *sizes) = self.rng, self.shapes[x]
        kernel = [int(rng.integers(1, min(size, 3) + 1)) for size in sizes]
        given = dict(kernel_shape=kernel, strides=[int(rng.integers(1, size + 1)) for size in kernel])
        if rng.random() < 0.3:
            given["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        else:
            given["pads"] = [int(rng.integers(size)) for size in kernel * 2]
        kind = rng.integers(4)
        if kind == 0:
            return self.add("MaxPool", x, **given)
        if kind == 1:
            return self.add("AveragePool", x, count_include_pad=int(rng.integers(2)), **given)
        if rng.random() < 0.3:
            x = self.add("Pad", x, np.array([0, 0, *rng.integers(2, size=len(sizes))] * 2))
        group = int(rng.choice([1, channels]))
        y = self.add("Conv", x, floats(rng, 2 * group, channels // group, *kernel) / 2, group=group, **given)
        return self.batch_norm(y) if kind == 3 else self.add("Add", y, floats(rng, 2 * group, *[1] * len(sizes)))

    def batch_norm(self, x):
        return self.add("BatchNormalization", x, *floats(self.rng, 3, n := self.shapes[x][1]), np.ones(n, "f4") / 2)

    def step(self, x):
        rng, shape = self.rng, self.shapes[x]
        axis = int(rng.integers(len(shape)))
        some_ones = [size if rng.random() < 0.5 else 1 for size in shape[axis:]]
        alike = str(rng.choice([name for name, other in self.shapes.items() if other == shape]))
        choices = [
            lambda: self.add("Transpose", x, perm=rng.permutation(len(shape)).tolist()),
            lambda: self.add("Transpose", x),
            lambda: self.add("Flatten", x, axis=axis),
            lambda: self.add("Reshape", x, rng.permutation(shape)),
            lambda: self.add(str(rng.choice(["Add", "Sub", "Mul", "Max"])), x, floats(rng, *some_ones)),
            lambda: self.add("Sub", floats(rng, *some_ones), x),
            lambda: self.add("Div", x, np.float32(3)),
            lambda: self.add("Add", x, alike),
            lambda: self.add("Sub", x, self.add("ReduceMean", x, [axis])),
            lambda: self.add(str(rng.choice(["ReduceMax", "ReduceSum"])), x, sorted({axis, len(shape) - 1})),
            lambda: self.add(str(rng.choice(["Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSwish", "Neg"])), x),
            lambda: self.add("Softmax", x, axis=axis),
            lambda: self.add("Concat", x, floats(rng, *shape), alike, axis=axis),
            lambda: self.add("Slice", x, [shape[axis] // 3], [99], [axis], [int(rng.integers(1, 3))]),
            lambda: self.add("Pad", x, rng.integers(2, size=2 * len(shape)), np.float32(0.5)),
            lambda: self.add("MatMul", x, floats(rng, shape[-1], 3) / np.float32(math.sqrt(shape[-1]))),
            *[lambda: self.window(x)] * 8 * (len(shape) in (3, 4)),
        ]
        return choices[rng.integers(len(choices))]()


def random_chains(seed):
    rng = np.random.default_rng(seed)
    chains, outputs = Chains(rng, [(1, 3, 6, 5), (1, 2, 9), (2, 2, 4, 5)][seed % 3]), []
    for _ in range(8):
        x = "x"
        for _ in range(5):
            x = chains.step(x)
        outputs.append(x)
    return chains.model(outputs), floats(rng, *chains.shapes["x"])


@pytest.mark.parametrize("output", ["folder/", "model.tflite"])
@pytest.mark.parametrize("seed", range(3))
def test_random_chains_of_ops(seed, output, tmp_path):
    model, x = random_chains(seed)
    mamdeploy.export(model, f"{tmp_path}/{output}")
    actual, session = mamdeploy.run(tmp_path / output, x).outputs, mamdeploy.session(model)
    for name, expected in zip(actual, session.run(None, {"x": x}), strict=True):
        assert not differing(expected, actual[name]).any(), name


def kinds(plan):
    return [type(step).__name__ for step in plan.steps if not isinstance(step, steps.Reshape)]


def test_a_flattened_image_moves_the_weights_and_not_the_pixels(rng):
    graph = """g (float[batch, 1, 6, 6] x) => (float[batch, 5] y) {
        c = Conv (x, w)  r = Relu (c)  f = Flatten (r)  y = MatMul (f, v) }"""
    assert kinds(plan_of(parse(graph, w=floats(rng, 4, 1, 3, 3), v=floats(rng, 64, 5)))) == [
        "Convolution",
        "FullyConnected",
    ]


def test_pools_round_their_size_as_onnx_does(rng):
    window = "kernel_shape = [3, 2], strides = [2, 2]"
    graph = f"""g (float[1, 2, 6, 7] x) => (float[] a, float[] b, float[] c, float[] d, float[] e) {{
        a = MaxPool <{window}> (x)  b = AveragePool <{window}> (x)
        c = MaxPool <{window}, ceil_mode = 1> (x)  d = AveragePool <{window}, ceil_mode = 1> (x)
        e = AveragePool <{window}, ceil_mode = 1, count_include_pad = 1, auto_pad = "SAME_UPPER"> (x) }}"""
    model, x = parse(graph), floats(rng, 1, 2, 6, 7)
    results = run_plan(plan_of(model), [[x]], "host")[0].outputs
    assert [y.shape[2:] for y in results] == [(2, 3)] * 2 + [(3, 4)] * 3
    for expected, actual in zip(mamdeploy.session(model).run(None, {"x": x}), results, strict=True):
        assert not differing(expected, actual).any()


def test_ops_that_are_spelled_in_other_steps(rng):
    plan, inputs, expected = composites(rng)
    assert_close(plan, run_plan(plan, [inputs], "host")[0].outputs, expected)


def test_scaling_before_a_sign_becomes_its_exact_threshold():
    graph = """g (float[1, 4] x) => (float[1, 4] y) {
        a = Div (x, n)  b = Sub (a, half)  y = ai.mamdeploy.Sign <zero = -1> (b) }"""
    plan = plan_of(parse(graph, n=np.float32(255), half=np.float32(0.3)))
    assert kinds(plan) == ["Sign", "Cast"] and exact_outputs(plan) == {plan.outputs[0].name}
    (threshold,) = (np.float32(step.threshold) for step in plan.steps if isinstance(step, steps.Sign))
    around = np.array([np.nextafter(threshold, np.float32(0)), threshold])
    assert (around / np.float32(255) - np.float32(0.3) > 0).tolist() == [False, True]


def test_weights_that_the_graph_dequantises(rng):
    graph = "g (float[1, 6] x) => (float[1, 3] y) { w = DequantizeLinear (q, s)  y = Gemm <beta = 2.0> (x, w, b) }"
    q, b, x = rng.integers(-99, 99, (6, 3), np.int8), floats(rng, 3), floats(rng, 1, 6)
    y = mamdeploy.run(parse(graph, q=q, s=np.float32(0.25), b=b), x, target="host").outputs["y"]
    np.testing.assert_allclose(y, x @ q / 4 + 2 * b, rtol=1e-5)


def test_a_float_network_has_no_integer_plan(rng):
    assert integer_plan(plan_of(mamdeploy.GraphBuilder(4).dense(floats(rng, 3, 4)).build()), 1) is None


def test_errors_name_the_node_and_the_remedy():
    with pytest.raises(ModelError, match=r"Cos node 'y' cannot be written as C or TFLite.*ONNX"):
        plan_of(parse("g (float[1, 4] x) => (float[1, 4] y) { y = Cos (x) }"))
    with pytest.raises(UsageError, match="--shape x=1x"):
        plan_of(parse("g (float[batch, n] x) => (float[batch, n] y) { y = Relu (x) }"))


def test_a_portable_file_is_sent_back_to_its_source(rng, tmp_path):
    recognize(model := load_model(spelled_mam(floats(rng, 3, 4), floats(rng, 3))))
    write_onnx(model, path := tmp_path / "portable.onnx", portable=True)
    with pytest.raises(ModelError, match="portable file, export its source or the `--format onnx` file"):
        mamdeploy.export(path, f"{tmp_path}/net/")


def test_dense_layers_stay_integer_through_sums_and_reshapes(rng, tmp_path):
    graph = """g (float[1, 8] x) => (float[1, 3] y) {
        a = MatMul (x, u)  b = Relu (a)  c = MatMul (b, v)  d = Add (b, c)  e = Relu (d)
        f = Reshape (e, halves)  g = MatMul (f, w)  h = Flatten (g)  y = MatMul (h, z) }"""
    weights = dict(u=floats(rng, 8, 8), v=floats(rng, 8, 8), w=floats(rng, 4, 5), z=floats(rng, 10, 3))
    model = parse(graph, halves=[1, 2, 4], **weights)
    report = mamdeploy.export(model, f"{tmp_path}/net/", quantize="int8", data=floats(rng, 200, 8))
    assert report.c.entries[0].function == "net_run_integer" and report.verification.relative_error < 0.05
