"""The README, and the files that make an export a library for CMake, Arduino, PlatformIO, Zephyr and ESP-IDF."""

from __future__ import annotations

import numpy as np

from mamdeploy.manifest import Argument, Entry, Manifest
from mamdeploy.writers.c.header import argument_names
from mamdeploy.writers.c.kernels import template
from mamdeploy.writers.c.names import label

_TEMPLATES = {
    "CMakeLists.txt": "CMakeLists.txt.in",
    "README.md": "README.md.in",
    "examples/run/run.ino": "sketch.ino.in",
    "library.json": "library.json.in",
    "library.properties": "library.properties.in",
    "zephyr/CMakeLists.txt": "zephyr.cmake.in",
    "zephyr/Kconfig": "Kconfig.in",
    "zephyr/module.yml": "module.yml.in",
}


def library_files(manifest: Manifest, *, tested: bool) -> dict[str, str]:
    """Their texts, by path."""
    prefix, entry, integer = manifest.prefix, manifest.entry, manifest.integer_entry
    sources = [f"src/{prefix}.c", *[f"src/{prefix}_self_test.c"] * tested]
    entries = _section(prefix, entry, prefix.upper(), "Takes and gives the model's own types.")
    if integer:
        omitted = ", ".join(f"`{label(name)}`" for name in integer.omitted)
        summary = (
            f"Needs no floating point. Define `{prefix.upper()}_INTEGER_ONLY` when compiling to leave out "
            f"`{entry.function}`.\nTo make an input `q`, round `x / SCALE + ZERO` and saturate; the header has both."
        ) + (f"\nIt leaves out the model's last steps: {omitted}." if omitted else "")
        entries += _section(prefix, integer, f"{prefix.upper()}_INTEGER", summary)
    fields = dict(
        target=manifest.target,
        sources=" ".join(sources),
        zephyr_sources=" ".join(f"../{source}" for source in sources),
        entries=entries,
        self_test=template("self_test.md.in", prefix) if tested else "",
        cmake_test=template("self_test.cmake.in", prefix).rstrip() if tested else "",
        **_example(prefix, entry, prefix.upper()),
    )
    templates = _TEMPLATES | ({"extras/self_test_main.c": "main.c.in"} if tested else {})
    return {path: template(name, prefix, **fields) for path, name in templates.items()}


def _example(prefix: str, entry: Entry, macro: str) -> dict[str, str]:
    names, aligned = argument_names(entry), f"static {prefix.upper()}_ALIGNED"
    buffers = [
        f"{aligned} {argument.c_type} {name}[{macro}_{name.upper()}_SIZE];"
        for name, argument in zip(names, (*entry.inputs, *entry.outputs), strict=True)
    ]
    buffers.append(f"{aligned} unsigned char arena[{macro}_ARENA_BYTES];")
    return dict(buffers="\n".join(buffers), call=f"{entry.function}({', '.join(names)}, arena);")


def _section(prefix: str, entry: Entry, macro: str, summary: str) -> str:
    arguments = [
        f"| `{name}` | `{label(argument.name)}` | `{argument.c_type}` | {list(argument.shape)} | {_meaning(argument)} |"
        for name, argument in zip(argument_names(entry), (*entry.inputs, *entry.outputs), strict=True)
    ]
    stages = [
        f"| {index} | `{label(stage.name)}` | `{stage.kernel}` | {stage.constant_bytes:,} | {stage.live_bytes:,} |"
        for index, stage in enumerate(entry.stages)
    ]
    tables = dict(arguments="\n".join(arguments), stages="\n".join(stages), arena_bytes=f"{entry.arena_bytes:,}")
    example = _example(prefix, entry, macro)
    return template("entry.md.in", prefix, function=entry.function, summary=summary, **tables, **example)


def _meaning(argument: Argument) -> str:
    if argument.scale is None or argument.zero is None:
        return "itself"
    if isinstance(argument.scale, list) or isinstance(argument.zero, list):
        return f"`(q - ZEROS) * SCALES`, from the header's lists of shape {list(np.shape(argument.scale))}"
    return f"`(q {'+' if argument.zero < 0 else '-'} {abs(argument.zero):.9g}) * {np.float32(argument.scale)!s}`"
