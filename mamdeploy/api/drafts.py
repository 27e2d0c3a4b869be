"""Writing a graph in order to run and measure it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import onnx_ir as ir

from mamdeploy.api.benchmarking import rotating_feeds
from mamdeploy.data import Samples
from mamdeploy.errors import OutputError
from mamdeploy.runtime.runner import Runner, fixed_batch
from mamdeploy.runtime.timing import time_calls
from mamdeploy.writers import choose_storage, write_onnx

_TIMING_SECONDS = 0.03


@dataclass(frozen=True)
class Footprint:
    bytes: int
    # The median for one call on the smallest batch, on one thread.
    latency_us: float


@contextmanager
def temporary_file(model: ir.Model) -> Iterator[Path]:
    """`model` as export would write it, alone in a folder. A file has no 2 GB limit, as bytes have."""
    model = model.clone()
    choose_storage(model)
    try:
        with tempfile.TemporaryDirectory(prefix="mamdeploy-") as folder:
            write_onnx(model, path := Path(folder, "model.onnx"))
            yield path
    except OSError as error:
        raise OutputError(f"cannot write a temporary model: {error.strerror or error}; TMPDIR sets where") from error


def load(model: ir.Model) -> Runner:
    with temporary_file(model) as path:
        return Runner.onnxruntime(path, model, "the model")


def written_bytes(draft: Path) -> int:
    """Of a model that is alone in its folder, with its weights file."""
    return sum(file.stat().st_size for file in draft.parent.iterdir())


def latency(runner: Runner, samples: Samples) -> float:
    size = (samples.batched and fixed_batch(runner.inputs)) or 1
    return median(time_calls(runner.execute, rotating_feeds(samples, size), _TIMING_SECONDS))
