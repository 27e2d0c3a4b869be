"""Standard nodes that have an int8 form. A reader gives a sentence for the user where the node has none.

1-D convolutions and pools are read as 2-D ones of height 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Dim, constant, dims, sole_reader
from mamdeploy.ops.int8 import LARGEST_POOL
from mamdeploy.ops.windows import Window

AVERAGES = ("AveragePool", "GlobalAveragePool", "ReduceMean")
RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_MOVES = (*RESHAPES, "Transpose", "MaxPool", "Relu", "Clip", "Pad", "Dropout")


@dataclass(frozen=True)
class Pool:
    window: Window
    channels_last: bool = False
    keeps_axes: bool = True

    @property
    def pixels(self) -> int:
        return math.prod(self.window.shape)


def data_input(node: ir.Node, index: int = 0) -> ir.Value:
    """An input that the node's schema demands."""
    value = node.inputs[index]
    assert value is not None
    return value


def read_window(node: ir.Node, kernel: Sequence[int]) -> Window | str:
    """That of a Conv or a pool with this kernel shape."""
    axes, attributes, pool = len(kernel), node.attributes, node.op_type != "Conv"
    if axes not in (1, 2):
        return "only 1-D and 2-D windows have an int8 form"
    strides, dilations = (_two(attributes.get_ints(name) or [1] * axes, 1) for name in ("strides", "dilations"))
    pads = attributes.get_ints("pads") or [0] * 2 * axes
    window = Window(_two(kernel, 1), strides, (*_two(pads[:axes], 0), *_two(pads[axes:], 0)), dilations)
    sizes: Sequence[Dim] = (1, *(dims(data_input(node)) or [None] * axes)[-axes:])[-2:]
    mode = attributes.get_string("auto_pad", "NOTSET")
    if mode == "VALID":
        window = replace(window, pads=(0, 0, 0, 0))
    elif mode != "NOTSET":
        if (same := _same_pads(window, sizes, upper=mode == "SAME_UPPER")) is None:
            return "its padding depends on an image size that is not fixed"
        window = replace(window, pads=same)
    if attributes.get_int("ceil_mode"):
        counts = [window.output_size(axis, size) for axis, size in enumerate(sizes)]
        if None in counts or tuple(counts[-axes:]) != (dims(node.outputs[0]) or ())[-axes:]:
            return "its last windows may be partial"
    return window.fault(pool=pool) or window.misfit(sizes, pool=pool) or window


def _two(numbers: Sequence[int], default: int) -> tuple[int, ...]:
    return (default, *numbers)[-2:]


def _same_pads(window: Window, sizes: Sequence[Dim], upper: bool) -> tuple[int, ...] | None:
    totals = []
    for axis, (size, stride) in enumerate(zip(sizes, window.strides, strict=True)):
        if stride > 1 and not isinstance(size, int):
            return None
        totals.append(max(window.reach(axis) - 1 - ((size - 1) % stride if isinstance(size, int) else 0), 0))
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*less, *more) if upper else (*more, *less)


def read_average(node: ir.Node) -> Pool | str:
    """For a node of `AVERAGES`."""
    pool = _read_pool(node) if node.op_type == "AveragePool" else _read_mean(node)
    if isinstance(pool, Pool) and pool.pixels > LARGEST_POOL:
        return f"it averages over {LARGEST_POOL:,} pixels"
    return pool


def _read_pool(node: ir.Node) -> Pool | str:
    window = read_window(node, node.attributes.get_ints("kernel_shape") or ())
    if isinstance(window, str):
        return window
    if window.dilations != (1, 1) or (any(window.pads) and not node.attributes.get_int("count_include_pad")):
        return "its window is dilated, or its divisor changes at the edges"
    return Pool(window)


def _read_mean(node: ir.Node) -> Pool | str:
    shape = dims(data_input(node)) or ()
    first, last = list(range(2, len(shape))), list(range(1, len(shape) - 1))
    axes = first
    if node.op_type == "ReduceMean":
        given = constant(node.inputs[1]) if len(node.inputs) > 1 else None
        axes = [] if given is None or not shape else sorted(np.mod(given, len(shape)).reshape(-1).tolist())
    if len(shape) not in (3, 4) or axes not in (first, last):
        return "it does not average over the pixels of a 1-D or 2-D image"
    sizes = [size for axis in axes if isinstance(size := shape[axis], int) and size > 0]
    if len(sizes) < len(axes):
        return "it averages over an image size that is not fixed"
    return Pool(Window(_two(sizes, 1)), axes == last, bool(node.attributes.get_int("keepdims", 1)))


def adds_like_tensors(node: ir.Node) -> bool:
    """Whether `node` is an Add in which neither input is broadcast."""
    if node.op_identifier()[:2] != ("", "Add"):
        return False
    first, second = (dims(data_input(node, index)) for index in (0, 1))
    if first is None or second is None or len(first) != len(second):
        return False
    # Sizes that inference lost track of, as after a strided window on an image of any size, are taken to agree.
    return all(a == b or not (isinstance(a, int) or isinstance(b, int)) for a, b in zip(first, second, strict=True))


def is_move(node: ir.Node | None) -> bool:
    """Whether the node only moves, picks, clips or pads its first input's values. That commutes with quantising."""
    if node is None or node.domain or node.op_type not in _MOVES:
        return False
    if any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
        return False
    if node.op_type == "Dropout":
        return len(node.inputs) < 3 or node.inputs[2] is None or constant(node.inputs[2]) == np.False_
    if node.op_type in ("Clip", "Pad"):
        arrays = [constant(value) for value in node.inputs[1:] if value is not None]
        is_known = all(array is not None and not np.isnan(array).any() for array in arrays)
        return is_known and (node.op_type == "Clip" or padding(node) is not None)
    return True


def next_move(value: ir.Value) -> ir.Node | None:
    """The move that alone reads `value`."""
    node = sole_reader(value, *_MOVES)
    return node if node and node.graph is value.graph and node.inputs[0] is value and is_move(node) else None


def scalar_input(node: ir.Node, index: int, default: float) -> float:
    array = constant(node.inputs[index]) if index < len(node.inputs) else None
    return default if array is None else float(array.item())


def clip_bounds(node: ir.Node) -> tuple[float, float]:
    """Of a Relu or a Clip."""
    return scalar_input(node, 1, 0 if node.op_type == "Relu" else -np.inf), scalar_input(node, 2, np.inf)


def padding(node: ir.Node) -> list[tuple[int, int]] | None:
    """What a Pad with a constant value adds before and after each axis, if it only adds."""
    amounts, shape = constant(node.inputs[1]), dims(data_input(node))
    if amounts is None or shape is None or node.attributes.get_string("mode", "constant") != "constant":
        return None
    axes = constant(node.inputs[3]) if len(node.inputs) > 3 else None
    pads = np.zeros((len(shape), 2), int)
    pads[slice(None) if axes is None else axes] = amounts.reshape(2, -1).T
    return [(before, after) for before, after in pads.tolist()] if (pads >= 0).all() else None


def permutation(node: ir.Node) -> list[int]:
    """That of a Transpose; empty if it has none and the rank is unknown."""
    return list(node.attributes.get_ints("perm") or range(len(dims(data_input(node)) or ()))[::-1])
