"""The text of PREFIX.h."""

from __future__ import annotations

import math

import numpy as np

from mamdeploy.manifest import Entry
from mamdeploy.writers.c.kernels import template
from mamdeploy.writers.c.names import label


def header(prefix: str, entry: Entry, integer: Entry | None, self_test_bytes: int | None) -> str:
    macro = prefix.upper()
    text = _declarations(entry, macro)
    if integer:
        omitted = f" It leaves out: {', '.join(map(label, integer.omitted))}." if integer.omitted else ""
        text += (
            f"\n/* The same network without floating point: q stands for (q - ZERO) * SCALE.{omitted}\n"
            f"   Compile {prefix}.c with {macro}_INTEGER_ONLY defined to leave out {entry.function}. */\n\n"
            + _declarations(integer, f"{macro}_INTEGER")
        )
    if self_test_bytes:
        text += (
            f"\n/* In {prefix}_self_test.c. Returns how many outputs are wrong on stored inputs. */\n"
            f"#define {macro}_SELF_TEST_BYTES {self_test_bytes}\nint {prefix}_self_test(void *arena);\n"
        )
    return template("model.h.in", prefix, declarations=text)


def unless_integer_only(prefix: str, code: str) -> str:
    return f"#ifndef {prefix.upper()}_INTEGER_ONLY\n{code}#endif\n"


def argument_names(entry: Entry) -> list[str]:
    """By position, since the model's own names can be any text."""
    sides = ("input", entry.inputs), ("output", entry.outputs)
    return [f"{role}{index}" for role, arguments in sides for index in range(len(arguments))]


def signature(entry: Entry) -> str:
    types = [*(f"const {x.c_type}" for x in entry.inputs), *(y.c_type for y in entry.outputs)]
    parameters = "".join(f"{c_type} *{name}, " for c_type, name in zip(types, argument_names(entry), strict=True))
    return f"void {entry.function}({parameters}void *arena)"


def _declarations(entry: Entry, macro: str) -> str:
    lines = [f"#define {macro}_ARENA_BYTES {entry.arena_bytes}", ""]
    for name, argument in zip(argument_names(entry), (*entry.inputs, *entry.outputs), strict=True):
        values = {"SIZE": str(math.prod(argument.shape)), "RANK": str(len(argument.shape))}
        if argument.shape:
            values["SHAPE"] = f"{{{', '.join(map(str, argument.shape))}}}"
        if isinstance(argument.scale, list) and isinstance(argument.zero, list):
            lists = {"GRID_SHAPE": np.shape(argument.scale), "SCALES": argument.scale, "ZEROS": argument.zero}
            values |= {key: f"{{{', '.join(map(_decimal, np.ravel(x).tolist()))}}}" for key, x in lists.items()}
        elif isinstance(argument.scale, float) and isinstance(argument.zero, float):
            zero = int(argument.zero) if argument.zero.is_integer() else argument.zero
            values |= {"SCALE": _decimal(argument.scale), "ZERO": _decimal(zero)}
        lines.append(f"/* {label(argument.name)} */")
        lines += [*(f"#define {macro}_{name.upper()}_{key} {value}" for key, value in values.items()), ""]
    return "\n".join([*lines, f"{signature(entry)};\n"])


def _decimal(value: float) -> str:
    """C++ has hexadecimal floats only since C++17. Nine digits give a float32 back exactly."""
    text = str(value) if isinstance(value, int) else f"{float(np.float32(value)):.8e}f"
    return f"({text})" if value < 0 else text
