"""Replaces finished sums with MAM nodes, and the few standard nodes that their layouts and gains need.

Equal weights are stored once. A sum whose layout no reshape and transpose can reach is left alone.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array, constant, replace_value, tidy
from mamdeploy.recognize.arranging import Inserter, Reshape, Transpose, plan
from mamdeploy.recognize.layouts import (
    Axis,
    Index,
    Layout,
    Run,
    extent,
    merged,
    regrouped,
    runs_of,
    shape_of,
)
from mamdeploy.recognize.mam.products import Input, numbers
from mamdeploy.recognize.mam.terms import Layer, Sum, Term
from mamdeploy.recognize.shapes import Shapes


@dataclass(frozen=True)
class _Route:
    """The steps before and after the MAM nodes."""

    inputs: dict[Input, list[Reshape | Transpose]]
    output: list[Reshape | Transpose]

    def __len__(self) -> int:
        return len(self.output) + sum(map(len, self.inputs.values()))


def layout_cost(total: Sum) -> float:
    """How many nodes besides MAM it takes to give `total` its layout."""
    route = _route(total)
    return np.inf if route is None else len(route)


def rewrite(model: ir.Model, shapes: Shapes, results: Mapping[ir.Value, Sum]) -> list[Layer]:
    """Replace the results, and return the layers that are now MAM nodes."""
    writer = _Writer(model.graph, shapes)
    routes = {value: route for value, total in results.items() if (route := _route(total)) is not None}
    # All at the end, since one layer's result may be the next one's input.
    for old, new in [(value, writer.write(value, results[value], route)) for value, route in routes.items()]:
        replace_value(old, new)
    if routes:
        model.opset_imports[ops.DOMAIN] = ops.DOMAIN_VERSION
        tidy(model)
        writer.name_constants()
        Shapes.of(model)
    return [layer for value in routes for layer in results[value].layers]


def _whole(index: Index, runs: Axis) -> Axis:
    return merged([Run(index, extent(runs_of([runs], index)))])


def _sample_axes(layout: Layout) -> Iterator[Layout]:
    """Leading axes for a MAM node that fit `layout`: with its axes of size 1, and without."""
    samples = [merged(runs_of([axis], Index.SAMPLE)) for axis in layout]
    if layout and not samples[-1]:
        yield tuple(kept for kept, axis in zip(samples[:-1], layout, strict=False) if kept or not axis)
    yield tuple(filter(None, samples))


def _route(total: Sum) -> _Route | None:
    inputs = list(dict.fromkeys(layer.highest.products.input for layer in total.layers))
    layouts = [total.layout, regrouped(inputs[0].runs, inputs[0].shape) or (inputs[0].runs,)]
    routes = []
    for leading in dict.fromkeys(axes for layout in layouts for axes in _sample_axes(layout)):
        natural = (*leading, _whole(Index.NEURON, runs_of(total.layout)))
        output = plan(runs_of(natural), shape_of(natural), total.layout)
        plans = {x: plan(x.runs, x.shape, (*leading, _whole(Index.FEATURE, x.runs))) for x in inputs}
        if output is not None and None not in plans.values():
            routes.append(_Route({x: steps or [] for x, steps in plans.items()}, output))
    return min(routes, key=len, default=None)


class _Writer:
    def __init__(self, graph: ir.Graph, shapes: Shapes) -> None:
        self._graph, self._shapes = graph, shapes
        self._weights: dict[tuple[tuple[int, ...], int], ir.Value] = {}
        self._wanted_names: dict[ir.Value, str] = {}

    def write(self, result: ir.Value, total: Sum, route: _Route) -> ir.Value:
        anchor = result.producer()
        assert anchor is not None
        insert = Inserter(self._graph, anchor, self._shapes, total.layers[0].highest.products.name)
        inputs = {x: insert.apply(x.value, steps) for x, steps in route.inputs.items()}
        chunks = [(layer, chunk) for layer in total.layers for chunk in range(len(layer.highest.weight))]
        bias = None if total.bias is None else total.bias[0]
        outputs = []
        for number, (layer, chunk) in enumerate(chunks):
            products = layer.highest.products
            name = products.name if len(chunks) == 1 else f"{products.name}.{number}"
            x = _select(insert, inputs[products.input], layer.highest.features[chunk], products.input)
            gain = _row(layer.highest, layer.highest.gain, chunk)
            is_plain = bool(np.all(gain == 1) or np.all(gain == -1))
            node = self._node(name, x, layer, chunk, bias if is_plain else None, negate=bool(np.all(gain == -1)))
            anchor.prepend(node)
            bias = None if is_plain else bias
            factor = gain[0, ...] if np.all(gain == gain[0]) else gain
            outputs.append(node.outputs[0] if is_plain else insert.node("Mul", node.outputs[0], factor))
        value = outputs[0] if len(outputs) == 1 else insert.node("Sum", *outputs)
        value = insert.apply(value if bias is None else insert.node("Add", value, bias), route.output)
        for addend, sign in total.addends:
            value = insert.node("Add" if sign > 0 else "Sub", value, addend)
        return value

    def name_constants(self) -> None:
        """Give the constants their plain names, now that the source's constants have gone."""
        for value, name in self._wanted_names.items():
            if value.is_initializer() and name not in self._graph.initializers:
                value.name = name

    def _node(self, name: str, x: ir.Value, layer: Layer, chunk: int, bias: Array | None, *, negate: bool) -> ir.Node:
        weight = layer.highest.weight[chunk]
        starts = [_row(term, term.start, chunk) for term in (layer.highest, layer.lowest)]
        if negate:
            weight, starts = -weight, [-starts[1], -starts[0]]
        weight = np.ascontiguousarray(weight)
        node = ops.mam_node(self._graph, name, x, weight, bias, *starts)
        for value, role in zip(node.inputs[1:], ops.MAM.inputs[1:], strict=True):
            assert value is not None
            self._wanted_names[value] = f"{name}.{role}"
        self._share_weight(node, weight, layer.highest.products.stored)
        return node

    def _share_weight(self, node: ir.Node, weight: Array, stored: ir.Value) -> None:
        """Prefer the source's own tensor, which may be mapped from disk, and then an earlier layer's."""
        fresh, array = node.inputs[1], constant(stored)
        assert fresh is not None and array is not None
        if array.shape == weight.shape and array.ctypes.data == weight.ctypes.data and array.flags.c_contiguous:
            shared = stored
        else:
            shared = self._weights.setdefault((weight.shape, zlib.crc32(weight.data)), fresh)
            earlier = constant(shared)
            if shared is fresh or earlier is None or not np.array_equal(earlier, weight):
                return
        node.replace_input_with(1, shared)
        del self._graph.initializers[str(fresh.name)]
        del self._wanted_names[fresh]


def _row(term: Term, array: Array, chunk: int) -> Array:
    row: Array = np.broadcast_to(array, term.weight.shape[:2])[chunk]
    return row


def _select(insert: Inserter, x: ir.Value, features: Array, source: Input) -> ir.Value:
    (count,) = numbers([extent(runs_of([source.runs], Index.FEATURE))])
    if len(features) == count:
        return x
    first, last = int(features[0]), int(features[-1])
    if last - first + 1 == len(features):
        return insert.node("Slice", x, [first], [last + 1], [-1])
    return insert.node("Gather", x, features, axis=-1)
