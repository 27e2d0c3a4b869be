"""Puts the sources, the self-test, the build files and the manifest together."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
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
    golden: Golden | None = None,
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
    texts = library_files(prefix, target, entry, integer_entry, tested=golden is not None)
    texts[f"src/{prefix}.c"] = template("model.c.in", prefix, preamble=template("preamble.h", prefix), code=code)
    test_bytes = None
    if golden:
        texts[f"src/{prefix}_self_test.c"], test_bytes = self_test(prefix, golden, entry, integer_entry)
    texts[f"src/{prefix}.h"] = header(prefix, entry, integer_entry, test_bytes)
    hashes = {name: _write(folder / name, text) for name, text in sorted(texts.items())}
    manifest = Manifest(prefix, target.name, entry, integer_entry, hashes)
    manifest.write(folder)
    return manifest


def _write(path: Path, text: str) -> str:
    content = text.encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return hashlib.sha256(content).hexdigest()
