"""A tail as functions of `[rows, channels]` arrays, run by onnxruntime as the model is, with their gradients."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from mamdeploy.compress.calibration import Probe
from mamdeploy.compress.tail import Bridge, Tail
from mamdeploy.data import Samples
from mamdeploy.graph import Array, add_constant, constant, dims
from mamdeploy.runtime.compare import Classes

# Of a central difference, relative to the value: about the cube root of float32's precision.
_STEP = np.float32(4e-3)
_MOST_ELEMENTS = 1 << 28


class RowFunction:
    """What `model` computes from its value `x`, of `width` channels, to its value `y`."""

    def __init__(self, model: ir.Model, x: ir.Value, y: ir.Value, width: int, probe: Probe) -> None:
        copies = {x: ir.val("x", ir.DataType.FLOAT, ["rows", width])}
        graph = ir.Graph([copies[x]], [], nodes=[], opset_imports=dict(model.opset_imports), name="rows")

        def copy(value: ir.Value) -> ir.Value:
            if value in copies:
                return copies[value]
            if (array := constant(value)) is not None:
                # A constant of a higher rank would pass it on to the rows.
                array = array.reshape(-1) if array.ndim > 2 else array
                copies[value] = add_constant(graph, "constant", array)
                return copies[value]
            node = value.producer()
            assert node is not None
            inputs = [None if operand is None else copy(operand) for operand in node.inputs]
            copies[value] = ir.val(f"value{len(copies)}", ir.DataType.FLOAT)
            attributes = [a for a in node.attributes.values() if a.name != "axis"]
            graph.append(ir.Node(node.domain, node.op_type, inputs, attributes, outputs=[copies[value]]))
            return copies[value]

        graph.outputs.append(copy(y))
        self._runner = probe.load(ir.Model(graph, ir_version=model.ir_version))

    def __call__(self, x: Array) -> Array:
        return next(iter(self._runner.call({"x": np.ascontiguousarray(x)}).values()))


class BridgeFunction(RowFunction):
    def __init__(self, model: ir.Model, bridge: Bridge, width: int, probe: Probe) -> None:
        super().__init__(model, bridge.x, bridge.y, width, probe)
        self._norm = bridge.y.producer() if bridge.kind == "layer norm" else None

    def backward(self, x: Array, gradient: Array) -> Array:
        """The gradient at the input `x`, from that at the output."""
        if self._norm is None:
            # Each channel depends on itself alone, so two runs give all the slopes, whatever the nodes are.
            step = _STEP * (np.abs(x) + np.float32(0.1) * x.std(axis=0)) + np.float32(1e-30)
            return np.asarray(gradient * np.nan_to_num((self(x + step) - self(x - step)) / (2 * step)))
        spread = np.sqrt(x.var(axis=1, keepdims=True) + self._norm.attributes.get_float("epsilon", 1e-5))
        normal = (x - x.mean(axis=1, keepdims=True)) / spread
        inner = gradient * np.reshape(np.asarray(constant(self._norm.inputs[1])), -1)
        inner = inner - inner.mean(axis=1, keepdims=True)
        return np.asarray((inner - normal * (inner * normal).mean(axis=1, keepdims=True)) / spread)


class TailFunction:
    """For each link, its layer with any ReLU, and its bridges."""

    def __init__(self, model: ir.Model, tail: Tail, probe: Probe) -> None:
        self.tail = tail
        self.layers = [RowFunction(model, x.placed.x, x.placed.y, x.placed.layer.inputs, probe) for x in tail.links]
        self.bridges = [
            [BridgeFunction(model, bridge, link.placed.layer.neurons, probe) for bridge in link.bridges]
            for link in tail.links
        ]

    def trace(self, x: Array) -> Iterator[list[Array]]:
        """For each link: its input, its layer's output, and each bridge's."""
        for layer, bridges in zip(self.layers, self.bridges, strict=True):
            values = [x]
            for function in (layer, *bridges):
                values.append(x := function(x))
            yield values

    def __call__(self, x: Array) -> Array:
        return list(self.trace(x))[-1][-1]


def trunk_rows(model: ir.Model, tail: Tail, probe: Probe, samples: Samples) -> Array:
    """What the tail gets for the samples, in order, as far as 1 GiB holds them."""
    parts, room = [], _MOST_ELEMENTS
    for (rows,) in probe.stream(probe.inputs(model, [tail.links[0].index]), samples, "Running the trunk"):
        parts.append(rows)
        if (room := room - rows.size) <= 0:
            probe.report("Running the trunk", 1, 1)
            break
    return np.concatenate(parts)


def row_classes(model: ir.Model, tail: Tail, samples: Samples, rows: int) -> Array | None:
    """The class of each of `trunk_rows`, if the tail decides classes and the samples have class labels."""
    for reading in Classes.find(model, samples).readings:
        labels = reading.of(samples) if reading.output in tail.reaches else None
        if labels is not None and labels.min() >= 0 and labels.max() < max(tail.width, 2):
            # A model with a fixed batch drops the last few samples, or repeats them all.
            return np.resize(labels, rows)
    return None


def row_targets(tail: Tail, samples: Samples, rows: int) -> Array | None:
    """The same for labels that hold a value for each of the tail's outputs."""
    if tail.output is None or samples.labels is None or samples.labels[0].size % tail.width:
        return None
    sizes = (dims(tail.output) or (None,) * 2)[int(samples.batched) :]
    fixed = [size for size in sizes if isinstance(size, int)]
    if len(fixed) == len(sizes) and math.prod(fixed) != samples.labels[0].size:
        return None
    return np.resize(samples.labels, (rows, tail.width))
