"""Random networks of every kind of layer, spelled in standard ops as an exporter would."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import floats


class Nodes:
    """A graph that grows node by node. An operand is a tensor's name, or else a constant."""

    def __init__(self):
        self.nodes, self.constants = [], []

    def append(self, op, *inputs, **attributes):
        names = []
        for operand in inputs:
            if not isinstance(operand, str):
                self.constants.append(numpy_helper.from_array(np.asarray(operand), f"w{len(self.constants)}"))
            names.append(operand if isinstance(operand, str) else self.constants[-1].name)
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], **attributes))
        return name

    def between(self, inputs, outputs):
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.constants)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])


class Network(Nodes):
    """Each method takes the name of a tensor and gives that of the result. `shapes` leaves out the batch."""

    def __init__(self, seed):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.batch = self.pick("batch", "batch", "batch", 1, 3)
        self.inputs, self.outputs, self.shapes = [], [], {}
        rows = [self.branch() for _ in range(self.pick(1, 1, 1, 2))]
        if len(rows) > 1:
            rows = [self.flatten(x) for x in rows]
            rows = [self.add("Concat", *rows, axis=1, shape=(sum(self.shapes[x][0] for x in rows),))]
        x = rows[0]
        for _ in range(self.pick(1, 2, 3)):
            if self.chance(0.1) and x not in self.inputs:
                self.outputs.append(x)
            x = self.pick(self.mam, self.mam, self.dense, self.dense, self.binary_dense, self.residual)(x)
            x = self.activation(self.batch_norm(x) if self.chance(0.2) else x)
        self.ending(self.pick(self.dense, self.dense, self.mam, self.binary_dense)(x))

    def model(self):
        def declared(name):
            dtype = onnx.TensorProto.INT64 if name.startswith("ArgMax") else onnx.TensorProto.FLOAT
            return helper.make_tensor_value_info(name, dtype, [self.batch, *self.shapes[name]])

        return self.between(list(map(declared, self.inputs)), list(map(declared, self.outputs)))

    def samples(self, count):
        """Signed, rectified with exact zeros, or whole numbers, on which sums tie."""
        kind = self.pick(np.positive, lambda x: np.maximum(x, 0), lambda x: np.rint(3 * x))
        return {name: kind(floats(self.rng, count, *self.shapes[name])) for name in self.inputs}

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def add(self, op, *inputs, shape=None, **attributes):
        name = self.append(op, *inputs, **attributes)
        self.shapes[name] = self.shapes[inputs[0]] if shape is None else shape
        return name

    def branch(self):
        """A new input: rows, a sequence of rows, or a 1-D or 2-D image with its layers."""
        x, kind = f"x{len(self.inputs)}", self.pick("rows", "rows", "sequence", 1, 2, 2, 2)
        self.inputs.append(x)
        if isinstance(kind, str):
            self.shapes[x] = (*([self.pick(1, 2, 5)] if kind == "sequence" else []), self.width())
            return x
        self.shapes[x] = (self.pick(1, 2, 3, 8), *self.rng.integers(3, 12, kind).tolist())
        if self.chance(0.2):
            x = self.add("Mul", self.add("Sub", x, self.by_channel(x)), np.float32(0.7))
        for _ in range(self.pick(1, 2, 3)):
            x = self.pick(self.conv, self.conv, self.binary_conv, self.image_residual)(x)
            for step in self.rng.permutation([self.batch_norm, self.activation, self.pool]):
                x = step(x) if self.chance(0.5) else x
        if self.chance(0.3):
            x = self.add("GlobalAveragePool", x, shape=(self.shapes[x][0], *[1] * kind))
        return self.flatten(x)

    def width(self):
        return self.pick(1, 2, 3, 7, 16, 17, 31, 32, 33, 64, 65, 100, 130, 257)

    def by_channel(self, x):
        return floats(self.rng, self.shapes[x][0], *[1] * (len(self.shapes[x]) - 1))

    def flatten(self, x):
        return self.add("Flatten", x, shape=(math.prod(self.shapes[x]),))

    def weights(self, x, neurons=None):
        weight = floats(self.rng, neurons or self.width(), self.shapes[x][-1])
        density = self.pick(1, 1, 0.3, 0.05)
        if density < 1 and weight.size > 100:
            weight *= self.rng.random(weight.shape) < density * self.rng.exponential(size=(len(weight), 1))
        return weight

    def biased(self, y):
        return self.add("Add", y, floats(self.rng, self.shapes[y][-1]) / 2) if self.chance(0.8) else y

    def mam(self, x, neurons=None):
        weight = self.weights(x, neurons)
        products = self.add("Mul", self.add("Unsqueeze", x, [-2]), weight)
        shape = (*self.shapes[x][:-1], len(weight))
        extremes = (self.add(op, products, [-1], keepdims=0, shape=shape) for op in ("ReduceMax", "ReduceMin"))
        return self.biased(self.add("Add", *extremes))

    def product(self, x, weight):
        shape = (*self.shapes[x][:-1], len(weight))
        if len(shape) == 1 and self.chance(0.5):
            return self.add("Gemm", x, weight, floats(self.rng, len(weight)) / 2, transB=1, shape=shape)
        return self.biased(self.add("MatMul", x, weight.T, shape=shape))

    def dense(self, x, neurons=None):
        weight = self.weights(x, neurons)
        return self.product(x, weight / np.float32(math.sqrt(1 + np.count_nonzero(weight) / len(weight))))

    def residual(self, x):
        return self.add("Add", x, self.pick(self.dense, self.mam)(x, self.shapes[x][-1]))

    def signs(self, x):
        """Or, at times, the real values."""
        # Whether the Sigmoid of a large negative number is above 0 depends on the runtime.
        if self.chance(0.25) or self.saturates(x):
            return x
        positive = self.add(self.pick("Greater", "GreaterOrEqual"), x, np.float32(0))
        return self.add("Where", positive, np.float32(1), np.float32(-1))

    def saturates(self, x):
        node = next((node for node in self.nodes if node.output[0] == x), None)
        passes = node and node.op_type in ("MaxPool", "AveragePool", "GlobalAveragePool", "Flatten", "Concat")
        return x.startswith("Sigmoid") or (passes and any(map(self.saturates, node.input)))

    def binary_weights(self, neurons, *shape):
        scale = np.abs(floats(self.rng, neurons, *[1] * len(shape))) / math.sqrt(math.prod(shape))
        return np.sign(floats(self.rng, neurons, *shape)) * self.pick(scale, 1)

    def binary_dense(self, x):
        return self.product(self.signs(x), self.binary_weights(self.width(), self.shapes[x][-1]))

    def window(self, x, dilate=False):
        """Attributes, and the sizes of the result."""
        axes = []
        for size in self.shapes[x][1:]:
            kernel = min(self.pick(1, 2, 3, 3), size)
            dilation = self.pick(1, 1, 2) if dilate and size > 2 * kernel else 1
            stride, (before, after) = self.pick(1, 1, 2), self.rng.integers(kernel, size=2).tolist()
            result = (size + before + after - (kernel - 1) * dilation - 1) // stride + 1
            axes.append((kernel, stride, dilation, before, after, result))
        kernels, strides, dilations, befores, afters, sizes = zip(*axes, strict=True)
        attributes = dict(kernel_shape=kernels, strides=strides, pads=befores + afters)
        return attributes | (dict(dilations=dilations) if dilate else {}), sizes

    def conv(self, x, weights=None):
        channels, (window, sizes) = self.shapes[x][0], self.window(x, dilate=True)
        group = self.pick(1, 1, 1, channels, 2 - channels % 2)
        shape = (self.pick(1, 3, 4, 8, 17, 32) if group == 1 else group * self.pick(1, 2), channels // group)
        shape += window["kernel_shape"]
        weight = weights(*shape) if weights else floats(self.rng, *shape) / math.sqrt(math.prod(shape[1:]))
        bias = [floats(self.rng, shape[0]) / 2] if self.chance(0.7) else []
        return self.add("Conv", x, weight, *bias, group=group, **window, shape=(shape[0], *sizes))

    def binary_conv(self, x):
        return self.conv(self.signs(x), self.binary_weights)

    def image_residual(self, x):
        channels, *sizes = self.shapes[x]
        weight = floats(self.rng, channels, channels, *[3] * len(sizes)) / math.sqrt(channels * 3 ** len(sizes))
        return self.add("Add", x, self.add("Conv", x, weight, pads=[1, 1] * len(sizes)))

    def pool(self, x):
        window, sizes = self.window(x)
        if self.chance(0.4):
            window["count_include_pad"] = self.pick(0, 1)
        op = "AveragePool" if "count_include_pad" in window else "MaxPool"
        return self.add(op, x, **window, shape=(self.shapes[x][0], *sizes))

    def batch_norm(self, x):
        scale, bias, mean, deviation = floats(self.rng, 4, self.shapes[x][0])
        return self.add("BatchNormalization", x, scale, bias / 2, mean / 2, np.square(deviation) + 0.5)

    def activation(self, x):
        op = self.pick(None, None, "Relu", "Relu", "Relu", "Relu", "Clip", "LeakyRelu", "Tanh", "Sigmoid")
        limits = self.pick(np.float32([0, 6]), np.float32([-1, 1])) if op == "Clip" else []
        return self.add(op, x, *limits) if op else x

    def ending(self, x):
        if self.chance(0.4):
            x = self.add(self.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=-1)
        self.outputs.append(x)
        if self.chance(0.15):
            self.outputs.append(self.add("ArgMax", x, axis=-1, keepdims=0, shape=self.shapes[x][:-1]))
