import itertools
import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from int8_cases import KINDS, add, average_pool, case, conv, one_node_model
from onnx.reference import ReferenceEvaluator
from onnx_ir.passes import common as passes
from support import BACK_ENDS, INSTRUCTION_SETS, parse, session_on

from mamdeploy import ops
from mamdeploy.errors import ModelError
from mamdeploy.runtime.library import open_session


def with_bodies(model, portable=False):
    model = model.clone()
    ops.attach_bodies(model, portable=portable)
    if portable:
        passes.InlinePass()(model)
        model.opset_imports.pop(ops.DOMAIN)
    return ir.to_proto(model)


def by_loops(x, weight, bias, scale, *, group, x_zero, y_zero, relu, kernel_shape, strides, dilations, pads):
    padded = np.pad(x.astype(int) - x_zero, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(kernel_shape, dilations, strict=True)]
    rows, columns = (range(0, padded.shape[2 + axis] - reach[axis] + 1, strides[axis]) for axis in (0, 1))
    sums, depth = [], weight.shape[1]
    for neuron, row, column in itertools.product(range(len(weight)), rows, columns):
        first = neuron // (len(weight) // group) * depth
        patch = padded[
            :, first : first + depth, row : row + reach[0] : dilations[0], column : column + reach[1] : dilations[1]
        ]
        sums.append(np.float32((patch * weight[neuron]).sum(axis=(1, 2, 3)) + bias[neuron]) * scale[neuron])
    real = np.transpose(sums).reshape(len(x), len(weight), len(rows), len(columns))
    return np.clip(np.rint(np.maximum(real, 0) if relu else real) + y_zero, 0, 255)


@pytest.mark.parametrize("seed", range(6))
def test_the_references_equal_plain_loops(seed):
    op, (x,), constants, attributes = conv(rng := np.random.default_rng(seed))
    np.testing.assert_array_equal(op.reference(x, *constants, **attributes), by_loops(x, *constants, **attributes))
    op, (x,), (scale,), attributes = average_pool(rng)
    channels = x.shape[1]
    ones = np.ones((channels, 1, *attributes["kernel_shape"]), int), np.zeros(channels, int), np.full(channels, scale)
    expected = by_loops(x, *ones, group=channels, relu=0, dilations=[1, 1], **attributes)
    np.testing.assert_array_equal(op.reference(x, scale, **attributes), expected)


def test_a_sum_rounds_ties_to_even_before_its_zero_point_is_added():
    a, b = np.uint8([11, 13, 15, 0, 255]), np.uint8([7, 7, 7, 7, 0])
    attributes = dict(a_zero=10, b_zero=7, a_weight=1, b_weight=-40, y_zero=3)
    assert ops.INT8_ADD.reference(a, b, np.float32(0.5), relu=0, **attributes).tolist() == [3, 5, 5, 0, 255]
    assert ops.INT8_ADD.reference(a, b, np.float32(0.5), relu=1, **attributes).tolist() == [3, 5, 5, 3, 255]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_the_bodies_give_the_bits_of_the_reference(kind, seed):
    model, feeds, expected = case(kind, seed)
    fast, plain = with_bodies(model), with_bodies(model, portable=True)
    onnx.checker.check_model(fast, full_check=True)
    runtimes = [open_session(proto.SerializeToString(), "the model", kernels=False) for proto in (fast, plain)]
    for runtime in [*runtimes, *([ReferenceEvaluator(plain)] if seed < 3 else [])]:
        np.testing.assert_array_equal(runtime.run(None, feeds)[0], expected)


@pytest.mark.parametrize("back_end", INSTRUCTION_SETS)
def test_the_kernel_of_a_sum_gives_the_bits_of_the_reference(back_end, monkeypatch):
    for seed in range(12):
        model, feeds, expected = case(add, seed)
        np.testing.assert_array_equal(
            session_on(back_end, with_bodies(model), monkeypatch).run(None, feeds)[0], expected
        )


@pytest.mark.parametrize("back_end", BACK_ENDS[:2])
def test_a_sum_repeats_along_dynamic_axes_of_size_one(back_end, rng, monkeypatch):
    attributes = dict(a_zero=9, b_zero=200, a_weight=3, b_weight=2, y_zero=100, relu=0)
    listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    graph = (
        f"g (uint8[i,j,k] a, uint8[l,m,n] b) => (uint8[?,?,?] y) {{ y = ai.mamdeploy.Int8Add <{listed}> (a, b, s) }}"
    )
    session = session_on(back_end, with_bodies(ir.from_proto(parse(graph, s=np.float32(0.25)))), monkeypatch, threads=2)
    for ones in itertools.product([False, True], repeat=6):
        shapes = np.where(ones, 1, [rng.choice([0, 7], p=[0.1, 0.9]), 33, 300] * 2).reshape(2, 3)
        a, b = (rng.integers(256, size=shape, dtype=np.uint8) for shape in shapes)
        expected = ops.INT8_ADD.reference(a, b, np.float32(0.25), **attributes)
        np.testing.assert_array_equal(session.run(None, {"a": a, "b": b})[0], expected, strict=True)
    with pytest.raises(Exception, match=r"one shape|broadcast"):
        session.run(None, {"a": np.zeros((1, 2, 3), np.uint8), "b": np.zeros((1, 2, 4), np.uint8)})


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_batch(kind):
    model, feeds, expected = case(kind, 0)
    session = open_session(with_bodies(model).SerializeToString(), "the model", kernels=False)
    assert session.run(None, {name: x[:0] for name, x in feeds.items()})[0].shape == expected[:0].shape


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
def test_convolutions_do_not_saturate_on_a_cpu_without_vnni(tmp_path):
    script = """
import sys, numpy, onnxruntime
for name in sys.argv[1:]:
    arrays = numpy.load(name + ".npz")
    assert (onnxruntime.InferenceSession(name + ".onnx").run(None, {"x": arrays["x"]})[0] == arrays["y"]).all(), name
"""
    for seed in range(8):
        model, feeds, expected = case(conv, seed)
        onnx.save(with_bodies(model), tmp_path / f"{seed}.onnx")
        np.savez(tmp_path / str(seed), y=expected, **feeds)
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", script, *map(str, range(8))]
    subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        (conv, dict(group=7), "groups"),
        (conv, dict(y_zero=256), "y_zero must be between"),
        (conv, dict(kernel_shape=[9, 9]), "weight has shape"),
        (conv, dict(strides=[0, 1]), "sizes and steps"),
        (add, dict(a_weight=2**15 + 1), "a_weight must be between"),
        (average_pool, dict(kernel_shape=[300, 300]), "larger than the padded image"),
    ],
)
def test_inconsistent_attributes_are_refused(kind, changes, message, rng):
    op, inputs, constants, attributes = kind(rng)
    with pytest.raises(ModelError, match=message):
        one_node_model(op, inputs, constants, attributes | changes)


def test_inconsistent_tensors_are_refused(rng):
    op, inputs, (weight, bias, scale), attributes = conv(rng)
    with pytest.raises(ModelError, match="could overflow"):
        one_node_model(op, inputs, [weight, np.full_like(bias, 2**31 - 1), scale], attributes)
    with pytest.raises(ModelError, match="NaN"):
        one_node_model(op, inputs, [weight, bias, scale * np.nan], attributes)
    op, (a, b), constants, attributes = add(rng)
    with pytest.raises(ModelError, match="b has shape"):
        one_node_model(op, [a, b[..., :1]], constants, attributes)
