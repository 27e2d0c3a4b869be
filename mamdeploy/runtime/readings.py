"""What a model's outputs stand for: class scores, class indices, or real numbers held in 8 bits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.data import Samples
from mamdeploy.errors import DataError
from mamdeploy.graph import Array, constant, dims, format_shape
from mamdeploy.ops.ports import port_grids

_MOVING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity")
_KEEPING_ORDER = (*_MOVING, "QuantizeLinear", "DequantizeLinear", "Cast")
# Where each op has its zero point; the scale comes just before.
_ZERO_INPUTS = {"QuantizeLinear": 2, "DequantizeLinear": 2, "QLinearMatMul": 7, "QLinearConv": 7}
_LEAST_KAPPA = 0.1
_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Classes:
    """How to read a model's outputs, and above all the one that gives classes."""

    # 0 if no output gives classes.
    count: int
    # None is the first.
    output: str | None = None
    # Of a lone value: above this, it means class 1.
    threshold: float | None = None
    # Whether only the labels suggest classes, so that the reading is void unless it predicts them.
    is_guess: bool = False
    # Other readings that the labels allow. Only running the model tells which is meant.
    rivals: Sequence[Classes] = ()
    # The outputs that hold classes or decisions, which have no size.
    indices: frozenset[str] = frozenset()
    # The stored value that stands for 0, for each 8-bit output.
    zeros: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def find(cls, model: ir.Model, samples: Samples) -> Classes:
        """The readings that the labels allow, or else that the graph states. Raises on wrong labels."""
        outputs = {str(value.name): value for value in model.graph.outputs}
        grids = {name: grid for name, value in outputs.items() if (grid := _grid(model, value))}
        indices = frozenset(name for name, value in outputs.items() if _holds_indices(value))
        labelled, stated, refusal = [], [], None
        for position, (name, value) in enumerate(outputs.items()):
            for reading, is_stated in _readings(value, grids.get(name), indices, samples.batched):
                try:
                    labelled += [reading] * (reading.of(samples) is not None)
                except DataError as error:
                    refusal = refusal if position else error
                else:
                    stated += [reading] * is_stated
        if refusal and not labelled:
            raise refusal
        first, *rivals = labelled or stated[:1] or [cls(0)]
        return replace(first, rivals=rivals, indices=indices, zeros={name: zero for name, (_, zero) in grids.items()})

    @property
    def readings(self) -> list[Classes]:
        return [self, *self.rivals] if self.count else []

    def predict(self, scores: Array) -> Array:
        if self.output in self.indices:
            return scores.ravel().astype(np.int64)
        if self.threshold is not None:
            return np.asarray(scores.ravel() > self.threshold, np.int64)
        # By the scores' own shape, since runtimes do not hold a model to the one that it declares.
        return np.asarray(scores.reshape(-1, math.prod(scores.shape[1:]) or 1).argmax(axis=1))

    def of(self, samples: Samples) -> Array | None:
        """Each sample's class, from indices or one-hot rows. None for regression targets, or without labels."""
        if samples.labels is None or not self.count:
            return None
        labels = samples.labels.reshape(len(samples), -1)
        is_index, is_lone = self.output in self.indices, self.threshold is not None
        if labels.shape[1] > 1 and (labels.shape[1] == self.count or is_index):
            one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
            return np.asarray(labels.argmax(axis=1)) if one_hot else None
        # A table may follow an ArgMax, so any whole number can be one of its classes.
        wrong = labels[(labels != np.floor(labels)) | (((labels < 0) | (labels >= self.count)) & (not is_index))]
        if labels.shape[1] == 1 and not wrong.size:
            return labels[:, 0].astype(np.int64)
        if is_index or is_lone:
            return None
        if labels.shape[1] != 1:
            shape = format_shape(samples.labels.shape)
            raise DataError(f"the labels have shape {shape}, but the model gives {self.count} values a sample")
        raise DataError(f"the labels hold {wrong[0]}, but the model's classes are 0 to {self.count - 1}")


def beats_chance(predicted: Array, classes: Array) -> bool:
    """Whether they agree clearly more often than they would if shuffled."""
    names, both = np.unique(np.concatenate([predicted, classes]), return_inverse=True)
    first, second = (np.bincount(half, minlength=len(names)) for half in np.split(both, 2))
    chance = first @ second / len(classes) ** 2
    by_luck = _STANDARD_ERRORS * math.sqrt(chance * (1 - chance) / len(classes))
    return bool((predicted == classes).mean() - chance > min(_LEAST_KAPPA * (1 - chance), by_luck))


def _readings(
    output: ir.Value, grid: tuple[float, int] | None, indices: frozenset[str], batched: bool
) -> list[tuple[Classes, bool]]:
    """Each with whether the graph alone says so."""
    shape = dims(output)
    sizes = [size for size in (shape or ())[int(batched) :] if size != 1]
    if shape is None or (batched and not shape):
        return []
    if output.name in indices:
        return [] if sizes else [(Classes(2, output.name, indices=indices), True)]
    if not grid and not (output.dtype and output.dtype.is_floating_point()):
        return []
    ending = node.op_type if (node := _origin(output, _KEEPING_ORDER)) else None
    if not sizes:
        scale, zero = grid or (1, 0)
        # Without a Sigmoid, it is a logit or it was fitted to the labels themselves.
        thresholds = [0.5] if ending == "Sigmoid" else [0, 0.5]
        return [(Classes(2, output.name, x / scale + zero, ending != "Sigmoid"), False) for x in thresholds]
    if len(sizes) == 1 and isinstance(sizes[0], int):
        return [(Classes(sizes[0], output.name), ending in ("Softmax", "LogSoftmax"))]
    return []


def _origin(value: ir.Value, through: Sequence[str]) -> ir.Node | None:
    node = value.producer()
    while node and node.op_type in through and (earlier := node.inputs[0]):
        node = earlier.producer()
    return node


def _holds_indices(output: ir.Value) -> bool:
    node = _origin(output, (*_MOVING, "Cast"))
    # scikit-learn's exporter looks the class up in a table.
    if node and node.op_type == "ArrayFeatureExtractor" and output.dtype == ir.DataType.INT64 and node.inputs[1]:
        node = _origin(node.inputs[1], (*_MOVING, "Cast"))
    return output.dtype == ir.DataType.BOOL or (node is not None and node.op_type in ("ArgMax", "ArgMin"))


def _grid(model: ir.Model, output: ir.Value) -> tuple[float, int] | None:
    """The scale and zero point of an 8-bit output that stands for real numbers. Our int8 ops state no scale."""
    if output.dtype not in (ir.DataType.INT8, ir.DataType.UINT8):
        return None
    if grid := port_grids(model).get(str(output.name)):
        return grid
    if (node := _origin(output, (*_MOVING, "MaxPool"))) is None:
        return None
    if "y_zero" in node.attributes:
        return 1, node.attributes.get_int("y_zero", 0)
    if node.domain == ops.DOMAIN:
        layers = (placed.layer.quantization for placed in ops.find_layers(model) if node in placed.nodes)
        return next(((1, x.y_zero) for x in layers if x and x.y_zero is not None), None)
    if node.op_type not in _ZERO_INPUTS:
        return None
    scale, zero = _stated_grid(node)
    # Between uint8 and int8, a pair of quantisers only shifts the stored values.
    before = node.inputs[0] and node.inputs[0].producer()
    stored = before.inputs[0] if before and before.op_type == "DequantizeLinear" else None
    if before and stored and _stated_grid(before)[0] == scale and (inner := _grid(model, stored)):
        return inner[0], inner[1] - _stated_grid(before)[1] + zero
    return scale, zero


def _stated_grid(node: ir.Node) -> tuple[float, int]:
    """A grid that is computed, or differs by channel, leaves the stored values as they are."""
    place = _ZERO_INPUTS[node.op_type]
    scale, zero = (constant(value) for value in (*node.inputs, None)[place - 1 : place + 1])
    if scale is None or scale.size != 1 or not scale.item() > 0:
        return 1, 0
    return scale.item(), 0 if zero is None else int(zero.item())
