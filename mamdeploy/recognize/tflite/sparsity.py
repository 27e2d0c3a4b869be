"""Expands the sparse tensors that TensorFlow's pruning writes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.recognize.tflite.tables import Table

_INDEX_TYPES = {1: "<i4", 2: "<u2", 3: "u1"}


def densified(sparsity: Table, values: Array, shape: Sequence[int]) -> Array:
    """Raises ValueError or LookupError if the parts do not fit.

    The tensor has its own axes, then one inside the blocks of each axis in `blocked`. They are walked in `order`, and
    each level is dense or lists the indices that it holds.
    """
    order, blocked, levels = sparsity.integers(0), sparsity.integers(1), sparsity.tables(2)
    rank, sizes = len(shape), list(shape)
    for block, axis in enumerate(blocked):
        sizes.append(levels[order.index(rank + block)].number(1, "<i4"))
        sizes[axis] //= max(sizes[-1], 1)
    if sorted(order) != list(range(len(sizes))) or min(sizes, default=1) < 1 or len(set(blocked)) < len(blocked):
        raise ValueError("its axes are out of order")
    dense = np.zeros(shape, values.dtype).reshape([sizes[axis] for axis in order])
    places = np.zeros(1, np.int64)
    for level, size in zip(levels, dense.shape, strict=True):
        if level.number(0, "i1"):
            lengths, indices = np.diff(_indices(level, 2)), _indices(level, 4)
            if lengths.sum() != len(indices) or (indices >= size).any() or (indices < 0).any():
                raise ValueError("its indices are out of range")
            places = np.repeat(places, lengths) * size + indices
        else:
            places = (places[:, None] * size + np.arange(size)).ravel()
        if len(places) > dense.size:
            raise ValueError("its indices repeat")
    dense.reshape(-1)[places] = values.reshape(places.shape)
    inner = {axis: [rank + block] for block, axis in enumerate(blocked)}
    natural = [order.index(part) for axis in range(rank) for part in (axis, *inner.get(axis, ()))]
    return dense.transpose(natural).reshape(shape)


def _indices(level: Table, slot: int) -> Array:
    if (table := level.table(slot + 1)) is None:
        raise ValueError("its indices are missing")
    return table.array(0, _INDEX_TYPES[level.number(slot, "u1")]).astype(np.int64)
