"""Describes a tensor that holds `w[neuron, feature]·x[sample, feature]`, in any layout.

An axis along which both operands vary counts features; one along which only the constant varies counts
neurons; the rest count samples. Refuses weights that are not float32 constants, and unknown ranks.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import as_strided

from mamdeploy.graph import Array, constant, layer_name
from mamdeploy.recognize.editing import operands, standard_op
from mamdeploy.recognize.layouts import (
    Axis,
    Index,
    Layout,
    Run,
    extent,
    in_index_order,
    merged,
    renumbered,
    runs_of,
    shape_of,
)
from mamdeploy.recognize.shapes import Shapes
from mamdeploy.recognize.sizes import Shape, Size, product, static
from mamdeploy.recognize.views import View, trace


@dataclass(frozen=True)
class Input:
    """A layer's input, and the order of the samples and features in it."""

    value: ir.Value
    shape: Shape
    runs: Axis


@dataclass(frozen=True, eq=False)
class Products:
    node: ir.Node
    input: Input
    # The constant that the weights come from, and the weights as `[neurons, features]`.
    stored: ir.Value
    weight: Array
    layout: Layout
    sign: int
    # Where the indices start, after slicing.
    first_neuron: int = 0
    first_feature: int = 0

    @property
    def name(self) -> str:
        return layer_name(self.stored)

    @property
    def is_matrix(self) -> bool:
        """Whether there are several neurons and several features, which a mere scaling never has."""
        return 1 not in self.weight.shape

    def sliced(self, axis: int, part: slice) -> Products | None:
        runs = self.layout[axis]
        if len(runs) != 1 or runs[0].index == Index.SAMPLE or part.step < 1:
            return None
        size, stride = numbers([runs[0].size, runs[0].stride])
        kept = range(size)[part]
        if not kept:
            return None
        layout = list(self.layout)
        layout[axis] = merged([Run(runs[0].index, len(kept), stride * kept.step)])
        moved, skipped = replace(self, layout=tuple(layout)), kept.start * stride
        if runs[0].index == Index.NEURON:
            return replace(moved, first_neuron=self.first_neuron + skipped)
        return replace(moved, first_feature=self.first_feature + skipped)


@dataclass(frozen=True)
class Refused:
    """Products that no MAM node can stand for. They are reported if two reductions of them are added."""

    node: ir.Node
    reason: str


def numbers(sizes: Sequence[Size]) -> tuple[int, ...]:
    """Sizes or strides that come from a constant's shape."""
    known = static(sizes)
    assert known is not None
    return known


def strided(array: Array, runs: Sequence[Run], steps: dict[Index, int]) -> Array:
    """A view of `array` with an axis for each run; `steps` has the bytes that a step of each index takes."""
    strides = numbers([product([run.stride, steps[run.index]]) for run in runs])
    return as_strided(array, numbers([run.size for run in runs]), strides, writeable=False)


def multiply(node: ir.Node, shapes: Shapes, stops: Container[ir.Value]) -> Products | Refused | None:
    """What a Mul, Einsum or MatMul computes, if it multiplies two tensors element by element."""
    inputs = operands(node)
    if len(inputs) != 2 or any(shapes[v] is not None and product(shapes[v] or ()) == 1 for v in inputs):
        # A scalar factor.
        return None
    left, right = (trace(value, shapes, stops, {}) for value in inputs)
    if left is None or right is None:
        reason = "The rank of its input is unknown; declare the shape of that tensor."
        return None if standard_op(node) == "MatMul" else Refused(node, reason)
    axes = _output_axes(node, shape_of(left.layout), shape_of(right.layout))
    is_constant = [view.base.const_value is not None for view in (left, right)]
    if axes is None or all(is_constant):
        return None
    if not any(is_constant):
        reason = "Its weights are computed at run time, or stored in a narrower type than float32."
        return None if shapes[inputs[0]] == shapes[inputs[1]] else Refused(node, reason)
    side = is_constant.index(True)
    w, x = (left, right)[side], (left, right)[1 - side]
    if w.base.dtype != ir.DataType.FLOAT:
        return Refused(node, f"It computes in {str(w.base.dtype).lower()}, and MAM nodes in float32.")
    w_layout = _aligned(w.layout, axes[side])
    # A dynamic number of features can only be that of the weights, or 1, which nobody means.
    assumed = {
        extent(x_axis): size
        for x_axis, w_axis in zip(_aligned(x.layout, axes[1 - side]), w_layout, strict=True)
        if runs_of([w_axis], Index.ELEMENT)
        and isinstance(size := extent(w_axis), int)
        and not isinstance(extent(x_axis), int)
    }
    if assumed:
        x = trace(inputs[1 - side], shapes, stops, assumed) or x
    x_layout = _aligned(x.layout, axes[1 - side])
    shared = sum(
        bool(runs_of([a], Index.ELEMENT) and runs_of([b], Index.ELEMENT))
        for a, b in zip(x_layout, w_layout, strict=True)
    )
    products = _describe(node, replace(x, layout=x_layout), replace(w, layout=w_layout))
    if products is None or (assumed and shared > 1) or shape_of(products.layout) != shapes[node.outputs[0]]:
        return Refused(node, "Its shapes do not show that every neuron sees the same input and fixed weights.")
    return products


def _aligned(layout: Layout, axes: Sequence[int | None]) -> Layout:
    return tuple(() if axis is None else layout[axis] for axis in axes)


def _output_axes(node: ir.Node, left: Shape, right: Shape) -> list[list[int | None]] | None:
    """For each operand, which of its axes runs along each axis of the result; None if anything is summed."""
    op = standard_op(node)
    if op == "MatMul" and not (min(len(left), len(right)) >= 2 and left[-1] == right[-2] == 1):
        return None
    equation = node.attributes["equation"].value if op == "Einsum" else "...,..."
    sides, arrow, result = str(equation).replace(" ", "").partition("->")
    if sides.count(",") != 1:
        return None
    labels = [_labels(text, len(shape)) for text, shape in zip(sides.split(","), (left, right), strict=True)]
    every = [label for side in labels for label in side]
    if not arrow:
        result = "..." + "".join(sorted(c for c in every if isinstance(c, str) and every.count(c) == 1))
    unnamed = len({label for label in every if isinstance(label, int)})
    output = _labels(result, len(result.replace("...", "")) + unnamed)
    for side, shape in zip(labels, (left, right), strict=True):
        if not len(side) == len(set(side)) == len(shape) or not set(side) <= set(output):
            return None
    return [[side.index(label) if label in side else None for label in output] for side in labels]


def _labels(text: str, rank: int) -> list[str | int]:
    """One label an axis. Those under an ellipsis are numbered from the right, as broadcasting aligns them."""
    head, ellipsis, tail = text.partition("...")
    return [*head, *(range(len(head) + len(tail) - rank, 0) if ellipsis else ()), *tail]


def _describe(node: ir.Node, x: View, w: View) -> Products | None:
    """`x` and `w` have one axis for each axis of the result."""
    layout: list[Axis] = []
    # The runs along which the weights vary. Those of neurons are told apart by their place in this list.
    varying: list[Run] = []
    for x_axis, w_axis in zip(x.layout, w.layout, strict=True):
        if not runs_of([w_axis], Index.ELEMENT):
            if runs_of([x_axis], Index.COPY):
                return None
            layout.append(x_axis)
            continue
        if runs_of([w_axis], Index.COPY) or (x_axis and extent(x_axis) != extent(w_axis)):
            return None
        axis = [
            run if run.index == Index.ELEMENT else Run(Index.COPY, run.size, len(varying) + place)
            for place, run in enumerate(x_axis or [Run(Index.COPY, extent(w_axis))])
        ]
        varying += axis
        layout.append(tuple(axis))
    elements = in_index_order(runs_of(layout, Index.ELEMENT))
    neurons = list(runs_of(layout, Index.COPY))
    features = [run for run in elements if run in varying]
    roles = (
        renumbered([run for run in elements if run not in varying], Index.SAMPLE)
        | renumbered(features, Index.FEATURE)
        | renumbered(neurons, Index.NEURON)
    )
    stored = constant(w.base)
    assert stored is not None
    weight = (
        strided(np.ascontiguousarray(stored), runs_of(w.layout, Index.ELEMENT), {Index.ELEMENT: stored.itemsize})
        .reshape(numbers([run.size for run in varying]))
        .transpose([varying.index(run) for run in (*neurons, *features)])
        .reshape(numbers([extent(neurons), extent(features)]))
    )
    source = Input(x.base, x.base_shape, merged(roles[run] for run in elements))
    result = tuple(merged(roles[run] for run in axis) for axis in layout)
    return Products(node, source, w.base, weight, result, x.sign * w.sign)
