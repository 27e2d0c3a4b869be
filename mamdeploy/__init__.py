"""Export MAM, binary and pruned networks to small, fast, verified ONNX, TFLite and C."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mamdeploy.api.benchmarking import benchmark
    from mamdeploy.api.building import build_boolean, build_function
    from mamdeploy.api.catalogue import zoo
    from mamdeploy.api.converting import convert
    from mamdeploy.api.exporting import export
    from mamdeploy.api.inspection import inspect
    from mamdeploy.api.running import run
    from mamdeploy.api.sessions import session
    from mamdeploy.api.sweeping import sweep
    from mamdeploy.api.validation import validate
    from mamdeploy.builders import GraphBuilder, approximate, bump
    from mamdeploy.errors import MamdeployError
    from mamdeploy.images.folder import ImageFolder
    from mamdeploy.images.preprocessing import Preprocessing
    from mamdeploy.runtime.library import library_path

__all__ = [
    "GraphBuilder",
    "ImageFolder",
    "MamdeployError",
    "Preprocessing",
    "approximate",
    "benchmark",
    "build_boolean",
    "build_function",
    "bump",
    "convert",
    "export",
    "inspect",
    "library_path",
    "run",
    "session",
    "sweep",
    "validate",
    "zoo",
]

# Imported on first use: onnx alone takes longer to import than `--help` may take.
_MODULES = {
    "GraphBuilder": "builders",
    "ImageFolder": "images.folder",
    "MamdeployError": "errors",
    "Preprocessing": "images.preprocessing",
    "approximate": "builders",
    "benchmark": "api.benchmarking",
    "build_boolean": "api.building",
    "build_function": "api.building",
    "bump": "builders",
    "convert": "api.converting",
    "export": "api.exporting",
    "inspect": "api.inspection",
    "library_path": "runtime.library",
    "run": "api.running",
    "session": "api.sessions",
    "sweep": "api.sweeping",
    "validate": "api.validation",
    "zoo": "api.catalogue",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
