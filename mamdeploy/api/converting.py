from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.api import drafts
from mamdeploy.api.exporting import export
from mamdeploy.api.image_export import record_preprocessing
from mamdeploy.api.inspection import LayerSummary
from mamdeploy.api.sources import ModelSource, Source, data_files
from mamdeploy.compress import Probe, Progress, parse_share
from mamdeploy.compress.dequantization import dequantize
from mamdeploy.compress.splitting import Shuffle
from mamdeploy.compress.tail import Tail, find_tail
from mamdeploy.compress.tail_rows import TailFunction, row_classes, row_targets, trunk_rows
from mamdeploy.compress.targets import matching_layers
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import DataError, UsageError
from mamdeploy.extras import needs_extra
from mamdeploy.files import staged, temporary_path
from mamdeploy.graph import Array, format_shape
from mamdeploy.recognize import recognize
from mamdeploy.runtime.compare import Classes, Comparison, compare
from mamdeploy.runtime.runner import Runner, takes_images
from mamdeploy.writers import write_onnx

if TYPE_CHECKING:
    from mamdeploy.torch.tail_network import Kind

_KINDS: dict[str, Kind] = {"mam": "mam", "sparse": "gemm", "binary": "binary"}
_FEWEST_SAMPLES = 10
# One sample in so many is held out.
_HELD_OUT = 5
_MOST_HELD_OUT = 2000


@dataclass(frozen=True)
class ConvertReport:
    source: str
    output: str
    to: str
    # Every layer that was trained, those among them that became `to`, and those that `keep` is a share of.
    retrained: Sequence[str]
    converted: Sequence[str]
    pruned: Sequence[str]
    # Of the pruned layers, before idle neurons are removed.
    weights: int
    kept_weights: int
    training_samples: int
    steps: int
    labels_used: bool
    # Why training left out labels that were given.
    unused_labels: str | None
    # The converted model against the source, on samples that training never saw.
    held_out: Comparison
    # The root-mean-square errors of the two against regression targets, on those samples.
    source_rms_error: float | None
    rms_error: float | None
    source_bytes: int
    bytes: int
    layers: Sequence[LayerSummary]
    # False if an output of the written model is no better than a constant.
    passed: bool


def convert(
    model: ModelSource,
    data: DataSource | None,
    output: str | os.PathLike[str],
    *,
    to: str = "mam",
    keep: str | float | None = None,
    layers: str | Sequence[str] = (),
    epochs: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> ConvertReport:
    """Retrain the dense layers at the model's end as `mam`, `binary` or `sparse` ones, and write it to `output`.

    They learn the original's outputs on `data`, and its labels if it has any. `layers` are globs of those to convert;
    the default is all but the last. `keep` (`"2%"` or `0.02`) also prunes them to that share of their weights.
    """
    target, share = Path(output), None if keep is None else parse_share(keep)
    _check(target, to, share, epochs, seed)
    with needs_extra("torch", "convert"):
        from mamdeploy.torch.conversion import Plan, retrain
        from mamdeploy.torch.distillation import Lessons
    source, probe = Source.open(model), Probe(drafts.load, progress)
    if takes_images(source.model):
        raise UsageError(
            f"{source.name} decodes images, which convert cannot train through; "
            "convert the model that it was exported from, then export that with --images"
        )
    if data is None or (samples := source.read_samples(data)) is None:
        own = ", since a zoo model's own are test images" if source.own_data else ""
        raise UsageError(f"convert needs real samples to train on{own}; give them with --data")
    record_preprocessing(source, data)
    training, held_out = _split(samples, seed)
    with staged(target, [*source.files, *data_files(data)]) as draft:
        graph = source.model
        recognize(graph)
        reference = probe.load(graph)
        dequantize(graph)
        # Wrong labels are refused before any work.
        classes = Classes.find(graph, samples)
        tail, converted, pruned = _choose(find_tail(graph, "convert"), graph, layers)
        kinds = [_KINDS[to] if n in converted else link.placed.layer.kind for n, link in enumerate(tail.links)]
        plan = Plan(kinds, [] if share is None else pruned, share, epochs, seed)

        original, rows = TailFunction(graph, tail, probe), trunk_rows(graph, tail, probe, training)
        labels = row_classes(graph, tail, training, len(rows)), row_targets(tail, training, len(rows))
        lessons = Lessons(original, rows, *labels)
        regressed = str(tail.output and tail.output.name)
        retrain(graph, original, lessons, rows, plan, probe)

        trained = ops.find_layers(graph)
        sparse = [trained[tail.links[position].index].layer for position in plan.pruned]
        with temporary_path() as path:
            write_onnx(graph, path)
            exported = export(path, draft, data=held_out.arrays)
        result = Source.open(draft).runner()
        comparison = compare(reference, result, held_out, classes)
        if comparison.at_chance and not lessons.uses_labels:
            unlabelled = replace(held_out, labels=None)
            comparison = compare(reference, result, unlabelled, Classes.find(graph, unlabelled))
        regresses = lessons.uses_labels and labels[0] is None
        errors = [_rms_error(x, regressed, held_out) if regresses else None for x in (reference, result)]
    names = [link.placed.name for link in tail.links]
    return ConvertReport(
        source=source.name,
        output=os.fspath(output),
        to=to,
        retrained=names,
        converted=[names[position] for position in converted],
        pruned=[names[position] for position in plan.pruned],
        weights=sum(layer.neurons * layer.inputs for layer in sparse),
        kept_weights=sum(layer.nonzero() for layer in sparse),
        training_samples=len(training),
        steps=plan.steps(len(rows)),
        labels_used=lessons.uses_labels,
        unused_labels=None if lessons.uses_labels else _why_unused(samples.labels, labels, tail),
        held_out=comparison,
        source_rms_error=errors[0],
        rms_error=errors[1],
        source_bytes=source.bytes,
        bytes=exported.after.bytes,
        layers=exported.layers,
        passed=not comparison.lost_outputs,
    )


def _check(target: Path, to: str, keep: float | None, epochs: int | None, seed: int) -> None:
    if target.suffix.lower() != ".onnx":
        raise UsageError(f"convert writes ONNX, so {target.name!r} must end in .onnx; export makes the other formats")
    if to not in _KINDS:
        raise UsageError(f"--to must be mam, sparse or binary, not {to!r}")
    if to == "sparse" and keep is None:
        raise UsageError("--to sparse needs --keep, the share of weights to keep")
    if to == "binary" and keep is not None:
        raise UsageError("--to binary cannot take --keep: a binary weight is never 0")
    if epochs is not None and not (isinstance(epochs, int) and epochs >= 1):
        raise UsageError(f"--epochs must be a whole number, 1 or more, not {epochs}")
    if not (isinstance(seed, int) and 0 <= seed < 1 << 64):
        raise UsageError(f"--seed must be a whole number from 0 to 2^64 - 1, not {seed}")


def _split(samples: Samples, seed: int) -> tuple[Samples, Samples]:
    shuffle = Shuffle(samples, seed)
    if shuffle.distinct < _FEWEST_SAMPLES:
        raise DataError(
            f"convert needs at least {_FEWEST_SAMPLES} samples that differ, and the data has {shuffle.distinct}"
        )
    held_out, training = shuffle.parts([min(shuffle.distinct // _HELD_OUT, _MOST_HELD_OUT)])
    return samples.take(training), samples.take(held_out)


def _choose(tail: Tail, graph: ir.Model, patterns: str | Sequence[str]) -> tuple[Tail, list[int], list[int]]:
    """The tail from the first converted layer on, and the positions in it of the converted and the pruned layers."""
    last = len(tail.links) - 1
    if chosen := matching_layers(ops.find_layers(graph), patterns):
        positions = tail.positions(graph, sorted(chosen), "convert")
        shifted = [position - positions[0] for position in positions]
        return replace(tail, links=tail.links[positions[0] :]), shifted, shifted
    hidden = list(range(last)) or [last]
    # An output layer that widens would otherwise hold most of what is left.
    return tail, hidden, list(range(last + 1)) if tail.widens else hidden


def _why_unused(given: Array | None, fitted: tuple[Array | None, Array | None], tail: Tail) -> str | None:
    """`fitted` is what was `given` as classes and as targets, where it can be that."""
    if given is None:
        return None
    if fitted[0] is not None:
        return "the source predicts them no better than chance"
    if fitted[1] is not None:
        return "the source predicts them no better than their mean does"
    names = ", ".join(map(repr, sorted(tail.reaches)))
    return f"with shape {format_shape(given.shape)}, they are neither classes nor float targets of output {names}"


def _rms_error(runner: Runner, output: str, samples: Samples) -> float:
    assert samples.labels is not None
    errors = runner.run(samples)[output].ravel().astype(np.float64) - samples.labels.ravel()
    return float(np.sqrt(np.square(errors).mean()))
