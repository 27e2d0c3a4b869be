"""Whatever `run`, `validate` and `benchmark` are given, made ready to run where the user asks."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mamdeploy.api.artifacts import Artifact, Opaque, outline
from mamdeploy.api.c_drafts import CPlans
from mamdeploy.api.conformance import plan_for
from mamdeploy.api.devices import Placement, folder_artifact
from mamdeploy.api.real_data import read_quantizing
from mamdeploy.api.sources import ModelSource, Source
from mamdeploy.api.tflite_source import reference_kernels
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import UsageError
from mamdeploy.files import temporary_path
from mamdeploy.ops.ports import PortGrid
from mamdeploy.recognize import recognize
from mamdeploy.runtime.generate import Shapes
from mamdeploy.runtime.runner import Runner
from mamdeploy.runtime.tflite import is_tflite, open_tflite
from mamdeploy.writers import choose_storage


@dataclass(frozen=True)
class TfliteFile(Opaque):
    """Run by LiteRT, whatever its ops."""

    grids: Mapping[str, PortGrid]

    def read_samples(self, data: DataSource | None, *, finite: bool = True) -> Samples | None:
        return read_quantizing(self, data, self.grids, finite=finite)

    def reference(self) -> Runner:
        return reference_kernels(self.file, self.name)


def open_artifact(model: ModelSource, placement: Placement | None = None) -> Artifact:
    """A C folder cannot run until `as_c` has placed it. A TFLite file is read only to become C."""
    if isinstance(model, str | os.PathLike):
        path, name = Path(model), os.fspath(model)
        if path.is_dir():
            return folder_artifact(path, name)
        if placement is None and is_tflite(path):
            runner = open_tflite(path, name)
            model_outline = outline(runner.inputs, runner.output_specs)
            grids = {port: PortGrid(*grid) for port, grid in runner.quantization.items()}
            return TfliteFile(name, path, model_outline, None, {path}, path.stat().st_size, runner, grids)
    if placement and placement.port:
        raise UsageError("--port takes the exported folder that the board's firmware was built from")
    return Source.open(model)


def placement_of(artifact: Artifact, placement: Placement | None) -> Placement | None:
    """A folder runs on the host unless told otherwise."""
    return placement or (Placement() if artifact.file.is_dir() else None)


@contextmanager
def as_c(artifact: Artifact, placement: Placement, samples: Samples, shapes: Shapes | None) -> Iterator[Path]:
    """The artifact's own folder, or a temporary lossless export of it."""
    if not isinstance(artifact, Source):
        yield artifact.file
        return
    graph = artifact.model.clone()
    recognize(graph)
    choose_storage(graph)
    with temporary_path() as path:
        CPlans.of(plan_for(graph, samples, shapes), samples).draft(path.parent, "model", placement.target)
        yield path.parent
