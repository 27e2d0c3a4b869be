"""A TFLite file as a source: checking its ONNX form against LiteRT's reference kernels, op by op.

Each op gets the tensors that LiteRT computed, so no difference reaches the next, and each has a bound of its own:
float rounding; one step, where LiteRT's fixed-point arithmetic rounds twice; or, in a hybrid layer, what LiteRT loses
by quantising the input.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mamdeploy.api.conformance import paired_results
from mamdeploy.api.probing import probe
from mamdeploy.data import Samples
from mamdeploy.errors import VerificationError
from mamdeploy.files import temporary_path
from mamdeploy.graph import Array, format_shape
from mamdeploy.ops.binary_layer import CHANNELS_FIRST
from mamdeploy.recognize.tflite import Result, Translation, with_outputs
from mamdeploy.runtime.compare import Classes, Comparison, compare_outputs, describe_difference, differing
from mamdeploy.runtime.runner import Runner, fixed_batch
from mamdeploy.runtime.tapping import fed_name
from mamdeploy.runtime.tflite import TfliteRunner, open_tflite, runtime_name

_CHECKED_SAMPLES = 12
# LiteRT's HARD_SWISH and DIV round more often on the way.
_MOST_STEPS = {"HARD_SWISH": 2, "DIV": 2}
# A hybrid layer's input is rounded to at most this share of its largest magnitude.
_HYBRID_ROUNDING = 1 / 254


@dataclass(frozen=True)
class StepDifference:
    """Of an 8-bit output."""

    name: str
    mean: float
    largest: int


@dataclass(frozen=True)
class SourceCheck:
    """A model against the TFLite file that it came from, end to end."""

    runtime: str
    comparison: Comparison
    steps: Sequence[StepDifference]


def reference_kernels(path: Path, name: str) -> TfliteRunner:
    # tflite-runtime's reference kernels lack some ops.
    return open_tflite(path, name, reference=runtime_name().startswith("LiteRT"))


@dataclass(frozen=True)
class TfliteOrigin:
    path: Path
    translation: Translation
    # The translation's file, and how to feed it.
    file: Path
    interface: Runner

    def runner(self) -> Runner:
        """The reference kernels, under the translation's names and shapes."""
        return self._renamed(self.path, self.interface.outputs)

    def _renamed(self, path: Path, outputs: Sequence[str]) -> Runner:
        native, inputs = reference_kernels(path, self.interface.name), self.interface.inputs
        names = {theirs.name: ours.name for theirs, ours in zip(native.inputs, inputs, strict=True)}
        return Runner(
            native.name, inputs, outputs, lambda feeds: native.execute({k: feeds[v] for k, v in names.items()})
        )

    def check(self, samples: Samples) -> None:
        """Raises unless the translation computes what the file does."""
        results, samples = self.translation.results, samples.spread(_CHECKED_SAMPLES)
        names = [result.held.name for result in results]
        types = {x.held.name: ir.DataType.from_numpy(np.dtype(x.tensor.dtype)) for x in results}
        with temporary_path() as copy:
            copy.write_bytes(with_outputs(self.path.read_bytes(), [result.tensor.index for result in results]))
            theirs, ours = self._renamed(copy, names), probe(self.file, self.interface, (), types, optimize=False)
            for batch in samples.batches((samples.batched and fixed_batch(theirs.inputs)) or 1):
                feeds = self.interface.feeds(batch)
                given = theirs.call(feeds, batch.generated)
                expected = {x.held.name: _as_held(x, given[x.held.name]) for x in results}
                actual = ours.call({**feeds, **{fed_name(name): array for name, array in expected.items()}})
                known = dict(zip(self.translation.inputs, (feeds[x.name] for x in theirs.inputs), strict=True))
                known |= {result.tensor: given[result.held.name] for result in results}
                for x in results:
                    if fault := _fault(x, expected[x.held.name], actual[x.held.name], known.get(x.op.inputs[0])):
                        raise VerificationError(
                            f"the {x.op} of {theirs.name}, as mamdeploy reads it, {fault} from {runtime_name()}'s"
                        )

    def compare(self, candidate: Runner, samples: Samples, classes: Classes | None) -> SourceCheck:
        reference = self.runner()
        pairs = paired_results(reference, candidate, samples)
        comparison, steps = compare_outputs(reference.outputs, pairs, samples, classes), []
        for name in reference.outputs:
            if pairs[0][0][name].dtype in (np.int8, np.uint8):
                apart = np.concatenate([_steps_apart(a[name], b[name]).ravel() for a, b in pairs])
                steps.append(StepDifference(name, float(apart.mean()), int(apart.max())))
        return SourceCheck(runtime_name(), comparison, steps)


def _as_held(result: Result, array: Array) -> Array:
    return np.ascontiguousarray(array.transpose(CHANNELS_FIRST)) if result.held.channels_first else array


def _steps_apart(a: Array, b: Array) -> Array:
    return np.asarray(np.abs(a.astype(np.int16) - b))


def _fault(result: Result, expected: Array, actual: Array, x: Array | None) -> str | None:
    """`x` is the op's first input."""
    if expected.shape != actual.shape:
        return f"has shape {format_shape(actual.shape)}, which differs"
    wrong = differing(expected, actual)
    if result.tensor.scaling:
        wrong = _steps_apart(expected, actual) > _MOST_STEPS.get(result.op.kind, 1)
    elif (reach := result.hybrid_reach) is not None and x is not None:
        bound = np.abs(x).max(initial=0) * _HYBRID_ROUNDING * reach
        bound = bound[:, None, None] if result.held.channels_first else bound
        wrong &= differing(expected, actual + np.clip(expected - actual, -bound, bound))
    return describe_difference(expected, actual, wrong)
