"""Numbers and arrays as C text, bit for bit."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.writers.c.calls import Field

_PER_LINE = {1: 24, 2: 16, 4: 8, 8: 4}


def c_type(dtype: str) -> str:
    return {"float32": "float", "sign": "uint32_t"}.get(dtype, f"{dtype}_t")


def literal(value: float) -> str:
    """An int as it is, and a float as the nearest float32."""
    return _literals(np.array([value], np.float32 if isinstance(value, float | np.floating) else np.int64))


def arrays_in(field: Field) -> Iterator[Array]:
    if isinstance(field, np.ndarray):
        yield field
    elif isinstance(field, Mapping):
        for member in field.values():
            yield from arrays_in(member)


class Constants:
    """The arrays of one C file, each defined once."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, bytes], str] = {}
        self._definitions: list[str] = []

    def pointer(self, array: Array) -> str:
        # C has no empty arrays.
        values = np.ascontiguousarray(array).ravel() if array.size else np.zeros(1, array.dtype)
        key = values.dtype.name, hashlib.sha256(values.data).digest()
        if key not in self._names:
            self._names[key] = self._define(f"constant{len(self._names)}", values)
        return self._names[key]

    def initializer(self, field: Field) -> str:
        if field is None:
            return "0"
        if isinstance(field, np.ndarray):
            return self.pointer(field)
        if isinstance(field, Mapping):
            members = ", ".join(f".{name} = {self.initializer(member)}" for name, member in field.items())
            return f"{{{members or 0}}}"
        if isinstance(field, tuple):
            return f"{{{', '.join(map(literal, field))}}}"
        return literal(field)

    def take_definitions(self) -> str:
        """Of the arrays that are new since the last call."""
        definitions, self._definitions = self._definitions, []
        return "".join(definitions)

    def _define(self, name: str, values: Array) -> str:
        width, element = _PER_LINE[values.itemsize], c_type(values.dtype.name)
        lines = ",\n".join(_literals(values[start : start + width]) for start in range(0, values.size, width))
        if values.itemsize >= 4:
            self._definitions.append(f"static const {element} {name}[{values.size}] = {{\n{lines}}};\n")
            return name
        # C99's only way to align.
        union = f"union {{ {element} values[{values.size}]; uint32_t word; }}"
        self._definitions.append(f"static const {union} {name} = {{{{\n{lines}}}}};\n")
        return f"{name}.values"


def _literals(values: Array) -> str:
    if values.dtype.kind != "f":
        return ",".join(map(str, values.tolist())).replace(str(-(2**63)), "INT64_MIN")
    text = "f,".join(map(float.hex, values.tolist())).replace("0000000p", "p") + "f"
    return text.replace("inff", "MAMDEPLOY_INFINITY").replace("nanf", "MAMDEPLOY_NAN")
