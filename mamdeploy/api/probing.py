"""Running a file so that its inner tensors can be seen. The file itself is only read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.files import temporary_path
from mamdeploy.recognize.loading import inline_functions
from mamdeploy.recognize.reading import read
from mamdeploy.runtime.runner import Runner, executor
from mamdeploy.runtime.tapping import save_lightly, seed, tap


def probe(
    file: Path,
    interface: Runner,
    taps: Iterable[str] = (),
    cuts: Mapping[str, ir.DataType] | None = None,
    *,
    kernels: bool = True,
    optimize: bool = True,
) -> Runner:
    """A runner like `interface` for `file`, which also gives `taps` and `cuts`, and must be fed `cuts`.

    Its random nodes are seeded, so that it can be compared with another.
    """
    outputs = list(dict.fromkeys([*interface.outputs, *taps, *(cuts or {})]))
    with temporary_path() as copy:
        if cuts or interface.is_random or not set(outputs) <= set(interface.outputs):
            file = _tapped_copy(file, outputs, cuts or {}, copy)
        execute = executor(file, interface.name, outputs, kernels=kernels, optimize=optimize)
    return replace(interface, outputs=outputs, execute=execute)


def _tapped_copy(file: Path, taps: Iterable[str], cuts: Mapping[str, ir.DataType], copy: Path) -> Path:
    model = read(file)
    if any(function.domain != ops.DOMAIN for function in model.functions.values()):
        inline_functions(model)
        ops.attach_bodies(model)
    tap(model, taps, cuts)
    seed(model)
    save_lightly(model, copy)
    # A graph is full of cycles, so its weights would otherwise outlive this call.
    for value in model.graph.initializers.values():
        value.const_value = None
    return copy
