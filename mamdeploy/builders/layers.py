"""A chain of layers, from arrays to an ONNX model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.errors import ModelError
from mamdeploy.graph import BASE_IR_VERSION, BASE_OPSET, Array, Dim, add_constant, dims, format_shape, tidy


class GraphBuilder:
    """Each method appends a layer to the last one and returns the builder.

    >>> model = GraphBuilder(784).mam(w1, b1).relu().dense(w2, b2).build()

    Weights are `[neurons, inputs]`, as in `torch.nn.Linear`, and act on the last axis.
    """

    def __init__(self, shape: int | Sequence[int | str], input_name: str = "input") -> None:
        """`shape` is the input's whole shape, with names for dynamic axes; `n` is short for `("batch", n)`."""
        axes: Sequence[Dim] = ["batch", int(shape)] if isinstance(shape, int | np.integer) else list(shape)
        self._last = ir.val(input_name, ir.DataType.FLOAT, axes)
        self._graph = ir.Graph([self._last], [], nodes=[], opset_imports={"": BASE_OPSET}, name="network")
        self._counts: Counter[str] = Counter()

    def mam(
        self,
        weight: npt.ArrayLike,
        bias: npt.ArrayLike | None = None,
        *,
        max_start: npt.ArrayLike | None = None,
        min_start: npt.ArrayLike | None = None,
        name: str | None = None,
    ) -> GraphBuilder:
        """`max(w·x) + min(w·x) + bias`; each neuron's starting values compete with its products."""
        name = name or self._name("mam")
        matrix = self._matrix(name, weight)
        vectors = [
            None if values is None else _vector(name, role, values, len(matrix))
            for role, values in (("bias", bias), ("max_start", max_start), ("min_start", min_start))
        ]
        return self._append(ops.mam_node(self._graph, name, self._last, matrix, *vectors))

    def dense(
        self, weight: npt.ArrayLike, bias: npt.ArrayLike | None = None, *, name: str | None = None
    ) -> GraphBuilder:
        """An ordinary layer, `sum(w·x) + bias`."""
        name = name or self._name("dense")
        matrix = self._matrix(name, weight)
        vector = None if bias is None else _vector(name, "bias", bias, len(matrix))
        shape = (*self._shape[:-1], len(matrix))
        biases = [] if vector is None else [add_constant(self._graph, f"{name}.bias", vector)]
        if len(shape) == 2:
            weights = add_constant(self._graph, f"{name}.weight", matrix)
            return self._standard("Gemm", [weights, *biases], {"transB": 1}, shape, name)
        self._standard("MatMul", [add_constant(self._graph, f"{name}.weight", matrix.T)], {}, shape, name)
        return self._standard("Add", biases) if biases else self

    def sign(self, *, zero: int) -> GraphBuilder:
        """±1, and `zero` (-1 or 1) for an input of 0: Larq and Brevitas use 1, `x > 0` uses -1."""
        return self._append(ops.SIGN.node([self._last], self._name("sign"), zero=zero))

    def relu(self) -> GraphBuilder:
        return self._standard("Relu")

    def leaky_relu(self, alpha: float = 0.01) -> GraphBuilder:
        return self._standard("LeakyRelu", attributes={"alpha": float(alpha)})

    def clip(self, low: float, high: float) -> GraphBuilder:
        return self._standard("Clip", [add_constant(self._graph, "limit", np.float32(x)) for x in (low, high)])

    def sigmoid(self) -> GraphBuilder:
        return self._standard("Sigmoid")

    def tanh(self) -> GraphBuilder:
        return self._standard("Tanh")

    def gelu(self) -> GraphBuilder:
        self._graph.opset_imports[""] = 20
        return self._standard("Gelu")

    def softmax(self) -> GraphBuilder:
        return self._standard("Softmax", attributes={"axis": -1})

    def flatten(self) -> GraphBuilder:
        """Join all axes but the first."""
        sizes = [size for size in self._shape[1:] if isinstance(size, int)]
        width = math.prod(sizes) if len(sizes) == len(self._shape) - 1 else None
        return self._standard("Flatten", attributes={"axis": 1}, shape=(self._shape[0], width))

    def build(self, output_name: str = "output") -> onnx.ModelProto:
        """The model so far. It runs in any onnxruntime, and on our kernels in `mamdeploy.session`."""
        if len(self._graph) == 0:
            raise ModelError("the model has no layers")
        if output_name == self._graph.inputs[0].name:
            raise ModelError(f"the input and the output cannot both be named {output_name!r}")
        graph = self._graph.clone()
        graph.outputs.append(graph[-1].outputs[0])
        graph.outputs[0].name = output_name
        ir_version = BASE_IR_VERSION if graph.opset_imports[""] == BASE_OPSET else 9
        model = ir.Model(graph, ir_version=ir_version, producer_name="mamdeploy")
        ops.fuse_relus(model)
        tidy(model)
        ops.attach_bodies(model)
        return ir.serde.serialize_model(model)

    @property
    def _shape(self) -> tuple[Dim, ...]:
        return dims(self._last) or ()

    def _name(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}{self._counts[kind]}"

    def _matrix(self, layer: str, weight: npt.ArrayLike) -> Array:
        matrix, width = np.array(weight, np.float32), self._shape[-1] if self._shape else 0
        if matrix.ndim != 2 or matrix.size == 0 or (isinstance(width, int) and matrix.shape[1] != width):
            raise ModelError(
                f"layer {layer!r} needs weights of shape [neurons, {width}], not {format_shape(matrix.shape)}"
            )
        if not np.isfinite(matrix).all():
            raise ModelError(f"the weights of layer {layer!r} hold NaN or infinity")
        return matrix

    def _standard(
        self,
        op_type: str,
        constants: Sequence[ir.Value] = (),
        attributes: Mapping[str, Any] | None = None,
        shape: Sequence[Dim] | None = None,
        name: str | None = None,
    ) -> GraphBuilder:
        node = ir.node(op_type, [self._last, *constants], attributes, name=name or self._name(op_type.lower()))
        node.outputs[0].dtype, node.outputs[0].shape = ir.DataType.FLOAT, ir.Shape(shape or self._shape)
        return self._append(node)

    def _append(self, node: ir.Node) -> GraphBuilder:
        self._last = node.outputs[0]
        self._last.name = f"{node.name}.output"
        self._graph.append(node)
        return self


def _vector(layer: str, role: str, values: npt.ArrayLike, neurons: int) -> Array:
    vector = np.array(values, np.float32)
    if vector.shape not in ((), (neurons,)):
        raise ModelError(f"layer {layer!r} needs a {role} of shape [{neurons}], not {format_shape(vector.shape)}")
    return np.broadcast_to(vector, neurons).copy()
