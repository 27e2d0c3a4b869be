"""Carries descriptions of products and of their reductions through the graph, in one pass.

A sum is finished once each max has its min. From there only a bias, the sum over chunks and changes of layout
are taken in, and only while nothing else reads the value, so no layer is ever computed twice.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import constant
from mamdeploy.recognize.editing import integer, operand, operands, standard_op
from mamdeploy.recognize.evaluating import slices
from mamdeploy.recognize.layouts import REARRANGEMENTS, extent, padded, rearranged, runs_of
from mamdeploy.recognize.mam import terms
from mamdeploy.recognize.mam.products import Products, Refused, multiply
from mamdeploy.recognize.mam.rewrite import layout_cost
from mamdeploy.recognize.mam.terms import Layer, Sum
from mamdeploy.recognize.shapes import Shapes
from mamdeploy.recognize.sizes import static
from mamdeploy.recognize.skipped import Skipped, skip
from mamdeploy.recognize.views import negated_operand

EXTREMES = ("ReduceMax", "ReduceMin", "TopK")
# Products that went through one of these still look like a layer's.
_ALTERATIONS = (
    *REARRANGEMENTS,
    "Slice",
    "Split",
    "SplitToSequence",
    "SequenceAt",
    "Neg",
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Cast",
    "Pad",
    "ReduceSum",
)
_UNPAIRED = "It takes the {} of its products, but does not add their {} to it."
_UNREACHABLE = "No reshape or transpose leads from its input to a MAM node and on to its result."
_UNSUMMED = "Its weights differ from sample to sample, or its chunks of inputs are not summed."


@dataclass
class _Candidate:
    """The reductions of one multiplication."""

    reductions: list[ir.Node] = field(default_factory=list)
    reason: str = ""
    # With an axis of neurons even a lone max looks like a layer; without, it is ordinary pooling.
    is_suspect: bool = False


class Search:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._products: dict[ir.Value | None, Products | Refused] = {}
        self._sums: dict[ir.Value | None, Sum] = {}
        # For a value that comes from a reduction of refused products, their multiplication.
        self._refused: dict[ir.Value | None, ir.Node] = {}
        self._candidates: dict[ir.Node, _Candidate] = {}
        # For a finished sum, the entry of `results` that already stands for it.
        self._covered_by: dict[ir.Value, ir.Value] = {}
        # The values to replace, in the graph's order.
        self.results: dict[ir.Value, Sum] = {}

    def visit(self, node: ir.Node) -> None:
        op = standard_op(node)
        if not op or not operands(node):
            return
        self._follow_refused(node)
        if any(value in self._sums for value in node.inputs) and (total := self._continue_sum(node)):
            self._record(node, total)
        elif op in EXTREMES:
            self._reduce(node)
        elif op in ("Mul", "Einsum", "MatMul") and (found := multiply(node, self._shapes, self.results)):
            self._products[node.outputs[0]] = found
        elif op in _ALTERATIONS:
            self._continue_products(node)

    def skipped(self, fused: Iterable[Layer]) -> list[Skipped]:
        done = {term.reduction for layer in fused for term in (layer.highest, layer.lowest)}
        return [
            skip(node, candidate.reason)
            for node, candidate in self._candidates.items()
            if candidate.is_suspect and not done.issuperset(candidate.reductions)
        ]

    def _continue_products(self, node: ir.Node) -> None:
        source = next((value for value in node.inputs if value in self._products), None)
        if source is None:
            return
        products = self._products[source]
        results = self._move_products(node, products) if isinstance(products, Products) else []
        refused = products if isinstance(products, Refused) else None
        if isinstance(products, Products) and products.is_matrix:
            refused = Refused(products.node, f"Its products pass through {node.op_type} before the max and the min.")
        for index, value in enumerate(node.outputs):
            result = results[index] if results and source in (node.inputs[0], negated_operand(node)) else None
            if (described := result or refused) is not None:
                self._products[value] = described

    def _follow_refused(self, node: ir.Node) -> None:
        """Refused products look like a layer once two of their reductions meet in a sum."""
        met = [self._refused[value] for value in node.inputs if value in self._refused]
        if len(set(met)) < len(met) and node.op_type in ("Add", "Sub", "Sum"):
            self._candidates[met[0]].is_suspect = True
        elif met and node.op_type in (*_ALTERATIONS, "Relu", "Max", "Min", "Clip"):
            self._refused[node.outputs[0]] = met[0]

    def _move_products(self, node: ir.Node, products: Products) -> list[Products | None]:
        shapes = [self._shapes[value] for value in node.outputs]
        if shapes[0] is None or None in shapes:
            return []
        if negated_operand(node) is not None:
            return [replace(products, layout=padded(products.layout, len(shapes[0])), sign=-products.sign)]
        if node.op_type == "Split":
            axis = integer(node, "axis", 0)
            ends = np.cumsum(static(shape[axis] for shape in shapes if shape) or []).tolist()
            return [products.sliced(axis, slice(a, b, 1)) for a, b in zip([0, *ends], ends, strict=False)]
        if node.op_type == "Slice":
            starts, ends, *rest = map(constant, node.inputs[1:])
            if starts is None or ends is None or any(v.const_value is None for v in operands(node)[1:]):
                return []
            result: Products | None = products
            for axis, part in slices(starts, ends, *rest).items():
                is_whole = part.start == 0 and part.step == 1 and part.stop >= np.iinfo(np.int32).max
                result = result if is_whole or result is None else result.sliced(axis, part)
            return [result]
        layout = rearranged(products.layout, node, shapes[0])
        return [] if layout is None else [replace(products, layout=layout)]

    def _reduce(self, node: ir.Node) -> None:
        products = self._products.get(node.inputs[0])
        if products is None or (node.op_type == "TopK" and not _takes_one(node)):
            return
        candidate = self._candidates.setdefault(products.node, _Candidate())
        candidate.reductions.append(node)
        if isinstance(products, Refused):
            candidate.reason = products.reason
            self._refused[node.outputs[0]] = products.node
            return
        candidate.is_suspect |= products.is_matrix
        is_max = bool(integer(node, "largest", 1)) if node.op_type == "TopK" else node.op_type == "ReduceMax"
        axes = _reduced_axes(node, len(products.layout))
        if axes is None:
            candidate.reason = "The axis of its max or min is not a constant."
            return
        total = terms.reduce(node, products, axes, is_max=is_max, keep=bool(integer(node, "keepdims", 1)))
        if isinstance(total, str):
            candidate.reason = total
            return
        self._sums[node.outputs[0]] = total
        names = ("max", "min") if total.terms[0].is_max else ("min", "max")
        candidate.reason = candidate.reason or _UNPAIRED.format(*names)

    def _open_sum(self, value: ir.Value | None) -> Sum | None:
        """The sum in `value`, unless it is finished and something else reads it too."""
        total = self._sums.get(value)
        if value is None or total is None or total.terms:
            return total
        return total if len(value.uses()) == 1 and not value.is_graph_output() else None

    def _continue_sum(self, node: ir.Node) -> Sum | None:
        op = node.op_type
        if (negated := self._sums.get(negated_operand(node))) and negated.terms:
            rank = max(len(self._shapes[value] or ()) for value in operands(node))
            return replace(negated.negated(), layout=padded(negated.layout, rank))
        if op in ("Add", "Sub", "Sum"):
            return self._add(node)
        if op in ("Mul", "Div", "Max", "Min"):
            return self._combine_with_constant(node)
        total = self._open_sum(node.inputs[0])
        if total is None or total.addends:
            return None
        if op in ("Relu", "Clip"):
            return _clipped(total, node)
        if op in ("ReduceSum", "ReduceMean"):
            axes = _reduced_axes(node, len(total.layout))
            result = None if axes is None else total.summed(axes, keep=bool(integer(node, "keepdims", 1)))
            count = extent(runs_of(total.layout[axis] for axis in axes or ()))
            if result is not None and op == "ReduceMean" and isinstance(count, int):
                return result.scaled(np.array(1 / count, np.float32))
            return result
        layout = rearranged(total.layout, node, self._shapes[node.outputs[0]])
        return None if layout is None else replace(total, layout=layout)

    def _combine_with_constant(self, node: ir.Node) -> Sum | None:
        op, inputs = node.op_type, operands(node)
        if len(inputs) != 2:
            return None
        value, other = inputs if op == "Div" or inputs[0] in self._sums else inputs[::-1]
        total, array = self._open_sum(value), constant(other)
        # A gain on a finished layer stays the node that it is, which keeps the result exact.
        if total is None or array is None or not (total.terms or total.has_chunk_axis):
            return None
        if (aligned := total.per_neuron(array)) is None:
            return None
        total, array = aligned
        if op in ("Max", "Min"):
            return total.bounded(array, from_below=op == "Max") if total.terms else None
        with np.errstate(divide="ignore", over="ignore"):
            return total.scaled(array if op == "Mul" else 1 / array)

    def _add(self, node: ir.Node) -> Sum | None:
        signed = [(value, -1 if node.op_type == "Sub" and i else 1) for i, value in enumerate(operands(node))]
        sums = {value: total for value, _ in signed if (total := self._open_sum(value))}
        unfinished = {value: total for value, total in sums.items() if total.terms or total.has_chunk_axis}
        result: Sum | None = None
        others = []
        for value, sign in signed:
            part = (unfinished or sums).get(value)
            if part is None or (not unfinished and (result is not None or sign < 0)):
                others.append((value, sign))
                continue
            part = part if sign > 0 else part.negated()
            total = part if result is None else result.plus(part)
            if result is not None and result.terms and part.terms and (total is None or not total.layers):
                self._explain(result.terms[0], part.terms[0], aligned=total is not None)
            if total is None:
                return None
            result = total
        for value, sign in others:
            if result is None:
                return None
            array = constant(value)
            aligned = None if array is None else result.per_neuron(array)
            if aligned is not None and (unfinished or (result.bias is None and not result.addends)):
                result = aligned[0].shifted(aligned[1] * np.float32(sign))
            elif unfinished:
                result = result.plus(Sum(result.layout, addends=((value, sign),)))
            else:
                return None
        return result

    def _explain(self, a: terms.Term, b: terms.Term, *, aligned: bool) -> None:
        first, second = (self._candidates[term.products.node] for term in (a, b))
        is_transposed = not aligned and terms.pair(a, b) is not None
        first.reason = "Its max and its min are laid out differently." if is_transposed else terms.mismatch(a, b)
        if second is not first and first.is_suspect:
            # One entry is enough for the two halves of one would-be layer.
            first.reductions.append(b.reduction)
            if b.reduction in second.reductions:
                second.reductions.remove(b.reduction)

    def _record(self, node: ir.Node, total: Sum) -> None:
        value = node.outputs[0]
        self._sums[value] = total
        if total.terms:
            return
        for layer in total.layers:
            # The reason is shown only if the layer is not rewritten in the end.
            candidate = self._candidates[layer.highest.products.node]
            candidate.reason, candidate.is_suspect = _UNSUMMED if total.has_chunk_axis else _UNREACHABLE, True
        if total.has_chunk_axis:
            return
        absorbed = [self._covered_by[v] for v in operands(node) if v in self._covered_by and self._took_in(v, total)]
        if absorbed and node.op_type in REARRANGEMENTS:
            before = self.results[absorbed[0]]
            # A layout that no MAM node gives is better left to the nodes that make it, or to the next layer.
            if layout_cost(total) > layout_cost(before) or not layout_cost(before):
                self._covered_by[value] = absorbed[0]
                return
        for earlier in absorbed:
            del self.results[earlier]
        self._covered_by[value] = value
        self.results[value] = total

    def _took_in(self, value: ir.Value, total: Sum) -> bool:
        return self._open_sum(value) is not None and all(value is not other for other, _ in total.addends)


def _takes_one(top_k: ir.Node) -> bool:
    count = constant(operand(top_k, 1))
    return count is not None and count.tolist() == [1]


def _clipped(total: Sum, node: ir.Node) -> Sum | None:
    if not total.terms or any(value.const_value is None for value in operands(node)[1:]):
        return None
    bounds = [np.zeros((), np.float32)] if node.op_type == "Relu" else map(constant, node.inputs[1:])
    result: Sum | None = total
    for bound, from_below in zip(bounds, (True, False), strict=False):
        if result is not None and bound is not None:
            # Old exporters write the largest float for a side that is open.
            is_open = bound == np.finfo(np.float32).max * (-1 if from_below else 1)
            result = result if is_open else result.bounded(bound.reshape(()), from_below=from_below)
    return result


def _reduced_axes(node: ir.Node, rank: int) -> list[int] | None:
    if node.op_type == "TopK":
        axes = [integer(node, "axis", -1)]
    else:
        array = np.zeros(0, int) if operand(node, 1) is None else constant(operand(node, 1))
        if array is None or array.dtype.kind != "i":
            return None
        axes = array.ravel().tolist()
        if not axes and not integer(node, "noop_with_empty_axes", 0):
            axes = list(range(rank))
    return sorted({axis % rank for axis in axes}) if all(-rank <= axis < rank for axis in axes) else None
