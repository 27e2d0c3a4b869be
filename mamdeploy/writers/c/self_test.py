"""A function that runs the entry points on golden vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.manifest import Argument, Entry
from mamdeploy.writers.c.arena import aligned
from mamdeploy.writers.c.constants import Constants, literal
from mamdeploy.writers.c.header import unless_integer_only
from mamdeploy.writers.c.kernels import template


@dataclass(frozen=True)
class Vectors:
    """An array for each argument of an entry point, in order, with one more axis in front for the samples."""

    inputs: Sequence[Array]
    outputs: Sequence[Array]
    # How far a float may be off, as a share of its output's largest finite magnitude. Integers must be equal.
    tolerance: float = 0.0


@dataclass(frozen=True)
class Golden:
    entry: Vectors
    integer_entry: Vectors | None = None


def self_test(prefix: str, golden: Golden, entry: Entry, integer: Entry | None) -> tuple[str, int]:
    """The text of PREFIX_self_test.c, and the bytes that it needs for an arena and the outputs."""
    constants = Constants()
    checks, size = _checks(integer, golden.integer_entry, constants) if integer and golden.integer_entry else ("", 0)
    definitions = constants.take_definitions()
    main_checks, main_size = _checks(entry, golden.entry, constants)
    main_definitions = constants.take_definitions()
    if integer:
        # With nothing to check, an integer-only build must not pass.
        fallback = "" if checks else f"#ifdef {prefix.upper()}_INTEGER_ONLY\n  wrong = 1;\n#endif\n"
        main_checks = fallback + unless_integer_only(prefix, main_checks)
        main_definitions = unless_integer_only(prefix, main_definitions)
    fields = dict(constants=definitions + main_definitions, checks=checks + main_checks)
    return template("self_test.c.in", prefix, preamble=template("preamble.h", prefix), **fields), max(size, main_size)


def _checks(entry: Entry, vectors: Vectors, constants: Constants) -> tuple[str, int]:
    inputs, outputs = _samples(entry.inputs, vectors.inputs), _samples(entry.outputs, vectors.outputs)
    places, size = [], entry.arena_bytes
    for argument, values in zip(entry.outputs, outputs, strict=True):
        places.append(f"MAMDEPLOY_AT({argument.c_type}, {size})")
        size += aligned(values[0].nbytes)
    bounds = [vectors.tolerance * float(np.abs(y[np.isfinite(y)]).max(initial=0)) for y in outputs]
    lines = []
    for sample in zip(*inputs, *outputs, strict=True):
        pointers = [constants.pointer(values) for values in sample[: len(inputs)]]
        lines += ["spoil(arena);", f"{entry.function}({', '.join([*pointers, *places])}, arena);"]
        for place, expected, bound in zip(places, sample[len(inputs) :], bounds, strict=True):
            pair = f"{place}, {constants.pointer(expected)}"
            if expected.dtype.kind == "f":
                lines.append(f"wrong += wrong_floats({pair}, {expected.size}, {literal(bound)});")
            else:
                lines.append(f"wrong += wrong_integers({pair}, {expected.nbytes});")
    return "".join(f"  {line}\n" for line in lines), size


def _samples(arguments: Sequence[Argument], arrays: Sequence[Array]) -> list[Array]:
    pairs = zip(arguments, arrays, strict=True)
    return [
        np.asarray(array, argument.dtype).reshape(len(array), math.prod(argument.shape)) for argument, array in pairs
    ]
