import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from numpy.testing import assert_array_equal
from support import BACK_ENDS, first_output, floats, session_on

from mamdeploy import ops
from mamdeploy.errors import ModelError
from mamdeploy.graph import add_constant
from mamdeploy.ops import binary, rounding
from mamdeploy.ops.windows import Window
from mamdeploy.writers import write_onnx

CHANNELS = [1, 31, 33, 48, 63, 65, 129]
# The type of x, and the attribute `binarize`.
INPUT_KINDS = [(np.float32, 1), (np.float32, -1), (np.float32, 0), (np.int8, 1), (np.int8, -1)]
POOLS = [Window(), Window((2, 2), (2, 2)), Window((3, 2), (2, 1), (1, 0, 2, 1)), Window((1, 1), (2, 1))]
KERNELS = [
    Window(),
    Window((3, 3), pads=(1, 1, 1, 1)),
    Window((2, 3), (2, 1), (0, 3, 2, 1)),
    Window((3, 2), (1, 2), (2, 0, 1, 1), (2, 3)),
]


def model_of(op, x, arrays, attributes):
    value = ir.val("x", ir.DataType.from_numpy(x.dtype), ["batch", *x.shape[1:]] if x.ndim > 1 else x.shape)
    graph = ir.Graph([value], [], nodes=[], opset_imports={"": 18}, name="layer")
    constants = [add_constant(graph, role, array) for role, array in zip(op.inputs[1:], arrays, strict=True)]
    graph.append(op.node([value, *constants], "layer", **attributes))
    graph.outputs.append(graph[0].outputs[0])
    graph.outputs[0].name = "y"
    model = ir.Model(graph, ir_version=8)
    ops.attach_bodies(model)
    return model


def random_x(rng, dtype, *shape):
    """Floats are multiples of 1/4, zeros included, so that their sums are exact in any order."""
    return rng.choice(np.int8([-1, 1]), shape) if dtype == np.int8 else np.round(floats(rng, *shape) * 4) / 4


def random_arrays(rng, neurons, inputs, thresholds):
    """Spare bits are random too."""
    weight = rng.integers(0, 256, (neurons, -(-inputs // 8)), np.uint8)
    if not thresholds:
        return weight, floats(rng, neurons), floats(rng, neurons)
    offset = np.round(floats(rng, neurons) * np.float32(inputs**0.5)) / 2
    offset[2:3], offset[3:4] = np.inf, -np.inf
    return weight, rng.choice(np.int8([-1, 1]), neurons), offset


def conv_attributes(channels, kernel=KERNELS[0], pool=POOLS[0], **changes):
    plain = dict(binarize=1, channels=channels, group=1, pad_value=0, x_channels_last=0, y_channels_last=0)
    return plain | kernel.conv_attributes() | pool.pool_attributes() | changes


def check(back_end, monkeypatch, op, x, arrays, attributes, threads=1):
    session = session_on(back_end, ir.to_proto(model_of(op, x, arrays, attributes)), monkeypatch, threads)
    for batch in (x, x[:1], x[:0]) if x.ndim > 1 else (x,):
        expected = op.reference(batch, *arrays, **attributes)
        assert_array_equal(first_output(session, batch), expected, strict=True, err_msg=str(attributes))


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("inputs", [*CHANNELS, 512, 1100])
def test_gemm(back_end, inputs, rng, monkeypatch):
    for (dtype, binarize), thresholds in itertools.product(INPUT_KINDS, (False, True)):
        x = random_x(rng, dtype, *[(), (9,), (2, 3), (70,)][rng.integers(4)], inputs)
        arrays = random_arrays(rng, rng.choice(CHANNELS), inputs, thresholds)
        check(back_end, monkeypatch, ops.BINARY_GEMM, x, arrays, dict(inputs=inputs, binarize=binarize), 2)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(("dtype", "binarize"), INPUT_KINDS)
def test_conv(back_end, dtype, binarize, rng, monkeypatch):
    for pad_value, x_last, y_last, thresholds in itertools.product((-1, 0, 1), (0, 1), (0, 1), (False, True)):
        group = int(rng.choice([1, 1, 1, 2, 5]))
        channels, neurons = (group * int(size) for size in rng.choice([*CHANNELS, 3, 64], 2))
        layout = dict(x_channels_last=x_last, y_channels_last=y_last)
        kernel, pool = KERNELS[rng.integers(4)], POOLS[rng.integers(4)]
        attributes = conv_attributes(channels, kernel, pool, binarize=binarize, group=group, pad_value=pad_value)
        x = random_x(rng, dtype, *((2, 7, 9, channels) if x_last else (2, channels, 7, 9)))
        arrays = random_arrays(rng, neurons, binary.row_length(attributes), thresholds)
        check(back_end, monkeypatch, ops.BINARY_CONV, x, arrays, attributes | layout, int(rng.integers(1, 3)))


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("channels", [*CHANNELS, 64])
@pytest.mark.parametrize("depthwise", [False, True])
def test_conv_on_channel_counts_off_the_word_size(back_end, channels, depthwise, rng, monkeypatch):
    for thresholds, pool in itertools.product((False, True), POOLS[:2]):
        attributes = conv_attributes(channels, KERNELS[1], pool, group=channels if depthwise else 1)
        arrays = random_arrays(rng, channels, binary.row_length(attributes), thresholds)
        check(back_end, monkeypatch, ops.BINARY_CONV, random_x(rng, np.int8, 2, channels, 5, 6), arrays, attributes)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("pool", POOLS)
def test_max_pool(back_end, pool, rng, monkeypatch):
    for channels in CHANNELS:
        x = rng.choice(np.int8([-1, -1, -1, 1]), (2, 5, 6, channels))
        check(back_end, monkeypatch, ops.BINARY_MAX_POOL, x, [], pool.pool_attributes())


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(("pad_value", "corner", "edge"), [(0, 4, 6), (1, 9, 9), (-1, -1, 3)])
def test_zero_padding_is_neither_bit(back_end, pad_value, corner, edge, monkeypatch):
    x, arrays = np.ones((1, 1, 3, 3), np.float32), (binary.pack(np.ones((1, 9))), np.float32([1]), np.float32([0]))
    model = model_of(ops.BINARY_CONV, x, arrays, conv_attributes(1, KERNELS[1], pad_value=pad_value))
    y = first_output(session_on(back_end, ir.to_proto(model), monkeypatch), x)
    assert y[0, 0].tolist() == [[corner, edge, corner], [edge, 9, edge], [corner, edge, corner]]


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("zero", [-1, 1])
def test_the_sign_of_zero(back_end, zero, monkeypatch):
    x = np.float32([0, -0.0, 1e-45, -1e-45, np.inf, -np.inf, np.nan])
    arrays = np.uint8([[1]]), np.float32([1]), np.float32([0])
    for op, shaped, attributes in [
        (ops.BINARY_GEMM, x.reshape(-1, 1), dict(inputs=1, binarize=zero)),
        (ops.BINARY_CONV, x.reshape(1, 1, 1, -1), conv_attributes(1, binarize=zero)),
    ]:
        session = session_on(back_end, ir.to_proto(model_of(op, shaped, arrays, attributes)), monkeypatch)
        assert first_output(session, shaped).ravel().tolist() == [zero, zero, 1, -1, 1, -1, -1]


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_real_sums_differ_only_where_undecided(back_end, rng, monkeypatch):
    x, attributes = floats(rng, 50, 300), dict(inputs=300, binarize=0)
    weight, scale, _ = random_arrays(rng, 40, 300, thresholds=True)
    sums = x.astype(np.float64) @ binary.unpack(weight, 300).T
    model = model_of(ops.BINARY_GEMM, x, (weight, scale, sums[0].astype(np.float32)), attributes)
    undecided = binary.undecided(model.graph[0], x)
    slack = np.abs(x).sum(1, keepdims=True) * rounding.sum_rounding(300)
    assert_array_equal(undecided, np.abs(sums - sums[0]) <= slack)
    assert undecided[0].all() and undecided[1:].mean() < 0.005
    y = first_output(session_on(back_end, ir.to_proto(model), monkeypatch), x)
    assert_array_equal(y[~undecided], np.where(sums >= sums[0], scale, -scale)[~undecided])


def test_integer_sums_are_decided(rng):
    x, attributes = random_x(rng, np.int8, 2, 4, 5, 6), conv_attributes(4, KERNELS[1], POOLS[1])
    node = model_of(ops.BINARY_CONV, x, random_arrays(rng, 7, 36, thresholds=True), attributes).graph[0]
    assert_array_equal(binary.undecided(node, x), np.zeros((2, 7, 2, 3), bool), strict=True)


def test_no_pad_reads_an_attribute_directly(rng, tmp_path):
    """onnxruntime 1.17 refuses to load a body in which one does."""

    def all_nodes(nodes):
        for node in nodes:
            yield node
            yield from all_nodes(inner for attribute in node.attribute for inner in attribute.g.node)

    x, arrays = random_x(rng, np.float32, 2, 4, 5, 6), random_arrays(rng, 7, 36, thresholds=True)
    write_onnx(model_of(ops.BINARY_CONV, x, arrays, conv_attributes(4, KERNELS[1])), tmp_path / "m.onnx")
    nodes = list(all_nodes(onnx.load(tmp_path / "m.onnx").functions[0].node))
    (margins,) = [node.input[1] for node in nodes if node.op_type == "Pad"]
    assert "Constant" not in [node.op_type for node in nodes if margins in node.output]


def test_the_body_inlines_into_a_valid_portable_file(rng, tmp_path, monkeypatch):
    x, attributes = random_x(rng, np.float32, 2, 4, 5, 6), conv_attributes(4, KERNELS[1], POOLS[1], pad_value=1)
    arrays = random_arrays(rng, 7, 36, thresholds=True)
    for portable in (False, True):
        write_onnx(model_of(ops.BINARY_CONV, x, arrays, attributes), tmp_path / "m.onnx", portable=portable)
        onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
        y = first_output(session_on("body", onnx.load(tmp_path / "m.onnx"), monkeypatch), x)
        assert_array_equal(y, ops.BINARY_CONV.reference(x, *arrays, **attributes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(binarize=2), "binarize must be"),
        (dict(binarize=0), "x is INT8"),
        (dict(pad_value=2), "pad_value must be"),
        (dict(y_channels_last=-1), "y_channels_last must be"),
        (dict(x_channels_last=1), "x has shape"),
        (dict(group=0), "cannot form 0 groups"),
        (dict(group=2), "3 neurons cannot form 2 groups"),
        (dict(kernel_shape=(3, 3)), "weight has shape"),
        (dict(strides=(1, 0)), "sizes and steps"),
        (dict(strides=(1,)), "strides must be a list of 2"),
        (dict(pads=(0, 0, 0, -1)), "pads from 0"),
        (dict(strides=(1, 65_537)), "up to 65,536"),
        (dict(pads=(130,) * 4), "too large for the image"),
        (dict(pool_pads=(1, 0, 0, 0)), "less than the pool's size"),
        (dict(pool_shape=(6, 1)), "pool is larger"),
        (dict(extra=1), "attributes must be exactly"),
        (dict(scale=np.int8([1, 0, 1])), "must be -1 or 1"),
        (dict(scale=np.int8([1, 1])), "scale has shape"),
        (dict(offset=np.float32([0, np.nan, 0])), "NaN"),
    ],
)
def test_inconsistent_nodes_are_refused(changes, message):
    parts = dict(weight=np.zeros((3, 1), np.uint8), scale=np.int8([1, 1, 1]), offset=np.float32([0, 0, 0]))
    parts |= conv_attributes(4) | changes
    arrays = [parts.pop(role) for role in ("weight", "scale", "offset")]
    with pytest.raises(ModelError, match=message):
        model_of(ops.BINARY_CONV, np.ones((1, 4, 5, 6), np.int8), arrays, parts)
