"""How far one model's outputs are from another's, accumulated batch by batch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mamdeploy.data import Samples
from mamdeploy.errors import DataError, ModelError
from mamdeploy.graph import Array, dims, format_shape
from mamdeploy.runtime.runner import Outputs, Runner, fixed_batch

# Two floats are equal up to rounding within this share of |reference| + the mean |reference| of their batch.
TOLERANCE = 1e-4
_HALF_TOLERANCE = 1e-2
# A value this large that both models agree on is a mask, and says nothing of the others' size.
_MASK = 1e8


@dataclass(frozen=True)
class OutputDifference:
    name: str
    values: int
    # Values further apart than rounding explains; integers must be equal.
    mismatches: int
    max_error: float
    # ‖candidate − reference‖ / ‖reference‖ over all samples.
    relative_error: float
    cosine: float


@dataclass(frozen=True)
class Comparison:
    samples: int
    # "real" or "generated".
    data: str
    outputs: Sequence[OutputDifference]
    # In percent, and only where the first output is class scores; accuracies also need labels.
    top1_agreement: float | None = None
    reference_accuracy: float | None = None
    accuracy: float | None = None
    # Output values that differ only because rounding tipped a sign, a quantiser or a choice the other way.
    near_ties: int = 0

    @property
    def equal(self) -> bool:
        return all(output.mismatches == 0 for output in self.outputs)

    @property
    def relative_error(self) -> float:
        return max(output.relative_error for output in self.outputs)

    def describe_mismatch(self) -> str:
        worst = max(self.outputs, key=lambda output: output.mismatches)
        return f"output {worst.name!r} {_differs(worst.mismatches, worst.values, worst.max_error)}"

    def as_near_ties(self) -> Comparison:
        """This comparison, once it is known that rounding caused every mismatch."""
        outputs = [replace(output, mismatches=0) for output in self.outputs]
        return replace(self, outputs=outputs, near_ties=sum(output.mismatches for output in self.outputs))


def unequal(reference: Array, candidate: Array) -> Array:
    """Where two arrays of one shape differ at all. NaN equals NaN."""
    return np.asarray((reference != candidate) & ((reference == reference) | (candidate == candidate)))


def differing(reference: Array, candidate: Array) -> Array:
    """Where two arrays of one shape are further apart than rounding explains."""
    wrong = unequal(reference, candidate)
    if reference.dtype.kind != "f" or not wrong.any():
        return wrong
    finite = np.isfinite(reference) & np.isfinite(candidate)
    a, b = reference[finite].astype(np.float64), candidate[finite].astype(np.float64)
    telling = np.abs(a[(a != b) | (np.abs(a) < _MASK)])
    tolerance = _HALF_TOLERANCE if reference.dtype.itemsize < 4 else TOLERANCE
    wrong[finite] = np.abs(a - b) > tolerance * (np.abs(a) + telling.sum() / max(telling.size, 1))
    return wrong


def describe_difference(reference: Array, candidate: Array, wrong: Array) -> str | None:
    """Words for the differences that `wrong` marks, if it marks any."""
    if not wrong.any():
        return None
    a, b = reference[wrong], candidate[wrong]
    error = np.abs(a.astype(np.float64) - b).max() if a.dtype.kind in "biuf" else math.nan
    return _differs(a.size, wrong.size, error)


def _differs(mismatches: int, values: int, error: float) -> str:
    return f"differs in {mismatches:,} of {values:,} values, by up to {error:.3g}"


class _Tally:
    def __init__(self, name: str) -> None:
        self.name = name
        self.values = self.mismatches = 0
        self.max_error = self.error_squares = self.reference_squares = self.candidate_squares = self.dot = 0.0

    def add(self, reference: Array, candidate: Array) -> None:
        if reference.shape != candidate.shape:
            shapes = f"{format_shape(reference.shape)} and {format_shape(candidate.shape)}"
            raise ModelError(f"output {self.name!r} has different shapes in the two models: {shapes}")
        self.values += reference.size
        wrong = differing(reference, candidate)
        self.mismatches += int(np.count_nonzero(wrong))
        if reference.dtype.kind not in "biuf":
            if wrong.any():
                self.max_error = self.error_squares = math.inf
            return
        a, b = reference.astype(np.float64).ravel(), candidate.astype(np.float64).ravel()
        finite = np.isfinite(a) & np.isfinite(b)
        if wrong.ravel()[~finite].any():
            self.max_error = self.error_squares = math.inf
        a, b = a[finite], b[finite]
        if a.size == 0:
            return
        error = np.abs(a - b)
        self.max_error = max(self.max_error, float(error.max()))
        self.error_squares += float(np.square(error).sum())
        self.reference_squares += float(np.square(a).sum())
        self.candidate_squares += float(np.square(b).sum())
        self.dot += float((a * b).sum())

    def result(self) -> OutputDifference:
        norms = math.sqrt(self.reference_squares * self.candidate_squares)
        if self.error_squares == 0:
            relative, cosine = 0.0, 1.0
        else:
            relative = math.sqrt(self.error_squares / self.reference_squares) if self.reference_squares else math.inf
            cosine = self.dot / norms if norms else 0.0
        return OutputDifference(self.name, self.values, self.mismatches, self.max_error, relative, cosine)


def compare(reference: Runner, candidate: Runner, samples: Samples, classes: Classes | None) -> Comparison:
    """Run both on `samples`; `classes` says how to read the first output as class scores, if it is that."""
    # Where they can, both get the same calls, so that random nodes draw the same numbers.
    choose = max if fixed_batch([*reference.inputs, *candidate.inputs]) else min
    batches = samples.batches(choose(reference.batch_size(samples), candidate.batch_size(samples)))
    pairs = ((reference.run(batch), candidate.run(batch)) for batch in batches)
    return compare_outputs(reference.outputs, pairs, samples, classes)


def compare_outputs(
    names: Sequence[str], pairs: Iterable[tuple[Outputs, Outputs]], samples: Samples, classes: Classes | None
) -> Comparison:
    """The same for what the reference and the candidate gave for each batch of `samples`."""
    tallies = [_Tally(name) for name in names]
    predictions: list[list[Array]] = [[], []]
    for results in pairs:
        for tally in tallies:
            tally.add(results[0][tally.name], results[1][tally.name])
        if classes:
            for predicted, outputs in zip(predictions, results, strict=True):
                predicted.append(classes.predict(outputs[names[0]]))
    data, outputs_apart = "generated" if samples.generated else "real", [tally.result() for tally in tallies]
    if classes is None:
        return Comparison(len(samples), data, outputs_apart)
    expected, actual = map(np.concatenate, predictions)
    labels = classes.of(samples)
    accuracies = (None, None) if labels is None else (_percent(expected == labels), _percent(actual == labels))
    return Comparison(len(samples), data, outputs_apart, _percent(expected == actual), *accuracies)


def _percent(matches: Array) -> float:
    return 100 * float(matches.mean())


@dataclass(frozen=True)
class Classes:
    """A model's first output, read as one score a class."""

    count: int

    @classmethod
    def find(cls, model: ir.Model, samples: Samples) -> Classes | None:
        """Scores are `[batch, classes]`, and come from a Softmax or with class labels. Raises on wrong labels."""
        output = model.graph.outputs[0]
        shape = dims(output) or ()
        # Quantising keeps the order of scores.
        while (node := output.producer()) and node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.inputs[0]:
            output = node.inputs[0]
        is_real = output is not model.graph.outputs[0] or (output.dtype and output.dtype.is_floating_point())
        sizes = [size for size in shape[1 if samples.batched else 0 :] if size != 1]
        if len(sizes) != 1 or not isinstance(sizes[0], int) or not is_real:
            return None
        classes, producer = cls(sizes[0]), output.producer()
        normalised = producer is not None and producer.op_type in ("Softmax", "LogSoftmax")
        return classes if classes.of(samples) is not None or normalised else None

    def predict(self, scores: Array) -> Array:
        # By the scores' own shape, since runtimes do not hold a model to the one that it declares.
        return np.asarray(scores.reshape(-1, math.prod(scores.shape[1:]) or 1).argmax(axis=1))

    def of(self, samples: Samples) -> Array | None:
        """Each sample's class, from indices or one-hot rows. None for regression targets, or without labels."""
        if samples.labels is None:
            return None
        labels = samples.labels.reshape(len(samples), -1)
        if labels.shape[1] == self.count:
            one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
            return np.asarray(labels.argmax(axis=1)) if one_hot else None
        if labels.shape[1] != 1:
            shape = format_shape(samples.labels.shape)
            raise DataError(f"the labels have shape {shape}, but the model gives {self.count} values a sample")
        wrong = labels[(labels != np.floor(labels)) | (labels < 0) | (labels >= self.count)]
        if wrong.size:
            raise DataError(f"the labels hold {wrong[0]}, but the model's classes are 0 to {self.count - 1}")
        return labels[:, 0].astype(np.int64)
