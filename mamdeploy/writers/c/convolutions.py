"""Calls of the kernels for convolutions, and for the pools and sums between them."""

from __future__ import annotations

import math

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.targets import Target
from mamdeploy.writers.c.calls import Call, Field
from mamdeploy.writers.c.cores import Costs
from mamdeploy.writers.c.matrices import FLOAT_PRODUCT, float_matrix, folded_bias, int8_matrix, padded
from mamdeploy.writers.c.pools import add_call, average_pool_call, max_pool_call
from mamdeploy.writers.c.requantization import requantization, sum_reach
from mamdeploy.writers.c.sliding import sliding_fields
from mamdeploy.writers.plan.steps import AveragePool, Convolution, MaxPool, QuantizedAdd, Step

# For each pixel, each run of bytes that its patch is gathered from, and each byte.
_PIXEL = Costs(m0=70, rv32=50, dsp=50, helium=50)
_RUN = Costs(m0=35, rv32=25, dsp=22, helium=22)
_BYTE = Costs(m0=2.8, rv32=2.5, dsp=0.8, helium=0.8)
# In a depthwise convolution: listing a tap, and a product in a block of four filters or outside one.
_TAP = Costs(m0=26, rv32=17, dsp=17, helium=17)
_BLOCK_PRODUCT = Costs(m0=10, rv32=6, dsp=2.2, helium=1.5)
_BLOCK_FLOAT = Costs(m0=190, rv32=118, dsp=5, helium=1.6)
_LOOSE_PRODUCT = Costs(m0=12, rv32=10, dsp=10, helium=10)


def encodings(step: Step, target: Target) -> list[Call]:
    if isinstance(step, Convolution):
        is_depthwise = step.weight.shape[3] == 1
        # With many filters to a channel, as in a first layer, gathering a patch for them is the better way.
        return [_by_patches(step, target), *([_depthwise(step, target)] if is_depthwise else [])]
    if isinstance(step, MaxPool) and step.x.dtype != "sign":
        return [max_pool_call(step, target)]
    if isinstance(step, AveragePool):
        return [average_pool_call(step, target)]
    return [add_call(step, target)] if isinstance(step, QuantizedAdd) else []


def _by_patches(step: Convolution, target: Target) -> Call:
    window, quantization = sliding_fields(step), step.quantization
    filters, rows, columns, _ = step.weight.shape
    weight = step.weight.reshape(step.group, filters // step.group, -1)
    has_runs = step.group == 1 and all(step.window.reach(axis) == step.window.shape[axis] for axis in (0, 1))
    is_in_image = rows == 1 and (has_runs or columns == 1) and not any(step.window.pads)
    if quantization:
        # Whole units of inputs are the quickest to widen.
        weight = padded(weight, 1, 1, 1 if is_in_image or target.helium or not target.dsp else 8)
        matrix = int8_matrix(weight, step.bias, quantization, "uint8", step.relu, target, rows=2)
    else:
        matrix = float_matrix(weight, step.bias, step.relu, target)
    patches: dict[str, Field] = {
        "window": window,
        "groups": step.group,
        "group_bytes": window["pixel_bytes"] // step.group,
        "scratch_offset": matrix.scratch_bytes,
        "padding": 0x01010101 * quantization.x_zero if quantization else 0,
        "is_in_image": int(is_in_image),
        "has_runs": int(has_runs),
    }
    patch_bytes = 0 if is_in_image else weight[0, 0].nbytes
    runs = 0 if is_in_image else 2 + rows if has_runs else 2 * rows * columns
    gathering = runs * _RUN.on(target) + patch_bytes * _BYTE.on(target)
    at_once = 2 if matrix.layout == "pairs" else 1
    pixels = -(-window["pixels"] // at_once) * at_once
    return Call(
        f"conv_{matrix.layout}",
        {"matrix": matrix.fields, "patches": patches},
        round(pixels * (matrix.instructions + step.group * (gathering + _PIXEL.on(target)))),
        matrix.scratch_bytes + at_once * patch_bytes,
        # The int8 kernels write a pixel when they have read its patch, and later patches start further on.
        in_place=bool(quantization) and is_in_image and step.group == 1 and filters <= step.x.shape[3],
        encoding="dense",
    )


def _depthwise(step: Convolution, target: Target) -> Call:
    window, quantization = sliding_fields(step), step.quantization
    filters, taps, channels = len(step.weight), math.prod(step.window.shape), step.x.shape[3]
    weight = step.weight.reshape(filters, taps)
    loose = filters % 4 if filters == channels else filters
    own: dict[str, Field]
    if quantization:
        output = requantization(quantization, "uint8", step.relu, sum_reach(weight, step.bias, quantization.x_zero))
        bias = folded_bias(weight, step.bias, quantization.x_zero).astype(np.int32)
        halves = padded(weight, 1, 2).astype(np.int32)
        blocks = _in_fours(bias, halves[:, 1::2] << 16 | halves[:, 0::2] & 0xFFFF)
        own = {"padding": np.full(channels, quantization.x_zero, np.uint8), "output": output.fields}
        products = (filters - loose) * _BLOCK_PRODUCT.on(target) + loose * _LOOSE_PRODUCT.on(target)
        finishing = output.call_instructions(target, filters)
    else:
        blocks = _in_fours(step.bias.astype(np.float32), weight)
        own = {"padding": np.zeros(channels, np.float32), "relu": int(step.relu)}
        products, finishing = (
            (filters - loose) * _BLOCK_FLOAT.on(target) + loose * (FLOAT_PRODUCT.on(target) + 8),
            (4 + 7 * step.relu) * filters,
        )
    shared = {"filters": filters, "multiplier": filters // channels, "block_words": blocks[0].size, "window": window}
    return Call(
        "depthwise_int8" if quantization else "depthwise_float",
        {"weights": blocks, **shared, **own},
        round(window["pixels"] * (taps * (products + _TAP.on(target)) + 15 * loose + finishing + _PIXEL.on(target))),
        # The sums, and the list of taps with its end, at the host's 8 bytes a pointer.
        (4 * filters if quantization else 0) + 8 * (taps + 2) + 4,
        encoding="depthwise",
    )


def _in_fours(bias: Array, weight: Array) -> Array:
    """`[filters / 4, 1 + weights, 4]`."""
    rows = padded(np.column_stack([bias, weight]), 4, 1)
    return np.ascontiguousarray(rows.reshape(len(rows) // 4, 4, -1).swapaxes(1, 2))
