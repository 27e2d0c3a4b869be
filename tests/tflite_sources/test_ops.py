"""Each op's ONNX form against LiteRT's reference kernels."""

import numpy as np
import onnxruntime
import pytest
from tflite_building import File, schema

from mamdeploy.ops import tflite_schema as ours
from mamdeploy.recognize import load_model
from mamdeploy.recognize.tflite import read_tflite
from mamdeploy.runtime.tflite_interpreter import Interpreter

X, Y = (0.02, 5), (0.05, -9)
IMAGE = (-1, 5, 6, 4)


def results(path, x):
    """LiteRT's and ours."""
    model = read_tflite(path).model
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = onnxruntime.GraphOptimizationLevel(0), 1
    actual = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"t0": x})
    return Interpreter(path, "", reference=True).run([x]), actual


def assert_agrees(file, path, rng, dtype="float32", shape=IMAGE):
    sizes = [3 if size < 0 else size for size in shape]
    x = rng.normal(size=sizes) if dtype == "float32" else rng.integers(256, size=sizes)
    for expected, actual in zip(*results(file.save(path / "m.tflite"), x.astype(dtype)), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert len(np.unique(expected)) > 1
        is_quantized = expected.dtype in (np.int8, np.uint8)
        np.testing.assert_allclose(actual.astype(float), expected, rtol=1e-5, atol=1 if is_quantized else 1e-5)


# The op, its inputs after the image (None is the image again), its results' shapes, and its options.
MOVES = [
    ("CONCATENATION", [None], [(-1, 5, 12, 4)], "Concatenation", dict(axis=-2)),
    ("EXPAND_DIMS", [-2], [(-1, 5, 6, 1, 4)], None, {}),
    ("GATHER", [[3, 0]], [(-1, 5, 2, 4)], "Gather", dict(axis=2)),
    ("MAXIMUM", [None], [IMAGE], None, {}),
    ("MAX_POOL_2D", [], [(-1, 3, 2, 4)], "Pool2D", dict(strideH=2, strideW=3, filterHeight=2, filterWidth=4)),
    ("AVERAGE_POOL_2D", [], [(-1, 3, 6, 4)], "Pool2D", dict(strideH=2, strideW=1, filterHeight=3, filterWidth=2)),
    ("PACK", [None], [(-1, 5, 2, 6, 4)], "Pack", dict(valuesCount=2, axis=2)),
    ("PAD", [[[0, 0], [1, 2], [0, 1], [3, 0]]], [(-1, 8, 7, 7)], None, {}),
    ("REDUCE_MAX", [[1]], [(-1, 6, 4)], "Reducer", {}),
    ("REDUCE_MIN", [[-1, 1]], [(-1, 6)], "Reducer", {}),
    ("RESHAPE", [[-1, 40]], [(-1, 40)], None, {}),
    ("RESHAPE", [], [(-1, 30, 4)], "Reshape", dict(newShape=[-1, 30, 4])),
    ("SLICE", [[0, 1, 2, 1], [-1, 2, -1, 3]], [(-1, 2, 4, 3)], None, {}),
    ("SPACE_TO_BATCH_ND", [[2, 3], [[1, 0], [2, 1]]], [(-1, 3, 3, 4)], None, {}),
    ("SPLIT_V", [[1, -1, 2], 2], [(-1, 5, 1, 4), (-1, 5, 3, 4), (-1, 5, 2, 4)], "SplitV", dict(numSplits=3)),
    ("STRIDED_SLICE", [[0, 4, 1], [0, 0, 6], [1, -2, 3]], [(-1, 3, 2, 4)], "StridedSlice", dict(endMask=3)),
    (
        "STRIDED_SLICE",
        [[0, 0, -1, 1], [0, 0, 0, 3], [1, 1, 1, 1]],
        [(-1, 5, 1, 2)],
        "StridedSlice",
        dict(ellipsisMask=1, newAxisMask=2, shrinkAxisMask=4),
    ),
    ("TRANSPOSE", [[0, 2, 3, 1]], [(-1, 6, 4, 5)], None, {}),
    ("UNPACK", [], [(-1, 5, 6)] * 4, "Unpack", dict(num=4, axis=3)),
]
SUMS = [
    ("ADD", [None], [IMAGE], "Add", dict(fusedActivationFunction=2)),
    ("SUB", [np.linspace(-1, 1, 4)], [IMAGE], "Sub", dict(fusedActivationFunction=1)),
    ("MUL", [np.linspace(-1, 1, 6)[:, None]], [IMAGE], "Mul", dict(fusedActivationFunction=3)),
    ("SQUARED_DIFFERENCE", [np.linspace(-1, 1, 4)], [IMAGE], None, {}),
    ("MEAN", [[1, 2]], [(-1, 4)], "Reducer", {}),
    ("SUM", [[2]], [(-1, 5, 1, 4)], "Reducer", dict(keepDims=True)),
    ("LEAKY_RELU", [], [IMAGE], "LeakyRelu", dict(alpha=0.3)),
    *((kind, [], [IMAGE], None, {}) for kind in ("ABS", "HARD_SWISH", "RELU", "RELU6", "RELU_N1_TO_1")),
]
FLOATS = [
    ("DIV", [np.linspace(1, 2, 4)], [IMAGE], "Div", {}),
    ("MINIMUM", [np.array(0.5)], [IMAGE], None, {}),
    ("PRELU", [np.linspace(-1, 1, 4)], [IMAGE], None, {}),
    ("REDUCE_PROD", [[3]], [(-1, 5, 6)], "Reducer", {}),
    ("SOFTMAX", [], [IMAGE], "Softmax", dict(beta=0.7)),
    *((kind, [], [IMAGE], None, {}) for kind in ("CEIL", "COS", "ELU", "EXP", "FLOOR", "LOGISTIC", "LOG_SOFTMAX")),
    *((kind, [], [IMAGE], None, {}) for kind in ("NEG", "RELU_0_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH")),
]
CASES = [
    *((*case, "float32", None) for case in (*MOVES, *SUMS, *FLOATS)),
    *((*case, "int8", X) for case in MOVES),
    *((*case, "int8", Y) for case in SUMS),
]


@pytest.mark.parametrize("after_pool", [False, True])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[5]}")
def test_an_op_in_either_layout(case, after_pool, rng, tmp_path):
    (kind, others, shapes, table, options, dtype, grid), file = case, File()
    x = file.input(IMAGE, dtype, grid and X)
    if after_pool:
        window = dict(strideH=1, strideW=1, filterHeight=1, filterWidth=2)
        x = file.op("MAX_POOL_2D", [x], file.tensor(IMAGE, dtype, grid and X), "Pool2D", **window)

    def operand(other):
        if isinstance(other, np.ndarray):
            return file.constant(other * 100, dtype, (0.01, 0)) if grid else file.constant(other, dtype)
        return x if other is None else file.constant(other)

    file.op(kind, [x, *map(operand, others)], [file.tensor(shape, dtype, grid) for shape in shapes], table, **options)
    assert_agrees(file, tmp_path, rng, dtype)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize(
    ("kind", "weights", "axis", "shape", "table", "options"),
    [
        ("CONV_2D", (3, 2, 3, 4), 0, (-1, 3, 2, 3), "Conv2D", dict(strideH=2, strideW=3)),
        ("CONV_2D", (3, 2, 2, 4), 0, (-1, 5, 6, 3), "Conv2D", dict(strideH=1, strideW=1, dilationWFactor=3)),
        ("DEPTHWISE_CONV_2D", (1, 3, 2, 8), 3, (-1, 2, 5, 8), "DepthwiseConv2D", dict(padding=1, strideH=2, strideW=1)),
        ("FULLY_CONNECTED", (7, 120), 0, (-1, 7), "FullyConnected", {}),
        ("FULLY_CONNECTED", (7, 24), 0, (-1, 7), "FullyConnected", {}),
        ("FULLY_CONNECTED", (7, 4), 0, (-1, 5, 6, 7), "FullyConnected", dict(keepNumDims=True)),
    ],
)
def test_a_layer(kind, weights, axis, shape, table, options, dtype, rng, tmp_path):
    file, neurons, offset = File(), weights[axis], 128 * (dtype == "uint8")
    if dtype == "float32":
        x, y = file.input(IMAGE), file.tensor(shape)
        constants = [file.constant(rng.normal(size=size), dtype) for size in (weights, neurons)]
    else:
        x, y = file.input(IMAGE, dtype, (X[0], offset + 5)), file.tensor(shape, dtype, (Y[0], offset - 9))
        grid = (0.004, 120) if offset else (rng.uniform(0.002, 0.004, neurons), 0, axis)
        weight = file.constant(rng.integers(-127, 128, weights) + offset, dtype, grid)
        constants = [weight, file.constant(rng.integers(-9000, 9000, neurons), "int32", (grid[0] * X[0], 0))]
    multiplier = dict(depthMultiplier=2) if axis else {}
    file.op(kind, [x, *constants], y, table, **options, **multiplier)
    assert_agrees(file, tmp_path, rng, dtype)


@pytest.mark.parametrize("adjoint", [False, True])
def test_batch_matmul(adjoint, rng, tmp_path):
    file = File()
    inputs = [file.input(IMAGE), file.constant(rng.normal(size=(3, 6) if adjoint else (4, 3)), "float32")]
    y = file.tensor((-1, 5, 4 if adjoint else 6, 3))
    file.op("BATCH_MATMUL", inputs, y, "BatchMatMul", adjX=adjoint, adjY=adjoint)
    assert_agrees(file, tmp_path, rng)


def test_split_arg_max_and_cast(rng, tmp_path):
    file = File()
    x, halves = file.input(IMAGE), [file.tensor((-1, 5, 3, 4)) for _ in range(2)]
    file.op("SPLIT", [file.constant(2), x], halves, "Split", numSplits=2)
    index = file.op("ARG_MAX", [halves[1], file.constant(1)], file.tensor((-1, 3, 4), "int32"), "ArgMax", outputType=2)
    file.op("CAST", [index], file.tensor((-1, 3, 4)))
    assert_agrees(file, tmp_path, rng)


def test_block_sparse_weights(rng, tmp_path):
    file, kept = File(), rng.random((3, 4)) < 0.5

    def level(size=0, **lists):
        vectors = {name: schema.Uint8VectorT(values) for name, values in lists.items()}
        return schema.DimensionMetadataT(int(bool(lists)), size, **vectors, **{f"{name}Type": 3 for name in lists})

    rows = level(arraySegments=[0, *np.cumsum(kept.sum(axis=1)).tolist()], arrayIndices=np.nonzero(kept)[1].tolist())
    sparsity = schema.SparsityParametersT([0, 1, 2, 3], [0, 1], [level(3), rows, level(2), level(4)])
    x = file.input((-1, 16))
    sparse = file.tensor((6, 16), data=rng.normal(size=8 * kept.sum()).astype("f4"), sparsity=sparsity)
    weight = file.op("DENSIFY", [sparse], file.tensor((6, 16)))
    file.op("FULLY_CONNECTED", [x, weight, -1], file.tensor((-1, 6)), "FullyConnected")
    assert_agrees(file, tmp_path, rng, shape=(-1, 16))


def test_a_constant_reshape_fixes_the_batch(tmp_path):
    file = File()
    file.op("RESHAPE", [file.input((-1, 2, 3)), file.constant([1, 6])], file.tensor((1, 6)))
    assert load_model(read_tflite(file.save(tmp_path / "m.tflite")).model).graph.inputs[0].shape == [1, 2, 3]


def test_the_numbers_are_the_schemas():
    assert [getattr(schema.BuiltinOperator, name) for name in ours.OPERATORS] == list(range(len(ours.OPERATORS)))
    assert [getattr(schema.TensorType, name.upper()) for name in ours.TYPES] == list(range(len(ours.TYPES)))
