"""A plan's steps as TFLite ops. A `Reshape` costs nothing until a step needs the shape."""

from __future__ import annotations

import math

import numpy as np

from mamdeploy.errors import ModelError
from mamdeploy.ops.tflite_schema import TYPES
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Step, Tensor
from mamdeploy.writers.tflite import binary, integers, layers, linear, windows
from mamdeploy.writers.tflite.graph import Graph, Scaling, Value
from mamdeploy.writers.tflite.integers import UINT8_OFFSET, held
from mamdeploy.writers.tflite.schema import NONE, RELU

_REDUCTIONS = {"sum": "SUM", "mean": "MEAN", "max": "REDUCE_MAX", "min": "REDUCE_MIN"}
_ARITHMETIC = {"add": "ADD", "sub": "SUB", "mul": "MUL", "div": "DIV"}
_EXTREMES = {"max": "MAXIMUM", "min": "MINIMUM"}
_ACTIVATIONS = {"tanh": "TANH", "sigmoid": "LOGISTIC", "round": "ROUND", "floor": "FLOOR", "abs": "ABS"}
_MOST_ELEMENTS = (1 << 31) - 1


def lower(plan: Plan) -> Graph:
    lowering = _Lowering(plan)
    for tensor in plan.inputs:
        lowering.add_input(tensor)
    for step in plan.steps:
        _check(step)
        lowering.values[step.y] = lowering.result(step)
    for tensor in plan.outputs:
        lowering.add_output(tensor)
    return lowering.graph


def _check(step: Step) -> None:
    if not all(0 < tensor.size <= _MOST_ELEMENTS for tensor in (*step.inputs, step.y)):
        raise _refusal(
            step, f"its tensors must hold between 1 and {_MOST_ELEMENTS:,} values; --shape gives other sizes"
        )
    layer = isinstance(step, steps.FullyConnected | steps.BinaryDense | steps.BinaryConvolution)
    if layer and (step.x.dtype == "int16" or step.y.dtype == "int32"):
        raise _refusal(step, "it has no layers of int16 inputs or int32 outputs; export to C")


def _refusal(step: Step, reason: str) -> ModelError:
    return ModelError(f"TFLite cannot express {step.name!r}: {reason}")


class _Lowering:
    def __init__(self, plan: Plan) -> None:
        self.graph = Graph()
        self.scalings = integers.choose_scalings(plan)
        # Each in whatever shape its producer gave it.
        self.values: dict[Tensor, Value] = {}

    def add_input(self, tensor: Tensor) -> None:
        scaling = self.scalings.get(tensor)
        value = Value(tensor.dtype, tensor.shape, _unsigned(scaling) if tensor.dtype == "uint8" else scaling)
        value.name = tensor.name
        self.graph.inputs.append(value)
        if scaling and tensor.dtype == "uint8":
            value = self.graph.emit("QUANTIZE", [value], Value("int8", tensor.shape, scaling))
        self.values[tensor] = value

    def add_output(self, tensor: Tensor) -> None:
        value = self.shaped(tensor)
        if tensor.dtype == "uint8":
            value = self.graph.emit("QUANTIZE", [value], Value("uint8", tensor.shape, _unsigned(value.scaling)))
        if value.data is not None or value in self.graph.inputs or value in self.graph.outputs:
            value = self.graph.copy(value, tensor.shape)
        value.name = tensor.name
        self.graph.outputs.append(value)

    def value(self, tensor: Tensor) -> Value:
        if tensor.data is None:
            return self.values[tensor]
        data = tensor.data.reshape(tensor.shape)
        if tensor.dtype == "uint8":
            return self.graph.constant(data.astype(np.int16) - UINT8_OFFSET, "int8", self.scalings[tensor])
        return self.graph.constant(data, tensor.dtype, self.scalings.get(tensor))

    def shaped(self, tensor: Tensor) -> Value:
        return self.graph.reshape(self.value(tensor), tensor.shape)

    def result(self, step: Step) -> Value:
        graph = self.graph
        match step:
            case steps.Reshape() | steps.Recenter():
                return self.value(step.x)
            case (
                steps.Clip() | steps.Activation() | steps.Quantize() | steps.Dequantize() | steps.Sign() | steps.Cast()
            ):
                return self.each_value(step, graph.low_rank(self.value(step.x)))
            case steps.FullyConnected():
                return layers.fully_connected(graph, self.value(step.x), step.layer, self.scalings.get(step.y))
            case steps.QuantizedAdd():
                x = graph.low_rank(self.value(step.x))
                return _add(graph, x, graph.reshape(self.value(step.other), x.shape), step, self.scalings.get(step.y))
        return self.in_shape(step, self.shaped(step.x))

    def each_value(self, step: Step, x: Value) -> Value:
        graph = self.graph
        match step:
            case steps.Clip():
                return _clip(graph, x, step)
            case steps.Activation(kind="leaky_relu"):
                return graph.apply("LEAKY_RELU", x, alpha=step.alpha)
            case steps.Activation(kind="sign"):
                one, minus_one, zero = (graph.constant([number]) for number in (1, -1, 0))
                return graph.choose("GREATER", x, 0, one, graph.choose("GREATER_EQUAL", x, 0, zero, minus_one))
            case steps.Activation():
                return graph.apply(_ACTIVATIONS[step.kind], x)
            case steps.Quantize():
                return integers.quantize(graph, x, step.step, held(step.y, step.zero), self.scalings[step.y])
            case steps.Dequantize() if x.scaling == Scaling((float(np.float32(step.step)),), held(step.x, step.zero)):
                return integers.dequantize(graph, x)
            case steps.Dequantize():
                return graph.combine("MUL", integers.to_floats(graph, x, held(step.x, step.zero)), step.step)
            case steps.Cast() if step.y.dtype == "int8":
                scaling = self.scalings[step.y]
                return (
                    x
                    if scaling == x.scaling
                    else integers.from_floats(graph, integers.dequantize(graph, x), 0, scaling)
                )
            case steps.Cast() if step.y.dtype == "int32":
                return graph.cast(x, "int32")
        x = integers.to_floats(graph, x, held(step.x, 0)) if x.dtype == "int8" else graph.cast(x, "float32")
        return binary.sign(graph, x, step.threshold) if isinstance(step, steps.Sign) else x

    def in_shape(self, step: Step, x: Value) -> Value:
        graph, y = self.graph, self.scalings.get(step.y)
        match step:
            case steps.Convolution() if step.quantization:
                return linear.quantized_sums(
                    graph, x, step.weight, step.bias, step.window, step.quantization, step.relu, y
                )
            case steps.Convolution():
                return linear.weighted_sums(graph, x, step.weight, step.bias, step.window, RELU if step.relu else NONE)
            case steps.BinaryDense() | steps.BinaryConvolution():
                return binary.binary_layer(graph, x, step)
            case steps.MaxPool():
                return windows.max_pool(graph, x, step.window)
            case steps.AveragePool():
                return linear.average_pool(graph, x, step, y)
            case steps.Lookup():
                return integers.look_up(graph, x, step, self.scalings[step.y])
            case steps.Reduce():
                return graph.reduce(_REDUCTIONS[step.kind], x, 1)
            case steps.Elementwise() if step.kind in _ARITHMETIC:
                return graph.combine(_ARITHMETIC[step.kind], x, self.shaped(step.other), RELU if step.relu else NONE)
            case steps.Elementwise():
                extreme = graph.combine(_EXTREMES[step.kind], x, self.shaped(step.other))
                return graph.apply("RELU", extreme) if step.relu else extreme
            case steps.Softmax():
                return graph.apply("LOG_SOFTMAX", x) if step.log else graph.apply("SOFTMAX", x, beta=1.0)
            case steps.ArgMax():
                # TFLite Micro has no op that gives int64.
                indices, axis = Value("int32", step.y.shape), graph.constant([1], "int32")
                return graph.emit("ARG_MAX", [x, axis], indices, output_type=TYPES.index("int32"))
            case steps.Transpose():
                return graph.transpose(x, step.order)
            case steps.Slice():
                return graph.slice(x, 1, step.start, step.y.shape[1], step.stride)
            case steps.Concatenate():
                parts = [x, self.shaped(step.other)]
                return graph.join(
                    [graph.cast(part, step.y.dtype) for part in parts] if step.y.dtype == "int64" else parts, 1
                )
        raise _refusal(step, f"it has no op for a {type(step).__name__} step; export to C")


def _unsigned(scaling: Scaling | None) -> Scaling | None:
    return scaling and scaling._replace(zero=scaling.zero + UINT8_OFFSET)


def _clip(graph: Graph, x: Value, step: steps.Clip) -> Value:
    low, high, least, most = step.low, step.high, -math.inf, math.inf
    if x.dtype == "int8":
        least, most = np.iinfo(np.int8).min, np.iinfo(np.int8).max
        low, high = (held(step.x, bound) for bound in np.clip([low, high], 0, 255))
    if low > least:
        x = graph.apply("RELU", x) if low == 0 and x.dtype == "float32" else graph.combine("MAXIMUM", x, low)
    return graph.combine("MINIMUM", x, high) if high < most else x


def _add(graph: Graph, x: Value, other: Value, step: steps.QuantizedAdd, y: Scaling | None) -> Value:
    quantization = step.quantization
    terms = list(zip((x, other), (quantization.x_zero, step.other_zero), integers.add_ratios(step), strict=True))
    # A tensor that several sums read has one scale, which their whole-number weights only come near.
    if y and integers.has_zero(y, quantization.y_zero) and all(_suits_add(*term, y) for term in terms):
        graph.exact = False
        return graph.emit("ADD", [x, other], Value("int8", x.shape, y), activation=RELU if step.relu else NONE)
    first, second = (
        graph.combine("MUL", integers.to_floats(graph, value, zero - UINT8_OFFSET), weight)
        for (value, zero, _), weight in zip(terms, step.weights, strict=True)
    )
    reach = np.array([255 * sum(map(abs, step.weights))])
    sums = graph.combine("ADD", first, second)
    return integers.requantize(graph, sums, reach, np.zeros(1, np.int32), quantization, step.relu, y)


def _suits_add(x: Value, zero: int, ratio: float, y: Scaling) -> bool:
    least, most = integers.ADD_RATIOS
    error = 255 * abs(integers.scaling_of(x).scale / y.scale - ratio)
    return integers.has_zero(x.scaling, zero) and least <= ratio <= most and error < 1 / 4
