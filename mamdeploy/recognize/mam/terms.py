"""Sums of maxima and minima of products, and the algebra that pairs them into layers.

    max(-p) = -min(p)
    g·max(p) + g·min(p) = g·(max(p) + min(p))
    Max(max(p), c) = the max of p, started at c

Constants are held as `[chunks, neurons]`. A step that these rules do not cover gives None.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array
from mamdeploy.recognize.layouts import (
    Index,
    Layout,
    extent,
    in_index_order,
    merged,
    padded,
    renumbered,
    runs_of,
)
from mamdeploy.recognize.mam.products import Products, numbers, strided

# Keeps the time linear on a long chain of additions that never pair up.
_MOST_PARTS = 256
_COMPARED_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Term:
    """`gain` times the max or the min of `start` and the products."""

    reduction: ir.Node
    products: Products
    # `[chunks, neurons, features of a chunk]`, and the numbers of those features as `[chunks, features]`.
    weight: Array
    features: Array
    is_max: bool
    gain: Array
    start: Array

    def mirrored(self) -> Term:
        """The same number in terms of the negated weights; negating `weight` is left to the caller."""
        return replace(self, is_max=not self.is_max, gain=-self.gain, start=-self.start)


@dataclass(frozen=True)
class Layer:
    """A max and a min with the same weights and gain."""

    highest: Term
    lowest: Term


@dataclass(frozen=True, eq=False)
class Sum:
    """The sum of all its parts. Chunks that the layout does not show are summed as well."""

    layout: Layout
    terms: tuple[Term, ...] = ()
    layers: tuple[Layer, ...] = ()
    bias: Array | None = None
    # Other tensors with their signs. They broadcast against `layout`, which therefore must not change.
    addends: tuple[tuple[ir.Value, int], ...] = ()

    @property
    def has_chunk_axis(self) -> bool:
        return bool(runs_of(self.layout, Index.CHUNK))

    def scaled(self, factor: Array) -> Sum | None:
        if self.addends or not np.isfinite(factor).all():
            return None

        def scale(term: Term) -> Term:
            return replace(term, gain=term.gain * factor)

        layers = tuple(Layer(scale(layer.highest), scale(layer.lowest)) for layer in self.layers)
        bias = None if self.bias is None else self.bias * factor
        return Sum(self.layout, tuple(map(scale, self.terms)), layers, bias)

    def negated(self) -> Sum:
        negative = replace(self, addends=()).scaled(np.array(-1, np.float32))
        assert negative is not None
        return replace(negative, addends=tuple((value, -sign) for value, sign in self.addends))

    def plus(self, other: Sum) -> Sum | None:
        rank = max(len(self.layout), len(other.layout))
        parts = sum(len(side.terms) + len(side.layers) + len(side.addends) for side in (self, other))
        if padded(self.layout, rank) != padded(other.layout, rank) or parts > _MOST_PARTS:
            return None
        terms, layers = list(self.terms), [*self.layers, *other.layers]
        for term in other.terms:
            for earlier in terms:
                if layer := pair(earlier, term):
                    terms.remove(earlier)
                    layers.append(layer)
                    break
            else:
                terms.append(term)
        result = Sum(padded(self.layout, rank), tuple(terms), tuple(layers), self.bias, self.addends + other.addends)
        return result if other.bias is None else result.shifted(other.bias)

    def shifted(self, bias: Array) -> Sum:
        return replace(self, bias=bias if self.bias is None else self.bias + bias)

    def bounded(self, bound: Array, *, from_below: bool) -> Sum | None:
        """Max or Min with a constant, which a lone term can take as its starting value."""
        if np.all(bound == (-np.inf if from_below else np.inf)):
            return self
        if len(self.terms) != 1 or self.layers or self.addends or self.bias is not None:
            return None
        (term,) = self.terms
        is_summed = len(term.weight) > 1 and not self.has_chunk_axis
        sign = 1 if term.is_max == from_below else -1
        if is_summed or np.any(term.gain != sign) or not np.all(bound < np.inf if from_below else bound > -np.inf):
            return None
        start = (np.maximum if term.is_max else np.minimum)(term.start, bound * np.float32(sign))
        return replace(self, terms=(replace(term, start=start),))

    def summed(self, axes: Sequence[int], *, keep: bool) -> Sum | None:
        """ReduceSum over all the chunks, or over axes of size 1."""
        runs = runs_of(self.layout[axis] for axis in axes)
        if self.addends or (runs and set(runs) != set(runs_of(self.layout, Index.CHUNK))):
            return None
        bias = self.bias.sum(axis=0, keepdims=True) if runs and self.bias is not None else self.bias
        return replace(self, layout=_without(self.layout, axes, keep=keep), bias=bias)

    def per_neuron(self, array: Array) -> tuple[Sum, Array] | None:
        """This sum at the rank that broadcasting gives it, and `array` as `[chunks, neurons]`."""
        layout = padded(self.layout, array.ndim)
        array = array.reshape((1,) * (len(layout) - array.ndim) + array.shape)
        fixed = [tuple(run for run in axis if run.index != Index.SAMPLE) for axis in layout]
        for size, axis, fixed_axis in zip(array.shape, layout, fixed, strict=True):
            if size != 1 and (axis != fixed_axis or size != extent(axis)):
                return None
        runs = runs_of(fixed)
        chunks, neurons = (in_index_order(runs_of(fixed, index)) for index in (Index.CHUNK, Index.NEURON))
        values = (
            np.broadcast_to(array, numbers([extent(axis) for axis in fixed]))
            .reshape(numbers([run.size for run in runs]))
            .transpose([runs.index(run) for run in (*chunks, *neurons)])
            .reshape(numbers([extent(chunks), extent(neurons)]))
        )
        return replace(self, layout=layout), values


def reduce(node: ir.Node, products: Products, axes: Sequence[int], *, is_max: bool, keep: bool) -> Sum | str:
    """The max or min of `products` over `axes`, or the reason why it is no part of a layer."""
    reduced = in_index_order(runs_of(products.layout[axis] for axis in axes))
    for index, name in ((Index.SAMPLE, "samples"), (Index.NEURON, "neurons")):
        if runs_of([tuple(reduced)], index):
            return f"Its {'max' if is_max else 'min'} is taken over the {name}, not over each neuron's inputs."
    layout = _without(products.layout, axes, keep=keep)
    chunks, neurons = (in_index_order(runs_of(layout, index)) for index in (Index.FEATURE, Index.NEURON))
    roles = renumbered(chunks, Index.CHUNK) | renumbered(neurons, Index.NEURON)
    counts = numbers([extent(chunks), extent(neurons), extent(reduced)])
    matrix = products.weight[products.first_neuron :, products.first_feature :]
    steps = {Index.NEURON: matrix.strides[0], Index.FEATURE: matrix.strides[1]}
    weight = strided(matrix, [*chunks, *neurons, *reduced], steps).reshape(counts)
    numbering = np.arange(products.first_feature, products.weight.shape[1], dtype=np.int64)
    features = strided(numbering, [*chunks, *reduced], {Index.FEATURE: numbering.itemsize})
    start = np.array(-np.inf if is_max else np.inf, np.float32)
    term = Term(node, products, weight, features.reshape(counts[::2]), is_max, np.ones((), np.float32), start)
    result = tuple(merged(roles.get(run, run) for run in axis) for axis in layout)
    return Sum(result, (term if products.sign > 0 else term.mirrored(),))


def mismatch(a: Term, b: Term) -> str:
    """Why two terms that are added do not make a layer."""
    if a.products.input.value is not b.products.input.value:
        return "Its max and its min are taken of different inputs."
    if not _read_the_same(a, b):
        return "Its max and its min are taken over different axes or parts of the input."
    partner = _in_terms_of(a, b)
    if partner is None:
        return "Its max and its min use different weights."
    if partner.is_max == a.is_max:
        return f"It takes the {'max' if a.is_max else 'min'} of its products twice."
    if np.all(partner.gain == -a.gain):
        return "Its max and its min are subtracted, not added."
    return "Its max and its min are scaled by different factors."


def _without(layout: Layout, axes: Sequence[int], *, keep: bool) -> Layout:
    return tuple(() if axis in axes else runs for axis, runs in enumerate(layout) if keep or axis not in axes)


def pair(a: Term, b: Term) -> Layer | None:
    if np.all(a.gain < 0):
        # Of `w` and a stored `-w`, keep the one that needs no negation.
        a, b = b, a
    partner = _in_terms_of(a, b) if _read_the_same(a, b) else None
    if partner is None or partner.is_max == a.is_max or np.any(partner.gain != a.gain):
        return None
    return Layer(a, partner) if a.is_max else Layer(partner, a)


def _read_the_same(a: Term, b: Term) -> bool:
    return a.products.input == b.products.input and np.array_equal(a.features, b.features)


def _in_terms_of(a: Term, b: Term) -> Term | None:
    """`b` with the weights of `a`, if its own are the same or their negation."""
    if a.weight.shape != b.weight.shape:
        return None
    for sign, term in ((1, b), (-1, b.mirrored())):
        if _equal(a.weight, b.weight, sign):
            return replace(term, weight=a.weight, products=a.products)
    return None


def _equal(a: Array, b: Array, sign: int) -> bool:
    if sign == 1 and a.__array_interface__ == b.__array_interface__:
        return True
    blocks = 1 + a.size // _COMPARED_AT_ONCE
    pairs = zip(np.array_split(a, blocks, axis=1), np.array_split(b, blocks, axis=1), strict=True)
    return all(np.array_equal(left, right * np.float32(sign), equal_nan=True) for left, right in pairs)
