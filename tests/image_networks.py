"""Small float networks with every kind of node that has an int8 form, as exporters spell them."""

import numpy as np
from support import floats, parse


def weights(rng, *shape):
    return floats(rng, *shape) * np.float32(np.sqrt(2 / np.prod(shape[1:])))


def batch_norm(rng, prefix, channels):
    """With scales of both signs."""
    scale = floats(rng, channels) / 8 + rng.choice(np.float32([-1, 1]), channels)
    arrays = scale, floats(rng, channels) / 4, floats(rng, channels) / 4, 0.5 + rng.random(channels, np.float32)
    return {f"{prefix}{role}": array for role, array in zip("sbmv", arrays, strict=True)}


def resnet(rng):
    graph = """g (float[n, 3, 12, 12] x) => (float[n, 5] y) {
        c1 = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
        r1 = Relu (c1)
        p1 = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r1)
        c2 = Conv <auto_pad = "SAME_UPPER"> (p1, w2, b2)
        sum = Add (c2, p1)
        r2 = Relu (sum)
        c3 = Conv <strides = [2, 2], auto_pad = "SAME_LOWER", group = 2> (r2, w3, b3)
        shortcut = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (r2)
        joined = Add (shortcut, c3)
        mean = GlobalAveragePool (joined)
        flat = Flatten (mean)
        y = Gemm <transB = 1> (flat, w4, b4)
    }"""
    shapes = [(8, 3, 3, 3), (8, 8, 3, 3), (8, 4, 3, 3), (5, 8)]
    constants = {f"w{at}": weights(rng, *shape) for at, shape in enumerate(shapes, 1)}
    return parse(graph, **constants, **{f"b{at}": floats(rng, shape[0]) / 4 for at, shape in enumerate(shapes, 1)})


def keras_mobilenet(rng):
    """Channels last, with a Pad, a bias and a BatchNorm on the far side of transposes."""
    graph = """g (float[n, 9, 9, 3] x) => (float[n, 5] y) {
        padded = Pad (x, pads)
        t1 = Transpose <perm = [0, 3, 1, 2]> (padded)
        c1 = Conv <strides = [2, 2]> (t1, w1)
        u1 = Transpose <perm = [0, 2, 3, 1]> (c1)
        scaled = Mul (gain, u1)
        moved = Add (scaled, offset)
        r1 = Clip (moved, low, high)
        wider = Pad (r1, pads)
        t2 = Transpose <perm = [0, 3, 1, 2]> (wider)
        c2 = Conv <group = 8, dilations = [2, 1]> (t2, w2)
        n2 = BatchNormalization (c2, ns, nb, nm, nv)
        r2 = Relu (n2)
        c3 = Conv (r2, w3)
        u3 = Transpose <perm = [0, 2, 3, 1]> (c3)
        mean = ReduceMean <keepdims = 0> (u3, axes)
        y = MatMul (mean, w4)
    }"""
    shapes = [(8, 3, 3, 3), (8, 1, 3, 3), (6, 8, 1, 1), (6, 5)]
    constants = {f"w{at}": weights(rng, *shape) for at, shape in enumerate(shapes, 1)}
    constants |= dict(pads=[0, 1, 0, 0, 0, 1, 2, 0], axes=[1, 2], low=np.float32(0), high=np.float32(2))
    return parse(graph, gain=floats(rng, 8), offset=floats(rng, 1, 1, 8) / 4, **constants, **batch_norm(rng, "n", 8))


def sound(rng):
    graph = """g (float[n, 4, 20] x) => (float[n, 6, 1] y) {
        c1 = Conv <pads = [2, 1], strides = [2]> (x, w1, b1)
        r1 = Relu (c1)
        p1 = AveragePool <kernel_shape = [3], pads = [1, 1], count_include_pad = 1> (r1)
        c2 = Conv <dilations = [2], group = 2> (p1, w2)
        p2 = MaxPool <kernel_shape = [2]> (c2)
        y = GlobalAveragePool (p2)
    }"""
    return parse(graph, w1=weights(rng, 8, 4, 5), b1=floats(rng, 8), w2=weights(rng, 6, 4, 3))


def inputs_for(rng, model, count):
    return floats(rng, count, *(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim[1:]))


def op_types(model):
    return [node.op_type for node in model.graph.node]
