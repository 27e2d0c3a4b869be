from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from mamdeploy import ops
from mamdeploy.api.sources import ModelSource, Source
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import UsageError
from mamdeploy.graph import Array
from mamdeploy.runtime.generate import MOST_ELEMENTS, Shapes, has_sample_axis
from mamdeploy.runtime.library import check_threads, instruction_set
from mamdeploy.runtime.runner import feeds_of, fixed_batch, input_specs
from mamdeploy.runtime.timing import Timing, measure

# Enough different inputs that the branch predictor cannot learn them.
_ROTATED_SAMPLES = 256


@dataclass(frozen=True)
class BenchmarkResult(Timing):
    model: str
    bytes: int
    batch: int
    threads: int
    # "real" or "generated".
    data: str
    # The instruction set of our kernels, and the same file in stock onnxruntime. None without nodes of ours.
    kernel: str | None
    without_library: Timing | None


@dataclass(frozen=True)
class BenchmarkReport:
    results: Sequence[BenchmarkResult]


def benchmark(
    *models: ModelSource,
    batch: int | None = None,
    threads: int = 1,
    data: DataSource | None = None,
    shapes: Shapes | None = None,
    seconds: float = 0.5,
) -> BenchmarkReport:
    """Time each model on this machine for `seconds`, in a process of its own, with and without our library."""
    check_threads(threads)
    if batch is not None and batch < 1:
        raise UsageError(f"the batch must be at least 1, not {batch}")
    if not models or not 0 < seconds <= 3600:
        raise UsageError("give at least one model, and between 0 and 3600 seconds")
    sources = [Source.open(model) for model in models]
    if data is None and not shapes:
        data = _shared_data(sources)
    return BenchmarkReport([_benchmark(source, batch, threads, data, shapes, seconds) for source in sources])


def _shared_data(sources: Sequence[Source]) -> DataSource | None:
    """A zoo model's samples serve the models beside it too, so that the times compare."""
    alike = all(input_specs(source.model) == input_specs(sources[0].model) for source in sources)
    return next((source.own_data for source in sources if source.own_data and alike), None)


def _benchmark(
    source: Source,
    batch: int | None,
    threads: int,
    data: DataSource | None,
    shapes: Shapes | None,
    seconds: float,
) -> BenchmarkResult:
    specs = input_specs(source.model)
    given = next((shape[0] for shape in (shapes or {}).values() if shape), None)
    fixed = fixed_batch(specs) if has_sample_axis(specs) else 1
    size = batch or fixed or given or 1
    if fixed not in (None, size):
        raise UsageError(f"{source.name} takes a batch of exactly {fixed}, not {size}")
    samples = source.samples(data, shapes, _ROTATED_SAMPLES, at_least=size)
    size = size if samples.batched else 1
    feeds = rotating_feeds(samples, size)
    kernel = instruction_set() if ops.custom_nodes(source.model) else None
    timing = measure(source.file, source.name, feeds, threads, True, seconds)
    return BenchmarkResult(
        **asdict(timing),
        model=source.name,
        bytes=source.bytes,
        batch=size,
        threads=threads,
        data="generated" if samples.generated else "real",
        kernel=kernel,
        without_library=measure(source.file, source.name, feeds, threads, False, seconds) if kernel else None,
    )


def rotating_feeds(samples: Samples, size: int) -> list[dict[str, Array]]:
    """Different batches of `size`, repeating samples if there are too few."""
    if size * samples.elements > MOST_ELEMENTS:
        raise UsageError(f"a batch of {size} would hold over {MOST_ELEMENTS:,} values")
    count = max(1, min(len(samples), _ROTATED_SAMPLES) // size)
    return [feeds_of(samples.take(np.arange(i * size, (i + 1) * size) % len(samples))) for i in range(count)]
