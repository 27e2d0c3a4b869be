"""Packs the weights of a dense layer or a convolution for the product loops of custom_ops/mcu/.

Each header there states its layout. Weights come as `[groups, neurons, inputs]`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.ops import Quantization
from mamdeploy.targets import Target
from mamdeploy.writers.c.calls import Field
from mamdeploy.writers.c.cores import Costs
from mamdeploy.writers.c.requantization import requantization, sum_reach
from mamdeploy.writers.plan.steps import DType

# PAIRS_PART of int8_pairs.h.
_PART = 256
_BLOCK = 8
# Without an FPU, a product and its sum are two library calls.
FLOAT_PRODUCT = Costs(m0=195, rv32=122, dsp=1.2, helium=1.2)


@dataclass(frozen=True)
class Matrix:
    # How the names of its kernels end.
    layout: str
    fields: Mapping[str, Field]
    # For one row of inputs and all groups, if no input is 0.
    instructions: float
    scratch_bytes: int


@dataclass(frozen=True)
class _Packed:
    layout: str
    weights: Array
    # int64 `[groups, neurons]`, padded as the weights are: what the layout adds to the bias.
    offsets: Array
    # For one group.
    instructions: float
    scratch_bytes: int


def padded(array: Array, *multiples: int) -> Array:
    """With zeros, up to a multiple along each axis."""
    return np.pad(array, [(0, -size % multiple) for size, multiple in zip(array.shape, multiples, strict=True)])


def folded_bias(weight: Array, bias: Array, x_zero: int) -> Array:
    """The int64 bias that lets `weight` `[..., inputs]` multiply uint8 inputs as they are."""
    return np.asarray(bias - x_zero * weight.sum(axis=-1, dtype=np.int64))


def float_matrix(weight: Array, bias: Array, relu: bool, target: Target) -> Matrix:
    groups, neurons, inputs = weight.shape
    rows = np.concatenate([bias.reshape(groups, neurons, 1), weight], axis=2, dtype=np.float32)
    fields = {"weights": _in_blocks(rows), "inputs": inputs, "neurons": neurons, "relu": int(relu)}
    loose = 4 * (neurons % _BLOCK) * inputs
    instructions = FLOAT_PRODUCT.on(target) * neurons * inputs + loose + (3 + 7 * relu) * neurons + 40
    return Matrix("float", fields, groups * instructions, 0)


def int8_matrix(
    weight: Array, bias: Array, quantization: Quantization, dtype: DType, relu: bool, target: Target, rows: int
) -> Matrix:
    """`rows` is how many rows of inputs the kernel takes in a pass on a core with the DSP extension: 1 or 2."""
    groups, neurons, inputs = weight.shape
    packed = _vectors(weight) if target.helium else _pairs(weight, rows) if target.dsp else _columns(weight)
    output = requantization(quantization, dtype, relu, sum_reach(weight.reshape(-1, inputs), bias, quantization.x_zero))
    starts = packed.offsets.copy()
    starts[:, :neurons] += folded_bias(weight, bias.reshape(groups, neurons), quantization.x_zero)
    fields: dict[str, Field] = {
        "weights": packed.weights,
        "bias": starts.astype(np.int32),
        "inputs": inputs,
        "neurons": neurons,
        "weight_count": packed.weights.size // groups,
        "bias_count": starts.shape[1],
        "output": output.fields,
    }
    instructions = groups * (packed.instructions + output.call_instructions(target, neurons))
    return Matrix(packed.layout, fields, instructions, packed.scratch_bytes)


def _in_blocks(weight: Array) -> Array:
    groups, neurons, inputs = weight.shape
    whole = neurons - neurons % _BLOCK
    blocks = weight[:, :whole].reshape(groups, whole // _BLOCK, _BLOCK, inputs).swapaxes(2, 3)
    return np.concatenate([blocks.reshape(groups, -1), weight[:, whole:].reshape(groups, -1)], axis=1)


def _unsigned(weight: Array) -> Array:
    """`weight + 128`."""
    return np.asarray(weight.view(np.uint8) ^ 0x80)


def _columns(weight: Array) -> _Packed:
    groups, neurons, inputs = weight.shape
    blocks, loose = divmod(neurons, _BLOCK)
    instructions = blocks * (28.5 * inputs + 30) + loose * (7 * inputs + 8) + 4.5 * inputs + 8 * neurons + 50
    return _Packed(
        "columns", _in_blocks(_unsigned(weight)), np.zeros((groups, neurons), np.int64), instructions, 4 * neurons
    )


def _vectors(weight: Array) -> _Packed:
    weights = _unsigned(padded(weight, 1, 4, 16))
    groups, neurons, inputs = weights.shape
    weights = weights.reshape(groups, neurons // 4, 4, inputs // 16, 16).swapaxes(2, 3)
    instructions = neurons / 4 * (10 * inputs / 16 + 9) + 3 * inputs / 16 + 35
    return _Packed("vectors", weights, np.zeros((groups, neurons), np.int64), instructions, 4 * neurons)


def _pairs(weight: Array, rows: int) -> _Packed:
    weight = padded(weight, 1, 2, 16 // rows)
    groups, neurons, inputs = weight.shape
    parts, offsets = [], np.zeros((groups, neurons), np.int64)
    for start in range(0, inputs, _PART):
        part = weight[..., start : start + _PART]
        high, low = part[..., 0::2], _unsigned(part[..., 1::2])
        words = np.stack([low, high.view(np.uint8)], axis=-1).reshape(groups, neurons // 2, 2, -1, 4)
        parts.append(words.swapaxes(2, 3).reshape(groups, -1))
        lows = low.sum(axis=-1, dtype=np.int64)
        offsets += 128 * (lows - 128 * low.shape[-1]) - (255 * lows >> 8)
    per_product = {1: 30 / 32, 2: 50 / 64}[rows]
    instructions = per_product * neurons * inputs + len(parts) * (4.5 * neurons + 90) + 2 * inputs
    scratch = 4 * rows * neurons + 16 + 2 * rows * min(inputs, _PART)
    return _Packed("pairs", np.concatenate(parts, axis=1), offsets, instructions, scratch)
