"""LiteRT or tflite-runtime, in this process. A bad file can crash either, so commands use this from a child."""

from __future__ import annotations

import importlib
import importlib.util
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from mamdeploy.errors import MamdeployError, ModelError

Arrays = Sequence[npt.NDArray[Any]]

# A corrupt file may loop for ever.
MOST_SECONDS = 120

_PACKAGES = {"ai_edge_litert": "LiteRT", "tflite_runtime": "tflite-runtime"}


class Port(NamedTuple):
    """An input or output. `scale` is 0 unless the whole tensor has one."""

    name: str
    dtype: str
    shape: Sequence[int | None]
    scale: float
    zero: int


def is_tflite(path: Path) -> bool:
    """By its name or, since `--format` allows any, by the identifier in it."""
    if path.suffix.lower() == ".tflite":
        return True
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


def _package() -> str:
    for package in _PACKAGES:
        if importlib.util.find_spec(package):
            return package
    raise MamdeployError(
        "running a TFLite file needs LiteRT or tflite-runtime: run `pip install '.[tflite]'` in mamdeploy's folder"
    )


def runtime_name() -> str:
    """The runtime that runs TFLite files here, and its version."""
    package = _package()
    return f"{_PACKAGES[package]} {_imported(package).__version__}"


def describe_exit(status: int) -> str:
    """What became of a child process that ran a TFLite file."""
    if status == -signal.SIGALRM:
        return f"it took over {MOST_SECONDS} seconds"
    cause = signal.strsignal(-status) if status < 0 else None
    return f"the runtime crashed ({cause or f'status {status}'}), so the file is probably corrupt"


@contextmanager
def deadline(extra_seconds: float = 0) -> Iterator[None]:
    """Ends this process if the block takes too long, which native code gives no other way to interrupt."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, MOST_SECONDS + extra_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def tflite_errors(context: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, MemoryError, TypeError, OSError) as error:
        raise ModelError(f"{context}: {' '.join(str(error).split())}") from error


def runtime_module() -> Any:
    package = _package()
    if package == "tflite_runtime" and not np.__version__.startswith("1."):
        raise MamdeployError("tflite-runtime does not work with NumPy 2: run `pip install 'numpy<2'`")
    return _imported(f"{package}.interpreter")


def _imported(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise MamdeployError(f"{module} is installed, but does not load: {error}") from error


class Interpreter:
    def __init__(self, path: Path, name: str, threads: int = 1, reference: bool = False) -> None:
        module = runtime_module()
        kernels = module.OpResolverType.BUILTIN_REF if reference else module.OpResolverType.AUTO
        with tflite_errors(f"{runtime_name()} cannot load {name}"):
            self._native = module.Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)
            self._native.allocate_tensors()
            inputs, outputs = self._native.get_input_details(), self._native.get_output_details()
        self.inputs, self.outputs = _ports(inputs, "input"), _ports(outputs, "output")
        self._inputs, self._outputs = ([int(detail["index"]) for detail in details] for details in (inputs, outputs))
        self._shapes = [tuple(detail["shape"]) for detail in inputs]

    def run(self, arrays: Arrays) -> Arrays:
        """From the inputs in order to the outputs in order."""
        native, shapes = self._native, [array.shape for array in arrays]
        if shapes != self._shapes:
            # After a failure, the next call resizes again.
            self._shapes = []
            for index, shape in zip(self._inputs, shapes, strict=True):
                native.resize_tensor_input(index, shape, strict=True)
            native.allocate_tensors()
            self._shapes = shapes
        for index, array in zip(self._inputs, arrays, strict=True):
            native.set_tensor(index, array)
        native.invoke()
        return [native.get_tensor(index) for index in self._outputs]


def _ports(details: Sequence[Mapping[str, Any]], role: str) -> list[Port]:
    ports: dict[str, Port] = {}
    for detail in details:
        name = detail["name"] or role
        while name in ports:
            name += f"_{len(ports)}"
        dtype = "object" if detail["dtype"] == np.bytes_ else np.dtype(detail["dtype"]).name
        shape = [None if size < 0 else int(size) for size in detail["shape_signature"]]
        ports[name] = Port(name, dtype, shape, *detail["quantization"])
    return list(ports.values())
