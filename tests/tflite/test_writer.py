from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import random_layer
from tflite.cases import Draft, convolved, random_draft, requantized
from writers.composites import assert_close, composites

from mamdeploy.errors import ModelError
from mamdeploy.ops import Layer, Quantization
from mamdeploy.ops.tflite_schema import OPERATORS
from mamdeploy.ops.windows import Window
from mamdeploy.runtime.tflite_interpreter import Interpreter, runtime_module
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Tensor
from mamdeploy.writers.tflite import schema, write_tflite


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def assert_runs(draft, path, run):
    facts = write_tflite(draft.plan(), path)
    results = run(path, facts, [x.values for x in draft.inputs], len(draft.outputs))
    for actual, expected in zip(results, draft.outputs, strict=True):
        assert_array_equal(actual, expected.values, strict=True)


def layer_plan(layer, rows=1):
    x, y = Tensor("x", "float32", (rows, layer.inputs)), Tensor("y", "float32", (rows, layer.neurons))
    return Plan([x], [y], [steps.FullyConnected("layer", x, y, layer)])


def test_the_sign_of_zero_follows_the_rule(path, run):
    draft = Draft(0)
    x = draft.input(np.float32([[0, -0.0, 1e-45, -1e-45, np.nan, np.inf, -np.inf]]))
    for threshold, zero in ((0, 1), (1e-45, -1)):
        signs = np.array([[zero, zero, 1, -1, -1, 1, -1]])
        draft.output(draft.step(steps.Sign, x, signs, "sign", threshold=threshold))
    # One layer may hold both rules.
    sums, offset = draft.input(np.zeros((1, 1, 2), np.float32)), np.float32([0, 1e-45, -1e-45])
    fields = dict(signs=np.ones((3, 2), np.int8), scale=np.ones(3, np.int8), offset=offset)
    draft.output(draft.step(steps.BinaryDense, sums, np.array([[[1, -1, 1]]]), "sign", **fields))
    assert_runs(draft, path, run)


def test_zero_padding_is_neither_sign(path, run):
    draft, counts = Draft(0), np.array([[4, 6, 4], [6, 9, 6], [4, 6, 4]]).reshape(1, 1, 3, 3, 1)
    ones = draft.input(np.ones((1, 1, 3, 3, 1), np.float32))
    x = draft.step(steps.Sign, ones, ones.values, "sign", threshold=0)
    fields = dict(window=Window((3, 3), pads=(1, 1, 1, 1)), group=1, pad_value=0, pool=Window())
    offset = np.float32([4, 5, 6, 7, 9, 10])
    fields |= dict(signs=np.ones((6, 9), np.int8), scale=np.ones(6, np.int8), offset=offset)
    draft.output(draft.step(steps.BinaryConvolution, x, np.where(counts >= offset, 1, -1), "sign", **fields))
    assert_runs(draft, path, run)


def test_a_window_narrower_than_its_stride(path, run, rng):
    draft, window = Draft(0), Window((3, 1), (2, 2), (1, 0, 1, 0))
    x, weight = draft.input(np.float32(rng.integers(9, size=(1, 1, 7, 6, 3)))), np.ones((2, 3, 1, 3), np.float32)
    fields = dict(weight=weight, bias=np.zeros(2, np.float32), window=window, group=1, relu=False, quantization=None)
    draft.output(draft.step(steps.Convolution, x, convolved(x.values, weight, window), **fields))
    assert_runs(draft, path, run)


def test_a_residual_network_stays_in_int8(path, run):
    draft, zero = Draft(0), 128
    x = first = draft.random("uint8", 1, 4, 4, 8)
    for weights in ((9000, 20000), (30000, 7000)):
        # A scale of 1 leaves nothing to round, so only the sums can differ.
        weight, same = np.eye(8, dtype=np.int8)[::-1, None, None], Quantization(zero, np.ones(8, np.float32), zero)
        fields = dict(weight=weight, bias=np.zeros(8, np.int32), window=Window(), group=1, relu=False)
        other = draft.step(steps.Convolution, x, x.values[..., ::-1], quantization=same, **fields)
        quantization = Quantization(zero, np.float32([1 / sum(weights)]), zero)
        y = requantized(weights[0] * (x.values - 128.0) + weights[1] * (other.values - 128.0), quantization)
        fields = dict(other=other.tensor, weights=weights, other_zero=zero, quantization=quantization, relu=False)
        x = draft.step(steps.QuantizedAdd, x, y, **fields)
    draft.output(x)
    facts = write_tflite(draft.plan(), path)
    assert (facts.exact, facts.operators) == (False, ["ADD", "CONV_2D", "QUANTIZE"])
    assert np.abs(np.int32(run(path, facts, [first.values])[0]) - x.values).max() <= 2


def test_ops_that_are_spelled_in_other_steps(path, run, rng):
    plan, inputs, expected = composites(rng)
    results = run(path, write_tflite(plan, path), [x[None] for x in inputs], len(expected))
    assert_close(plan, [y[0] for y in results], expected)


def test_layers_between_signs_never_become_float(path):
    write_tflite(random_draft("binary-sign-sign", 0).plan(), path)
    details = runtime_module().Interpreter(str(path)).get_tensor_details()
    weights = [detail for detail in details if tuple(detail["shape"]) == (40, 700)]
    assert [detail["dtype"] for detail in weights] == [np.int8]


@pytest.mark.parametrize("kind", ["mam", "gemm"])
def test_a_sparse_layer_is_small_however_uneven(kind, path, rng):
    layer = random_layer(rng, kind, 1000, 2000, 0.01)
    facts = write_tflite(layer_plan(layer), path)
    # A float32 weight and an int16 index.
    assert path.stat().st_size < 1.6 * 6 * layer.nonzero()
    assert facts.arena_bytes < 1 << 16


def test_products_are_never_held_at_once(path):
    layer = Layer("mam", np.ones((1024, 1024), np.float32), np.zeros(1024, np.float32))
    assert write_tflite(layer_plan(layer), path).arena_bytes < 4 * layer.weight.size / 32


def test_names_and_order_survive_in_the_tensors_and_the_signature(path):
    inputs = [Tensor(name, "float32", (2,)) for name in ("z;é", "unused", "0")]
    outputs = [Tensor(name, "float32", (1, 2)) for name in ("b/c", "a")]
    write_tflite(
        Plan(inputs, outputs, [steps.Reshape("r", x, y) for x, y in zip(inputs[::2], outputs, strict=True)]), path
    )
    interpreter = Interpreter(path, "the model")
    assert [port.name for port in (*interpreter.inputs, *interpreter.outputs)] == ["z;é", "unused", "0", "b/c", "a"]
    feeds = {x.name: np.float32([index, 9]) for index, x in enumerate(inputs)}
    results = runtime_module().Interpreter(str(path)).get_signature_runner()(**feeds)
    assert {name: y.tolist() for name, y in results.items()} == {"b/c": [[0, 9]], "a": [[2, 9]]}


def test_an_8_bit_input_or_output_says_what_it_stands_for(path):
    x, real, y = Tensor("x", "uint8", (4,)), Tensor("real", "float32", (4,)), Tensor("y", "int8", (4,))
    write_tflite(Plan([x], [y], [steps.Dequantize("d", x, real, 0.5, 3), steps.Quantize("q", real, y, 0.25, -7)]), path)
    interpreter = Interpreter(path, "the model")
    assert [port[3:] for port in (*interpreter.inputs, *interpreter.outputs)] == [(0.5, 3), (0.25, -7)]


def test_the_same_plan_gives_the_same_bytes(tmp_path):
    for name in "ab":
        write_tflite(random_draft.__wrapped__("conversions", 0).plan(), tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_the_file_follows_the_published_schema(path):
    published = pytest.importorskip("ai_edge_litert.schema_py_generated")
    assert all(getattr(published.BuiltinOperator, name) == OPERATORS.index(name) for name in schema.OPS)
    write_tflite(random_draft("mam-int8", 0).plan(), path)
    content = np.fromfile(path, np.uint8)
    model = published.Model.GetRootAs(content.data)
    buffers = [model.Buffers(index).DataAsNumpy() for index in range(1, model.BuffersLength())]
    assert {(buffer.ctypes.data - content.ctypes.data) % 16 for buffer in buffers} == {0}


def test_micro_cannot_convert_int64(path, run_old):
    draft = Draft(0)
    x = draft.input(np.int64([[1, -5]]))
    draft.output(draft.step(steps.Cast, x, x.values, "float32"))
    assert write_tflite(draft.plan(), path).arena_bytes is None
    assert_array_equal(run_old("tflite-runtime", path, None, [x.values], 1)[0], x.values)
    with pytest.raises(RuntimeError, match="INT64"):
        run_old("micro", path, 10_000, [x.values], 1)


def test_what_cannot_be_expressed_is_named_and_leaves_no_file(path, rng):
    x, y = (Tensor(name, "int32", (1, 2)) for name in "xy")
    layer = random_layer(rng, "gemm", 2, 2, 1, int8=True)
    layer = replace(layer, quantization=replace(layer.quantization, y_zero=None))
    unfinished = steps.FullyConnected("layer", Tensor("x", "uint8", (1, 2)), y, layer)
    empty = steps.Reshape("layer", Tensor("x", "float32", (0, 2)), Tensor("y", "float32", (0,)))
    for step in (steps.Rescale("layer", x, y, np.int32([1, 1]), np.int64([0, 0]), 1), unfinished, empty):
        with pytest.raises(ModelError, match="TFLite cannot express 'layer': "):
            write_tflite(Plan([step.x], [step.y], [step]), path)
    assert not path.exists()
