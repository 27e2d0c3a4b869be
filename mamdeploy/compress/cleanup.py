"""Lossless removal of neurons that nothing reads, and of neurons that are constant.

A Gemm takes a constant input into its bias. In a MAM layer the input's product competes, so it goes into the row's
starting values; that holds for a product of 0 too. int8 layers, and layers that share their weights, are left alone.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.channels import Bundle, find_bundles
from mamdeploy.compress.matrices import filled_columns, filled_rows, take_columns, take_rows
from mamdeploy.graph import Array, tidy
from mamdeploy.ops import Layer, SparseMatrix


def remove_idle_neurons(model: ir.Model) -> int:
    """Change `model` in place, and count the neurons removed."""
    layers = ops.find_layers(model)
    placements = [placed for placed in layers if not (placed.layer.quantization or placed.shares_weights())]
    network = _Network(model, [placed.layer for placed in placements])
    bundles = find_bundles(model, placements)
    channels = [np.arange(bundle.width) for bundle in bundles]
    # Constants spread forwards and disuse backwards, so a chain of any length settles in one round.
    steps = [(network.fold_constants, index) for index in range(len(bundles))]
    steps += [(network.drop_unread, index) for index in reversed(range(len(bundles)))]
    remaining = None
    while remaining != (remaining := sum(map(len, channels))):
        for step, index in steps:
            channels[index] = step(bundles[index], channels[index])

    for bundle, kept in zip(bundles, channels, strict=True):
        if len(kept) < bundle.width:
            bundle.narrow(model, kept)
    removed = 0
    for placed, layer in zip(placements, network.layers, strict=True):
        if layer is not placed.layer:
            ops.replace_layer(model, placed, layer)
            removed += placed.layer.neurons - layer.neurons
    if removed:
        tidy(model)
    return removed


class _Network:
    """The layers as they shrink. Each step takes a bundle's remaining channels, and returns those that it leaves."""

    def __init__(self, model: ir.Model, layers: list[Layer]) -> None:
        self.model, self.layers = model, layers

    def drop_unread(self, bundle: Bundle, channels: Array) -> Array:
        read = np.any([filled_columns(self.layers[index].weight) for index in bundle.readers], axis=0)
        zeros = np.zeros(len(channels), np.float32)
        return self._remove(bundle, channels, ~read, dict.fromkeys(bundle.readers, zeros))

    def fold_constants(self, bundle: Bundle, channels: Array) -> Array:
        fixed = ~np.any([filled_rows(self.layers[index].weight) for index in bundle.writers], axis=0)
        if not fixed.any():
            return channels
        written = {index: np.zeros(bundle.width, np.float32) for index in bundle.writers}
        for index, vector in written.items():
            empty = _with_neurons(self.layers[index], fixed)
            vector[channels[fixed]] = empty.apply(np.zeros(empty.inputs, np.float32))
        read = {index: vector[channels] for index, vector in bundle.evaluate(self.model, written).items()}
        return self._remove(bundle, channels, fixed & np.isfinite(list(read.values())).all(axis=0), read)

    def _remove(self, bundle: Bundle, channels: Array, gone: Array, read: dict[int, Array]) -> Array:
        # A layer needs a neuron and an input.
        gone[0] &= not gone.all()
        if gone.any():
            for index in bundle.readers:
                self.layers[index] = _without_inputs(self.layers[index], gone, read[index][gone])
            for index in bundle.writers:
                self.layers[index] = _with_neurons(self.layers[index], ~gone)
        return np.asarray(channels[~gone])


def _with_neurons(layer: Layer, mask: Array) -> Layer:
    high, low = (None if start is None else start[mask] for start in (layer.max_start, layer.min_start))
    return replace(layer, weight=take_rows(layer.weight, mask), bias=layer.bias[mask], max_start=high, min_start=low)


def _without_inputs(layer: Layer, gone: Array, values: Array) -> Layer:
    """The same layer, given that the inputs `gone` always hold `values`."""
    folded, weight = take_columns(layer.weight, gone), take_columns(layer.weight, ~gone)
    if layer.kind == "gemm":
        return replace(layer, weight=weight, bias=Layer("gemm", folded, layer.bias).apply(values))
    if isinstance(folded, SparseMatrix):
        products, has_zero = folded.values * values[folded.columns], folded.row_lengths < folded.inputs
        highest, lowest = (
            np.where(has_zero, extreme(row := folded.reduce_rows(extreme, products), np.float32(0)), row)
            for extreme in (np.maximum, np.minimum)
        )
    else:
        products = folded * values
        highest, lowest = products.max(axis=1), products.min(axis=1)
    high, low = layer.starts()
    return replace(layer, weight=weight, max_start=np.maximum(high, highest), min_start=np.minimum(low, lowest))
