"""A TFLite graph under construction."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from mamdeploy.graph import Array
from mamdeploy.writers.tflite.schema import NONE, OPS

# TFLite Micro's limits.
_MOST_JOINED = 10
_HIGHEST_BROADCAST_RANK = 4

_SMALL_CHUNK_BYTES = 1 << 15
# What the ops and tensors of one more chunk take of the arena.
_CHUNK_OVERHEAD_BYTES = 512
_MOST_CHUNKS = 256


class Scaling(NamedTuple):
    """An integer `q` stands for `(q - zero)·scale`. Weights may have a scale for each index of `axis`."""

    scales: tuple[float, ...] = (1.0,)
    zero: int = 0
    axis: int = 0

    @property
    def scale(self) -> float:
        return self.scales[0]


@dataclass(eq=False)
class Value:
    dtype: str
    shape: tuple[int, ...]
    scaling: Scaling | None = None
    data: Array | None = None
    name: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Operator:
    kind: str
    version: int
    inputs: Sequence[Value]
    output: Value
    options: Mapping[str, float]


class Graph:
    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.operators: list[Operator] = []
        # Whether every op so far gives the plan's results, up to float rounding.
        self.exact = True
        self._constants: dict[object, Value] = {}

    def values(self) -> list[Value]:
        used = (value for operator in self.operators for value in (*operator.inputs, operator.output))
        return list(dict.fromkeys([*self.inputs, *used]))

    def constant(self, data: npt.ArrayLike, dtype: str = "float32", scaling: Scaling | None = None) -> Value:
        array = np.asarray(data, np.dtype(dtype).newbyteorder("<"), order="C")
        key = (dtype, array.shape, scaling, hashlib.sha256(array.data).digest())
        return self._constants.setdefault(key, Value(dtype, array.shape, scaling, array))

    def emit(self, kind: str, inputs: Sequence[Value], output: Value, version: int = 1, **options: float) -> Value:
        if any(value.dtype == "int8" for value in (*inputs, output)):
            version = max(version, OPS[kind].int8_version)
        self.operators.append(Operator(kind, version, inputs, output, options))
        return output

    def apply(self, kind: str, x: Value, *others: Value, shape: Sequence[int] | None = None, **options: float) -> Value:
        """An op whose result has the type and scaling of `x`, and by default its shape."""
        result = Value(x.dtype, x.shape if shape is None else tuple(shape), x.scaling)
        return self.emit(kind, [x, *others], result, 1, **options)

    def combine(self, kind: str, x: Value, other: Value | npt.ArrayLike, activation: int = NONE) -> Value:
        """An element-wise op with broadcasting. Numbers take the type and scaling of `x`."""
        if not isinstance(other, Value):
            other = self.constant(_compact(np.asarray(other)), x.dtype, x.scaling)
        options = {"activation": activation} if activation else {}
        return self.apply(kind, x, other, shape=np.broadcast_shapes(x.shape, other.shape), **options)

    def choose(self, test: str, x: Value, bound: npt.ArrayLike, passed: Value, failed: Value) -> Value:
        """`passed` where the float32 `x` passes the comparison `test` with `bound`, else `failed`."""
        mask = self.emit(test, [x, self.constant(_compact(np.asarray(bound)))], Value("bool", x.shape))
        return self.emit("SELECT_V2", [mask, passed, failed], Value(passed.dtype, x.shape, passed.scaling))

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.emit("CAST", [x], Value(dtype, x.shape))

    def copy(self, x: Value, shape: Sequence[int]) -> Value:
        return self.apply("RESHAPE", x, self.constant(shape, "int32"), shape=shape)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.shape == tuple(shape) else self.copy(x, shape)

    def low_rank(self, x: Value) -> Value:
        """`x` in any shape that element-wise ops take."""
        return x if 0 < len(x.shape) <= _HIGHEST_BROADCAST_RANK else self.copy(x, [x.size])

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        result = Value(x.dtype, tuple(x.shape[axis] for axis in order), x.scaling)
        return self.emit("TRANSPOSE", [x, self.constant(order, "int32")], result, 4 if len(order) > 4 else 1)

    def reduce(self, kind: str, x: Value, axis: int) -> Value:
        return self.apply(kind, x, self.constant([axis], "int32"), shape=x.shape[:axis] + x.shape[axis + 1 :])

    def slice(self, x: Value, axis: int, start: int, count: int, stride: int) -> Value:
        rank = len(x.shape)
        begin, end, strides, shape = [0] * rank, list(x.shape), [1] * rank, list(x.shape)
        begin[axis], end[axis], strides[axis], shape[axis] = start, start + (count - 1) * stride + 1, stride, count
        return self.apply("STRIDED_SLICE", x, *(self.constant(v, "int32") for v in (begin, end, strides)), shape=shape)

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        if len(parts) > _MOST_JOINED:
            firsts = range(0, len(parts), _MOST_JOINED)
            return self.join([self.join(parts[first : first + _MOST_JOINED], axis) for first in firsts], axis)
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.apply("CONCATENATION", *parts, shape=shape, axis=axis)


def chunk_bytes(total: int) -> int:
    """How much of `total` bytes of temporaries to hold at once, so that they and their ops take the least arena."""
    return max(_SMALL_CHUNK_BYTES, math.isqrt(total * _CHUNK_OVERHEAD_BYTES), total // _MOST_CHUNKS)


def chunks(count: int, bytes_each: int, most_bytes: int | None = None) -> list[slice]:
    """`count` items in even parts."""
    most = max(1, (most_bytes or chunk_bytes(count * bytes_each)) // bytes_each)
    parts = -(-count // most)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def _compact(array: Array) -> Array:
    """One number in place of many equal ones."""
    return array.reshape(-1)[:1] if (array == array.flat[0]).all() else array
