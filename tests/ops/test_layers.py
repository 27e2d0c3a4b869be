import dataclasses
import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import BACK_ENDS, first_output, floats, model_of, parse, random_inputs, random_layer, saved, session_on

import mamdeploy
from mamdeploy import ops
from mamdeploy.errors import ModelError
from mamdeploy.recognize import load_model

each_kind = pytest.mark.parametrize("kind", ["mam", "gemm"])
each_precision = pytest.mark.parametrize("int8", [False, True], ids=["float", "int8"])


def assert_same(layer, actual, expected):
    if layer.kind == "gemm" and not layer.quantization:
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)
    else:
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@each_kind
@each_precision
@pytest.mark.parametrize("storage", ["dense", "sparse", "expanded"])
def test_random_layers_equal_the_dense_reference(back_end, kind, int8, storage, monkeypatch):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        neurons, inputs = rng.choice([1, 17, 70, 300]), rng.choice([1, 9, 256, 515])
        layer = random_layer(rng, kind, neurons, inputs, rng.choice([0, 0.02, 0.3, 1]), int8)
        session = session_on(back_end, model_of(layer, storage), monkeypatch, threads=1 + seed % 2)
        for samples in (0, 1, 3, 19, 70):
            x = random_inputs(rng, layer, samples)
            expected = layer.apply(x)
            assert_same(layer, dataclasses.replace(layer, weight=layer.sparse()).apply(x), expected)
            assert_same(layer, first_output(session, x), expected)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@each_kind
@each_precision
@pytest.mark.parametrize("leading", [(), (0, 2), (2, 3), (90,)])
def test_wide_uneven_layers_of_any_rank(back_end, kind, int8, leading, rng, monkeypatch):
    layer = random_layer(rng, kind, 200, 66_000, 0.0003, int8)
    layer = dataclasses.replace(layer, weight=layer.sparse())
    model = model_of(layer, "sparse", [*"ab"[: len(leading)]])
    onnx.checker.check_model(model, full_check=True)
    x = random_inputs(rng, layer, *leading)
    actual = first_output(session_on(back_end, model, monkeypatch), x)
    if kind == "gemm" and not int8:
        assert_allclose(actual, layer.apply(x), atol=1e-2, rtol=1e-4, strict=True)
    else:
        assert_array_equal(actual, layer.apply(x), strict=True)


def without_stored_weights(model):
    """Valid, though our writer stores one weight of 0 instead."""
    for tensor in model.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        if (role := tensor.name.removeprefix("layer.")) in ("values", "columns", "row_lengths"):
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(0 * array if role == "row_lengths" else array[:0], tensor.name)
            )
    del model.graph.value_info[:]
    return model


def op_types_run(model, x):
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    first_output(session, x)
    return {event["args"].get("op_name") for event in json.loads(Path(session.end_profiling()).read_text())}


@each_kind
@each_precision
@pytest.mark.parametrize(("neurons", "gathers"), [(20, False), (1100, True)], ids=["expands", "gathers"])
@pytest.mark.parametrize("rows", ["uneven", "even", "zero", "none"])
def test_both_sparse_bodies_and_the_kernel(kind, int8, neurons, gathers, rows, rng, monkeypatch, tmp_path):
    layer = random_layer(rng, kind, neurons, 1000, {"uneven": 0.002, "even": 1}.get(rows, 0), int8)
    if rows == "even":
        layer = dataclasses.replace(layer, weight=layer.weight * (np.arange(1000) < 3))
    for batch, counts in (("batch", (0, 1, 150)), (3, (3,))):
        model = model_of(layer, "sparse", [batch])
        # OpenVINO misreads an empty initializer.
        assert all(0 not in tensor.dims for tensor in model.graph.initializer)
        model = without_stored_weights(model) if rows == "none" else model
        for back_end in BACK_ENDS[:2]:
            session = session_on(back_end, model, monkeypatch)
            for x in (random_inputs(rng, layer, count) for count in counts):
                assert_same(layer, first_output(session, x), layer.apply(x))
    monkeypatch.chdir(tmp_path)
    assert ("GatherElements" in op_types_run(model, x)) == gathers


def test_int8_bodies_do_not_saturate_without_vnni(tmp_path):
    """onnxruntime's uint8 × int8 product does, so the body must notice and take its weights as uint8."""
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs qemu-x86_64 on x86-64")
    quantization = ops.Quantization(0, np.ones(3, np.float32), None)
    layer = ops.Layer("gemm", np.full((3, 8), 127, np.int8), np.zeros(3, np.int32), quantization=quantization)
    script = """import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
print(set(session.run(None, {"input": numpy.full((4, 8), 255, "u1")})[0].ravel().tolist()))"""
    command = [
        "qemu-x86_64",
        "-cpu",
        "Haswell",
        sys.executable,
        "-c",
        script,
        saved(model_of(layer, "dense"), tmp_path / "m"),
    ]
    assert subprocess.run(command, capture_output=True, text=True).stdout.strip() == str({8 * 255 * 127.0})


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("samples", [1, 40])
def test_what_a_pruned_weight_means(back_end, samples, monkeypatch):
    weight = np.float32([[0, 0, 0], [0, 2, 0], [1, 2, 0], [1, 2, 3], [-1, -2, -3]])
    layer = ops.Layer("mam", weight, np.float32([7, 0, 0, 0, 0]))
    session = session_on(back_end, model_of(layer, "sparse"), monkeypatch)
    for x, expected in (([1, 2, 3], [7, 4, 4, 10, -10]), ([0, 2, 3], [7, 4, 4, 9, -9])):
        assert_array_equal(first_output(session, np.float32([x] * samples)), [expected] * samples)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("samples", [1, 40])
def test_int8_rounds_half_to_even_and_never_saturates_inside(back_end, storage, samples, monkeypatch):
    weight = np.int8([[127, 127], [-128, -128], [1, 0], [1, 0], [1, 0], [-1, 0]])
    scale = np.float32([1 / 1024, 1 / 1024, 0.5, 0.5, 1e30, 1e30])
    layer = ops.Layer("gemm", weight, np.int32([0, 0, -250, -248, 0, 0]), quantization=ops.Quantization(0, scale, 100))
    x, expected = np.full((samples, 2), 255, np.uint8), [[163, 36, 102, 104, 255, 0]] * samples
    assert_array_equal(layer.apply(x), expected)
    assert_array_equal(first_output(session_on(back_end, model_of(layer, storage), monkeypatch), x), expected)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@each_kind
@pytest.mark.parametrize("samples", [2, 40])
def test_a_non_finite_input_shows_even_where_no_weight_reads_it(back_end, kind, samples, rng, monkeypatch):
    layer = ops.Layer(kind, np.float32([[1, 0, 2], [0, 0, 0]]), np.float32([1, 2]), relu=True)
    x = floats(rng, samples, 3)
    x[1, 1] = np.inf
    y = first_output(session_on(back_end, model_of(layer, "sparse"), monkeypatch), x)
    assert_array_equal(np.isnan(y), np.tile(np.arange(samples)[:, None] == 1, 2))


@each_kind
@each_precision
@pytest.mark.parametrize("storage", ["dense", "sparse", "expanded"])
@pytest.mark.parametrize("leading", [["batch"], ["batch", "time"]])
def test_a_written_layer_reads_back(kind, int8, storage, leading, rng):
    layer = random_layer(rng, kind, 12, 20, 0.3, int8)
    (placed,) = ops.find_layers(load_model(model_of(layer, storage, leading)))
    x = random_inputs(rng, layer, 5)
    assert (placed.name, placed.storage, placed.layer.nonzero()) == ("layer", storage, layer.nonzero())
    assert_same(layer, placed.layer.apply(x), layer.apply(x))


@pytest.mark.parametrize("load", [mamdeploy.session, mamdeploy.inspect])
@pytest.mark.parametrize(
    ("role", "array", "message"),
    [
        ("columns", np.uint8([0, 3, 1]), "column index 3 is out of range for 3 inputs"),
        ("columns", np.int32([0, -1, 1]), "column index -1 is out of range"),
        ("columns", np.uint8([2, 2, 1]), "do not rise"),
        ("columns", np.uint8([0, 2]), "columns has shape"),
        ("row_lengths", np.uint8([2, 2]), "row lengths do not add up"),
        ("row_lengths", np.int32([4, -1]), "row lengths do not add up"),
        ("values", np.float32([1, np.inf, 3]), "NaN or infinity"),
    ],
)
def test_a_corrupt_encoding_is_refused(load, role, array, message):
    model = model_of(ops.Layer("gemm", np.float32([[1, 0, 2], [0, 3, 0]]), np.float32([0, 0])), "sparse")
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == f"layer.{role}")
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    del model.graph.value_info[:]
    with pytest.raises(ModelError, match=f"SparseGemm node 'layer'.*{message}"):
        load(model)


def test_an_accumulator_that_could_overflow_is_refused():
    quantization = ops.Quantization(0, np.float32([1]), None)
    layer = ops.Layer("gemm", np.full((1, 66_000), -128, np.int8), np.int32([0]), quantization=quantization)
    with pytest.raises(ModelError, match="overflow"):
        model_of(layer, "dense")


@pytest.mark.parametrize("load", [mamdeploy.session, mamdeploy.inspect])
def test_a_tiny_file_cannot_ask_for_a_huge_matrix(load):
    graph = """g (float[n, 1000000] x) => (float[n, 100] y) {
        w = ai.mamdeploy.Densify <inputs = 1000000> (values, columns, lengths)
        y = Gemm <transB = 1> (x, w)
    }"""
    ones = np.ones(100, np.uint8)
    with pytest.raises(ModelError, match="would expand to 100,000,000 weights"):
        load(parse(graph, values=ones.astype(np.float32), columns=ones, lengths=ones))
