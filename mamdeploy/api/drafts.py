"""Writing a graph in order to run and measure it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from statistics import median

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.api.benchmarking import rotating_feeds
from mamdeploy.data import Samples
from mamdeploy.files import temporary_path
from mamdeploy.graph import tidy
from mamdeploy.runtime.runner import Runner, smallest_batch
from mamdeploy.runtime.tapping import save_lightly
from mamdeploy.runtime.timing import time_calls
from mamdeploy.writers import choose_storage

TIMING_SECONDS = 0.03


@dataclass(frozen=True)
class Footprint:
    bytes: int
    # The median for one call on the smallest batch, on one thread.
    latency_us: float


def load(model: ir.Model) -> Runner:
    """Runs a graph of any size, and leaves it as it is."""
    model = model.clone()
    choose_storage(model)
    ops.attach_bodies(model)
    tidy(model)
    with temporary_path() as path:
        return Runner.onnxruntime(save_lightly(model, path), model, "the model")


def written_bytes(draft: Path) -> int:
    """Of a model that is alone in its folder, with its weights file."""
    return sum(file.stat().st_size for file in draft.parent.iterdir())


def latency(runner: Runner, samples: Samples) -> float:
    feeds = rotating_feeds(samples, smallest_batch(runner.inputs, samples))
    return median(time_calls(runner.execute, feeds, TIMING_SECONDS))
