"""Running anyone's TFLite file, with whichever of LiteRT and tflite-runtime is installed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mamdeploy.graph import TensorSpec
from mamdeploy.runtime.library import check_threads
from mamdeploy.runtime.runner import Runner
from mamdeploy.runtime.tflite_interpreter import is_tflite, runtime_name
from mamdeploy.runtime.tflite_process import InterpreterProcess

__all__ = ["TfliteRunner", "is_tflite", "open_tflite", "runtime_name"]


@dataclass(frozen=True)
class TfliteRunner(Runner):
    output_specs: Sequence[TensorSpec] = ()
    # `(scale, zero)` by name, for the inputs and outputs whose `q` stands for `(q - zero)·scale`.
    quantization: Mapping[str, tuple[float, int]] = field(default_factory=dict)


def open_tflite(path: Path, name: str, *, threads: int = 1, reference: bool = False) -> TfliteRunner:
    """The file runs in a child process for as long as the runner lives. `reference` means no optimised kernels."""
    check_threads(threads)
    process = InterpreterProcess(path, name, threads, reference)
    inputs, outputs = (
        [TensorSpec(port.name, port.dtype, tuple(port.shape)) for port in ports]
        for ports in (process.inputs, process.outputs)
    )
    return TfliteRunner(
        name,
        inputs,
        [spec.name for spec in outputs],
        lambda feeds: process.run([feeds[spec.name] for spec in inputs]),
        output_specs=outputs,
        quantization={port.name: (port.scale, port.zero) for port in (*process.inputs, *process.outputs) if port.scale},
    )
