"""Optional dependencies, which are never installed on the fly."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from mamdeploy.errors import MamdeployError

_PACKAGES = {"PIL": "Pillow", "serial": "pyserial"}


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around an import: says what to install if it is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = str(error.name).partition(".")[0]
        raise MamdeployError(
            f"{purpose} needs {_PACKAGES.get(module, module)}: run `pip install '.[{extra}]'` in mamdeploy's folder"
        ) from error
