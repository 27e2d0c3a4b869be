"""Folds what is computed from weights alone, whatever their size, unless the model would grow.

Nodes that share weights are judged together: the slices of one matrix fold, but not the transpose of a matrix
that something else reads too. A result takes the name of the largest weight that it came from.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, constant, free_name, layer_name
from mamdeploy.recognize.editing import operands, remove, replace_with_constant
from mamdeploy.recognize.evaluating import can_evaluate, evaluate
from mamdeploy.recognize.simplifying import is_small


def fold_weights(model: ir.Model) -> bool:
    """Returns whether there was anything to fold."""
    found = False
    for nodes in _connected(_foldable(model)):
        inside = set(nodes)
        sources = list(dict.fromkeys(v for node in nodes for v in operands(node) if v.is_initializer()))
        results = [value for node in nodes for value in node.outputs if _escapes(value, inside)]
        freed = [value for value in sources if is_small(value) or not _escapes(value, inside)]
        if _bytes(results) <= _bytes(freed):
            _fold(model, nodes, results)
            found = True
    return found


def _bytes(values: Iterable[ir.Value]) -> float:
    return sum(
        math.prod(value.shape.numpy()) * value.dtype.itemsize
        if value.shape is not None and value.shape.is_static() and value.dtype is not None
        else math.inf
        for value in values
    )


def _foldable(model: ir.Model) -> list[ir.Node]:
    nodes: dict[ir.Node | None, None] = {}
    for node in model.graph.all_nodes():
        inputs = operands(node)
        if all(value.is_initializer() or value.producer() in nodes for value in inputs) and can_evaluate(node):
            # A size argument is no payload: it must not pay for an Expand or a ConstantOfShape.
            payload = [value for value in inputs if not is_small(value)] or inputs[:1]
            if node.op_type != "ConstantOfShape" and _bytes(node.outputs) <= _bytes(
                inputs if node.op_type == "Concat" else payload
            ):
                nodes[node] = None
    return [node for node in nodes if node is not None]


def _connected(nodes: list[ir.Node]) -> list[list[ir.Node]]:
    """The nodes grouped by the weights that they share, each group in the graph's order."""
    candidates = set(nodes)
    leader: dict[ir.Node, ir.Node] = {}
    visited: set[ir.Value] = set()
    groups: dict[ir.Node, list[ir.Node]] = {}
    for first in nodes:
        pending = [first]
        while pending:
            node = pending.pop()
            if node in leader:
                continue
            leader[node] = first
            for value in (*operands(node), *node.outputs):
                if value not in visited and not (value.is_initializer() and is_small(value)):
                    visited.add(value)
                    pending += [n for n in (value.producer(), *value.consumers()) if n and n in candidates]
        groups.setdefault(leader[first], []).append(first)
    return list(groups.values())


def _escapes(value: ir.Value, inside: set[ir.Node]) -> bool:
    if value.is_initializer() and is_small(value):
        return True
    return value.is_graph_output() or any(reader not in inside for reader in value.consumers())


def _fold(model: ir.Model, nodes: list[ir.Node], results: list[ir.Value]) -> None:
    arrays: dict[ir.Value | None, Array] = {}
    origin: dict[ir.Value, ir.Value] = {}
    readers = Counter([*(value for node in nodes for value in operands(node)), *results])
    sources = [value for value in readers if value.is_initializer() and not is_small(value)]
    for node in nodes:
        outputs = evaluate(node, [arrays.get(value, constant(value)) for value in node.inputs])
        if outputs is None:
            return
        largest = max((origin.get(value, value) for value in operands(node)), key=lambda v: _bytes([v]))
        for value, array in zip(node.outputs, outputs, strict=True):
            arrays[value], origin[value] = array, largest
        for value in operands(node):
            readers[value] -= 1
            if not readers[value]:
                arrays.pop(value, None)
    folded = [
        replace_with_constant(model, value, ir.tensor(np.asarray(arrays.pop(value), order="C"))) for value in results
    ]
    for node in reversed(nodes):
        remove(node)
    for value in sources:
        if not value.uses() and not value.is_graph_output():
            del model.graph.initializers[str(value.name)]
            value.const_value = None
    _inherit_names(model.graph, folded, [origin[value] for value in results])


def _inherit_names(graph: ir.Graph, values: list[ir.Value], origins: list[ir.Value]) -> None:
    heirs = Counter(origins)
    numbered: Counter[ir.Value] = Counter()
    for value, origin in zip(values, origins, strict=True):
        name = str(origin.name)
        if heirs[origin] > 1:
            layer = layer_name(origin)
            name = f"{layer}.{numbered[origin]}{name.removeprefix(layer)}"
            numbered[origin] += 1
        value.name = free_name(graph, name)
