"""The arena that TFLite Micro needs for a graph, with its reference kernels and 64-bit pointers.

One end holds what lasts: a record of each tensor and op. The other holds the tensors' values, and before that the
lists with which it places them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mamdeploy.writers.tflite.graph import Graph, Operator, Value
from mamdeploy.writers.tflite.schema import OPS

_ALIGNMENT = 16
_FIXED_BYTES = 1024
_TENSOR_BYTES = 24
_OPERATOR_BYTES = 68
_PORT_BYTES = 96
# A convolution has a multiplier and a shift for each filter, and reads as much again while it is prepared.
_FILTER_BYTES = 8
_LISTING_BYTES = 32
_PLACING_BYTES = 48
_REDUCTIONS = ("REDUCE_MAX", "REDUCE_MIN", "SUM", "MEAN")
_REDUCTION_SCRATCH = (16, 4)
# Beside float32 and int8, which all of these take.
_TYPES_TAKEN = {"TRANSPOSE": (), "STRIDED_SLICE": ("int16", "int32"), "CAST": ("int16", "int32")}


def arena_bytes(graph: Graph) -> int | None:
    """None if TFLite Micro cannot run the graph."""
    if not all(map(_is_supported, graph.operators)):
        return None
    values, spans = graph.values(), _spans(graph)
    filters = [operator.output.shape[-1] for operator in graph.operators if operator.kind.endswith("CONV_2D")]
    lasting = (
        _FIXED_BYTES
        + _TENSOR_BYTES * len(values)
        + sum(_OPERATOR_BYTES + OPS[operator.kind].state for operator in graph.operators)
        + sum(_aligned(_FILTER_BYTES * count) + _ALIGNMENT for count in filters)
    )
    constants = sum(value.data is not None for value in values)
    lists = _LISTING_BYTES * (len(spans) + constants) + _PLACING_BYTES * len(spans)
    preparing = _FIXED_BYTES + max(lists, _FILTER_BYTES * max(filters, default=0))
    running = _PORT_BYTES * (len(graph.inputs) + len(graph.outputs)) + _peak(spans)
    return _aligned(lasting + max(preparing, running))


def _is_supported(operator: Operator) -> bool:
    if operator.kind not in _TYPES_TAKEN:
        return True
    types = {operator.inputs[0].dtype, operator.output.dtype}
    return types <= {"float32", "int8", *_TYPES_TAKEN[operator.kind]}


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _spans(graph: Graph) -> list[tuple[int, int, int]]:
    """The size, first moment and last moment of each tensor and scratch buffer."""
    first: dict[Value, int] = dict.fromkeys(graph.inputs, 0)
    last, scratch = dict(first), []
    for moment, operator in enumerate(graph.operators, 1):
        first[operator.output] = moment
        last.update(dict.fromkeys([*operator.inputs, operator.output], moment))
        if operator.kind in _REDUCTIONS:
            scratch += [(_aligned(size), moment, moment) for size in _REDUCTION_SCRATCH]
    last.update(dict.fromkeys(graph.outputs, len(graph.operators)))
    return [(_aligned(value.bytes), first[value], last[value]) for value in first] + scratch


def _peak(spans: Sequence[tuple[int, int, int]]) -> int:
    """As TFLite Micro places them: the largest first, and of equals the latest, each in the lowest gap that fits."""
    sizes, firsts, lasts = np.array(sorted(spans, key=lambda span: span[0])[::-1], np.int64).T
    offsets = np.zeros_like(sizes)
    for index, size in enumerate(sizes):
        alive = np.flatnonzero((firsts[:index] <= lasts[index]) & (lasts[:index] >= firsts[index]))
        alive = alive[np.argsort(offsets[alive])]
        free = np.maximum.accumulate(np.append(0, offsets[alive] + sizes[alive]))
        offsets[index] = free[np.append(offsets[alive] - free[:-1] >= size, True).argmax()]
    return int((offsets + sizes).max())
