"""How far one model's outputs are from another's, accumulated batch by batch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mamdeploy.data import Samples
from mamdeploy.errors import ModelError
from mamdeploy.graph import Array, format_shape
from mamdeploy.runtime.readings import Classes as Classes
from mamdeploy.runtime.readings import beats_chance
from mamdeploy.runtime.runner import Outputs, Runner, fixed_batch

# Two floats are equal up to rounding within this share of |reference| + the mean |reference| of their batch.
TOLERANCE = 1e-4
_HALF_TOLERANCE = 1e-2
# A value this large that both models agree on is a mask, and says nothing of the others' size.
_MASK = 1e8
# Outputs whose spread is below this share of their size are constant, but for rounding.
_LEAST_SPREAD = 1e-6
# The error against the spread is worth telling once it is so many times the relative error.
_HIDDEN = 2
# A constant has an error of 1 against the spread, at best.
_NEARLY_CONSTANT = 0.95


@dataclass(frozen=True)
class OutputDifference:
    name: str
    values: int
    # Values further apart than rounding explains; integers must be equal.
    mismatches: int
    max_error: float
    # ‖candidate − reference‖ / ‖reference‖ over all samples. For class indices, the share that differ.
    relative_error: float
    # None for class indices.
    cosine: float | None
    # ‖candidate − reference‖ / ‖reference − its mean sample‖. None for class indices, or if the reference is constant.
    spread_error: float | None = None
    # Whether the candidate tells no more of the reference than a constant would.
    is_lost: bool = False

    @property
    def hidden_error(self) -> float | None:
        """`spread_error`, if an offset makes the relative error understate it."""
        return self.spread_error if (self.spread_error or 0) > _HIDDEN * self.relative_error else None


@dataclass(frozen=True)
class Comparison:
    samples: int
    # "real" or "generated".
    data: str
    outputs: Sequence[OutputDifference]
    # In percent, and only where an output gives classes; accuracies also need labels.
    top1_agreement: float | None = None
    reference_accuracy: float | None = None
    accuracy: float | None = None
    # Output values that differ only because rounding tipped a sign, a quantiser or a choice the other way.
    near_ties: int = 0
    # Whether the reference predicts the labels no better than chance; its accuracy then says nothing.
    at_chance: bool = False
    # Why labels that were given measured nothing.
    unused_labels: str | None = None

    @property
    def equal(self) -> bool:
        return all(output.mismatches == 0 for output in self.outputs)

    @property
    def relative_error(self) -> float:
        return max(output.relative_error for output in self.outputs)

    @property
    def hidden_error(self) -> float | None:
        return max(filter(None, (output.hidden_error for output in self.outputs)), default=None)

    @property
    def lost_outputs(self) -> list[str]:
        return [output.name for output in self.outputs if output.is_lost]

    def describe(self) -> str:
        """The figures that mean something for these outputs."""
        figures = []
        if numeric := [(x.relative_error, x.cosine) for x in self.outputs if x.cosine is not None]:
            errors, cosines = zip(*numeric, strict=True)
            hidden = f" ({self.hidden_error:.3g} of the spread across samples)" if self.hidden_error else ""
            figures.append(f"relative error {max(errors):.3g}{hidden}, cosine {min(cosines):.4f}")
        if self.top1_agreement is not None:
            figures.append(f"top-1 agreement {self.top1_agreement:.2f}%")
        return ", ".join(figures) or f"{self.relative_error:.2%} of the indices differ"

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


class _Spread:
    """The squared distance of all rows from their mean row."""

    def __init__(self) -> None:
        self.rows, self.squares = 0, 0.0
        self._mean: Array | None = None

    def add(self, rows: Array) -> None:
        """Rows that cannot be averaged make `squares` NaN."""
        if not rows.size or not rows.ndim or (self._mean is not None and self._mean.shape != rows.shape[1:]):
            self.squares = math.nan
            return
        mean = np.asarray(rows.mean(axis=0))
        earlier = mean if self._mean is None else self._mean
        share = len(rows) / (self.rows + len(rows))
        self.squares += float(np.square(rows - mean).sum() + np.square(mean - earlier).sum() * self.rows * share)
        self._mean, self.rows = np.asarray(earlier + (mean - earlier) * share), self.rows + len(rows)


class _Tally:
    def __init__(self, name: str, classes: Classes) -> None:
        self.name, self._zero, self._is_index = name, classes.zeros.get(name, 0), name in classes.indices
        self._spread = _Spread()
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
        a, b = (array.astype(np.float64).ravel() - self._zero for array in (reference, candidate))
        self._spread.add(np.where(np.isfinite(a), a, 0).reshape(reference.shape))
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

    def result(self, samples: int) -> OutputDifference:
        counts = self.name, self.values, self.mismatches, self.max_error
        if self._is_index:
            return OutputDifference(*counts, self.mismatches / max(self.values, 1), None)
        norms = math.sqrt(self.reference_squares * self.candidate_squares)
        if self.error_squares == 0:
            relative, cosine = 0.0, 1.0
        else:
            relative = math.sqrt(self.error_squares / self.reference_squares) if self.reference_squares else math.inf
            cosine = self.dot / norms if norms else 0.0
        if self._spread.rows != samples or not self._spread.squares > _LEAST_SPREAD**2 * self.reference_squares:
            return OutputDifference(*counts, relative, cosine)
        spread_error = math.sqrt(self.error_squares / self._spread.squares)
        return OutputDifference(*counts, relative, cosine, spread_error, spread_error >= _NEARLY_CONSTANT)


def compare(reference: Runner, candidate: Runner, samples: Samples, classes: Classes | None) -> Comparison:
    """Run both on `samples`; `classes` says how to read the outputs, if not as plain numbers."""
    # Where they can, both get the same calls, so that random nodes draw the same numbers.
    choose = max if fixed_batch([*reference.inputs, *candidate.inputs]) else min
    batches = samples.batches(choose(reference.batch_size(samples), candidate.batch_size(samples)))
    pairs = ((reference.run(batch), candidate.run(batch)) for batch in batches)
    return compare_outputs(reference.outputs, pairs, samples, classes)


def compare_outputs(
    names: Sequence[str], pairs: Iterable[tuple[Outputs, Outputs]], samples: Samples, classes: Classes | None
) -> Comparison:
    """The same for what the reference and the candidate gave for each batch of `samples`."""
    classes = classes or Classes(0)
    tallies = [_Tally(name, classes) for name in names]
    predictions: list[list[Array]] = [[] for _ in classes.readings]
    for results in pairs:
        for tally in tallies:
            tally.add(results[0][tally.name], results[1][tally.name])
        for predicted, reading in zip(predictions, classes.readings, strict=True):
            predicted.append(np.stack([reading.predict(outputs[reading.output or names[0]]) for outputs in results]))
    data = "generated" if samples.generated else "real"
    plain = Comparison(len(samples), data, [tally.result(len(samples)) for tally in tallies])
    if samples.labels is not None:
        plain = replace(plain, unused_labels="they are not the classes of any output")
    scored = (
        _with_classes(plain, reading, np.hstack(predicted), samples)
        for predicted, reading in zip(predictions, classes.readings, strict=True)
    )
    return max(filter(None, scored), key=lambda x: (not x.at_chance, x.reference_accuracy or 0), default=plain)


def _with_classes(plain: Comparison, reading: Classes, predicted: Array, samples: Samples) -> Comparison | None:
    """None if the outputs show `reading` to be wrong."""
    expected, actual = predicted
    if len(expected) != len(samples):
        return None
    result = replace(plain, top1_agreement=_percent(expected == actual))
    if (labels := reading.of(samples)) is not None:
        result = replace(
            result,
            reference_accuracy=_percent(expected == labels),
            accuracy=_percent(actual == labels),
            at_chance=not beats_chance(expected, labels),
            unused_labels=None,
        )
    if result.at_chance:
        return None if reading.is_guess else result
    if np.ptp(expected) == 0:
        return result
    # Scores may be far off and still choose the same classes.
    name, is_lost = reading.output or plain.outputs[0].name, not beats_chance(actual, expected)
    return replace(result, outputs=[replace(x, is_lost=is_lost) if x.name == name else x for x in plain.outputs])


def _percent(matches: Array) -> float:
    return 100 * float(matches.mean())
