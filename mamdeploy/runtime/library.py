"""The compiled op library, and onnxruntime sessions that use it. Imports nothing that is slow to import."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnxruntime as ort

from mamdeploy.errors import ModelError, UsageError
from mamdeploy.files import packaged

MOST_THREADS = 1024
_FATAL_ONLY = 4


def library_path() -> str:
    """The library to pass to `SessionOptions.register_custom_ops_library`, from any language."""
    return str(packaged("lib/libmamdeploy_ops.so"))


def instruction_set() -> str:
    """The instruction set that new sessions' kernels use: the best that the CPU has, or `MAMDEPLOY_ISA`."""
    text = ctypes.create_string_buffer(256)
    if ctypes.CDLL(library_path()).mamdeploy_instruction_set(text, ctypes.c_size_t(len(text))):
        raise UsageError(text.value.decode(errors="replace"))
    return text.value.decode()


def check_threads(threads: int) -> None:
    if not 1 <= threads <= MOST_THREADS:
        raise UsageError(f"threads must be between 1 and {MOST_THREADS}, not {threads}")


def open_session(
    model: Path | bytes, name: str, threads: int = 1, kernels: bool = True, optimize: bool = True
) -> ort.InferenceSession:
    """A CPU session. Without `kernels`, it is what a user of stock onnxruntime gets."""
    check_threads(threads)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Errors arrive as exceptions; onnxruntime would also print them.
    options.log_severity_level = _FATAL_ONLY
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if kernels:
        instruction_set()
        options.register_custom_ops_library(library_path())
    with onnxruntime_errors(f"onnxruntime cannot load {name}"):
        source = str(model) if isinstance(model, Path) else model
        return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"], enable_fallback=False)


@contextmanager
def onnxruntime_errors(context: str) -> Iterator[None]:
    """Turn onnxruntime's exceptions, which share no base class, into one-line ModelErrors."""
    try:
        yield
    except Exception as error:
        message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?", "", str(error))
        # Drop the C++ source positions and signatures.
        message = re.sub(r"\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ", "", message)
        raise ModelError(f"{context}: {' '.join(message.split())}") from error
