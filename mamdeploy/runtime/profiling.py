"""Where a model's time goes, from onnxruntime's profiler."""

from __future__ import annotations

import json
import math
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort

from mamdeploy.errors import ModelError
from mamdeploy.files import temporary_path
from mamdeploy.graph import Array
from mamdeploy.runtime.library import FATAL_ONLY, load_session, onnxruntime_errors, session_options

_RUNS = 4
# After so many seconds no further run starts, and after so many a run is stopped.
_ENOUGH_SECONDS = 0.25
_MOST_SECONDS = 10
_EVENT_SUFFIX = "_kernel_time"
_SUBGRAPHS = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


@dataclass(frozen=True)
class Profile:
    # In microseconds, for the nodes as onnxruntime fused and renamed them. Their weights cannot be read.
    nodes: Mapping[ir.Node, float]
    # What the profiler added to a run, and has been taken out of `nodes`.
    overhead_us: float


def profile(file: Path, feeds: Mapping[str, Array]) -> Profile:
    """Each node's best time over a few runs on one thread, with our kernels."""
    with temporary_path() as optimized:
        session = _session(file, optimized)
        try:
            runs, _ = _run(session, feeds)
        finally:
            events = json.loads(Path(session.end_profiling()).read_bytes())
        # After one long run the overhead is lost in the noise.
        plain_us = _run(session, feeds)[1] if runs > 1 else math.inf
        graph = ir.load(optimized, format="protobuf").graph
    durations = defaultdict(list)
    for event in events:
        durations[event["name"]].append(event["dur"])
    # The time of an If or a Loop is that of the nodes in it.
    leaves = (node for node in graph.all_nodes() if all(a.type not in _SUBGRAPHS for a in node.attributes.values()))
    seen = {node: times for node in leaves if (times := durations[f"{node.name}{_EVENT_SUFFIX}"])}
    calls = sum(map(len, seen.values())) / runs
    total = sum(min(times) * len(times) for times in seen.values()) / runs
    each = max(0.0, total - plain_us) / max(calls, 1)
    return Profile({node: max(0.0, min(t) - each) * len(t) / runs for node, t in seen.items()}, each * calls)


def _session(file: Path, optimized: Path) -> ort.InferenceSession:
    options = session_options()
    options.enable_profiling, options.profile_file_prefix = True, str(optimized.with_name("profile"))
    options.optimized_model_filepath = str(optimized)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    return load_session(file, "it", options)


def _run(session: ort.InferenceSession, feeds: Mapping[str, Array]) -> tuple[int, float]:
    """How many runs there were, and the microseconds of the fastest."""
    options, times = ort.RunOptions(), list[float]()
    options.log_severity_level = FATAL_ONLY
    deadline = threading.Timer(_MOST_SECONDS, setattr, (options, "terminate", True))
    deadline.start()
    try:
        with onnxruntime_errors("onnxruntime cannot run it"):
            while len(times) < _RUNS and sum(times) < _ENOUGH_SECONDS:
                start = time.perf_counter()
                session.run(None, dict(feeds), options)
                times.append(time.perf_counter() - start)
    except ModelError as error:
        if options.terminate:
            raise ModelError(f"one run takes over {_MOST_SECONDS} s") from error
        raise
    finally:
        deadline.cancel()
    return len(times), 1e6 * min(times)
