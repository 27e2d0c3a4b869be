"""Encodings of the steps that read a table in place of floating point."""

from __future__ import annotations

import numpy as np

from mamdeploy.targets import Target
from mamdeploy.writers.c.calls import Call, Field
from mamdeploy.writers.c.cores import Costs
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Step

_CALL_INSTRUCTIONS = 25
# For each value.
_COSTS = {
    "lookup_bytes": Costs(m0=5, rv32=5, dsp=4, helium=4),
    "staircase": Costs(m0=60, rv32=45, dsp=42, helium=42),
    "interpolate": Costs(m0=90, rv32=40, dsp=35, helium=30),
    "softmax_bytes": Costs(m0=110, rv32=30, dsp=28, helium=28),
}


def encodings(step: Step, target: Target) -> list[Call]:
    def call(kernel: str, **parameters: Field) -> list[Call]:
        instructions = _CALL_INSTRUCTIONS + round(step.x.size * _COSTS[kernel].on(target))
        return [Call(kernel, parameters, instructions, in_place=step.x.dtype != "int16")]

    match step:
        case steps.Lookup():
            tables = np.roll(step.table, 128 * (step.x.dtype == "int8"), axis=1).view(np.uint8)
            return call("lookup_bytes", tables=tables, **_sizes(step))
        case steps.Staircase():
            return call("staircase", bounds=step.bounds, flip=128 * (step.y.dtype == "int8"), **_sizes(step))
        case steps.Interpolate():
            fields = dict(start=step.start, spacing=step.spacing, fraction=step.fraction)
            return call("interpolate", size=step.x.size, intervals=len(step.knots) - 1, knots=step.knots, **fields)
        case steps.ByteSoftmax():
            powers = np.rint(65535 * np.exp(-step.step * np.arange(256))).astype(np.uint16)
            return call("softmax_bytes", rows=step.x.shape[0], columns=step.x.shape[1], powers=powers)
    return []


def _sizes(step: Step) -> dict[str, int]:
    outer, channels, inner = step.x.shape
    return (
        dict(outer=outer, channels=channels, inner=inner)
        if channels > 1
        else dict(outer=1, channels=1, inner=step.x.size)
    )
