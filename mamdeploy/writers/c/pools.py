"""Calls of the kernels for pools, and for the sum of two uint8 tensors."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mamdeploy.ops import Quantization
from mamdeploy.targets import Target
from mamdeploy.writers.c.calls import Call, Field
from mamdeploy.writers.c.cores import Costs
from mamdeploy.writers.c.requantization import Requantization, requantization
from mamdeploy.writers.c.sliding import sliding_fields
from mamdeploy.writers.plan.steps import AveragePool, MaxPool, QuantizedAdd

# For each pixel of a window, and each of its values.
_TAP = Costs(m0=45, rv32=35, dsp=48, helium=48)
_VALUE = {
    "max_pool_uint8": Costs(m0=8, rv32=8, dsp=2.2, helium=1.6),
    "max_pool_float": Costs(m0=20, rv32=13, dsp=10, helium=7),
    "average_pool_uint8": Costs(m0=6.5, rv32=5.5, dsp=5, helium=2.6),
    "average_pool_float": Costs(m0=85, rv32=62, dsp=5, helium=2),
}
_DIVISION = Costs(m0=480, rv32=200, dsp=8, helium=8)
_SUM = Costs(m0=16, rv32=8, dsp=7.5, helium=5)
# So many sums are requantised in a call.
_ADD_PART = 64


def max_pool_call(step: MaxPool, target: Target) -> Call:
    return _pool_call("max_pool", step, target, {}, 0)


def average_pool_call(step: AveragePool, target: Target) -> Call:
    channels, quantization = step.x.shape[3], step.quantization
    if not quantization:
        dividing = channels * _DIVISION.on(target)
        return _pool_call("average_pool", step, target, {"counts_pads": int(step.counts_pads)}, dividing)
    output = _repeated(quantization, channels, False, 255 * math.prod(step.window.shape))
    own: dict[str, Field] = {"output": output.fields, "x_zero": quantization.x_zero}
    finishing = output.call_instructions(target, channels) + channels * _VALUE["average_pool_uint8"].on(target)
    return replace(_pool_call("average_pool", step, target, own, finishing), scratch_bytes=4 * channels)


def add_call(step: QuantizedAdd, target: Target) -> Call:
    (x_weight, other_weight), part = step.weights, min(step.y.size, _ADD_PART)
    output = _repeated(step.quantization, part, step.relu, 255 * (abs(x_weight) + abs(other_weight)))
    parameters: dict[str, Field] = {
        "output": output.fields,
        "count": step.y.size,
        "part": part,
        "x_weight": x_weight,
        "other_weight": other_weight,
        "bias": -x_weight * step.quantization.x_zero - other_weight * step.other_zero,
    }
    instructions = step.y.size * (_SUM.on(target) + output.call_instructions(target, part) / part)
    return Call("add_uint8", parameters, round(instructions), 4 * part, in_place=True)


def _repeated(quantization: Quantization, count: int, relu: bool, reach: int) -> Requantization:
    """For `count` sums that share one scale."""
    scales = np.broadcast_to(np.ravel(quantization.scale), count)
    return requantization(replace(quantization, scale=scales), "uint8", relu, reach)


def _pool_call(kind: str, step: MaxPool | AveragePool, target: Target, own: dict[str, Field], finishing: float) -> Call:
    kernel, window = f"{kind}_{'uint8' if step.x.dtype == 'uint8' else 'float'}", sliding_fields(step)
    per_tap = _TAP.on(target) + step.x.shape[3] * _VALUE[kernel].on(target)
    instructions = window["pixels"] * (math.prod(step.window.shape) * per_tap + finishing + 20)
    return Call(kernel, {"window": window, **own}, round(instructions))
