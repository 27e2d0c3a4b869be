"""Small models that between them hold every op of ours and take every branch of its body."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import int8_cases
import numpy as np
import onnx_ir as ir
from numpy.testing import assert_allclose, assert_array_equal
from support import floats, model_of, parse, random_inputs, random_layer

from mamdeploy import GraphBuilder, export, ops
from mamdeploy.files import temporary_path
from mamdeploy.graph import BASE_IR_VERSION, BASE_OPSET, add_constant
from mamdeploy.ops.binary import row_length
from mamdeploy.ops.windows import Window
from mamdeploy.recognize import load_model


@dataclass(frozen=True)
class Case:
    model: ir.Model
    # The inputs of each call, by name.
    calls: list[dict[str, np.ndarray]]
    # False for a float Gemm, which may sum in any order, and a dynamic one, whose last steps may be fused.
    exact: bool = True

    def check(self, actual, expected):
        assert len(actual) == len(expected) == len(self.calls)
        for result, wanted in zip(actual, expected, strict=True):
            if self.exact:
                assert_array_equal(result, wanted, strict=True)
            else:
                assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
                assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)


def _batches(feeds):
    return [feeds, {name: x[:1] for name, x in feeds.items()}]


def _fully_connected(kind, int8, form, rng):
    """`gathered` is large enough that its body gathers, and `looped` gets enough samples to run in chunks."""
    neurons, inputs, density = {"gathered": (130, 8000, 0.001), "looped": (70, 300, 0.5)}.get(form, (17, 70, 0.3))
    layer = random_layer(rng, kind, neurons, inputs, density, int8)
    if int8:
        y_zero = {"dense": 131, "sparse": None, "expanded": 0, "gathered": 131, "looped": None}[form]
        layer = replace(layer, quantization=replace(layer.quantization, y_zero=y_zero))
    leading = {"sparse": (2, 3), "gathered": (2, 70), "looped": (5, 7)}.get(form, (5,))
    storage = {"gathered": "sparse", "looped": "dense"}.get(form, form)
    proto = model_of(layer, storage, ["batch", "time"][: len(leading)])
    x = random_inputs(rng, layer, *leading)
    if not int8:
        x.reshape(-1, inputs)[[1, 2], 3] = np.nan, np.inf
    calls = [{"input": x}, {"input": x[(slice(1),) * len(leading)]}]
    return Case(ir.from_proto(proto), calls, exact=int8 or kind == "mam")


def _one_node(op, x, arrays, attributes):
    value = ir.val("x", ir.DataType.from_numpy(x.dtype), ["batch", *x.shape[1:]])
    graph = ir.Graph([value], [], nodes=[], opset_imports={"": BASE_OPSET}, name="case")
    constants = [add_constant(graph, role, array) for role, array in zip(op.inputs[1:], arrays, strict=True)]
    graph.append(op.node([value, *constants], "layer", **attributes))
    graph.outputs.append(graph[0].outputs[0])
    graph.outputs[0].name = "y"
    return Case(ir.Model(graph, ir_version=BASE_IR_VERSION), _batches({"x": x}))


def _dynamic_gemm(rng):
    weight = random_layer(rng, "gemm", 17, 70, 0.3, int8=True).sparse()
    indices = weight.columns.astype(np.uint8), weight.row_lengths.astype(np.uint8)
    arrays = [weight.values, *indices, rng.integers(-9, 9, 17, np.int8), floats(rng, 17) / 99, floats(rng, 17)]
    return replace(_one_node(ops.OPS["DynamicSparseGemm"], floats(rng, 2, 3, 70), arrays, dict(inputs=70)), exact=False)


def _sign(zero, rng):
    x = np.float32([0, -0.0, 1e-45, -1e-45, np.inf, -np.inf, np.nan, *floats(rng, 5)])
    return _one_node(ops.SIGN, x.reshape(2, 2, 3), [], dict(zero=zero))


def _binary(op, shape, dtype, thresholds, attributes, rng):
    """Real inputs are multiples of 1/4, so that their sums are exact in any order."""
    x = rng.choice(np.int8([-1, 1]), shape) if dtype == np.int8 else np.round(floats(rng, *shape) * 4) / 4
    if dtype == np.float32 and attributes["binarize"]:
        x.flat[::7] = np.nan
    weight = rng.integers(0, 256, (10, -(-row_length(attributes) // 8)), np.uint8)
    scale = rng.choice(np.int8([-1, 1]), 10) if thresholds else floats(rng, 10)
    offset = np.float32([np.inf, -np.inf, *rng.integers(-6, 6, 8)]) if thresholds else floats(rng, 10)
    return _one_node(op, x, [weight, scale, offset], attributes)


def _binary_gemm(shape, dtype, binarize, thresholds, rng):
    return _binary(ops.BINARY_GEMM, shape, dtype, thresholds, dict(inputs=shape[-1], binarize=binarize), rng)


def _binary_conv(dtype, binarize, thresholds, pad_value, group, pool, rng):
    last = dtype == np.int8
    attributes = dict(binarize=binarize, channels=34, group=group, pad_value=pad_value)
    attributes |= dict(x_channels_last=int(last), y_channels_last=int(thresholds))
    attributes |= Window((3, 2), (1, 2), (2, 0, 1, 1), (2, 1)).conv_attributes() | pool.pool_attributes()
    return _binary(ops.BINARY_CONV, (3, 7, 9, 34) if last else (3, 34, 7, 9), dtype, thresholds, attributes, rng)


def _binary_pool(rng):
    x = rng.choice(np.int8([-1, -1, -1, 1]), (3, 5, 6, 9))
    return _one_node(ops.BINARY_MAX_POOL, x, [], _PADDED_POOL.pool_attributes())


def _int8_image_op(kind, rng):
    model, feeds, _ = int8_cases.case(kind, rng.integers(1 << 30))
    return Case(model, _batches(feeds))


def _binary_network(real, rng):
    """Signs pass from node to node as int8. Real inputs have more digits than bfloat16, but still sum exactly."""
    builder = GraphBuilder(["batch", 3, 9, 9])
    if not real:
        builder.sign(zero=1)
    builder.binary_conv(np.sign(floats(rng, 8, 3, 3, 3))).sign(zero=1).max_pool(2).max_pool(2).flatten()
    builder.binary_dense(np.sign(floats(rng, 40, 8))).sign(zero=-1).binary_dense(np.sign(floats(rng, 5, 40)))
    return Case(ir.from_proto(builder.build()), _batches({"input": np.round(floats(rng, 4, 3, 9, 9) * 4096) / 4096}))


def _wide_binary_network(convolves, rng):
    """Its sums are odd and in the thousands, which bfloat16 cannot hold, and their signs hang on the last digit."""
    shape = (257, 3, 3) if convolves else (2313,)
    builder = GraphBuilder(["batch", *shape]).sign(zero=1)
    weight, x = (np.where(rng.random((count, *shape)) < 0.99, 1, -1).astype(np.float32) for count in (32, 6))
    bias = np.full(32, 0.5 - np.median(np.tensordot(x, weight, [range(1, x.ndim)] * 2)), np.float32)
    if convolves:
        builder.binary_conv(weight, bias=bias).sign(zero=1).flatten()
    else:
        builder.binary_dense(weight, bias=bias).sign(zero=1)
    builder.binary_dense(np.sign(floats(rng, 5, 32)))
    return Case(ir.from_proto(builder.build()), _batches({"input": x}))


def _exported(build, shape, rng, **options):
    """A whole network, as `export` leaves it: runtimes treat a layer differently once others follow it."""
    x = floats(rng, 40, *shape)
    with temporary_path() as path:
        export(build(rng), path, data=x, **options)
        model = load_model(path)
    return Case(model, _batches({model.graph.inputs[0].name: x[:6]}))


def _mam_network(rng):
    builder = GraphBuilder(50)
    for neurons, inputs in ((40, 50), (30, 40), (5, 30)):
        builder.mam(floats(rng, neurons, inputs), floats(rng, neurons)).relu()
    return builder.build()


def _mixed_network(rng):
    builder = GraphBuilder(50).dense(floats(rng, 40, 50)).relu().mam(floats(rng, 30, 40), floats(rng, 30)).relu()
    return builder.dense(floats(rng, 20, 30), floats(rng, 20)).relu().dense(floats(rng, 5, 20)).build()


def _residual_network(rng):
    graph = """net (float[batch,3,8,8] x) => (float[batch,4] y) {
        first = Conv <pads = [1, 1, 1, 1]> (x, w1)
        active = Relu (first)
        second = Conv <pads = [1, 1, 1, 1]> (active, w2)
        sum = Add (second, active)
        pooled = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (sum)
        flat = Flatten (pooled)
        y = Gemm <transB = 1> (flat, w3)
    }"""
    return parse(graph, w1=floats(rng, 8, 3, 3, 3), w2=floats(rng, 8, 8, 3, 3) / 8, w3=floats(rng, 4, 32))


_PADDED_POOL = Window((3, 2), (2, 1), (1, 0, 2, 1))
_FORMS = ("dense", "sparse", "expanded", "gathered", "looped")

CASES = {
    **{
        f"{'int8' if int8 else 'float'}-{kind}-{form}": partial(_fully_connected, kind, int8, form)
        for int8, kind, form in itertools.product((False, True), ("mam", "gemm"), _FORMS)
        if (kind, form) != ("gemm", "looped") and (int8 or (kind, form) != ("gemm", "dense"))
    },
    **{
        f"int8-{kind.__name__}-{number}": partial(_int8_image_op, kind)
        for kind, number in itertools.product(int8_cases.KINDS, range(3))
    },
    "dynamic-gemm": _dynamic_gemm,
    "sign-zero-up": partial(_sign, 1),
    "sign-zero-down": partial(_sign, -1),
    "binary-gemm-to-signs": partial(_binary_gemm, (5, 1100), np.float32, 1, True),
    "binary-gemm-to-floats": partial(_binary_gemm, (2, 3, 65), np.int8, -1, False),
    "binary-gemm-of-reals": partial(_binary_gemm, (5, 31), np.float32, 0, True),
    "binary-conv-of-reals": partial(_binary_conv, np.float32, 0, True, 0, 1, Window((2, 2), (2, 2))),
    "binary-conv-to-signs": partial(_binary_conv, np.int8, 1, True, -1, 2, _PADDED_POOL),
    "binary-conv-to-floats": partial(_binary_conv, np.float32, -1, False, 1, 1, Window()),
    "binary-pool": _binary_pool,
    "binary-network": partial(_binary_network, False),
    "binary-real-network": partial(_binary_network, True),
    "binary-wide-dense": partial(_wide_binary_network, False),
    "binary-wide-conv": partial(_wide_binary_network, True),
    "mam-network": partial(_exported, _mam_network, [50], keep="30%"),
    "int8-network": partial(_exported, _mixed_network, [50], keep="30%", quantize="int8"),
    "int8-cnn": partial(_exported, _residual_network, [3, 8, 8], quantize="int8"),
}
