"""Optional dependencies, which are never installed on the fly."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from mamdeploy.errors import MissingExtraError

_PACKAGES = {"PIL": "Pillow", "serial": "pyserial"}


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around an import: says what to install if it is missing. Where they nest, the outermost `purpose` is named."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = str(error.name).partition(".")[0]
        remedy = f"run `pip install '.[{extra}]'` in mamdeploy's folder"
        raise MissingExtraError(f"{purpose} needs {_PACKAGES.get(module, module)}: {remedy}", name=module) from error
