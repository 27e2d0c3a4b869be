"""The first subgraph of a TFLite file as plain objects, with every index and size checked."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mamdeploy.errors import ModelError
from mamdeploy.graph import Array
from mamdeploy.ops import tflite_schema as schema
from mamdeploy.recognize.tflite.sparsity import densified
from mamdeploy.recognize.tflite.tables import CORRUPT, Flatbuffer, Table

BYTES = ("int8", "uint8")
_READ_TYPES = (*BYTES, "float32", "float16", "int16", "int32", "int64", "bool")
_MOST_ELEMENTS = 1 << 28
_HIGHEST_RANK = 8

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class Scaling:
    """An integer `q` stands for `(q - zero)·scale`. Weights may have a scale for each index of `axis`."""

    scales: Array
    zeros: Array
    axis: int = 0

    def same(self, other: Scaling | None) -> bool:
        return other is not None and all(map(np.array_equal, (self.scales, self.zeros), (other.scales, other.zeros)))


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str
    dtype: str
    shape: tuple[int, ...]
    # The shape with -1 for each dynamic axis.
    signature: tuple[int, ...]
    scaling: Scaling | None
    data: Array | None


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str
    # Without those that are left out at the end.
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    options: Mapping[str, Any]

    def __str__(self) -> str:
        return f"{self.kind} op {self.outputs[0].name.partition(';')[0]!r}"


@dataclass(frozen=True)
class Network:
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    operators: Sequence[Operator]


def parse(data: bytes, known_ops: Sequence[str]) -> Network:
    model, graph = _open(data)
    codes, buffers, tables, operators = model.tables(1), model.tables(4), graph.tables(0), graph.tables(3)
    kinds = [_kind(_pick(codes, operator.number(0, "<u4"))) for operator in operators]
    if unknown := sorted(set(kinds) - set(known_ops)):
        raise ModelError(f"it has ops that mamdeploy cannot read: {', '.join(unknown)}; export the model to ONNX")
    found: dict[int, Tensor] = {}

    def tensors(indices: Sequence[int]) -> list[Tensor]:
        for index in indices:
            if index not in found:
                found[index] = _tensor(index, _pick(tables, index), buffers)
        return [found[index] for index in indices]

    def operator(kind: str, table: Table) -> Operator:
        inputs, outputs = list(table.integers(1)), tensors(table.integers(2))
        while inputs[-1:] == [-1]:
            inputs.pop()
        if not inputs or not outputs:
            raise ModelError(f"{CORRUPT}: a {kind} op has no inputs or no outputs")
        return Operator(kind, tensors(inputs), outputs, _options(kind, table))

    network = Network(tensors(graph.integers(1)), tensors(graph.integers(2)), list(map(operator, kinds, operators)))
    if not network.inputs or not network.outputs:
        raise ModelError("it has no inputs or no outputs")
    return network


def with_outputs(data: bytes, indices: Sequence[int]) -> bytes:
    """The same file with these tensors as its outputs. The new list goes at the end, so that nothing moves."""
    position, padded = _open(data)[1].position(2), data + bytes(-len(data) % 4)
    assert position is not None
    pointer = (len(padded) - position).to_bytes(4, "little")
    return padded[:position] + pointer + padded[position + 4 :] + np.array([len(indices), *indices], "<i4").tobytes()


def check_size(name: str, shape: Sequence[int]) -> None:
    if math.prod(max(size, 1) for size in shape) > _MOST_ELEMENTS:
        raise ModelError(f"tensor {name!r} has shape {list(shape)}; the limit is {_MOST_ELEMENTS:,} values")


def _open(data: bytes) -> tuple[Table, Table]:
    if data[4:8] != b"TFL3":
        raise ModelError("it is not a TFLite file")
    model = Table(Flatbuffer(data), 0)
    return model, _pick(model.tables(2), 0)


def _pick(items: Sequence[_Item], index: int) -> _Item:
    if not 0 <= index < len(items):
        raise ModelError(f"{CORRUPT}: it refers to item {index} of a list of {len(items)}")
    return items[index]


def _kind(code: Table) -> str:
    # Older files have only slot 0.
    number = max(code.number(0, "i1"), code.number(3, "<i4"))
    kind = schema.OPERATORS[number] if 0 <= number < len(schema.OPERATORS) else f"built-in op {number}"
    return f"custom op {code.text(1)!r}" if kind == "CUSTOM" else kind


def _options(kind: str, operator: Table) -> dict[str, Any]:
    place, fields = schema.OPTIONS.get(kind, (None, ()))
    table = operator.table(4) if operator.number(3, "u1") == place else None

    def field(slot: int, name: str) -> Any:
        if name in schema.LIST_FIELDS:
            return table.integers(slot) if table else ()
        default = schema.DEFAULTS.get(name, 0)
        return table.number(slot, schema.FIELD_TYPES.get(name, "<i4"), default) if table else default

    return {name: field(slot, name) for slot, name in enumerate(fields)}


def _tensor(index: int, table: Table, buffers: Sequence[Table]) -> Tensor:
    name, dtype, shape = table.text(3), _pick(schema.TYPES, table.number(1, "i1")), table.integers(0)
    signature = table.integers(7) or shape
    quantization = table.table(4)
    if dtype not in _READ_TYPES or (dtype == "int16" and quantization and quantization.array(2, "<f4").size):
        raise ModelError(f"tensor {name!r} is {dtype}, which mamdeploy cannot read; convert to float32 or int8")
    if table.number(5, "u1") or table.number(10, "<u4"):
        raise ModelError(f"tensor {name!r} is a variable or lies in another file, which mamdeploy cannot read")
    is_sound = len(signature) == len(shape) <= _HIGHEST_RANK and min(shape, default=0) >= 0
    if not is_sound or any(size not in (-1, fixed) for size, fixed in zip(signature, shape, strict=True)):
        raise ModelError(f"{CORRUPT}: tensor {name!r} has no valid shape")
    check_size(name, shape)
    try:
        data = _data(table, _pick(buffers, table.number(2, "<u4")), np.dtype(dtype), shape)
        scaling = _scaling(quantization, dtype, shape, data is not None) if dtype in BYTES else None
    except (ValueError, LookupError) as error:
        raise ModelError(f"tensor {name!r} cannot be read: {error}") from error
    return Tensor(index, name, dtype, shape, signature, scaling, data)


def _data(tensor: Table, buffer: Table, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array | None:
    # Some files keep their weights after the flatbuffer.
    offset = buffer.number(1, "<u8")
    raw = buffer.file.array(offset, "u1", buffer.number(2, "<u8")) if offset > 1 else buffer.array(0, "u1")
    values = raw.view(dtype.newbyteorder("<"))
    if sparsity := tensor.table(6):
        tensor.file.spend(math.prod(shape) * dtype.itemsize)
        return densified(sparsity, values, shape)
    return values.reshape(shape) if raw.size or 0 in shape else None


def _scaling(table: Table | None, dtype: str, shape: tuple[int, ...], is_constant: bool) -> Scaling | None:
    if table and table.number(4, "u1"):
        raise ValueError("it is quantised in blocks or in a custom way")
    if table is None or not (scales := table.array(2, "<f4")).size:
        return None
    zeros, axis, limits = np.broadcast_to(table.array(3, "<i8"), scales.shape), table.number(6, "<i4"), np.iinfo(dtype)
    if scales.size > 1 and not (is_constant and 0 <= axis < len(shape) and shape[axis] == scales.size):
        raise ValueError("its scales do not fit its shape")
    # A channel of weights that are all 0 may have a scale of 0.
    is_positive = scales >= 0 if is_constant else scales > 0
    if not (np.isfinite(scales) & is_positive & (zeros >= limits.min) & (zeros <= limits.max)).all():
        raise ValueError("its scale or zero point is out of range")
    return Scaling(scales, zeros.astype(dtype), axis if scales.size > 1 else 0)
