"""Optional dependencies, which are never installed on the fly."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from mamdeploy.errors import MamdeployError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around an import: says what to install if it is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MamdeployError(
            f"{purpose} needs {str(error.name).partition('.')[0]}: run `pip install '.[{extra}]'` in mamdeploy's folder"
        ) from error
