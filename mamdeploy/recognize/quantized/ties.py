"""Where a new int8 node may differ from the source by a step, because the source computed it in floats."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array, attributes_of
from mamdeploy.ops import int8
from mamdeploy.ops.int8_writing import Grid
from mamdeploy.ops.rounding import sum_rounding

_KEY = "requantized"
# In steps. Some kernels add the zero point in float32, before they round.
_ZERO_POINT_ROUNDING = 256 * float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Requantized:
    """What is known of the uint8 result of an int8 node, or of a QuantizeLinear, that `recognize` made."""

    grid: Grid
    # How far the source's accumulator may lie from ours beyond float rounding; a layer has one for each neuron.
    drift: Array | float = 0.0
    layer: ops.Layer | None = None
    # From the shape of the source's tensor to ours.
    reshape: Callable[[Array], Array] = np.asarray
    # The source's tensor of the same meaning: bytes, or floats that it goes on to quantise.
    source_name: str = ""

    def from_source(self, tensor: Array) -> Array:
        if tensor.dtype == np.int8:
            tensor = (tensor.astype(np.int16) + 128).astype(np.uint8)
        return self.reshape(tensor if tensor.dtype == np.uint8 else self.grid.quantize(tensor))

    def allows(self, node: ir.Node, inputs: Sequence[Array], expected: Array, actual: Array) -> Array:
        """Where `actual` is right for `inputs`, and an accumulator within rounding of ours would give `expected`."""
        total, doubt, scale = self._accumulator(node, inputs)
        zero, relu = self.grid.zero, node.attributes.get_int("relu", 0)
        steps, slack = total * scale.astype(np.float64), doubt * np.abs(scale) + _ZERO_POINT_ROUNDING
        low, high = np.clip(np.rint([steps - slack, steps + slack]) + zero, zero * relu, 255)
        return np.asarray(
            (actual == int8.requantize(total, scale, zero, relu)) & (low <= expected) & (expected <= high)
        )

    def _accumulator(self, node: ir.Node, inputs: Sequence[Array]) -> tuple[Array, Array, Array]:
        """With its bias; how far the source's may lie from it; and the scale."""
        attributes, drift = attributes_of(node), np.asarray(self.drift)
        if node.domain != ops.DOMAIN:
            steps = inputs[0] / np.float32(self.grid.step)
            return steps, _rounding(1) * np.abs(steps) + drift, np.ones((), np.float32)
        if ops.INT8_ADD.matches(node):
            # onnxruntime's QLinearAdd scales the bytes first, and takes their zero points away last.
            reach = 255 * (attributes["a_weight"] + attributes["b_weight"])
            return int8.add_sums(inputs[0], inputs[1], attributes), _rounding(2) * reach + drift, inputs[-1]
        x, layer = int8.centred(inputs[0], attributes["x_zero"]), self.layer
        if layer is None or layer.quantization is None:
            share = _rounding(int(np.prod(attributes["kernel_shape"])))
            return int8.pool_sums(x, attributes), share * int8.pool_sums(np.abs(x), attributes), inputs[-1]
        weight, bias, scale = layer.dense().astype(np.float64), layer.bias, layer.quantization.scale
        if ops.INT8_CONV.matches(node):
            weight = weight.reshape(inputs[1].shape)
            sums, magnitude = int8.conv_sums(x, weight, attributes), int8.conv_sums(abs(x), abs(weight), attributes)
            bias, drift, scale = (array[:, None, None] for array in (bias, drift, scale))
        else:
            sums, magnitude = x @ weight.T, abs(x) @ abs(weight).T
        return sums + bias, _rounding(layer.inputs) * (magnitude + abs(bias)) + drift, scale


def _rounding(terms: int) -> float:
    """Relative to `Σ|term|`. Dequantising the terms and quantising the sum round too."""
    return sum_rounding(terms) + sum_rounding(0)


def requantized(model: ir.Model) -> dict[str, Requantized] | None:
    """By the value's name, which outlasts a change of storage. None unless `recognize` replaced quantised nodes."""
    found: dict[str, Requantized] | None = model.meta.get(_KEY)
    return found


def record(model: ir.Model, results: dict[ir.Value, Requantized]) -> None:
    model.meta[_KEY] = {str(value.name): result for value, result in results.items() if value.graph is not None}
