"""Checking a written file before it takes the user's path."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.api.arithmetic import arithmetic_fault
from mamdeploy.api.pieces import needs_pieces
from mamdeploy.api.probing import probe
from mamdeploy.api.segments import Cut, excuse_ties, find_cuts, first_fault, first_fault_in_pieces, source_for
from mamdeploy.api.sources import Source
from mamdeploy.data import Samples
from mamdeploy.errors import VerificationError
from mamdeploy.graph import dims, tidy
from mamdeploy.recognize.quantized.ties import requantized
from mamdeploy.runtime.compare import Classes, Comparison, compare, compare_outputs
from mamdeploy.runtime.generate import DEFAULT_AXIS
from mamdeploy.runtime.runner import Runner, smallest_batch

_NAME = "the exported model"

_MOST_SAMPLES = 1000
_FEWEST_SAMPLES = 6
# The source's weights times samples; it keeps the verification of a large model to seconds.
_MOST_PRODUCTS = 1 << 30
# The source's values at the cuts, which are all held at once.
_MOST_VALUES = 1 << 24
_ARITHMETIC_SAMPLES = 48
# The values that int8 convolutions give in all of those samples, each of which NumPy must compute.
_MOST_PIXELS = 1 << 22
_FEWEST_IMAGES = 2


def verify(source: Source, draft: Path, samples: Samples, *, lossless: bool, portable: bool = False) -> Comparison:
    """Check `draft`, written from `source.model`, with and without our kernels, and compare it with the source."""
    # Tensors are found in the file by name.
    tidy(source.model)
    modes = (False, True) if ops.custom_nodes(source.model) and not portable else (False,)
    check = _verify_lossless if lossless else _verify_lossy
    return check(source, draft, samples, modes)


def verify_copy(source: Source, draft: Path, samples: Samples) -> tuple[Comparison, Runner]:
    """Check a `draft` that has the source's own nodes."""
    few, written = affordable(source, samples), _written(source, draft, kernels=False)
    comparison = compare(probe(source.file, source.interface), written, few, Classes.find(source.model, few))
    _require(None if comparison.equal else comparison.describe_mismatch(), kernels=False)
    return comparison, written


def affordable(source: Source, samples: Samples, cuts: Sequence[Cut] = ()) -> Samples:
    """As many of `samples` as a check against the source can take in seconds."""
    values = sum(_values_a_sample(cut.value) for cut in cuts if cut.role != "shown")
    most = min(_MOST_SAMPLES, _MOST_PRODUCTS // max(source.weights, 1), _MOST_VALUES // max(values, 1))
    count = max(_FEWEST_SAMPLES, most)
    return samples.spread(count + -count % smallest_batch(source.interface.inputs, samples))


def _values_a_sample(value: ir.Value) -> int:
    count = 1
    for size in (dims(value) or ())[1:]:
        count *= size if isinstance(size, int) else DEFAULT_AXIS
    return count


def _verify_lossless(source: Source, draft: Path, samples: Samples, modes: Sequence[bool]) -> Comparison:
    cuts, interface = find_cuts(source), replace(source.interface, name=_NAME)
    samples = affordable(source, samples, cuts)
    classes = Classes.find(source.model, samples)
    batches = list(samples.batches(interface.batch_size(samples)))
    # Each session is gone before the next opens: it holds a copy of the weights.
    expected = source_for(source, cuts).call_each(batches)
    calls = list(zip(map(interface.feeds, batches), expected, strict=True))
    if True in modes and needs_pieces(source.model):
        _require(first_fault_in_pieces(draft, interface, cuts, calls), kernels=False)
        modes = (True,)
    for kernels in modes:
        actual = _written(source, draft, kernels).call_each(batches)
        pairs = (
            (interface.trim(batch, first), interface.trim(batch, second))
            for batch, first, second in zip(batches, expected, actual, strict=True)
        )
        comparison = compare_outputs(interface.outputs, pairs, samples, classes)
        if cuts:
            _require(first_fault(draft, interface, cuts, calls, kernels=kernels), kernels)
        if not comparison.equal and not excuse_ties(cuts):
            _require(comparison.describe_mismatch(), kernels)
    if not comparison.equal and requantized(source.model) is not None:
        # That source was not optimised. Ops that we pass through round as they do in the source that users run.
        usual = compare(source.reference(), _written(source, draft, kernels=True), samples, classes)
        comparison = min(comparison, usual, key=lambda each: each.relative_error)
    return comparison.as_near_ties()


def _verify_lossy(source: Source, draft: Path, samples: Samples, modes: Sequence[bool]) -> Comparison:
    few = affordable(source, samples)
    if samples.generated:
        samples = few
    pixels = sum(_values_a_sample(node.outputs[0]) for node in source.model.graph if ops.INT8_CONV.matches(node))
    count = min(_ARITHMETIC_SAMPLES, max(_FEWEST_IMAGES, _MOST_PIXELS // max(pixels, 1)))
    few, interface = few.spread(count), Runner.interface(source.model, _NAME)
    batches = list(few.batches(interface.batch_size(few)))
    # onnxruntime optimises the file itself further than the copy that shows its layers' tensors.
    _written(source, draft, kernels=False).call_each(batches)
    for kernels in modes:
        feeds = map(interface.feeds, batches)
        _require(arithmetic_fault(draft, source.model, interface, feeds, kernels=kernels), kernels)
    reference, written = probe(source.file, source.interface), _written(source, draft, kernels=True)
    return compare(reference, written, samples, Classes.find(source.model, samples))


def _written(source: Source, draft: Path, kernels: bool) -> Runner:
    """Runs the file itself or, if it draws random numbers, a seeded copy."""
    if source.interface.is_random:
        return probe(draft, replace(source.interface, name=_NAME), kernels=kernels)
    return Runner.onnxruntime(draft, source.model, _NAME, kernels=kernels)


def _require(fault: str | None, kernels: bool) -> None:
    if fault:
        how = "on our kernels" if kernels else "in stock onnxruntime"
        raise VerificationError(f"the export is wrong {how}: {fault}; nothing was written")
