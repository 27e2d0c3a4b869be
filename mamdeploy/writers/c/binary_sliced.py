"""Calls of the kernels on custom_ops/mcu/binary_slices.h, which explains the arithmetic."""

from __future__ import annotations

import math

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.targets import Target
from mamdeploy.writers.c.binary_outputs import output_fields, output_instructions
from mamdeploy.writers.c.binary_shapes import BinaryShape, words_in, words_of
from mamdeploy.writers.c.calls import Call, Field
from mamdeploy.writers.c.layer_costs import estimate
from mamdeploy.writers.c.ranks import least_integers

# The list holds 16-bit offsets of words.
_LONGEST = (1 << 14) - 1
# SLICED_LIST, and the room after it.
_LIST, _LIST_ROOM = 208, 48
_FEWEST_PLANES = 5
_MOST_CLASSES = 64


def sliced(shape: BinaryShape, target: Target) -> list[Call]:
    step, length = shape.step, shape.length
    if step.group > 1 or length > _LONGEST:
        return []
    # Pixels are of one class if the same taps are padding.
    insides = [slide.inside() | (not shape.pads_with_zeros) for slide in shape.window]
    (down, row_classes), (across, column_classes) = (np.unique(each, axis=0, return_inverse=True) for each in insides)
    if len(down) * len(across) > _MOST_CLASSES:
        return []
    is_padding = ~(down[:, None, :, None] & across[None, :, None, :]).reshape(len(down) * len(across), -1)
    planes, blocks = max((length + 1).bit_length() + 1, _FEWEST_PLANES), words_in(shape.neurons)
    slices: dict[str, Field] = {
        "weights": np.pad(words_of(step.signs.T > 0).T, ((0, 0), (0, 1))),
        "row_classes": (row_classes * len(across)).astype(np.uint16) if shape.pads_with_zeros else None,
        "column_classes": column_classes.astype(np.uint16) if shape.pads_with_zeros else None,
        "length": length,
        "neurons": shape.neurons,
        "blocks": blocks,
        "planes": planes,
        "words": words_in(length),
    }
    instructions = shape.gather_instructions(target) + _counting_instructions(shape, target)
    scratch = 4 * (blocks * planes + words_in(length)) + 2 * min(_LIST + _LIST_ROOM, length // 2 + 16)
    fields: dict[str, Field] = {"slices": slices}
    offsets = _offsets(shape, is_padding)
    if step.y.dtype == "sign":
        kernel, scratch = "binary_sliced", scratch + 4 * blocks
        fields |= {"starts": _starts(shape, offsets, planes), "flips": words_of(step.scale < 0)}
    else:
        kernel, scratch = "binary_sliced_sums", scratch + 4 * 32 * blocks
        fields |= {"output": output_fields(shape, 32 * blocks), "offsets": _whole_blocks(offsets).astype(np.int16)}
        instructions += output_instructions(shape, target)
    counters = shape.visits * blocks
    instructions += estimate(kernel, target, visit=shape.visits, block=counters, plane=counters * planes)
    return [shape.sign_call(kernel, fields, instructions, scratch, "bits by input")]


def _counting_instructions(shape: BinaryShape, target: Target) -> int:
    """For random signs, which are the slowest."""
    listed = shape.length / 2 - 0.4 * math.sqrt(shape.length)
    passes = -(-shape.neurons // (128 if target.helium else 32))
    batches = passes * (listed / 16 + 0.45 * math.ceil(listed / _LIST))
    return estimate("binary_slices", target, listed=shape.visits * listed, batch=shape.visits * batches)


def _whole_blocks(array: Array) -> Array:
    """Spare neurons copy the last, so that their counters stay in range too."""
    return np.pad(array, ((0, 0), (0, 0), (0, -array.shape[2] % 32)), "edge")


def _offsets(shape: BinaryShape, is_padding: Array) -> Array:
    """`[classes, 2, neurons]`: with `s` the sum of the listed weights, `acc = 2s + offset`, or `offset - 2s`."""
    by_tap = shape.step.signs.reshape(shape.neurons, -1, shape.depth).sum(axis=2, dtype=np.int64)
    total, padding = by_tap.sum(axis=1), is_padding @ by_tap.T
    return np.stack([padding - total, padding + total], axis=1)


def _starts(shape: BinaryShape, offsets: Array, planes: int) -> Array:
    """The least `s` that passes over the inputs of +1, and that fails over those of -1. `|s|` is at most `reach`."""
    least, reach = least_integers(shape.step.offset, -shape.length, shape.length + 1), shape.length // 2
    thresholds = np.stack([-((offsets[:, 0] - least) // 2), (offsets[:, 1] - least) // 2 + 1], axis=1)
    starts = _whole_blocks((1 << planes - 1) - np.clip(thresholds, -reach, reach + 1))
    return words_of(starts[:, :, None] >> np.arange(planes)[:, None] & 1).swapaxes(2, 3)
