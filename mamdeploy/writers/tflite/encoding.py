"""A graph as a TFLite flatbuffer. Fields go by their slot in the schema, so no TFLite package is needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import flatbuffers
import numpy as np
import numpy.typing as npt

from mamdeploy.errors import ModelError
from mamdeploy.graph import Array
from mamdeploy.ops.tflite_schema import FIELD_TYPES, OPERATORS, OPTIONS, TYPES
from mamdeploy.writers.tflite.graph import Graph, Operator, Value
from mamdeploy.writers.tflite.schema import OPS

_SCHEMA_VERSION = 3
_ALIGNMENT = 16
_MOST_BYTES = (1 << 31) - 1
# More than the table of any tensor or operator takes, beside its arrays.
_TABLE_BYTES = 256

_OFFSET = "UOffsetTRelative"


def encode(graph: Graph) -> bytes:
    values = graph.values()
    size = sum(map(_room, values)) + _TABLE_BYTES * (len(graph.operators) + len(OPS))
    if size > _MOST_BYTES:
        raise ModelError(f"a TFLite file holds 2 GiB, and this model needs {size:,} bytes; prune or quantise it")
    return _Encoder(size, values).model(graph)


def _room(value: Value) -> int:
    scales = len(value.scaling.scales) if value.scaling else 0
    return _TABLE_BYTES + 12 * len(value.name) + 12 * scales + (0 if value.data is None else value.bytes)


def _field_type(name: str) -> str:
    return np.dtype(FIELD_TYPES.get(name, "<i4")).name.capitalize()


class _Encoder:
    def __init__(self, size: int, values: Sequence[Value]) -> None:
        self.builder = flatbuffers.Builder(size)
        self.indices = {value: index for index, value in enumerate(values)}
        # Buffer 0 is the empty one of every tensor that is not constant.
        self.buffers = [self.table({})]

    def model(self, graph: Graph) -> bytes:
        codes = sorted({(operator.kind, operator.version) for operator in graph.operators})
        operators = [self.operator(op, codes.index((op.kind, op.version))) for op in graph.operators]
        subgraph = self.table(
            {
                0: self.tables([self.tensor(value) for value in self.indices]),
                1: self.places(graph.inputs),
                2: self.places(graph.outputs),
                3: self.tables(operators),
                4: self.text("main"),
            }
        )
        signature = self.table(
            {0: self.names(graph.inputs), 1: self.names(graph.outputs), 2: self.text("serving_default")}
        )
        model = self.table(
            {
                0: ("Uint32", _SCHEMA_VERSION),
                1: self.tables([self.code(*code) for code in codes]),
                2: self.tables([subgraph]),
                3: self.text("mamdeploy"),
                4: self.tables(self.buffers),
                7: self.tables([signature]),
            }
        )
        self.builder.Finish(model, b"TFL3")
        return bytes(self.builder.Output())

    def code(self, kind: str, version: int) -> int:
        # Older runtimes read slot 0, and newer ones slot 3.
        number = OPERATORS.index(kind)
        return self.table({0: ("Int8", number), 2: ("Int32", version), 3: ("Int32", number)})

    def operator(self, operator: Operator, code: int) -> int:
        fields: dict[int, int | tuple[str, float]] = {
            0: ("Uint32", code),
            1: self.places(operator.inputs),
            2: self.places([operator.output]),
        }
        # RESHAPE has its shape as an input.
        if operator.kind != "RESHAPE" and (kind := OPTIONS.get(operator.kind)):
            options = {kind.fields.index(k): (_field_type(k), v) for k, v in operator.options.items()}
            fields |= {3: ("Uint8", kind.place), 4: self.table(options)}
        return self.table(fields)

    def tensor(self, value: Value) -> int:
        fields: dict[int, int | tuple[str, float]] = {
            0: self.vector(value.shape, "<i4"),
            1: ("Int8", TYPES.index(value.dtype)),
        }
        if value.data is not None:
            fields[2] = ("Uint32", self.buffer(value.data))
        if value.name:
            fields[3] = self.text(value.name)
        if scaling := value.scaling:
            scales, zeros = self.vector(scaling.scales, "<f4"), self.vector([scaling.zero] * len(scaling.scales), "<i8")
            fields[4] = self.table({2: scales, 3: zeros, 6: ("Int32", scaling.axis)})
        if not value.shape:
            # Without `has_rank`, an empty shape means an unknown one.
            fields[8] = ("Bool", True)
        return self.table(fields)

    def buffer(self, data: Array) -> int:
        self.builder.Prep(_ALIGNMENT, data.nbytes)
        self.buffers.append(self.table({0: self.vector(data.reshape(-1).view(np.uint8), "u1")}))
        return len(self.buffers) - 1

    def names(self, values: Sequence[Value]) -> int:
        return self.tables([self.table({0: self.text(v.name), 1: ("Uint32", self.indices[v])}) for v in values])

    def places(self, values: Sequence[Value]) -> int:
        return self.vector([self.indices[value] for value in values], "<i4")

    def text(self, text: str) -> int:
        return int(self.builder.CreateString(text))

    def vector(self, items: npt.ArrayLike, dtype: str) -> int:
        return int(self.builder.CreateNumpyVector(np.asarray(items, dtype)))

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def table(self, fields: Mapping[int, int | tuple[str, float]]) -> int:
        """Each slot has the offset of something already written, or a type and a number."""
        self.builder.StartObject(max(fields, default=-1) + 1)
        for slot, field in fields.items():
            kind, number = field if isinstance(field, tuple) else (_OFFSET, field)
            getattr(self.builder, f"Prepend{kind}Slot")(slot, number, None)
        return int(self.builder.EndObject())
