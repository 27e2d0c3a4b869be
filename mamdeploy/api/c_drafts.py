"""A plan as C that is not yet checked, with its integer entry if it can have one."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mamdeploy.data import Samples
from mamdeploy.manifest import Manifest
from mamdeploy.targets import DEFAULT_TARGET, HOST, Target
from mamdeploy.writers.c import write_c
from mamdeploy.writers.c.choice import Preference
from mamdeploy.writers.plan import Plan, integer_obstacle, integer_plan, steps

_NEEDS_DATA = "its first layer sums real inputs, whose range only --data can tell"


@dataclass(frozen=True)
class CPlans:
    plan: Plan
    integer: Plan | None
    # Why an int8 or binary model has no integer entry.
    obstacle: str | None = None

    @classmethod
    def of(cls, plan: Plan, samples: Samples) -> CPlans:
        largest = {
            name: np.maximum(np.abs(x.min(axis=0), dtype=np.float64), np.abs(x.max(axis=0), dtype=np.float64))
            for name, x in samples.arrays.items()
        }
        if (integer := integer_plan(plan, largest)) is None:
            return cls(plan, None, integer_obstacle(plan))
        if samples.generated and _can_saturate(plan, integer):
            return cls(plan, None, _NEEDS_DATA)
        grids = ((index, integer.grids[y]) for index, y in enumerate(integer.outputs) if y in integer.grids)
        omitted = [f"{op} of output{index}" for index, grid in grids for op in grid.omitted]
        return cls(plan, replace(integer, omitted=omitted))

    def draft(self, folder: Path, prefix: str, target: Target, prefer: Preference = "speed") -> Manifest:
        """Replaces all that the scratch `folder` holds."""
        shutil.rmtree(folder)
        folder.mkdir()
        target = DEFAULT_TARGET if target == HOST else target
        manifest = write_c(self.plan, folder, prefix=prefix, integer=self.integer, target=target, prefer=prefer)
        manifest = replace(manifest, integer_obstacle=self.obstacle)
        manifest.write(folder)
        return manifest


def _can_saturate(plan: Plan, integer: Plan) -> bool:
    """Whether a layer sums int16 that stand for floats. A saturated input that only meets a sign keeps its side."""
    types = {(x.dtype, q.dtype) for x, q in zip(plan.inputs, integer.inputs, strict=True)}
    layers = (step for step in integer.steps if isinstance(step, steps.BinaryDense | steps.BinaryConvolution))
    return ("float32", "int16") in types and any(step.x.dtype == "int16" for step in layers)
