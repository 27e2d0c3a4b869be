"""Latency and peak memory of a model in onnxruntime or, for a `.tflite` file, in LiteRT or tflite-runtime.

As a program, this measures one model in a fresh process, where the peak belongs to that model alone.
"""

from __future__ import annotations

import itertools
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mamdeploy.errors import MamdeployError, ModelError
from mamdeploy.files import temporary_path
from mamdeploy.runtime.library import check_threads, onnxruntime_errors, open_session
from mamdeploy.runtime.tflite_interpreter import (
    MOST_SECONDS,
    Interpreter,
    deadline,
    describe_exit,
    is_tflite,
    runtime_module,
    tflite_errors,
)

Feeds = TypeVar("Feeds")

_FEWEST_RUNS = 5
_FEWEST_WARM_UPS = 2


@dataclass(frozen=True)
class Timing:
    median_us: float
    p95_us: float
    runs: int
    # Growth of the process's peak resident memory from loading and running the model.
    peak_memory_bytes: int


def time_calls(call: Callable[[Feeds], object], feeds: Sequence[Feeds], seconds: float) -> list[float]:
    """Microseconds for each call after a warm-up. Inputs rotate, since early exit makes time depend on them."""
    rotation = itertools.cycle(feeds)

    def repeat(duration: float, fewest: int) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + duration
        while len(times) < fewest or time.perf_counter() < end:
            feed = next(rotation)
            start = time.perf_counter()
            call(feed)
            times.append(1e6 * (time.perf_counter() - start))
        return times

    repeat(seconds / 5, _FEWEST_WARM_UPS)
    return repeat(seconds, _FEWEST_RUNS)


def measure(
    model: Path,
    name: str,
    feeds: Sequence[Mapping[str, Any]],
    threads: int,
    kernels: bool,
    seconds: float,
) -> Timing:
    """`kernels` says whether onnxruntime gets our library; a TFLite file has the runtime's default kernels."""
    check_threads(threads)
    with temporary_path() as scratch:
        folder, names = scratch.parent, list(feeds[0])
        for index, input_name in enumerate(names):
            arrays = (feed[input_name] for feed in feeds)
            np.savez(Path(folder, f"{index}.npz"), *(a.astype(str) if a.dtype == object else a for a in arrays))
        request = json.dumps([str(model.absolute()), name, names, len(feeds), threads, kernels, seconds])
        child = subprocess.run(
            [sys.executable, "-m", __name__],
            input=request,
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
        )
    if child.returncode < 0 and is_tflite(model):
        raise ModelError(f"cannot time {name}: {describe_exit(child.returncode)}")
    if child.returncode != 0:
        reason = child.stderr.strip().splitlines()[-1:] or [f"timing {name} ended with status {child.returncode}"]
        raise ModelError(reason[0])
    return Timing(**json.loads(child.stdout))


def peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage's peak starts from the parent's.
    return 1024 * int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0])


def _measure_here(
    path: str, name: str, names: Sequence[str], count: int, threads: int, kernels: bool, seconds: float
) -> Timing:
    arrays = {input_name: np.load(f"{index}.npz") for index, input_name in enumerate(names)}
    feeds = [{key: array[f"arr_{index}"] for key, array in arrays.items()} for index in range(count)]
    failure = f"{name} cannot run on these inputs"
    if is_tflite(Path(path)):
        # Loaded first, as onnxruntime is: the runtime itself is no part of the model's memory.
        runtime_module()
        before = peak_bytes()
        with deadline():
            interpreter = Interpreter(Path(path), name, threads)
        ordered = [[feed[port.name] for port in interpreter.inputs] for feed in feeds]
        with tflite_errors(failure):
            with deadline():
                interpreter.run(ordered[0])
            with deadline(2 * seconds + (_FEWEST_RUNS + _FEWEST_WARM_UPS) * MOST_SECONDS):
                times = time_calls(interpreter.run, ordered, seconds)
    else:
        before = peak_bytes()
        session = open_session(Path(path), name, threads, kernels)
        with onnxruntime_errors(failure):
            times = time_calls(lambda feed: session.run(None, feed), feeds, seconds)
    return Timing(float(np.median(times)), float(np.percentile(times, 95)), len(times), peak_bytes() - before)


if __name__ == "__main__":
    try:
        print(json.dumps(asdict(_measure_here(*json.load(sys.stdin)))))
    except MamdeployError as error:
        sys.exit(str(error))
