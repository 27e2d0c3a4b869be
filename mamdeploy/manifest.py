"""`mamdeploy.json`, which says what an exported C folder holds and how to call it."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mamdeploy.errors import ModelError

FILE_NAME = "mamdeploy.json"
_VERSION = 1
# Sizes in the C are 32 bits wide.
_MOST_BYTES = (1 << 32) - 1
_C_TYPES = {"float32": "float", **{name: f"{name}_t" for name in ("uint8", "int8", "int16", "int32", "int64")}}


@dataclass(frozen=True)
class Argument:
    # As in the model.
    name: str
    dtype: str
    shape: Sequence[int]
    # For the integer entry: `q` stands for `(q - zero)·scale`. Nested lists broadcast to `shape`.
    scale: float | list[Any] | None = None
    zero: float | list[Any] | None = None

    @property
    def c_type(self) -> str:
        return _C_TYPES[self.dtype]


@dataclass(frozen=True)
class Stage:
    """One kernel call."""

    name: str
    kernel: str
    encoding: str
    constant_bytes: int
    # Of the arena, while it runs.
    live_bytes: int
    # Products of the layer as if dense, and the cost model's estimate.
    products: int
    estimated_instructions: int


@dataclass(frozen=True)
class Entry:
    """`void function(const T *input..., T *output..., void *arena)`, with the arena aligned to 8 bytes.

    It expands the macro `PREFIX_TRACE(index)`, which is empty unless defined, after each of its stages.
    """

    function: str
    inputs: Sequence[Argument]
    outputs: Sequence[Argument]
    arena_bytes: int
    stages: Sequence[Stage]
    # The model's last steps that the integer entry leaves out, such as "Softmax of output0".
    omitted: Sequence[str] = ()


@dataclass(frozen=True)
class Manifest:
    """The code is `src/PREFIX.c` and `src/PREFIX.h`; macros start with the prefix in capitals."""

    prefix: str
    # What the encodings were chosen for. The folder compiles for any target.
    target: str
    # With the model's own types, and without floating point.
    entry: Entry
    integer_entry: Entry | None
    # The SHA-256 of every other file that the export wrote, by relative path.
    files: Mapping[str, str]
    # Why an int8 or binary model has no integer entry.
    integer_obstacle: str | None = None

    def write(self, folder: Path) -> None:
        text = json.dumps({"version": _VERSION, **asdict(self)}, indent=1)
        (folder / FILE_NAME).write_text(text + "\n", encoding="ascii")

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        path = folder / FILE_NAME
        try:
            fields = json.loads(path.read_bytes())
            if fields["version"] > _VERSION:
                raise ModelError(f"{folder} is from a newer mamdeploy; upgrade to read it")
            integer = None if fields["integer_entry"] is None else _entry(fields["integer_entry"])
            files = {name: _text(digest) for name, digest in fields["files"].items()}
            entry = _entry(fields["entry"])
            if integer and _interface(integer) != _interface(entry):
                raise ValueError("its two entries have different arguments")
            obstacle = None if fields.get("integer_obstacle") is None else _text(fields["integer_obstacle"])
            return cls(_identifier(fields["prefix"]), _text(fields["target"]), entry, integer, files, obstacle)
        except FileNotFoundError as error:
            raise ModelError(f"{folder} is not a C export: it has no {FILE_NAME}") from error
        except (OSError, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            raise ModelError(f"cannot read {path}: {error!r}; export the model again") from error


def _interface(entry: Entry) -> object:
    return [[(x.name, x.shape) for x in side] for side in (entry.inputs, entry.outputs)]


def _entry(fields: Mapping[str, Any]) -> Entry:
    inputs, outputs = ([_argument(**argument) for argument in fields[role]] for role in ("inputs", "outputs"))
    if any(len({x.name for x in side}) < len(side) for side in (inputs, outputs)):
        raise ValueError("two arguments share a name")
    stages = [_stage(**stage) for stage in fields["stages"]]
    function, arena = _identifier(fields["function"]), _count(fields["arena_bytes"], _MOST_BYTES)
    return Entry(function, inputs, outputs, arena, stages, tuple(map(_text, fields["omitted"])))


def _stage(name: str, kernel: str, encoding: str, **counts: int) -> Stage:
    return Stage(_text(name), _text(kernel), _text(encoding), **{key: _count(value) for key, value in counts.items()})


def _argument(name: str, dtype: str, shape: Sequence[int], scale: Any, zero: Any) -> Argument:
    if dtype not in _C_TYPES:
        raise ValueError(f"unknown type {dtype}")
    _count(math.prod(map(_count, shape)) * np.dtype(dtype).itemsize, _MOST_BYTES)
    if (scale, zero) != (None, None):
        grid = np.array([scale, zero])
        if dtype == "float32" or grid.dtype.kind not in "if" or not (np.isfinite(grid).all() and grid[0].all()):
            raise ValueError(f"{name!r} has no valid scale and zero")
        np.broadcast_to(grid[0], shape)
    return Argument(_text(name), dtype, tuple(shape), scale, zero)


def _count(value: object, most: int = 1 << 62) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(f"{value!r:.40} is not a count of up to {most:,}")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{value!r:.40} is not text")
    return value


def _identifier(text: str) -> str:
    """These go into a harness's source and into file names."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", text):
        raise ValueError(f"{text} is not a C identifier")
    return text
