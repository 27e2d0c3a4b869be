"""Calls of the kernels for binary layers, and for the steps that make or read signs."""

from __future__ import annotations

import math

import numpy as np

from mamdeploy.graph import Array
from mamdeploy.targets import Target
from mamdeploy.writers.c.binary_outputs import output_fields, output_instructions
from mamdeploy.writers.c.binary_shapes import BinaryShape, pool_fields, slides, words_in, words_of
from mamdeploy.writers.c.binary_sliced import sliced
from mamdeploy.writers.c.calls import Call, Field
from mamdeploy.writers.c.layer_costs import estimate
from mamdeploy.writers.c.ranks import least_ranks, ranks
from mamdeploy.writers.plan.steps import BinaryConvolution, BinaryDense, Cast, MaxPool, Sign, Step

# The tables of so many quads of inputs, at 64 bytes each, are in the scratch at a time.
_MOST_TABLES = 24


def encodings(step: Step, target: Target) -> list[Call]:
    match step:
        case BinaryDense() | BinaryConvolution() if step.x.dtype == "sign":
            shape = BinaryShape.of(step)
            return [_popcount(shape, target), *sliced(shape, target)]
        case BinaryDense() | BinaryConvolution() if step.x.dtype == "int16" or (
            step.x.dtype == "float32" and step.y.dtype != "int32"
        ):
            return [_real(BinaryShape.of(step), target)]
        case Sign():
            return [_sign_of_floats(step, target) if step.x.dtype == "float32" else _sign_of_integers(step, target)]
        case MaxPool() if step.x.dtype == "sign":
            return [_max_pool(step, target)]
        case Cast() if step.x.dtype == "sign":
            fields = {"count": step.x.size, "is_float": int(step.y.dtype == "float32")}
            return [Call("sign_cast", fields, estimate("sign_cast", target, value=step.x.size))]
    return []


def _popcount(shape: BinaryShape, target: Target) -> Call:
    step, weights = shape.step, words_of(shape.step.signs > 0)
    words = weights.shape[1]
    paired = words // 8 * 8
    weights[:, 1:paired:2] ^= weights[:, :paired:2]
    output = output_fields(shape, shape.neurons // step.group)
    fields: dict[str, Field] = {"output": output, "weights": weights, "length": shape.length, "words": words}
    # A patch with padding of 0 is counted twice, and never as short rows.
    twice = shape.padded_share() * shape.pads_with_zeros
    rows = shape.visits * shape.neurons * (1 + twice)
    short_rows = shape.visits * shape.neurons * (1 - twice) * (not paired)
    counts = {
        "neuron": rows - short_rows,
        "short_neuron": short_rows,
        "long_neuron": rows * (paired > 0),
        "block": rows * paired / 8,
        "word": rows * (words % 8),
    }
    instructions = estimate("binary_popcount", target, **counts) + output_instructions(shape, target)
    instructions += round((1 + twice) * shape.gather_instructions(target))
    scratch = 4 * (shape.neurons + words * (1 + shape.pads_with_zeros))
    return shape.sign_call("binary_popcount", fields, instructions, scratch, "bits by neuron")


def _real(shape: BinaryShape, target: Target) -> Call:
    step = shape.step
    kernel, x_bytes = ("binary_float", 4) if step.x.dtype == "float32" else ("binary_int16", 2)
    bits = (step.signs > 0).reshape(step.group, -1, shape.length)
    bits = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8), (0, -shape.length % 4)))
    spacing, quads = bits.shape[1], bits.shape[2] // 4
    weights = words_of(bits.reshape(-1, 8, quads, 4).swapaxes(1, 2).reshape(-1, 32))
    chunks = -(-quads // _MOST_TABLES)
    chunk = -(-quads // chunks)
    gathers = not shape.is_dense
    fields: dict[str, Field] = {**shape.fields(), "output": output_fields(shape, spacing), "weights": weights}
    fields |= {"quads": quads, "chunk": chunk, "gathers": int(gathers)}
    patches = shape.visits * step.group
    counts = {"patch": patches, "table": patches * quads, "input": patches * shape.length * gathers}
    counts |= {"block": patches * chunks * spacing // 8, "lookups": patches * quads * spacing // 8}
    instructions = estimate(kernel, target, **counts, run=shape.runs() * gathers) + output_instructions(shape, target)
    scratch = 4 * spacing * (step.group + (chunks > 1)) + 64 * chunk + 4 * x_bytes * (quads if gathers else 1)
    return Call(kernel, {"layer": fields}, instructions, scratch, shape.outputs == 1, "bits, by table")


def _sign_of_floats(step: Sign, target: Target) -> Call:
    lowest = int(least_ranks(step.threshold))
    fields = {"count": step.x.size, "lowest": lowest % (1 << 32), "span": int(ranks(math.inf)) - lowest}
    return Call("sign_float", fields, estimate("sign_float", target, value=step.x.size), in_place=True)


def _sign_of_integers(step: Sign, target: Target) -> Call:
    dtype = np.dtype(step.x.dtype)
    limits = np.iinfo(dtype)
    # The last value that is -1; where there is none in int64, the kernel is told so.
    highest = math.ceil(min(max(float(step.threshold), limits.min), limits.max + 1)) - 1
    fields: dict[str, Field] = {"count": step.x.size, "x_bytes": dtype.itemsize, "is_unsigned": int(dtype.kind == "u")}
    last: Array | None = np.array([highest], np.int64) if highest >= limits.min or dtype.itemsize < 8 else None
    instructions = estimate("sign_integer", target, **{f"bytes{min(dtype.itemsize, 4)}": step.x.size})
    return Call("sign_integer", {**fields, "last_negative": last}, instructions, in_place=True)


def _max_pool(step: MaxPool, target: Target) -> Call:
    images, *sizes, channels = step.x.shape
    pool, words = slides(step.window, sizes), words_in(channels)
    visits = images * math.prod(int(slide.inside().sum()) for slide in pool)
    outputs = step.y.size // channels
    counts = {"visit": visits, "word": visits * words, "output": outputs, "output_word": outputs * words}
    fields: dict[str, Field] = {"pool": pool_fields(images, pool), "channels": channels}
    return Call("sign_max_pool", fields, estimate("sign_max_pool", target, **counts), 4 * words)
