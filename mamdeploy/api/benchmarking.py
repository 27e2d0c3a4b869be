from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from mamdeploy import ops
from mamdeploy.api.artifacts import Artifact
from mamdeploy.api.devices import EntryCost, Placement, measure_folder
from mamdeploy.api.opening import as_c, open_artifact, placement_of
from mamdeploy.api.sources import CHECKED_SAMPLES, ModelSource
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import UsageError
from mamdeploy.graph import Array
from mamdeploy.manifest import Manifest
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
class TargetResult(EntryCost):
    """The entry point that needs no floating point, if the model has one; then `float_entry` is the other."""

    model: str
    # A processor, or a board's port.
    target: str
    data: str
    float_entry: EntryCost | None
    # Why an int8 or binary model has no integer entry.
    integer_obstacle: str | None


@dataclass(frozen=True)
class BenchmarkReport:
    results: Sequence[BenchmarkResult | TargetResult]


def benchmark(
    *models: ModelSource,
    batch: int | None = None,
    threads: int = 1,
    data: DataSource | None = None,
    shapes: Shapes | None = None,
    seconds: float = 0.5,
    target: str | None = None,
    port: str | None = None,
    compiler: str | None = None,
) -> BenchmarkReport:
    """Time each model on this machine for `seconds`, in a process of its own, with and without our library.

    With a `target`, or a board's `port`, measure the models as C there instead.
    """
    placement = Placement.of(target, port, compiler)
    check_threads(threads)
    if batch is not None and batch < 1:
        raise UsageError(f"the batch must be at least 1, not {batch}")
    if not models or not 0 < seconds <= 3600:
        raise UsageError("give at least one model, and between 0 and 3600 seconds")
    sources = [open_artifact(model, placement) for model in models]
    if data is None:
        data = _shared_data(sources)
    results: list[BenchmarkResult | TargetResult] = []
    for source in sources:
        if (where := placement_of(source, placement)) is None:
            results.append(_benchmark(source, batch, threads, data, shapes, seconds))
        elif batch not in (None, 1) or threads != 1:
            raise UsageError("C runs one call at a time on one thread, so --batch and --threads do not apply")
        else:
            results.append(_benchmark_c(source, where, data, shapes))
    return BenchmarkReport(results)


def _benchmark_c(
    source: Artifact, placement: Placement, data: DataSource | None, shapes: Shapes | None
) -> TargetResult:
    samples = source.samples(data, shapes, CHECKED_SAMPLES)
    with as_c(source, placement, samples, shapes) as folder:
        first, *others = measure_folder(folder, placement, samples)
        obstacle = Manifest.read(folder).integer_obstacle
    return TargetResult(
        **vars(first),
        model=source.name,
        target=placement.port or placement.target.name,
        data="generated" if samples.generated else "real",
        float_entry=others[0] if others else None,
        integer_obstacle=obstacle,
    )


def _shared_data(sources: Sequence[Artifact]) -> DataSource | None:
    """A zoo model's samples serve the models beside it too, so that the times compare."""
    inputs = {tuple((x.name, x.dtype, x.shape and x.shape[1:]) for x in input_specs(s.model)) for s in sources}
    alike = len(inputs) == 1
    return next((source.own_data for source in sources if source.own_data and alike), None)


def _benchmark(
    source: Artifact,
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
