"""A flatbuffer's tables, by the slots of their fields. Nothing is read from outside the file."""

from __future__ import annotations

from typing import Any

import numpy as np

from mamdeploy.errors import ModelError
from mamdeploy.graph import Array

CORRUPT = "it is truncated or corrupt"

# Tables may share their parts, and sparse weights expand, so a small file could ask for much time and memory.
_LEAST_BUDGET = 1 << 26
_BUDGET_A_BYTE = 64
_COST_OF_TABLE = 256


class Flatbuffer:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._budget = _LEAST_BUDGET + _BUDGET_A_BYTE * len(data)

    def spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise ModelError(f"{CORRUPT}: it expands to over {_BUDGET_A_BYTE} times its size")

    def array(self, position: int, dtype: str, count: int) -> Array:
        size = count * np.dtype(dtype).itemsize
        if position < 0 or position + size > len(self.data):
            raise ModelError(f"{CORRUPT}: it points past its own end")
        self.spend(size)
        return np.frombuffer(self.data, dtype, count, position)

    def number(self, position: int, dtype: str) -> Any:
        return self.array(position, dtype, 1).item()

    def follow(self, position: int) -> int:
        return position + int(self.number(position, "<u4"))


class Table:
    def __init__(self, file: Flatbuffer, pointer: int) -> None:
        file.spend(_COST_OF_TABLE)
        self.file, self._start = file, file.follow(pointer)
        self._slots = self._start - int(file.number(self._start, "<i4"))
        self._count = int(file.number(self._slots, "<u2")) // 2 - 2

    def position(self, slot: int) -> int | None:
        offset = self.file.number(self._slots + 4 + 2 * slot, "<u2") if slot < self._count else 0
        return self._start + offset if offset else None

    def number(self, slot: int, dtype: str, default: int = 0) -> Any:
        position = self.position(slot)
        return default if position is None else self.file.number(position, dtype)

    def array(self, slot: int, dtype: str) -> Array:
        first, count = self._vector(slot)
        return self.file.array(first, dtype, count)

    def integers(self, slot: int) -> tuple[int, ...]:
        return tuple(self.array(slot, "<i4").tolist())

    def text(self, slot: int) -> str:
        return self.array(slot, "u1").tobytes().decode(errors="replace")

    def table(self, slot: int) -> Table | None:
        position = self.position(slot)
        return None if position is None else Table(self.file, position)

    def tables(self, slot: int) -> list[Table]:
        first, count = self._vector(slot)
        return [Table(self.file, first + 4 * index) for index in range(count)]

    def _vector(self, slot: int) -> tuple[int, int]:
        if (position := self.position(slot)) is None:
            return 0, 0
        start = self.file.follow(position)
        return start + 4, self.file.number(start, "<u4")
