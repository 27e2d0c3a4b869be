"""Ops that only move values about. They move a quantised tensor's bytes as they are."""

from __future__ import annotations

import itertools
import math

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops.binary_layer import CHANNELS_FIRST
from mamdeploy.recognize.tflite.drafting import Draft, Rule, held_axis, int64
from mamdeploy.recognize.tflite.parsing import Operator, Tensor

# Past either end of any axis.
_FAR = 1 << 40


def fixes_sizes(op: Operator) -> bool:
    """Whether the op reshapes a tensor with a dynamic axis to a shape that has none."""
    sizes = _constant_shape(op) if op.kind == "RESHAPE" else None
    return sizes is not None and -1 not in sizes and -1 in op.inputs[0].signature


def _constant_shape(op: Operator) -> list[int] | None:
    if len(op.inputs) < 2 or len(op.inputs[1].shape) != 1 or op.inputs[1].dtype != "int32":
        # Old files write a scalar's shape as [0].
        return [size for size in op.options["new_shape"] if size]
    return None if op.inputs[1].data is None else list(op.inputs[1].data.tolist())


def reshape(draft: Draft, op: Operator) -> None:
    """Keras computes the shape of a dynamic batch. Where the result's signature says as much, that is used instead."""
    x, (y,), sizes = op.inputs[0], op.outputs, _constant_shape(op)
    if sizes is None and y.signature.count(-1) == 1:
        sizes = list(y.signature)
    per_sample = math.prod(x.signature[1:])
    if sizes and sizes[0] == -1 and min(x.signature[1:], default=0) > 0 and math.prod(sizes[1:]) == per_sample:
        # Copying the batch axis lets shape inference follow it.
        sizes[0] = 0
    draft.put(y, draft.node("Reshape", draft.raw(x), draft.indices(op.inputs[1]) if sizes is None else int64(sizes)))


def squeeze(draft: Draft, op: Operator) -> None:
    (x,) = op.inputs
    axes = op.options["squeeze_dims"] or [axis for axis, size in enumerate(x.signature) if size == 1]
    places = sorted({held_axis(axis, x, False) for axis in axes})
    draft.put(op.outputs[0], draft.node("Squeeze", draft.raw(x), int64(places)) if axes else draft.raw(x))


def expand_dims(draft: Draft, op: Operator) -> None:
    x, axis = op.inputs
    draft.put(op.outputs[0], draft.node("Unsqueeze", draft.raw(x), int64(draft.known(axis))))


def transpose(draft: Draft, op: Operator) -> None:
    (x, order), first = op.inputs, draft.is_first(op.inputs[:1])
    axes = [held_axis(axis, x, first) for axis in draft.known(order).tolist()]
    if sorted(axes) != list(range(len(x.shape))):
        raise ValueError("its order of axes is no permutation")
    draft.put(op.outputs[0], draft.node("Transpose", draft.raw(x, first), perm=axes))


def _zero(tensor: Tensor) -> Array:
    return tensor.scaling.zeros.reshape(()) if tensor.scaling else np.zeros((), tensor.dtype)


def pad(draft: Draft, op: Operator) -> None:
    x, widths, *value = op.inputs
    first, pads = draft.is_first([x]), draft.known(widths).reshape(len(x.shape), 2)
    fill = draft.known(value[0]).reshape(()) if value else _zero(x)
    amounts = int64((pads[list(CHANNELS_FIRST)] if first else pads).T)
    if (amounts < 0).any():
        raise ValueError("it pads by a negative amount")
    draft.put(op.outputs[0], draft.node("Pad", draft.raw(x, first), amounts, fill), first)


def _blocks(draft: Draft, op: Operator, whole: Tensor) -> tuple[list[int], Array, list[int], list[int]]:
    """For SPACE_TO_BATCH_ND and back, between which Keras puts a dilated convolution.

    The `whole` tensor's padded sizes after the batch, its margins, its shape with each blocked axis split in two, and
    the order of those axes that brings the blocks to the front.
    """
    blocks, margins = (draft.known(tensor) for tensor in op.inputs[1:])
    count, widths = len(blocks), np.zeros((len(whole.shape), 2), np.int64)
    widths[1 : count + 1] = margins
    _, *sizes = (np.array(whole.signature) + widths.sum(axis=1)).tolist()
    if min(*whole.signature[1:], *blocks) < 1 or widths.min() < 0 or np.mod(sizes[:count], blocks).any():
        raise ValueError("its blocks do not fit its input, or that has a dynamic size")
    pairs = (part for size, block in zip(sizes, blocks.tolist(), strict=False) for part in (size // block, block))
    split = [-1, *pairs, *sizes[count:]]
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, len(split))]
    return sizes, widths, split, order


def space_to_batch(draft: Draft, op: Operator) -> None:
    x, (y,) = op.inputs[0], op.outputs
    _, widths, split, order = _blocks(draft, op, x)
    padded = draft.node("Pad", draft.raw(x), int64(widths.T), _zero(x))
    moved = draft.node("Transpose", draft.node("Reshape", padded, int64(split)), perm=order)
    draft.put(y, draft.node("Reshape", moved, int64([-1, *(split[axis] for axis in order[order.index(0) + 1 :])])))


def batch_to_space(draft: Draft, op: Operator) -> None:
    x, (y,) = op.inputs[0], op.outputs
    sizes, widths, split, order = _blocks(draft, op, y)
    parts = draft.node("Reshape", draft.raw(x), int64([split[axis] for axis in order]))
    whole = draft.node("Reshape", draft.node("Transpose", parts, perm=np.argsort(order).tolist()), int64([-1, *sizes]))
    ends, axes = int64(sizes) - widths[1:, 1], int64(range(1, len(y.shape)))
    draft.put(y, draft.node("Slice", whole, widths[1:, 0], ends, axes) if widths.any() else whole)


def concatenate(draft: Draft, op: Operator) -> None:
    (y,), first = op.outputs, draft.is_first(op.inputs) and all(x in draft.held for x in op.inputs)
    axis = held_axis(op.options["axis"], y, first)
    if y.scaling and not op.options["activation"] and all(y.scaling.same(x.scaling) for x in op.inputs):
        draft.put(y, draft.node("Concat", *(draft.raw(x, first) for x in op.inputs), axis=axis), first)
    else:
        draft.give(op, draft.node("Concat", *(draft.real(x, first) for x in op.inputs), axis=axis), first)


def pack(draft: Draft, op: Operator) -> None:
    axis = held_axis(op.options["axis"], op.outputs[0], False)
    parts = (draft.node("Unsqueeze", draft.raw(x), int64(axis)) for x in op.inputs)
    draft.put(op.outputs[0], draft.node("Concat", *parts, axis=axis))


def _sliced(draft: Draft, x: Tensor, parts: dict[int, tuple[int, int, int]], first: bool) -> str:
    """`parts` has a start, an end and a step by axis."""
    parts = {axis: part for axis, part in parts.items() if part != (0, _FAR, 1)}
    if not parts:
        return draft.raw(x, first)
    starts, ends, steps = map(int64, zip(*parts.values(), strict=True))
    if not steps.all():
        raise ValueError("it has a stride of 0")
    axes = int64([held_axis(axis, x, first) for axis in parts])
    return draft.node("Slice", draft.raw(x, first), starts, ends, axes, steps)


def slice_(draft: Draft, op: Operator) -> None:
    (x, starts, sizes), first = op.inputs, draft.is_first(op.inputs[:1])
    pairs = enumerate(zip(draft.known(starts).tolist(), draft.known(sizes).tolist(), strict=True))
    parts = {axis: (start, _FAR if size < 0 else start + size, 1) for axis, (start, size) in pairs}
    draft.put(op.outputs[0], _sliced(draft, x, parts, first), first)


def strided_slice(draft: Draft, op: Operator) -> None:
    (x, *bounds), masks = op.inputs, op.options
    entries = list(zip(*(draft.known(bound).tolist() for bound in bounds), strict=True))
    if masks["offset"] or masks["ellipsis"].bit_count() > 1:
        raise ValueError("its ends are offsets, or it has two ellipses")
    axis, parts = 0, {}
    gone: list[int] = []
    new: list[int] = []
    for place, (start, end, step) in enumerate(entries):
        has = {name: mask >> place & 1 for name, mask in masks.items()}
        if has["ellipsis"]:
            axis = len(x.shape) - sum(not masks["new_axis"] >> later & 1 for later in range(place + 1, len(entries)))
        elif has["new_axis"]:
            new.append(axis - len(gone) + len(new))
        else:
            start = (0 if step > 0 else -1) if has["begin"] else start
            end = (_FAR if step > 0 else -_FAR) if has["end"] else end
            parts[axis] = (start, start + 1 or _FAR, 1) if has["shrink"] else (start, end, step)
            gone += [axis] * has["shrink"]
            axis += 1
    first = draft.is_first([x]) and not gone and not new
    value = _sliced(draft, x, parts, first)
    for op_type, axes in (("Squeeze", gone), ("Unsqueeze", new)):
        value = draft.node(op_type, value, int64(axes)) if axes else value
    draft.put(op.outputs[0], value, first)


def split(draft: Draft, op: Operator) -> None:
    x, given = op.inputs[::-1] if op.kind == "SPLIT" else op.inputs[::2]
    axis, first = held_axis(draft.known(given).item(), x, False), draft.is_first([x])
    if x.signature[axis] < 0:
        raise ValueError("it splits a dynamic axis")
    sizes: Array = np.full(len(op.outputs), x.shape[axis] // len(op.outputs))
    if op.kind == "SPLIT_V":
        sizes = int64(draft.known(op.inputs[1]))
        sizes = np.where(sizes < 0, x.shape[axis] - sizes.sum() - 1, sizes)
    ends = itertools.pairwise([0, *np.cumsum(sizes).tolist()])
    for y, (start, end) in zip(op.outputs, ends, strict=True):
        draft.put(y, _sliced(draft, x, {axis: (start, end, 1)}, first), first)


def unpack(draft: Draft, op: Operator) -> None:
    axis = held_axis(op.options["axis"], op.inputs[0], False)
    for index, y in enumerate(op.outputs):
        draft.put(y, draft.node("Gather", draft.raw(op.inputs[0]), np.array(index, np.int64), axis=axis))


def gather(draft: Draft, op: Operator) -> None:
    table, indices = op.inputs
    if op.options["batch_dims"]:
        raise ValueError("it has batch axes")
    axis = held_axis(op.options["axis"], table, False)
    draft.put(op.outputs[0], draft.node("Gather", draft.raw(table), draft.raw(indices), axis=axis))


def shape(draft: Draft, op: Operator) -> None:
    draft.put(op.outputs[0], draft.cast(draft.node("Shape", draft.raw(op.inputs[0])), op.outputs[0].dtype))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("PAD", "PADV2"), pad),
    **dict.fromkeys(("SPLIT", "SPLIT_V"), split),
    "BATCH_TO_SPACE_ND": batch_to_space,
    "CONCATENATION": concatenate,
    "EXPAND_DIMS": expand_dims,
    "GATHER": gather,
    "PACK": pack,
    "RESHAPE": reshape,
    "SHAPE": shape,
    "SLICE": slice_,
    "SPACE_TO_BATCH_ND": space_to_batch,
    "SQUEEZE": squeeze,
    "STRIDED_SLICE": strided_slice,
    "TRANSPOSE": transpose,
    "UNPACK": unpack,
}
