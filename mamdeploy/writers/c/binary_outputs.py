"""Fills the `struct binary_output` of custom_ops/mcu/binary_output.h."""

from __future__ import annotations

import numpy as np

from mamdeploy.targets import Target
from mamdeploy.writers.c.binary_shapes import BinaryShape, words_of
from mamdeploy.writers.c.calls import Field
from mamdeploy.writers.c.layer_costs import estimate
from mamdeploy.writers.c.ranks import least_integers, least_ranks

_INT32 = np.iinfo(np.int32)


def output_fields(shape: BinaryShape, spacing: int) -> dict[str, Field]:
    step = shape.step
    thresholds = flips = affine = None
    if step.y.dtype == "sign":
        flips = words_of(step.scale < 0)
        if step.x.dtype == "float32":
            thresholds = least_ranks(step.offset)
        else:
            thresholds = least_integers(step.offset, _INT32.min, _INT32.max).astype(np.int32)
    elif step.y.dtype == "float32":
        affine = np.stack([step.scale, step.offset], axis=1).astype(np.float32)
    sizes = {"groups": step.group, "neurons": shape.neurons // step.group, "spacing": spacing}
    return {"thresholds": thresholds, "flips": flips, "affine": affine, **sizes}


def output_instructions(shape: BinaryShape, target: Target) -> int:
    counts: dict[str, float] = {shape.step.y.dtype: shape.step.y.size, "group": shape.outputs * shape.step.group}
    return estimate("binary_output", target, **counts)
