"""Feeding any number of samples to a model, whatever batch size it was exported with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mamdeploy.data import Samples
from mamdeploy.errors import DataError, ModelError, UsageError
from mamdeploy.graph import Array, TensorSpec, constant, describe, dims
from mamdeploy.images.decoding import DECODER, DECODER_DOMAIN
from mamdeploy.runtime.library import onnxruntime_errors, open_session
from mamdeploy.runtime.steps import is_random

Outputs = dict[str, Array]
Execute = Callable[[Mapping[str, Array]], Sequence[Array]]

_MOST_SAMPLES = 256
_MOST_INPUT_ELEMENTS = 1 << 18
_MOST_PRODUCTS = 1 << 24


@dataclass(frozen=True)
class Runner:
    name: str
    inputs: Sequence[TensorSpec]
    outputs: Sequence[str]
    execute: Execute
    # The most samples that one call should get.
    most_samples: int = _MOST_SAMPLES
    is_random: bool = False

    @classmethod
    def onnxruntime(cls, file: Path | bytes, model: ir.Model, name: str, *, kernels: bool = True) -> Runner:
        """Run `file`, whose graph is `model`, on one thread."""
        session = open_session(file, name, kernels=kernels, guard=True)
        return replace(cls.interface(model, name), execute=lambda feeds: session.run(None, dict(feeds)))

    @classmethod
    def interface(cls, model: ir.Model, name: str) -> Runner:
        """A runner that knows how to feed `model`, but has no session and so gives no outputs."""
        outputs = [TensorSpec.of(value).name for value in model.graph.outputs]
        random = any(map(is_random, model.graph.all_nodes()))
        return cls(name, input_specs(model), outputs, lambda feeds: [], _most_samples(model), random)

    def batch_size(self, samples: Samples) -> int:
        if not samples.batched:
            return 1
        most = min(self.most_samples, samples.most_at_once or _MOST_SAMPLES)
        return fixed_batch(self.inputs) or max(1, min(most, _MOST_INPUT_ELEMENTS // max(samples.elements, 1)))

    def feeds(self, batch: Samples) -> dict[str, Array]:
        """What one call on `batch` takes. A fixed batch is completed with copies of the last sample."""
        size = fixed_batch(self.inputs) if batch.batched else None
        return feeds_of(batch.take(np.minimum(np.arange(size), len(batch) - 1)) if size else batch)

    def call(self, feeds: Mapping[str, Array], generated: bool = False) -> Outputs:
        inputs = "generated inputs (--data or --shape gives it others)" if generated else "these inputs"
        with onnxruntime_errors(f"{self.name} cannot run on {inputs}"):
            results = self.execute(feeds)
        # Copies, since one of onnxruntime's arrays keeps its session's whole arena alive.
        return dict(zip(self.outputs, map(np.array, results), strict=True))

    def trim(self, batch: Samples, results: Outputs) -> Outputs:
        """Our outputs among the results of a call on `batch`, with a sample axis and without those of the copies."""
        count, size = len(batch), fixed_batch(self.inputs)
        if not batch.batched:
            return {name: results[name][None] for name in self.outputs}
        if size in (None, count):
            return {name: results[name] for name in self.outputs}
        if any(results[name].shape[:1] != (size,) for name in self.outputs):
            raise DataError(f"{self.name} takes {size} samples at a time, but the data has {count} left over")
        return {name: results[name][:count] for name in self.outputs}

    def run_once(self, batch: Samples) -> Outputs:
        return self.trim(batch, self.call(self.feeds(batch), batch.generated))

    def call_each(self, batches: Iterable[Samples]) -> list[Outputs]:
        return [self.call(self.feeds(batch), batch.generated) for batch in batches]

    def stream(self, samples: Samples) -> Iterator[Outputs]:
        return map(self.run_once, samples.batches(self.batch_size(samples)))

    def run(self, samples: Samples) -> Outputs:
        """The outputs for all samples, in bounded batches wherever that cannot change them."""
        size, fixed = self.batch_size(samples), fixed_batch(self.inputs)
        regrouped = len(samples) % size != 0 if fixed else len(samples) > size
        if samples.batched and regrouped and not self._samples_are_independent(samples):
            if fixed:
                raise DataError(f"{self.name} mixes its {size} samples, so the data must hold a multiple of them")
            return self.run_once(samples)
        return self._join(list(self.stream(samples)))

    def _samples_are_independent(self, samples: Samples) -> bool:
        """Axis 0 may be a sequence, or be averaged over. Then a sample's outputs change with its company."""
        if samples.most_at_once:
            return True
        pair = samples.take(np.array([0, len(samples) // 2]))
        if all(np.array_equal(*array) for array in pair.arrays.values()):
            for array in pair.arrays.values():
                array[1] = "other" if array.dtype == object else not array[0].any()
        try:
            together, alone = self.run_once(pair), self._join([self.run_once(one) for one in pair.batches(1)])
        except (DataError, ModelError):
            return False
        return all(_close(together[name], alone[name]) for name in self.outputs)

    def _join(self, parts: Sequence[Outputs]) -> Outputs:
        if len(parts) == 1:
            return parts[0]
        try:
            return {name: np.concatenate([np.atleast_1d(part[name]) for part in parts]) for name in self.outputs}
        except ValueError as error:
            raise ModelError(f"the outputs of {self.name} change shape from sample to sample") from error


def executor(
    file: Path | bytes, name: str, outputs: Sequence[str] | None = None, *, kernels: bool = True, optimize: bool = True
) -> Execute:
    """Runs `file` in onnxruntime or, for an opset newer than that reads, in ONNX's own slow evaluator."""
    try:
        session = open_session(file, name, kernels=kernels, optimize=optimize, guard=True)
    except ModelError as error:
        if not any(cause in str(error) for cause in ("official released onnx opset", "IR version")):
            raise
        from onnx.reference import ReferenceEvaluator

        with onnxruntime_errors(f"onnx.reference cannot load {name}"):
            session = ReferenceEvaluator(str(file) if isinstance(file, Path) else file)
    return lambda feeds: session.run(outputs, dict(feeds))


def input_specs(model: ir.Model) -> list[TensorSpec]:
    return [TensorSpec.of(value) for value in model.graph.inputs]


def takes_images(model: ir.Model) -> bool:
    """Whether the model's input is the bytes of an image. Refuses a decoder whose bytes we could not check."""
    decoders = [node for node in model.graph.all_nodes() if (node.domain, node.op_type) == (DECODER_DOMAIN, DECODER)]
    for node in decoders:
        if list(node.inputs) != list(model.graph.inputs) or len(dims(model.graph.inputs[0]) or ()) != 1:
            raise ModelError(f"{describe(node)} must read the model's only input, a vector of bytes")
    return bool(decoders)


def fixed_batch(inputs: Sequence[TensorSpec]) -> int | None:
    return next((spec.fixed_batch for spec in inputs if spec.fixed_batch), None)


def smallest_batch(inputs: Sequence[TensorSpec], samples: Samples) -> int:
    return (samples.batched and fixed_batch(inputs)) or 1


def feeds_of(batch: Samples) -> dict[str, Array]:
    """What the model takes for one call on `batch`."""
    if batch.encoded:
        if len(batch) != 1:
            raise UsageError(f"a model that decodes images takes one at a time, not {len(batch)}")
        return {name: np.frombuffer(a[0], np.uint8) for name, a in batch.arrays.items()}
    return {name: np.asarray(a if batch.batched else a[0, ...], order="C") for name, a in batch.arrays.items()}


def _close(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype.kind != "f":
        return np.array_equal(a, b)
    scale = float(np.abs(a[np.isfinite(a)]).max(initial=0))
    return np.allclose(a, b, rtol=0, atol=1e-5 * scale, equal_nan=True)


def _most_samples(model: ir.Model) -> int:
    """An unfused MAM layer holds every product of a batch at once."""
    factors = (constant(value) for node in model.graph if node.op_type in ("Mul", "Einsum") for value in node.inputs)
    largest = max((array.size for array in factors if array is not None), default=1)
    return max(1, min(_MOST_SAMPLES, _MOST_PRODUCTS // max(largest, 1)))
