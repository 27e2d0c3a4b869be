"""Comparing a model with its source segment by segment.

A sign, a quantiser or an ArgMax turns a rounding error into a whole step and, like a saturated Softmax, hides any
error smaller than a step. So the model is cut in front of each, and after each binary node and each int8 node that
replaced a quantised one. At a cut its tensor is compared with the source's, and the source's goes on in its place: no
difference reaches the next segment.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.api.columns import differing_columns, has_small_columns, scaled_unevenly
from mamdeploy.api.pieces import call_in_pieces
from mamdeploy.api.probing import probe
from mamdeploy.api.saturation import unsign_replaced_products
from mamdeploy.api.sources import Source
from mamdeploy.files import temporary_path
from mamdeploy.graph import Array, constant, describe, format_shape
from mamdeploy.ops.binary import undecided
from mamdeploy.ops.dynamic_layers import find_dynamic_layers
from mamdeploy.ops.int8_reading import data_input
from mamdeploy.recognize import checkpoints
from mamdeploy.recognize.loading import SourceTensors
from mamdeploy.recognize.quantized.layers import has_quantized_weights
from mamdeploy.recognize.quantized.operators import unsign_weights
from mamdeploy.recognize.quantized.ties import Requantized, requantized
from mamdeploy.recognize.reading import read
from mamdeploy.runtime.compare import describe_difference, differing
from mamdeploy.runtime.runner import Outputs, Runner
from mamdeploy.runtime.steps import hides_errors, is_binary
from mamdeploy.runtime.tapping import fed_name, save_lightly

# One call of the source: what it was fed, and its outputs with the tensors at the cuts.
Call = tuple[Mapping[str, Array], Outputs]


@dataclass(frozen=True)
class Cut:
    value: ir.Value
    source_name: str
    from_source: Callable[[Array], Array] = np.asarray
    requantized: Requantized | None = None
    # Where columns differ in size, the tensor is compared but goes on as it is. Dequantised weights are only shown,
    # which keeps onnxruntime from fusing their layer into an inexact one.
    role: Literal["fed", "compared", "shown"] = "fed"
    # The layer that gives the value, if some of its columns are far smaller than the others.
    uneven: ops.PlacedLayer | None = None

    @property
    def name(self) -> str:
        return str(self.value.name)

    def expected(self, source: Outputs) -> Array:
        return np.asarray(self.from_source(source[self.source_name]), order="C")

    def deciding(self) -> list[ir.Value]:
        """The inner tensors that tell which of the cut's values rounding can move, and how far."""
        if self.uneven:
            return [self.uneven.x] if self.uneven.x.producer() else []
        node = self.value.producer()
        inputs = node.inputs[: 2 if ops.INT8_ADD.matches(node) else 1] if node else ()
        return [x for x in inputs if x and x.producer()] if self.requantized or (node and _has_threshold(node)) else []

    def fault(self, expected: Array, actual: Array, tensors: Mapping[str, Array]) -> str | None:
        node = self.value.producer()
        assert node is not None
        fault = node_fault(node, expected, actual, tensors)
        if fault and self.requantized and expected.shape == actual.shape:
            given = (tensors.get(str(value.name), constant(value)) for value in node.inputs if value)
            allowed = self.requantized.allows(node, [array for array in given if array is not None], expected, actual)
            fault = describe_difference(expected, actual, (expected != actual) & ~allowed)
        if not fault and self.uneven:
            wrong = differing_columns(self.uneven.layer, tensors[str(self.uneven.x.name)], expected, actual)
            fault = describe_difference(expected, actual, wrong)
        return fault and f"{describe(node)}{'' if is_binary(node) else ', or a node before it,'} {fault}"


def find_cuts(source: Source, among: SourceTensors | None = None) -> list[Cut]:
    """Where to cut `source.model`, in running order; only at tensors that are `among` these, if given."""
    graph = source.model.graph
    known = {point.value: Cut(point.value, point.source_name, point.from_source) for point in checkpoints(source.model)}
    results = requantized(source.model)
    for output in (output for node in graph for output in node.outputs):
        if results and (result := results.get(str(output.name))):
            known[output] = Cut(output, result.source_name, result.from_source, result)

    def cut_at(value: ir.Value, uneven: ops.PlacedLayer | None = None) -> Cut | None:
        cut = known.get(value) or Cut(value, str(value.name), uneven=uneven)
        is_in_source = cut.source_name in source.tensors.specs if value in known else source.tensors.holds(value)
        return cut if is_in_source and (among is None or all(map(among.holds, [value, *cut.deciding()]))) else None

    cuts = {value: cut_at(value) for node in graph for value in node.outputs if is_binary(node) or value in known}
    pending, seen = [node.inputs[0] for node in hides_errors(graph)], set()
    pending += [layer.x for layer in find_dynamic_layers(source.model) if layer.nodes[0].graph is graph]
    while pending:
        value = pending.pop()
        if value is None or value in seen or (producer := value.producer()) is None:
            continue
        seen.add(value)
        cuts[value] = cut_at(value)
        if cuts[value] is None:
            pending += producer.inputs
    compared = {value: cut_at(value) for value in scaled_unevenly(graph)}
    for placed in ops.find_layers(source.model):
        if placed.y.graph is graph and (placed.y.is_graph_output() or cuts.get(placed.y)) and has_small_columns(placed):
            compared[placed.y] = cut_at(placed.y, placed)
    cuts |= {value: cut if cuts.get(value) else replace(cut, role="compared") for value, cut in compared.items() if cut}
    if results is not None:
        weights = (data_input(node, 1) for node in graph if has_quantized_weights(node))
        cuts |= {value: replace(cut, role="shown") for value in weights if (cut := cut_at(value))}
    return [cut for node in graph for value in node.outputs if (cut := cuts.get(value))]


def excuse_ties(cuts: Sequence[Cut]) -> bool:
    """Whether outputs may differ end to end once all segments pass."""
    return any(cut.role != "compared" for cut in cuts)


def source_for(source: Source, cuts: Sequence[Cut]) -> Runner:
    """The source, giving the tensors at the cuts too."""
    taps = [cut.source_name for cut in cuts if cut.role != "shown"]
    if requantized(source.model) is not None:
        # As its ops define it: onnxruntime's fused integer kernels round otherwise.
        return _unsaturated_source(source, taps, optimize=False)
    # Folding BatchNorm into ±1 weights, as onnxruntime would, makes exact sums inexact.
    is_exact = any(is_binary(cut.value.producer()) for cut in cuts)
    if find_dynamic_layers(source.model):
        return _unsaturated_source(source, taps, optimize=not is_exact)
    return source.reference(taps, optimize=not is_exact)


def _unsaturated_source(source: Source, taps: Sequence[str], *, optimize: bool) -> Runner:
    """On some CPUs, onnxruntime's products with int8 weights saturate."""
    model = read(source.file)
    if not unsign_weights(model) | unsign_replaced_products(model, source.model):
        return source.reference(taps, optimize=optimize)
    with temporary_path() as copy:
        return probe(save_lightly(model, copy), source.interface, taps, optimize=optimize)


def first_fault(
    file: Path, interface: Runner, cuts: Sequence[Cut], calls: Iterable[Call], *, kernels: bool = True
) -> str | None:
    """What is wrong with the first segment of `file` that differs from the source's, if one does."""
    runner = probe(file, interface, *_shown(cuts), kernels=kernels)
    faults = (_fault(interface, cuts, call, runner.call(_feeds(cuts, call))) for call in calls)
    return next(filter(None, faults), None)


def first_fault_in_pieces(file: Path, interface: Runner, cuts: Sequence[Cut], calls: Sequence[Call]) -> str | None:
    """The same for a deep graph in stock onnxruntime."""
    results = call_in_pieces(file, interface.name, (_feeds(cuts, call) for call in calls), *_shown(cuts))
    faults = (_fault(interface, cuts, call, actual) for call, actual in zip(calls, results, strict=True))
    return next(filter(None, faults), None)


def _shown(cuts: Sequence[Cut]) -> tuple[list[str], dict[str, ir.DataType]]:
    """The tensors to tap, and the types of those to feed."""
    taps = [str(x.name) for cut in cuts if cut.role != "shown" for x in cut.deciding()]
    taps += [cut.name for cut in cuts if cut.role != "fed"]
    return taps, {cut.name: cut.value.dtype or ir.DataType.FLOAT for cut in cuts if cut.role == "fed"}


def _fed(cuts: Sequence[Cut], expected: Outputs) -> Outputs:
    return {cut.name: cut.expected(expected) for cut in cuts if cut.role == "fed"}


def _feeds(cuts: Sequence[Cut], call: Call) -> Outputs:
    feeds, expected = call
    return {**feeds, **{fed_name(name): array for name, array in _fed(cuts, expected).items()}}


def _fault(interface: Runner, cuts: Sequence[Cut], call: Call, actual: Outputs) -> str | None:
    feeds, expected = call
    fed = _fed(cuts, expected)
    tensors = {**actual, **feeds, **fed}
    for cut in cuts:
        if cut.role != "shown" and (fault := cut.fault(cut.expected(expected), actual[cut.name], tensors)):
            return fault
    for name in interface.outputs:
        if name not in fed and (fault := node_fault(None, expected[name], actual[name], {})):
            return f"output {name!r} {fault}"
    return None


def _has_threshold(node: ir.Node) -> bool:
    return ops.BINARY_GEMM.matches(node) or ops.BINARY_CONV.matches(node)


def node_fault(node: ir.Node | None, expected: Array, actual: Array, tensors: Mapping[str, Array]) -> str | None:
    """How a node's result is wrong, beyond what rounding explains. `tensors` holds its input."""
    if expected.shape != actual.shape:
        return f"has shape {format_shape(actual.shape)}, not {format_shape(expected.shape)}"
    wrong = differing(expected, actual)
    if wrong.any() and node and _has_threshold(node) and (x := node.inputs[0]):
        wrong &= ~undecided(node, tensors[str(x.name)])
    return describe_difference(expected, actual, wrong)
