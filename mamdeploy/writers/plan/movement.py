"""Steps for ops that only move elements about."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.drafting import Draft, Rule
from mamdeploy.writers.plan.steps import Tensor
from mamdeploy.writers.plan.views import View


def _blank(view: View) -> Array:
    """An array of the value's shape that takes no memory, for NumPy to work out shapes on."""
    return np.broadcast_to(False, view.shape)


def reshape(draft: Draft, node: ir.Node) -> View:
    view, copies = draft.view(node.inputs[0]), not node.attributes.get_int("allowzero")
    sizes = draft.required(node, 1, "shape").tolist()
    sizes = [view.shape[axis] if copies and not size else size for axis, size in enumerate(sizes)]
    return view.reshaped(_blank(view).reshape(sizes).shape)


def flatten(draft: Draft, node: ir.Node) -> View:
    view, axis = draft.view(node.inputs[0]), node.attributes.get_int("axis", 1)
    return view.reshaped((math.prod(view.shape[:axis]), math.prod(view.shape[axis:])))


def squeeze(draft: Draft, node: ir.Node) -> View:
    view, axes = draft.view(node.inputs[0]), draft.parameter(node, 1, "list of axes")
    return view.reshaped(np.squeeze(_blank(view), None if axes is None else tuple(axes.flat)).shape)


def unsqueeze(draft: Draft, node: ir.Node) -> View:
    view = draft.view(node.inputs[0])
    return view.reshaped(np.expand_dims(_blank(view), tuple(draft.required(node, 1, "list of axes").flat)).shape)


def transpose(draft: Draft, node: ir.Node) -> View:
    view = draft.view(node.inputs[0])
    return draft.transposed(view, node.attributes.get_ints("perm") or range(len(view.shape))[::-1])


def identity(draft: Draft, node: ir.Node) -> View:
    if node.op_type == "Dropout" and draft.parameter(node, 2, "mode"):
        draft.refuse("it is in training mode")
    return draft.view(node.inputs[0])


def shape(draft: Draft, node: ir.Node) -> Array:
    part = slice(node.attributes.get_int("start"), node.attributes.get_int("end"))
    return np.array(draft.view(node.inputs[0]).shape[part], np.int64)


def _numbers(draft: Draft, value: ir.Value | None) -> View:
    return draft.view(value, "float32", "uint8", "int8", "int32", "int64")


def _around(shape: Sequence[int], order: Sequence[int], axis: int) -> tuple[int, int, int]:
    """The sizes before, of and after `axis`, when the axes lie in `order`."""
    sizes, place = [shape[other] for other in order], order.index(axis)
    return math.prod(sizes[:place]), sizes[place], math.prod(sizes[place + 1 :])


def _sliced(draft: Draft, view: View, axis: int, part: slice) -> View:
    axis, order = axis % len(view.shape), view.axes() or range(len(view.shape))
    taken, (outer, count, inner) = range(view.shape[axis])[part], _around(view.shape, order, axis)
    if taken.step < 0:
        draft.refuse("it slices backwards")
    if len(taken) == count:
        return view
    x = draft.arranged(draft.transposed(view, order), (outer, count, inner))
    y = draft.emit(steps.Slice, x, x.dtype, (outer, len(taken), inner), taken.start, taken.step)
    return View.of(y, (*view.shape[:axis], len(taken), *view.shape[axis + 1 :]), order)


def slice_(draft: Draft, node: ir.Node) -> View:
    view, starts, ends = (
        _numbers(draft, node.inputs[0]),
        draft.required(node, 1, "start"),
        draft.required(node, 2, "end"),
    )
    axes, strides = draft.parameter(node, 3, "list of axes"), draft.parameter(node, 4, "step")
    for index, axis in enumerate(range(len(starts)) if axes is None else axes.tolist()):
        part = slice(int(starts[index]), int(ends[index]), 1 if strides is None else int(strides[index]))
        view = _sliced(draft, view, axis, part)
    return view


def split(draft: Draft, node: ir.Node) -> None:
    view, axis = _numbers(draft, node.inputs[0]), node.attributes.get_int("axis", 0)
    sizes, parts = draft.parameter(node, 1, "list of sizes"), len(node.outputs)
    ends = itertools.accumulate([-(-view.shape[axis] // parts)] * parts if sizes is None else sizes.tolist(), initial=0)
    for output, bounds in zip(node.outputs, itertools.pairwise(ends), strict=True):
        draft.values[output] = _sliced(draft, view, axis, slice(*bounds))


def gather(draft: Draft, node: ir.Node) -> View:
    indices, axis = draft.required(node, 1, "index"), node.attributes.get_int("axis", 0)
    view = _numbers(draft, node.inputs[0])
    if indices.size != 1:
        draft.refuse("it gathers more than one index")
    axis, first = axis % len(view.shape), range(view.shape[axis])[indices.item()]
    result = _sliced(draft, view, axis, slice(first, first + 1))
    return result.reshaped((*view.shape[:axis], *indices.shape, *view.shape[axis + 1 :]))


def _joined(draft: Draft, parts: Sequence[View | Array], axis: int) -> View:
    parts = [part for part in parts if math.prod(part.shape)]
    first = next(part for part in parts if isinstance(part, View))
    axis, order, dtype = axis % len(first.shape), first.axes() or range(len(first.shape)), first.tensor.dtype

    def matrix(part: View | Array) -> Tensor:
        outer, count, inner = _around(part.shape, order, axis)
        if isinstance(part, View):
            return draft.arranged(draft.transposed(part, order), (outer, count * inner))
        data = np.ascontiguousarray(part.transpose(order), dtype).reshape(outer, -1)
        return Tensor(draft.name, dtype, data.shape, data)

    def joined(tensors: Sequence[Tensor]) -> Tensor:
        if len(tensors) == 1:
            return tensors[0]
        x, other = joined(tensors[: len(tensors) // 2]), joined(tensors[len(tensors) // 2 :])
        return draft.emit(steps.Concatenate, x, dtype, (x.shape[0], x.shape[1] + other.shape[1]), other)

    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return View.of(joined([matrix(part) for part in parts]), shape, order)


def concat(draft: Draft, node: ir.Node) -> View:
    parts = [_numbers(draft, value) if (array := draft.known(value)) is None else array for value in node.inputs]
    return _joined(draft, parts, node.attributes["axis"].as_int())


def pad_widths(draft: Draft, node: ir.Node, rank: int) -> tuple[Array, float]:
    """`[rank, 2]` of what a Pad adds before and after each axis, and the value."""
    if node.attributes.get_string("mode", "constant") != "constant":
        draft.refuse("only constant padding is supported")
    fill, axes = draft.parameter(node, 2, "value"), draft.parameter(node, 3, "list of axes")
    widths = np.zeros((rank, 2), np.int64)
    widths[slice(None) if axes is None else axes] = draft.required(node, 1, "list of pads").reshape(2, -1).T
    return widths, 0 if fill is None else fill.item()


def pad(draft: Draft, node: ir.Node) -> View:
    view = _numbers(draft, node.inputs[0])
    widths, fill = pad_widths(draft, node, len(view.shape))
    for axis, pair in enumerate(widths.tolist()):
        view = _sliced(draft, view, axis, slice(max(-pair[0], 0), min(pair[1], 0) or None))
        shapes = ((*view.shape[:axis], max(width, 0), *view.shape[axis + 1 :]) for width in pair)
        before, after = (np.broadcast_to(fill, shape) for shape in shapes)
        draft.check_size((*view.shape[:axis], view.shape[axis] + max(pair), *view.shape[axis + 1 :]))
        view = _joined(draft, [before, view, after], axis) if max(pair) > 0 else view
    return view


RULES: dict[str, Rule] = {
    "Concat": concat,
    "Dropout": identity,
    "Flatten": flatten,
    "Gather": gather,
    "Identity": identity,
    "Pad": pad,
    "Reshape": reshape,
    "Shape": shape,
    "Slice": slice_,
    "Split": split,
    "Squeeze": squeeze,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
