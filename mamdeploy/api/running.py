from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mamdeploy.api.artifacts import Artifact
from mamdeploy.api.devices import Placement, device_runner
from mamdeploy.api.opening import as_c, open_artifact, placement_of
from mamdeploy.api.sources import ModelSource, data_files
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import UsageError
from mamdeploy.files import staged
from mamdeploy.graph import Array


@dataclass(frozen=True)
class RunReport:
    model: str
    samples: int
    # By the model's output names.
    outputs: Mapping[str, Array] = field(repr=False)
    path: str | None


def run(
    model: ModelSource,
    data: DataSource | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    target: str | None = None,
    port: str | None = None,
    compiler: str | None = None,
) -> RunReport:
    """The model's outputs for every sample of `data`, also saved as `.npz` if `output` is given.

    With a `target`, or a board's `port`, the model runs as C there.
    """
    if output is not None and (suffix := Path(output).suffix).lower() not in ("", ".npz"):
        raise UsageError(f"run writes an .npz file, not {suffix}; end the output's name in .npz")
    placement = Placement.of(target, port, compiler)
    source = open_artifact(model, placement)
    samples = source.read_samples(data, finite=False)
    if samples is None:
        raise UsageError("only a zoo model can run without data")
    if output is None:
        return RunReport(source.name, len(samples), _outputs(source, placement, samples), None)
    with staged(Path(output), [*source.files, *data_files(data)]) as draft:
        outputs = _outputs(source, placement, samples)
        _save_arrays(draft, outputs)
    return RunReport(source.name, len(samples), outputs, os.fspath(output))


def _outputs(source: Artifact, placement: Placement | None, samples: Samples) -> Mapping[str, Array]:
    if (placement := placement_of(source, placement)) is None:
        return source.runner().run(samples)
    with as_c(source, placement, samples, None) as folder, placement.open(folder) as device:
        return device_runner(device, source.name).run(samples)


def _save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # np.savez takes names as keywords, so it cannot save an output named `file`.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)
