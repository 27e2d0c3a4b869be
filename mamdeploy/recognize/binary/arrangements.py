"""How a tensor of the source shows a base tensor of ours, such as a binary node's channels-last output.

Transposes and reshapes are followed on paper, and become nodes only if no binary layer can absorb them.
Refuses a reshape that cuts across unrelated axes, or that no constant shape can both do and undo.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, add_constant, insert_node
from mamdeploy.ops.int8_reading import RESHAPES
from mamdeploy.recognize.editing import standard_op
from mamdeploy.recognize.layouts import (
    Axis,
    Index,
    Layout,
    Run,
    in_index_order,
    merged,
    regrouped,
    runs_of,
    shape_of,
    transpose_order,
    whole,
)
from mamdeploy.recognize.sizes import Shape, constant_target, product, quotient, static

MOVING_OPS = (*RESHAPES, "Transpose")


@dataclass(frozen=True)
class _Move:
    transposes: bool
    # The axes' order for a transpose, else the target of a Reshape.
    forward: tuple[int, ...]
    backward: tuple[int, ...]


@dataclass(frozen=True)
class Arrangement:
    base_shape: Shape
    layout: Layout
    moves: tuple[_Move, ...] = ()

    @classmethod
    def whole(cls, shape: Shape) -> Arrangement:
        """The base itself. No size may be 0."""
        return cls(shape, whole(shape))

    @property
    def shape(self) -> Shape:
        return shape_of(self.layout)

    @property
    def is_in_order(self) -> bool:
        """Whether the elements lie as in the base."""
        return merged(runs_of(self.layout)) == merged([Run(Index.ELEMENT, product(self.base_shape))])

    @property
    def is_base(self) -> bool:
        return self.is_in_order and self.shape == self.base_shape

    def transposed(self, order: Sequence[int]) -> Arrangement:
        move = _Move(True, tuple(order), tuple(np.argsort(order).tolist()))
        return Arrangement(self.base_shape, tuple(self.layout[axis] for axis in order), (*self.moves, move))

    def reshaped(self, shape: Shape) -> Arrangement | None:
        if shape == self.shape:
            return self
        forward, backward = constant_target(self.shape, shape), constant_target(shape, self.shape)
        if forward is None or backward is None or (layout := regrouped(runs_of(self.layout), shape)) is None:
            return None
        return Arrangement(self.base_shape, layout, (*self.moves, _Move(False, tuple(forward), tuple(backward))))

    def as_image(self) -> Arrangement | None:
        """With rank 4: a sequence `[batch, channels, length]` is an image one pixel wide."""
        return self.reshaped((*self.shape, 1)[:4]) if len(self.layout) in (3, 4) else None

    def after(self, node: ir.Node, shape: Shape) -> Arrangement | None:
        """That of the output of `node`, which is one of `MOVING_OPS` and has `shape`."""
        if standard_op(node) != "Transpose":
            return self.reshaped(shape)
        order = transpose_order(node, len(self.layout))
        return None if order is None else self.transposed(order)

    def as_rows(self) -> tuple[Arrangement, Array | slice]:
        """An arrangement that a dense layer can read in place of this one, and the order for its weights."""
        in_order = replace(self, layout=(*self.layout[:-1], tuple(in_index_order(self.layout[-1]))))
        is_plain = in_order.is_in_order and constant_target(self.base_shape, self.shape) is not None
        offsets = _offsets(self.layout[-1]) if is_plain else None
        return (self, slice(None)) if offsets is None else (in_order, np.argsort(offsets))

    def per_channel(self, array: Array, channels: int) -> Array | None:
        """A constant that broadcasts against this tensor, if it depends on the base's last axis alone."""
        if array.size == 0 or array.ndim > len(self.layout):
            return None
        if (array == array.flat[0]).all():
            return np.full(channels, array.flat[0])
        channel: Array = np.zeros((), np.int64)
        for axis in self.layout:
            within_pixel = any(quotient(run.stride, channels) is None for run in axis)
            offsets = _offsets(axis, channels) if within_pixel else np.zeros(1, np.int64)
            if offsets is None:
                return None
            channel = np.add.outer(channel, offsets) % channels
        channel, array = np.broadcast_arrays(channel, array)
        vector = np.zeros(channels, array.dtype)
        vector[channel] = array
        return vector if np.array_equal(vector[channel], array) else None

    def restore(self, array: Array) -> Array:
        """The base, given this tensor."""
        for move in reversed(self.moves):
            if move.transposes:
                array = array.transpose(move.backward)
            else:
                array = array.reshape([size or array.shape[axis] for axis, size in enumerate(move.backward)])
        return array

    def write(self, graph: ir.Graph, anchor: ir.Node, base: ir.Value) -> ir.Value:
        """This tensor, by the fewest nodes before `anchor`. Their constants go into `graph`."""
        if self.is_base:
            return base
        target = constant_target(self.base_shape, self.shape) if self.is_in_order else None
        for move in self.moves if target is None else [_Move(False, tuple(target), ())]:
            if move.transposes:
                base = insert_node(anchor, "Transpose", [base], {"perm": move.forward})
            else:
                sizes = add_constant(graph, "shape", np.array(move.forward, np.int64))
                base = insert_node(anchor, "Reshape", [base, sizes])
        return base


def _offsets(axis: Axis, modulus: int | None = None) -> Array | None:
    """Where each step along `axis` lands in the base, if that is known up to multiples of `modulus`."""
    offsets: Array = np.zeros(1, np.int64)
    for run in axis:
        is_idle = modulus is not None and quotient(run.stride, modulus) is not None
        if (known := static([run.size, 0 if is_idle else run.stride])) is None:
            return None
        offsets = np.add.outer(offsets, np.arange(known[0]) * known[1]).ravel()
    return offsets
