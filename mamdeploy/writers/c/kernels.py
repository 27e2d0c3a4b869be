"""Joins the C files of custom_ops/mcu/ that a model uses."""

from __future__ import annotations

import re
from string import Template

from mamdeploy.files import packaged

_INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^">]+)')


def template(name: str, prefix: str, /, **fields: object) -> str:
    """A file of custom_ops/mcu/package/, with `@{prefix}`, `@{MACRO}` and each other `@{field}` filled in."""
    return _Template(_read(f"package/{name}")).substitute(fields, prefix=prefix, MACRO=prefix.upper())


class Kernels:
    """The kernels of one C file, each defined once."""

    def __init__(self) -> None:
        self._included: set[str] = set()

    def include(self, name: str, conditional: bool = False) -> str:
        """The file's text, with that of the files that it includes. One under an `#if` may be needed again."""
        if name in self._included:
            return ""
        if not conditional:
            self._included.add(name)
        parts, depth = [], -1 if name.endswith(".h") else 0  # A header's guard is no condition.
        for line in _read(name).splitlines(keepends=True):
            depth += bool(re.match(r"\s*#\s*if", line)) - bool(re.match(r"\s*#\s*endif", line))
            if not (match := _INCLUDE.match(line)):
                parts.append(line)
            elif match[1] == '"':
                parts.append(self.include(match[2], conditional or depth > 0))
            elif match[2] not in ("stddef.h", "stdint.h"):  # The preamble has these.
                parts.append(f"MAMDEPLOY_END_CODE\n{line}MAMDEPLOY_BEGIN_CODE\n")
        return re.sub(r"\n{3,}", "\n\n", "".join(parts)) + "\n"


class _Template(Template):
    # CMake has its own use for `$`.
    delimiter = "@"


def _read(name: str) -> str:
    return (packaged("mcu") / name).read_text(encoding="utf-8")
