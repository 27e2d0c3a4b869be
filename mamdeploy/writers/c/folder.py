"""Puts the sources, the self-test, the build files and the manifest together."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from mamdeploy.errors import UsageError
from mamdeploy.manifest import Manifest
from mamdeploy.targets import DEFAULT_TARGET, Target
from mamdeploy.writers.c.calls import Call
from mamdeploy.writers.c.choice import Preference, candidates, preferred
from mamdeploy.writers.c.header import header, unless_integer_only
from mamdeploy.writers.c.kernels import template
from mamdeploy.writers.c.library import library_files
from mamdeploy.writers.c.self_test import Golden, self_test
from mamdeploy.writers.c.source import Source
from mamdeploy.writers.plan.steps import Plan, Step


def write_c(
    plan: Plan,
    folder: Path,
    *,
    prefix: str,
    integer: Plan | None = None,
    target: Target = DEFAULT_TARGET,
    prefer: Preference = "speed",
    choose: Callable[[Step, list[Call]], Call] | None = None,
) -> Manifest:
    """Fills an empty folder. `choose` picks among a step's encodings in place of `prefer`."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
        raise UsageError(f"the prefix must be a C identifier that starts with a letter, not {prefix!r}")

    @cache
    def encode(step: Step) -> Call:
        calls = candidates(step, target)
        return choose(step, calls) if choose else preferred(calls, prefer)

    source = Source(prefix, encode)
    integer_entry, integer_code = source.entry(f"{prefix}_run_integer", integer) if integer else (None, "")
    entry, code = source.entry(f"{prefix}_run", plan)
    if integer:
        code = f"{integer_code}\n{unless_integer_only(prefix, code)}"
    text = template("model.c.in", prefix, preamble=template("preamble.h", prefix), code=code)
    return _package(folder, Manifest(prefix, target.name, entry, integer_entry, {}), {f"src/{prefix}.c": text}, None)


def add_self_test(folder: Path, manifest: Manifest, golden: Golden) -> Manifest:
    """Leaves PREFIX.c as it is, so the code that was checked is the code that is shipped."""
    text, test_bytes = self_test(manifest.prefix, golden, manifest.entry, manifest.integer_entry)
    return _package(folder, manifest, {f"src/{manifest.prefix}_self_test.c": text}, test_bytes)


def _package(folder: Path, manifest: Manifest, sources: dict[str, str], test_bytes: int | None) -> Manifest:
    """Writes the sources, and the header, build files and manifest that go with them."""
    texts = sources | library_files(manifest, tested=test_bytes is not None)
    texts[f"src/{manifest.prefix}.h"] = header(manifest.prefix, manifest.entry, manifest.integer_entry, test_bytes)
    hashes = {**manifest.files, **{name: _write(folder / name, text) for name, text in texts.items()}}
    manifest = replace(manifest, files=dict(sorted(hashes.items())))
    manifest.write(folder)
    return manifest


def _write(path: Path, text: str) -> str:
    content = text.encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return hashlib.sha256(content).hexdigest()
