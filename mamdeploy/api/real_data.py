"""Real numbers as the data for an 8-bit input."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mamdeploy.api.artifacts import Artifact, outline
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import DataError
from mamdeploy.graph import TensorSpec
from mamdeploy.ops.ports import PortGrid
from mamdeploy.runtime.runner import input_specs


def read_quantizing(
    artifact: Artifact, data: DataSource | None, grids: Mapping[str, PortGrid], *, finite: bool
) -> Samples | None:
    """Data with fractions goes on its input's grid. Whole numbers of the wrong type are ambiguous, and refused."""
    try:
        return Artifact.read_samples(artifact, data, finite=finite)
    except DataError as error:
        inputs, refusal = input_specs(artifact.model), error
        if not (gridded := [spec for spec in inputs if spec.name in grids]):
            raise
    floats = [replace(spec, dtype="float32") if spec in gridded else spec for spec in inputs]
    model = outline(floats, [TensorSpec.of(value) for value in artifact.model.graph.outputs])
    samples = Artifact.read_samples(replace(artifact, model=model), data)
    assert samples is not None
    arrays = dict(samples.arrays)
    for spec in gridded:
        real, (scale, zero), limits = arrays[spec.name], grids[spec.name], np.iinfo(spec.dtype)
        if (real == np.rint(real)).all():
            raise DataError(
                f"{refusal}; whole numbers could be real or already quantised, so give them as {spec.dtype}, "
                f"where q stands for (q {'+' if zero < 0 else '-'} {abs(zero)}) * {np.float32(scale)!s}"
            ) from refusal
        with np.errstate(over="ignore"):
            steps = np.rint(real / np.float32(scale)) + zero
        arrays[spec.name] = np.clip(steps, limits.min, limits.max).astype(spec.dtype)
    return replace(samples, arrays=arrays)
