"""Ordinary int8 networks have an integer entry, and tables give onnxruntime's bytes."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from mcu_support import run_plan
from support import first_output, floats, parse
from writers.plans import plan_of

import mamdeploy
from mamdeploy.compress.batch_norms import absorb_batch_norms
from mamdeploy.recognize import load_model
from mamdeploy.writers.plan import integer_obstacle, integer_plan, steps

GRIDS = dict(s=np.float32(0.031), z=np.uint8(120), t=np.float32(0.0173), u=np.uint8(99), i=np.int8(-20))
CHANNELS = dict(rows=np.float32([[0.5], [-1.25], [2]]), columns=np.linspace(0.1, 1, 16, dtype="f4"))
# From `d`, which is `[16, 3, 16]`, to `f`.
CHAINS = [
    "f = LeakyRelu <alpha = 0.1> (d)",
    "f = Tanh (d)",
    "g = Sigmoid (d)  f = Mul (d, g)",
    "f = HardSwish (d)",
    "a = Elu (d)  f = Erf (a)",
    "f = Clip (d, s, t)",
    "f = PRelu (d, rows)",
    "a = Sub (columns, d)  f = Pow (a, two)",
    "a = Neg (d)  b = Transpose <perm = [2, 1, 0]> (a)  c = Concat <axis = 1> (b, d)  f = Pad (c, pads, s)",
    "a = Neg (d)  b = QuantizeLinear (a, t, i)  c = DequantizeLinear (b, t, i)  f = Add (c, d)",
    "f = ReduceMax (d, last)",
    "a = Abs (d)  b = Mul (a, rows)  f = MaxPool <kernel_shape = [2]> (b)",
    "f = Gather <axis = 2> (d, last)",
]


def works_on_floats(plan):
    return any(step.y.dtype == "float32" for step in plan.steps)


@pytest.mark.parametrize(("x_zero", "y_zero", "target"), [("z", "u", "host"), ("i", "i", "cortex-m4")])
def test_chains_between_bytes_need_no_floats(x_zero, y_zero, target, rng, tmp_path):
    dtype, results = GRIDS[x_zero].dtype, range(len(CHAINS))
    nodes = "".join(
        re.sub(r"\b[abcfgy]\b", rf"\g<0>{n}", f" {chain} y = QuantizeLinear (f, t, {y_zero})")
        for n, chain in enumerate(CHAINS)
    )
    graph = f"""g ({dtype}[16, 3, 16] x) => ({", ".join(f"{dtype}[] y{n}" for n in results)}) {{
        d = DequantizeLinear (x, s, {x_zero}) {nodes} }}"""
    model = parse(graph, two=np.float32(2), last=[-1], pads=[0, 1, 0, 0, 0, 2], **GRIDS, **CHANNELS)
    x = rng.permutation(np.arange(768)).astype(dtype).reshape(16, 3, 16)
    expected, plan = mamdeploy.session(model).run(None, {"x": x}), plan_of(model)
    assert not works_on_floats(plan)
    mamdeploy.export(model, tmp_path / "model.tflite")
    in_tflite = mamdeploy.run(tmp_path / "model.tflite", x).outputs.values()
    for actual in (in_tflite, run_plan(plan, [[x]], target)[0].outputs):
        for chain, a, b in zip(CHAINS, expected, actual, strict=True):
            np.testing.assert_array_equal(a, b, chain)


def test_a_table_knows_when_rounding_could_tip_it():
    graph = """g (uint8[1, 4] x) => (uint8[1, 4] y) {
        d = DequantizeLinear (x, s)  f = Mul (d, k)  y = QuantizeLinear (f, s) }"""
    plans = (plan_of(parse(graph, s=np.float32(0.1), k=np.float32(k))) for k in (0.5, 2))
    assert [step.may_tip for plan in plans for step in plan.steps if isinstance(step, steps.Lookup)] == [True, False]


def test_every_int16_is_quantised_exactly():
    graph = """g (int16[65536, 2] x) => (int8[65536, 2] y) {
        c = Cast <to = 1> (x)  f = Div (c, k)  y = QuantizeLinear (f, t, i) }"""
    model = parse(graph, k=np.float32([8192, 100000]), **GRIDS)
    x = np.arange(-32768, 32768, dtype=np.int16).repeat(2).reshape(-1, 2)
    plan = integer_plan(plan_of(model), 1)
    assert not works_on_floats(plan)
    np.testing.assert_array_equal(
        run_plan(plan, [[x]], "host")[0].outputs[0], first_output(mamdeploy.session(model), x)
    )


def test_a_sign_reads_the_bytes_of_an_image():
    graph = """g (uint8[1, 256] x) => (float[1, 256] y) {
        c = Cast <to = 1> (x)  f = Div (c, n)  b = Sub (f, half)  y = ai.mamdeploy.Sign <zero = 1> (b) }"""
    plan = integer_plan(plan_of(parse(graph, n=np.float32(255), half=np.float32(0.5))), 1)
    (y,) = run_plan(plan, [[np.arange(256, dtype=np.uint8)[None]]], "host")[0].outputs
    assert y.tolist() == [[-1] * 128 + [1] * 128]


NORM = "BatchNormalization ({}, gain, shift, shift, variance)"
# From `x`, which is `[n, 4, 8]`.
NETWORKS = {
    "activations": "f = Flatten (x)  a = MatMul (f, wide)  b = Tanh (a)  c = MatMul (b, w)  d = LeakyRelu (c)"
    "  e = MatMul (d, w)  g = Clip (e, low, high)  y = MatMul (g, w)",
    "curves": "f = Flatten (x)  a = MatMul (f, wide)  b = Elu (a)  c = MatMul (b, w)  d = Erf (c)  y = MatMul (d, w)",
    "dense norm": f"f = Flatten (x)  a = MatMul (f, wide)  r = Relu (a)  b = {NORM.format('r')}  y = MatMul (b, w)",
    "image norm": f"a = Conv <pads = [1, 1]> (x, k)  r = Relu (a)  b = {NORM.format('r')}"
    f"  c = Conv <pads = [1, 1]> (b, k)  d = Relu (c)  e = {NORM.format('d')}  f = Flatten (e)  y = MatMul (f, wide)",
    "join": "a = Conv (x, k)  h = HardSwish (a)  m = ReduceMax <keepdims = 0> (h, last)  f = Flatten (x)"
    "  b = MatMul (f, wide)  c = Concat <axis = 1> (m, b)  y = MatMul (c, v)",
    "part of the input": "a = Gather <axis = 1> (x, last)  y = MatMul (a, v)",
    "mean over time": "a = MatMul (x, v)  r = Relu (a)  m = ReduceMean <keepdims = 0> (r, first)  y = MatMul (m, w)",
}


def network(nodes, rng, gain=(1, -2, 0.5, 3)):
    shapes = dict(wide=(32, 4), w=(4, 4), v=(8, 4), k=(4, 4, 3), halves=(4, 2, 2), shift=(4,))
    constants = {name: floats(rng, *shape) / 3 for name, shape in shapes.items()}
    constants |= dict(gain=np.float32(gain), variance=np.float32([1, 0.1, 2, 0.5]), first=[1], last=[-1])
    constants |= dict(low=np.float32(-0.3), high=np.float32(0.7))
    return parse(f"g (float[n, 4, 8] x) => (float[] y) {{ {nodes} }}", **constants)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_quantiser_leaves_no_floats_between_layers(name, rng, tmp_path):
    model, x = network(NETWORKS[name], rng), floats(rng, 100, 4, 8)
    mamdeploy.export(model, path := tmp_path / "model.onnx", data=x, quantize="int8")
    assert integer_plan(plan_of(path), 1) is not None
    assert "BatchNormalization" not in {node.op_type for node in onnx.load(path).graph.node}
    expected, actual = (first_output(mamdeploy.session(each), x) for each in (model, path))
    assert np.std(actual - expected) < 0.04 * np.std(expected)


@pytest.mark.parametrize("gain", [[1, 2, 0.5, 30], [1, -2, 0, 3]])
@pytest.mark.parametrize("pool", ["MaxPool <", "AveragePool <", "AveragePool <count_include_pad = 1, pads = [1, 1],"])
def test_absorbing_batch_norms_keeps_the_results(pool, gain, rng):
    nodes = f"""a = Conv <pads = [1, 1]> (x, k)  r = Relu (a)  b = {NORM.format("r")}
        p = {pool} kernel_shape = [2]> (b)  c = Conv <group = 2> (p, halves)  d = LeakyRelu (c)  e = {NORM.format("d")}
        m = GlobalAveragePool (e)  f = Flatten (m)  g = MatMul (f, w)  h = Relu (g)  i = {NORM.format("h")}
        y = MatMul (i, w)"""
    source, x = network(nodes, rng, gain), floats(rng, 9, 4, 8)
    absorb_batch_norms(model := load_model(source))
    assert "BatchNormalization" not in {node.op_type for node in model.graph}
    expected, actual = (first_output(mamdeploy.session(each), x) for each in (source, ir.to_proto(model)))
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


def test_a_tanh_keeps_fine_steps_however_wide_its_input(rng, tmp_path):
    graph = "g (float[n, 1] x) => (float[n, 1] y) { a = MatMul (x, w)  b = Tanh (a)  y = MatMul (b, v) }"
    model = parse(graph, w=np.float32([[1, 100]]), v=np.float32([[1], [0]]))
    report = mamdeploy.export(
        model, tmp_path / "m.onnx", data=rng.uniform(-1, 1, (99, 1)).astype("f4"), quantize="int8"
    )
    assert report.verification.relative_error < 0.04


def test_last_steps_are_done_in_integers(rng, tmp_path):
    ends = """f = Flatten (x)  a = MatMul (f, wide)  y0 = Clip (a, low, high)  b = Tanh (a)  y1 = Mul (b, high)
        s = Sigmoid (a)  y2 = Add (s, low)  c = Conv (x, k)  y3 = Softmax <axis = 1> (c)
        t = Tanh (c)  y4 = Mul (t, high)  u = Mul (c, high)  y5 = Clip (u, low, high)"""
    model = network(ends, rng)
    del model.graph.output[:]
    model.graph.output.extend(onnx.helper.make_tensor_value_info(f"y{n}", 1, None) for n in range(6))
    mamdeploy.export(model, path := tmp_path / "model.onnx", data=floats(rng, 50, 4, 8) * 2, quantize="int8")
    plan, session = integer_plan(plan_of(path), 1), mamdeploy.session(path)
    assert not plan.omitted and not works_on_floats(plan)
    inputs, entry = rng.integers(256, size=(40, 1, 4, 8), dtype=np.uint8), plan.grids[plan.inputs[0]]
    for q, result in zip(inputs, run_plan(plan, inputs[:, None], "host"), strict=True):
        expected = session.run(None, {"x": np.float32((q - float(entry.zero)) * entry.scale)})
        for y, actual, real in zip(plan.outputs, result.outputs, expected, strict=True):
            grid = plan.grids[y]
            np.testing.assert_allclose((actual - float(grid.zero)) * grid.scale, real, 1e-6, grid.scale, err_msg=y.name)


def between_quantizers(outputs, nodes):
    graph = (
        f"g (float[8, 12] x) => ({outputs}) {{ q = QuantizeLinear (x, s, i) d = DequantizeLinear (q, s, i) {nodes} }}"
    )
    return parse(graph, fine=np.float32(1 / 256), coarse=np.float32(1 / 127), **GRIDS)


def test_a_quantised_softmax_is_within_one_of_its_own_steps(rng):
    ends = """p = Softmax (d)  a = QuantizeLinear (p, fine)  y0 = DequantizeLinear (a, fine)
        b = QuantizeLinear (p, coarse, i)  y1 = DequantizeLinear (b, coarse, i)"""
    model = between_quantizers("float[8, 12] y0, float[8, 12] y1", ends)
    plan, q = integer_plan(plan_of(model), 1), rng.integers(-128, 128, (8, 12), np.int8)
    assert not plan.omitted and not works_on_floats(plan)
    # One row is nearly certain, and so saturates.
    q[0], q[0, 0] = -128, 127
    expected = mamdeploy.session(model).run(None, {"x": (np.float32(q) - GRIDS["i"]) * GRIDS["s"]})
    for y, actual, real in zip(plan.outputs, run_plan(plan, [[q]], "host")[0].outputs, expected, strict=True):
        errors = np.abs(actual - np.rint(real / plan.grids[y].scale + plan.grids[y].zero))
        assert errors.max() <= 1 and errors.mean() < 0.2, y.name


@pytest.mark.parametrize(
    ("nodes", "has_entry"),
    [
        ("f = Mul (r, t)", True),
        ("f = Relu (r)", True),
        ("f = Softmax (r)", True),
        ("f = Clip (r, , t)", False),
        ("f = Sigmoid (r)", False),
        ("a = Tanh (r)  f = Mul (a, t)", False),
        ("a = Softmax (r)  f = QuantizeLinear (a, fine)", False),
        ("a = Softmax (r)  b = QuantizeLinear (a, fine)  f = DequantizeLinear (b, fine)", False),
    ],
)
def test_no_argmax_in_integers_that_tie_elsewhere_than_the_floats(nodes, has_entry):
    scores = "u8 = QuantizeLinear (d, s, z)  r = DequantizeLinear (u8, s, z)"
    model = between_quantizers("int64[8, 1] y", f"{scores}  {nodes}  y = ArgMax <axis = 1> (f)")
    assert (integer_plan(plan_of(model), 1) is not None) == has_entry


def test_the_obstacle_is_named(rng, tmp_path):
    model = network("f = Flatten (x)  a = MatMul (f, wide)  odd = Softmax (a)  y = MatMul (odd, w)", rng)
    assert integer_obstacle(plan_of(model)) is None
    mamdeploy.export(model, path := tmp_path / "model.onnx", data=floats(rng, 20, 4, 8), quantize="int8")
    assert "needs floats" in integer_obstacle(plan_of(path))
