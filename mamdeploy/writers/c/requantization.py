"""Fills the `struct requantize` of custom_ops/mcu/requantize.h, the last step of every int8 kernel.

    output = requantization(layer.quantization, step.y.dtype, layer.relu, reach)
    Call(kernel, {..., "output": output.fields}, own_instructions + output.instructions(target) * step.y.size)

The kernel adds the bias. A uint8 output takes the first of these forms that is exact for all of a layer's neurons:

    short     2 bytes a neuron   scales of m·2^-16 below 1, as our quantiser picks: one 32-bit multiply
    long      8 bytes            any scale: a fixed-point estimate, and float32's own steps only close to a tie
    checked   8 bytes            the same, one sum at a time, where a sum could overshoot the output 100-fold
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops import Quantization
from mamdeploy.targets import Target
from mamdeploy.writers.c.calls import Field
from mamdeploy.writers.c.cores import Costs
from mamdeploy.writers.plan.steps import DType

Form: TypeAlias = Literal["short", "long", "checked", "float32", "int32"]

# 32 and REQUANTIZE_FRACTION.
_LONG_BITS = 46
_COSTS: dict[Form, Costs] = {
    "short": Costs(m0=17, rv32=15, dsp=7, helium=3.3),
    "long": Costs(m0=42, rv32=21, dsp=8, helium=4.3),
    "checked": Costs(m0=42, rv32=21, dsp=23, helium=23),
    "float32": Costs(m0=130, rv32=95, dsp=15, helium=15),
    "int32": Costs(m0=14, rv32=10, dsp=10, helium=10),
}


@dataclass(frozen=True)
class Requantization:
    form: Form
    fields: Mapping[str, Field]

    def instructions(self, target: Target) -> int:
        """For each output."""
        return round(_COSTS[self.form].on(target))

    def call_instructions(self, target: Target, count: int) -> float:
        """For a call on `count` sums."""
        return count * _COSTS[self.form].on(target) + 35


def requantization(quantization: Quantization, dtype: DType, relu: bool, reach: Array | int) -> Requantization:
    """`reach` bounds `|accumulator + bias|` over all inputs, for each neuron or for all."""
    scale = np.ascontiguousarray(quantization.scale, np.float32).reshape(-1)
    short = long = None
    form: Form = "int32" if dtype == "int32" else "float32"
    if dtype == "uint8":
        exact, bound = scale.astype(np.float64), np.asarray(reach, np.float64)
        short = _short_multipliers(exact, bound)
        form = "short"
        if short is None:
            long = _long_multipliers(exact)
            form = "long" if np.all(np.ldexp(bound, long & 31) < 1 << 31) else "checked"
    fields: dict[str, Field] = {
        "short_multipliers": short,
        "long_multipliers": long,
        "scales": None if form in ("short", "int32") else scale.view(np.uint32),
        "y_bytes": 1 if dtype == "uint8" else 4,
        "y_zero": int(quantization.y_zero or 0),
        "relu": int(relu),
        "can_overflow": int(form == "checked"),
    }
    return Requantization(form, fields)


def sum_reach(weight: Array, bias: Array, x_zero: int) -> Array:
    """The `reach` of sums of products with `weight` `[neurons, inputs]`."""
    up, down = np.maximum(weight, 0).sum(axis=1, dtype=np.int64), np.minimum(weight, 0).sum(axis=1, dtype=np.int64)
    highest, lowest = up * (255 - x_zero) - down * x_zero, down * (255 - x_zero) - up * x_zero
    return np.asarray(np.maximum(np.abs(highest + bias), np.abs(lowest + bias)))


def _short_multipliers(scale: Array, reach: Array) -> Array | None:
    multipliers = np.ldexp(scale, 16)
    is_whole = (multipliers == np.rint(multipliers)) & (multipliers >= 0) & (multipliers < 1 << 16)
    # The zero point and the rounding add less than 2^24.
    fits = multipliers * reach < (1 << 31) - (1 << 24)
    return multipliers.astype(np.uint16) if np.all(is_whole & fits) else None


def _long_multipliers(scale: Array) -> Array:
    """Off by 16 at most, which moves an estimate by 8 of its last bits; truncation and float32 add less than 4."""
    # Past this, every sum but 0 saturates.
    scale = np.clip(scale, -1024, 1024)
    shifts = np.maximum(np.frexp(np.ldexp(scale, _LONG_BITS) / ((1 << 31) - 32))[1], 0)
    return np.asarray(np.rint((np.ldexp(scale, _LONG_BITS - shifts) - shifts) / 32) * 32 + shifts, np.int32)
