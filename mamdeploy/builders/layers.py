"""A chain of layers, from arrays to an ONNX model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.builders.binary import BinaryStage
from mamdeploy.builders.wiring import finished
from mamdeploy.errors import ModelError
from mamdeploy.graph import BASE_OPSET, Array, Dim, add_constant, dims, format_shape
from mamdeploy.ops.binary_layer import CHANNELS_FIRST, BinaryLayer, split_signs
from mamdeploy.ops.windows import Window


class GraphBuilder:
    """Each method appends a layer to the last one and returns the builder.

    >>> model = GraphBuilder(784).mam(w1, b1).relu().dense(w2, b2).build()

    Weights are `[neurons, inputs]`, as in `torch.nn.Linear`, and act on the last axis. Images are
    `[batch, channels, height, width]`.
    """

    def __init__(self, shape: int | Sequence[int | str], input_name: str = "input") -> None:
        """`shape` is the input's whole shape, with names for dynamic axes; `n` is short for `("batch", n)`."""
        axes: Sequence[Dim] = ["batch", int(shape)] if isinstance(shape, int | np.integer) else list(shape)
        self._last = ir.val(input_name, ir.DataType.FLOAT, axes)
        self._graph = ir.Graph([self._last], [], nodes=[], opset_imports={"": BASE_OPSET}, name="network")
        self._counts: Counter[str] = Counter()
        # What the last nodes compute, if they are a binary layer that later calls can still change.
        self._stage: BinaryStage | None = None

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

    def binary_dense(
        self,
        weight: npt.ArrayLike,
        bias: npt.ArrayLike = 0,
        *,
        scale: npt.ArrayLike = 1,
        name: str | None = None,
    ) -> GraphBuilder:
        """`scale·sum(w·x) + bias` with weights of ±1, or ±α a neuron, stored a bit each.

        A `sign` before it makes it XNOR and popcount; without one its inputs stay real. A `sign` after it is fused.
        """
        name = name or self._name("binary_dense")
        return self._binary(name, self._matrix(name, weight), scale, bias)

    def binary_conv(
        self,
        weight: npt.ArrayLike,
        bias: npt.ArrayLike = 0,
        *,
        scale: npt.ArrayLike = 1,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        pad_value: int = 0,
        name: str | None = None,
    ) -> GraphBuilder:
        """`binary_dense` for images, with the weights and arguments of `torch.nn.Conv2d`; `pad_value` may be ±1."""
        name, filters = name or self._name("binary_conv"), np.array(weight, np.float32)
        channels = self._image_shape(name)[1]
        if (
            filters.ndim != 4
            or filters.size == 0
            or (isinstance(channels, int) and filters.shape[1] * groups != channels)
        ):
            raise ModelError(
                f"layer {name!r} needs weights of shape [neurons, {channels} / groups, height, width], "
                f"not {format_shape(filters.shape)}"
            )
        kernel = _window(name, filters.shape[2:], stride, padding, dilation)
        return self._binary(name, filters, scale, bias, kernel=kernel, group=groups, pad_value=pad_value)

    def max_pool(
        self, size: int | Sequence[int], *, stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = 0
    ) -> GraphBuilder:
        """As `torch.nn.MaxPool2d`. After a `binary_conv`, or after its `sign`, it is fused."""
        name = self._name("max_pool")
        batch, channels, *sizes = self._image_shape(name)
        pool = _window(name, size, size if stride is None else stride, padding, 1)
        if fault := pool.fault(pool=True) or pool.misfit(sizes, pool=True):
            raise ModelError(f"layer {name!r} is invalid: {fault}")
        if stage := self._stage and self._stage.with_pool(pool):
            return self._end_with(stage)
        pooled = [pool.output_size(axis, length) for axis, length in enumerate(sizes)]
        attributes = {"kernel_shape": pool.shape, "strides": pool.strides, "pads": pool.pads}
        return self._standard("MaxPool", attributes=attributes, shape=(batch, channels, *pooled), name=name)

    def sign(self, *, zero: int) -> GraphBuilder:
        """±1, and `zero` (-1 or 1) for an input of 0: Larq and Brevitas use 1, `x > 0` uses -1."""
        if stage := self._stage and self._stage.with_sign(zero):
            return self._end_with(stage)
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
        if width and self._stage and (stage := self._stage.with_flatten()):
            return self._end_with(stage)
        return self._standard("Flatten", attributes={"axis": 1}, shape=(self._shape[0], width))

    def build(self, output_name: str = "output") -> onnx.ModelProto:
        """The model so far. It runs in any onnxruntime, and on our kernels in `mamdeploy.session`."""
        if len(self._graph) == 0:
            raise ModelError("the model has no layers")
        if output_name == self._graph.inputs[0].name:
            raise ModelError(f"the input and the output cannot both be named {output_name!r}")
        return finished(self._graph.clone(), output_name)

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

    def _image_shape(self, layer: str) -> tuple[Dim, ...]:
        if len(self._shape) != 4:
            raise ModelError(f"layer {layer!r} needs [batch, channels, height, width], not {format_shape(self._shape)}")
        return self._shape

    def _binary(
        self, name: str, weight: Array, scale: npt.ArrayLike, bias: npt.ArrayLike, **convolution: Any
    ) -> GraphBuilder:
        if (split := split_signs(weight)) is None:
            raise ModelError(f"the weights of layer {name!r} must be ±1, or ±α with one α a neuron")
        signs, sizes = split
        gain, shift = _vector(name, "scale", scale, len(signs)) * sizes, _vector(name, "bias", bias, len(signs))
        if not np.isfinite([gain, shift]).all():
            raise ModelError(f"the scale or bias of layer {name!r} holds NaN or infinity")
        # Checked on a stand-in first, so that a refused layer leaves the chain as it was.
        layer = BinaryLayer(name, ir.val("x", ir.DataType.FLOAT, self._shape), signs, 0, **convolution)
        layer.node(ir.Graph([], [], nodes=[]), gain, shift)
        return self._end_with(BinaryStage(self._reading_signs(replace(layer, x=self._last)), gain, shift))

    def _reading_signs(self, layer: BinaryLayer) -> BinaryLayer:
        """`layer` on the int8 signs of the stage before it, or with the Sign before it taken in."""
        stage = self._stage
        if stage and stage.zero and stage.is_image == (layer.kernel is not None):
            self._remove_after(next(node for node in reversed(self._graph) if node.domain == ops.DOMAIN).outputs[0])
            if stage.is_flattened:
                by_channel = layer.signs.reshape(layer.neurons, stage.layer.neurons, -1)
                layer = replace(layer, signs=by_channel.swapaxes(1, 2).reshape(layer.signs.shape))
                self.flatten()
            return replace(layer, x=self._last, binarize=1, x_channels_last=True)
        if stage and stage.zero:
            return replace(layer, binarize=1)
        # A sign commutes with these two.
        node = next((node for node in reversed(self._graph) if node.op_type not in ("Flatten", "MaxPool")), None)
        if node is None or not ops.SIGN.matches(node):
            return layer
        (x,), (signs,) = node.inputs, node.outputs
        assert x is not None
        signs.replace_all_uses_with(x)
        self._graph.remove(node, safe=True)
        self._last = x if self._last is signs else self._last
        return replace(layer, x=self._last, binarize=node.attributes["zero"].as_int())

    def _end_with(self, stage: BinaryStage) -> GraphBuilder:
        """Write the last binary layer anew, up to the floats that an ordinary layer would read."""
        self._remove_after(stage.layer.x)
        for node in stage.nodes(self._graph):
            self._append(node)
        if stage.zero and stage.layer.kernel:
            shape = [self._shape[axis] for axis in CHANNELS_FIRST]
            self._standard("Transpose", attributes={"perm": CHANNELS_FIRST}, shape=shape)
        if stage.zero:
            self._standard("Cast", attributes={"to": ir.DataType.FLOAT})
        if stage.is_flattened:
            self.flatten()
        self._stage = stage
        return self

    def _remove_after(self, value: ir.Value) -> None:
        while self._last is not value:
            node = self._graph[-1]
            self._last, *constants = (source for source in node.inputs if source)
            self._graph.remove(node, safe=True)
            for unused in constants:
                del self._graph.initializers[str(unused.name)]
        self._stage = None

    def _standard(
        self,
        op_type: str,
        constants: Sequence[ir.Value] = (),
        attributes: Mapping[str, Any] | None = None,
        shape: Sequence[Dim] | None = None,
        name: str | None = None,
    ) -> GraphBuilder:
        node = ir.node(op_type, [self._last, *constants], attributes, name=name or self._name(op_type.lower()))
        dtype = ir.DataType.INT8 if self._last.dtype == ir.DataType.INT8 and op_type != "Cast" else ir.DataType.FLOAT
        node.outputs[0].type = ir.TensorType(dtype)
        node.outputs[0].shape = ir.Shape(shape or self._shape)
        return self._append(node)

    def _append(self, node: ir.Node) -> GraphBuilder:
        self._last, self._stage = node.outputs[0], None
        self._last.name = f"{node.name}.output"
        self._graph.append(node)
        return self


def _window(layer: str, *arguments: int | Sequence[int]) -> Window:
    """From the size, stride, padding and dilation: each one number, or one for height and one for width."""
    arrays = [np.asarray(argument) for argument in arguments]
    if any(array.shape not in ((), (2,)) or array.dtype.kind not in "iu" for array in arrays):
        raise ModelError(f"layer {layer!r} needs one integer or two for each size, stride, padding and dilation")
    shape, strides, padding, dilations = (tuple(np.broadcast_to(array, 2).tolist()) for array in arrays)
    return Window(shape, strides, padding * 2, dilations)


def _vector(layer: str, role: str, values: npt.ArrayLike, neurons: int) -> Array:
    vector = np.array(values, np.float32)
    if vector.shape not in ((), (neurons,)):
        raise ModelError(f"layer {layer!r} needs a {role} of shape [{neurons}], not {format_shape(vector.shape)}")
    return np.broadcast_to(vector, neurons).copy()
