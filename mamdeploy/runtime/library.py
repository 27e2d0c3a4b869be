"""The compiled op library, and onnxruntime sessions that use it. Imports nothing that is slow to import."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import onnxruntime as ort

from mamdeploy.errors import DataError, ModelError, UsageError
from mamdeploy.extras import needs_extra
from mamdeploy.files import packaged

MOST_THREADS = 1024
FATAL_ONLY = 4
_MISSING_DECODER = "com.microsoft.extensions:DecodeImage"
_DILATED_SAME = (
    "onnxruntime cannot run a Conv that has both dilations and auto_pad SAME; "
    'export the model again with its padding as numbers, not as "same"'
)


def library_path() -> str:
    """The library to pass to `SessionOptions.register_custom_ops_library`, from any language."""
    return str(packaged("lib/libmamdeploy_ops.so"))


def instruction_set() -> str:
    """The instruction set that new sessions' kernels use: the best that the CPU has, or `MAMDEPLOY_ISA`."""
    text = ctypes.create_string_buffer(256)
    if ctypes.CDLL(library_path()).mamdeploy_instruction_set(text, ctypes.c_size_t(len(text))):
        raise UsageError(text.value.decode(errors="replace"))
    return text.value.decode()


def extensions_path() -> str:
    """onnxruntime-extensions' library. Importing its package would also import PyTorch, where that is installed."""
    with needs_extra("images", "a model that decodes images"):
        package = find_spec("onnxruntime_extensions")
        library = package and PathFinder.find_spec("_extensions_pydll", package.submodule_search_locations)
        if not library:
            raise ModuleNotFoundError(name="onnxruntime-extensions")
    return str(library.origin)


def check_threads(threads: int) -> None:
    if not 1 <= threads <= MOST_THREADS:
        raise UsageError(f"threads must be between 1 and {MOST_THREADS}, not {threads}")


def open_session(
    model: Path | bytes, name: str, threads: int = 1, kernels: bool = True, optimize: bool = True, guard: bool = False
) -> ort.InferenceSession:
    """A CPU session. Without `kernels`, it is what a user of stock onnxruntime gets."""
    return load_session(model, name, session_options(threads, kernels, optimize), guard)


def session_options(threads: int = 1, kernels: bool = True, optimize: bool = True) -> ort.SessionOptions:
    check_threads(threads)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Errors arrive as exceptions; onnxruntime would also print them.
    options.log_severity_level = FATAL_ONLY
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if kernels:
        instruction_set()
        options.register_custom_ops_library(library_path())
    return options


def load_session(
    model: Path | bytes, name: str, options: ort.SessionOptions, guard: bool = False
) -> ort.InferenceSession:
    """A model that decodes images also gets onnxruntime-extensions and, with `guard`, checks each image first."""

    def load(kind: type[ort.InferenceSession]) -> ort.InferenceSession:
        with onnxruntime_errors(f"onnxruntime cannot load {name}"):
            source = str(model) if isinstance(model, Path) else model
            return kind(source, options, providers=["CPUExecutionProvider"], enable_fallback=False)

    try:
        return load(ort.InferenceSession)
    except ModelError as error:
        if _MISSING_DECODER not in str(error):
            raise
    from mamdeploy.runtime.image_session import ImageSession

    options.register_custom_ops_library(extensions_path())
    return load(ImageSession if guard else ort.InferenceSession)


@contextmanager
def onnxruntime_errors(context: str) -> Iterator[None]:
    """Turn onnxruntime's exceptions, which share no base class, into one-line ModelErrors."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?", "", str(error))
        # Drop the C++ source positions and signatures.
        message = re.sub(r"\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ", "", message)
        if "Dilation not supported for AutoPadType" in message:
            message = _DILATED_SAME
        raise ModelError(f"{context}: {' '.join(message.split())}") from error
