"""What the benchmarks share: timing several contenders in turns, and printing Markdown tables."""

from __future__ import annotations

import platform
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import numpy.typing as npt
import onnx
import onnxruntime as ort

import mamdeploy
from mamdeploy.api.benchmarking import BenchmarkResult
from mamdeploy.runtime.library import instruction_set, open_session
from mamdeploy.runtime.timing import time_calls

Floats = npt.NDArray[np.float32]
Contender = Callable[..., Any]
Rows = Iterator[Sequence[object]]

_ROUNDS = 5


class Section(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Callable[[np.random.Generator], Rows]


def exported(source: onnx.ModelProto | str, **options: Any) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        mamdeploy.export(source, Path(folder, "model.onnx"), **options)
        return onnx.load(Path(folder, "model.onnx"))


def through_session(model: onnx.ModelProto | Path, threads: int = 1, kernels: bool = True) -> Contender:
    file = model if isinstance(model, Path) else model.SerializeToString()
    session = open_session(file, "a benchmark model", threads, kernels)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def matmul(weight: Floats, threads: int = 1) -> Contender:
    """onnxruntime's own float32 product with the same weights."""
    return through_session(mamdeploy.GraphBuilder(weight.shape[1]).dense(weight).build(), threads, kernels=False)


def race(contenders: Mapping[str, Contender], batches: Sequence[Floats], seconds: float = 0.25) -> dict[str, float]:
    """The median microseconds a call. Contenders take turns, so that a busy spell slows them alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(_ROUNDS):
        for name, call in contenders.items():
            if sum(times[name]) < 2e6 * seconds * _ROUNDS:
                _wait_until_idle()
                times[name] += time_calls(call, batches, seconds / _ROUNDS)
    return {name: statistics.median(values) for name, values in times.items()}


def _wait_until_idle() -> None:
    """The last contender's thread pool spins for a while, and would take a core from the next."""
    pause, deadline = 0.005, time.monotonic() + 2
    while time.monotonic() < deadline:
        start = time.process_time()
        time.sleep(pause)
        if time.process_time() - start < pause / 5:
            return


def peak_megabytes(model: onnx.ModelProto, batch: int = 1) -> tuple[str, str]:
    """With our library, and without."""
    (result,) = mamdeploy.benchmark(model, batch=batch, seconds=0.01).results
    assert isinstance(result, BenchmarkResult)
    ours, stock = (f"{timing.peak_memory_bytes / 1e6:,.0f}" for timing in (result, result.without_library or result))
    return ours, stock


def batches_of(samples: Floats, size: int) -> list[Floats]:
    return [samples[first : first + size] for first in range(0, len(samples) - size + 1, size)]


def relu_inputs(rng: np.random.Generator, inputs: int, samples: int = 256) -> Floats:
    return np.maximum(gaussian(rng, samples, inputs), 0)


def gaussian(rng: np.random.Generator, rows: int, columns: int) -> Floats:
    return rng.standard_normal((rows, columns), np.float32)


def ratio(slow: float, fast: float) -> str:
    return f"{slow / fast:,.{2 if slow < 2 * fast else 1}f}x"


def run_sections(sections: Mapping[str, Section], description: str) -> None:
    """The command line of a benchmark: prints the named sections, or all."""

    @click.command(help=description)
    @click.argument("names", nargs=-1, type=click.Choice(list(sections)))
    def main(names: Sequence[str]) -> None:
        cpuinfo = Path("/proc/cpuinfo")
        found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
        cpu = found[1] if found else platform.machine()
        print(f"{cpu}, {instruction_set()} kernels, onnxruntime {ort.__version__}. Times without a unit are in µs.")
        for title, headers, rows in (sections[name] for name in names or sections):
            print(f"\n### {title}\n\n| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
            for row in rows(np.random.default_rng(0)):
                cells = (f"{cell:,.{int(cell < 100)}f}" if isinstance(cell, float) else str(cell) for cell in row)
                print(f"| {' | '.join(cells)} |", flush=True)

    main()
