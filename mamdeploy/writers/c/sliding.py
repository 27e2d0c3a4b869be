"""Fills the `struct sliding` of custom_ops/mcu/sliding.h."""

from __future__ import annotations

import math

import numpy as np

from mamdeploy.writers.plan.steps import AveragePool, Convolution, MaxPool


def sliding_fields(step: Convolution | MaxPool | AveragePool) -> dict[str, int]:
    window, (_, height, width, channels) = step.window, step.x.shape
    top, left = window.pads[:2]
    return {
        "pixels": math.prod(step.y.shape[:3]),
        "height": height,
        "width": width,
        "pixel_bytes": channels * np.dtype(step.x.dtype).itemsize,
        **dict(zip(("rows", "columns"), window.shape, strict=True)),
        **dict(zip(("row_stride", "column_stride"), window.strides, strict=True)),
        **dict(zip(("row_dilation", "column_dilation"), window.dilations, strict=True)),
        "first_top": -top,
        "first_left": -left,
        "last_top": (step.y.shape[1] - 1) * window.strides[0] - top,
        "last_left": (step.y.shape[2] - 1) * window.strides[1] - left,
    }
