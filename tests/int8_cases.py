"""Random one-node models of the int8 image ops, each with its inputs and the reference's result."""

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import BASE_IR_VERSION, BASE_OPSET, add_constant


def zero(rng):
    return int(rng.choice([0, 3, 128, 131, 255]))


def scales(rng, typical, *shape):
    """Half of the time a power of two, which makes many ties."""
    exponent = np.log2(typical) + rng.uniform(-1, 1, shape)
    return np.asarray(2.0 ** (np.rint(exponent) if rng.random() < 0.5 else exponent), np.float32)


def pixels(rng, *shape):
    """Often at the limits, where sums of two products overflow 16 bits."""
    return np.clip(rng.integers(-60, 400, shape), 0, 255).astype(np.uint8)


def window(rng):
    shape = rng.integers(1, 4, 2)
    pads = rng.integers(0, np.tile(shape, 2))
    return dict(kernel_shape=shape.tolist(), strides=rng.integers(1, 3, 2).tolist(), pads=pads.tolist())


def conv(rng):
    group, depth, width = [(1, 3, 8), (1, 16, 17), (16, 1, 1), (5, 1, 2), (2, 4, 3)][rng.integers(5)]
    attributes = window(rng) | dict(dilations=rng.integers(1, 3, 2).tolist(), group=group)
    attributes |= dict(relu=int(rng.integers(2)), x_zero=zero(rng), y_zero=zero(rng))
    most = rng.choice([2, 200])
    weight = np.clip(rng.integers(-most, most, (group * width, depth, *attributes["kernel_shape"])), -128, 127)
    bias = rng.integers(-99 * most, 99 * most, len(weight), np.int32)
    scale = scales(rng, 0.5 / most / np.sqrt(weight[0].size), len(weight))
    return ops.INT8_CONV, [pixels(rng, 2, group * depth, 7, 9)], [weight.astype(np.int8), bias, scale], attributes


def add(rng):
    most = rng.choice([3, 2**15])
    a_weight, b_weight = rng.integers(-most, most + 1, 2).tolist()
    attributes = dict(a_zero=zero(rng), b_zero=zero(rng), a_weight=a_weight, b_weight=b_weight, y_zero=zero(rng))
    attributes["relu"] = int(rng.integers(2))
    return ops.INT8_ADD, list(pixels(rng, 2, 2, 5, 7, 9)), [scales(rng, 1 / most)], attributes


def average_pool(rng):
    attributes, x = window(rng), pixels(rng, 2, 5, 7, 9)
    if rng.random() < 0.25:
        x = pixels(rng, 2, 3, *[(7, 7), (90, 91), (112, 112)][rng.integers(3)])
        attributes = dict(kernel_shape=list(x.shape[2:]), strides=[1, 1], pads=[0] * 4)
    scale = scales(rng, 1 / np.prod(attributes["kernel_shape"]))
    return ops.INT8_AVERAGE_POOL, [x], [scale], attributes | dict(x_zero=zero(rng), y_zero=zero(rng))


KINDS = (conv, add, average_pool)


def one_node_model(op, inputs, constants, attributes):
    values = [
        ir.val(name, ir.DataType.UINT8, ["batch", *x.shape[1:]]) for name, x in zip(op.inputs, inputs, strict=False)
    ]
    graph = ir.Graph(values, [], nodes=[], opset_imports={"": BASE_OPSET}, name="case")
    stored = [add_constant(graph, name, array) for name, array in zip(op.inputs[len(inputs) :], constants, strict=True)]
    node = op.node([*values, *stored], "layer", **attributes)
    graph.append(node)
    node.outputs[0].name = "y"
    graph.outputs.append(node.outputs[0])
    return ir.Model(graph, ir_version=BASE_IR_VERSION)


def case(kind, seed):
    op, inputs, constants, attributes = kind(np.random.default_rng(seed))
    feeds = dict(zip(op.inputs, inputs, strict=False))
    return one_node_model(op, inputs, constants, attributes), feeds, op.reference(*inputs, *constants, **attributes)
