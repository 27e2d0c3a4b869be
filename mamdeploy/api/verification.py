"""Checking a written file before it takes the user's path."""

from __future__ import annotations

from pathlib import Path

from mamdeploy import ops
from mamdeploy.api.sources import Source
from mamdeploy.data import Samples
from mamdeploy.errors import VerificationError
from mamdeploy.graph import initializer_tensors
from mamdeploy.runtime.compare import Classes, Comparison, compare
from mamdeploy.runtime.runner import Runner

_MOST_SAMPLES = 1000
_FEWEST_SAMPLES = 6
# Weights times samples; it keeps the verification of a large model to seconds.
_MOST_PRODUCTS = 1 << 30


def verify(source: Source, draft: Path, samples: Samples, *, lossless: bool) -> Comparison:
    """Check `draft`, written from `source.model`, with and without our kernels, and compare it with the source."""
    weights = sum(tensor.size for tensor in initializer_tensors(source.model))
    if lossless:
        samples = samples.spread(max(_FEWEST_SAMPLES, min(_MOST_SAMPLES, _MOST_PRODUCTS // max(weights, 1))))
    reference, classes = source.runner(), Classes.find(source.model, samples)
    for kernels in (False, True) if ops.custom_nodes(source.model) else (False,):
        written = Runner.onnxruntime(draft, source.model, "the exported model", kernels=kernels)
        comparison = compare(reference, written, samples, classes)
        if lossless and not comparison.equal:
            how = "on our kernels" if kernels else "in stock onnxruntime"
            raise VerificationError(f"the export is wrong {how}: {comparison.describe_mismatch()}; nothing was written")
    return comparison
