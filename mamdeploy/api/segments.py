"""Comparing a model with its source segment by segment.

A sign, a quantiser or an ArgMax turns a rounding error into a whole step and, like a saturated Softmax, hides any
error smaller than a step. So the model is cut in front of each, and after each binary node. At a cut its tensor is
compared with the source's, and the source's goes on in its place: no difference reaches the next segment.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.api.probing import probe
from mamdeploy.api.sources import Source
from mamdeploy.graph import Array, describe, format_shape
from mamdeploy.ops.binary import undecided
from mamdeploy.recognize import checkpoints
from mamdeploy.recognize.loading import SourceTensors
from mamdeploy.runtime.compare import describe_difference, differing
from mamdeploy.runtime.runner import Outputs, Runner
from mamdeploy.runtime.steps import hides_errors, is_binary
from mamdeploy.runtime.tapping import fed_name

# One call of the source: what it was fed, and its outputs with the tensors at the cuts.
Call = tuple[Mapping[str, Array], Outputs]


@dataclass(frozen=True)
class Cut:
    value: ir.Value
    source_name: str
    from_source: Callable[[Array], Array] = np.asarray

    @property
    def name(self) -> str:
        return str(self.value.name)


def find_cuts(source: Source, among: SourceTensors | None = None) -> list[Cut]:
    """Where to cut `source.model`, in running order; only at tensors that are `among` these, if given."""
    graph = source.model.graph
    known = {point.value: Cut(point.value, point.source_name, point.from_source) for point in checkpoints(source.model)}

    def cut_at(value: ir.Value) -> Cut | None:
        if among is not None and not all(map(among.holds, [value, *_threshold_input(value.producer())])):
            return None
        if value in known:
            return known[value] if known[value].source_name in source.tensors.specs else None
        return Cut(value, str(value.name)) if source.tensors.holds(value) else None

    cuts = {value: cut_at(value) for node in graph if is_binary(node) for value in node.outputs}
    pending, seen = [node.inputs[0] for node in hides_errors(graph)], set()
    while pending:
        value = pending.pop()
        if value is None or value in seen or (producer := value.producer()) is None:
            continue
        seen.add(value)
        cuts[value] = cut_at(value)
        if cuts[value] is None:
            pending += producer.inputs
    return [cut for node in graph for value in node.outputs if (cut := cuts.get(value))]


def source_for(source: Source, cuts: Sequence[Cut]) -> Runner:
    """The source, giving the tensors at the cuts too."""
    # Folding BatchNorm into ±1 weights, as onnxruntime would, makes exact sums inexact.
    is_exact = any(is_binary(cut.value.producer()) for cut in cuts)
    return source.reference([cut.source_name for cut in cuts], optimize=not is_exact)


def first_fault(
    file: Path, interface: Runner, cuts: Sequence[Cut], calls: Iterable[Call], *, kernels: bool = True
) -> str | None:
    """What is wrong with the first segment of `file` that differs from the source's, if one does."""
    dtypes = {cut.name: cut.value.dtype or ir.DataType.FLOAT for cut in cuts}
    taps = [str(x.name) for cut in cuts for x in _threshold_input(cut.value.producer())]
    runner = probe(file, interface, taps, dtypes, kernels=kernels)
    for feeds, expected in calls:
        fed = {cut.name: np.asarray(cut.from_source(expected[cut.source_name]), order="C") for cut in cuts}
        actual = runner.call({**feeds, **{fed_name(name): array for name, array in fed.items()}})
        for cut in cuts:
            node = cut.value.producer()
            assert node is not None
            if fault := node_fault(node, fed[cut.name], actual[cut.name], {**actual, **feeds, **fed}):
                return f"{describe(node)}{'' if is_binary(node) else ', or a node before it,'} {fault}"
        for name in interface.outputs:
            if name not in fed and (fault := node_fault(None, expected[name], actual[name], {})):
                return f"output {name!r} {fault}"
    return None


def _threshold_input(node: ir.Node | None) -> list[ir.Value]:
    """The inner tensor, if any, that tells which of the node's results lie within rounding of a threshold."""
    return [x for x in node.inputs[:1] if x and x.producer()] if node and _has_threshold(node) else []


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
