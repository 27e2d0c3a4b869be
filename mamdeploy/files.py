"""Files that ship with the package, and atomic writing of the user's."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mamdeploy.errors import MamdeployError, OutputError


def packaged(relative: str) -> Path:
    """A file that the build installs. An editable install keeps those apart from the sources."""
    for folder in sys.modules["mamdeploy"].__path__:
        if (path := Path(folder, relative)).exists():
            return path
    raise MamdeployError(f"this copy of mamdeploy has no {relative}; install it with `pip install .`")


@contextmanager
def temporary_writes() -> Iterator[None]:
    """Blames the temporary folder, and not the user's output, for a write that fails."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write a temporary file: {error.strerror or error}; TMPDIR sets where") from error


@contextmanager
def temporary_path() -> Iterator[Path]:
    """Where to write a model, alone in a folder."""
    with temporary_writes(), tempfile.TemporaryDirectory(prefix="mamdeploy-") as folder:
        yield Path(folder, "model.onnx")


def check_parent(target: Path) -> None:
    with _blaming(target):
        if not (parent := _real(target).parent).is_dir():
            raise OutputError(f"cannot write {target}: there is no folder {parent}")


def check_writable(target: Path, sources: Iterable[Path] = ()) -> None:
    """Raises unless a file may be put at `target`. `sources` are files that must not be overwritten."""
    check_parent(target)
    with _blaming(target):
        if not (final := _real(target)).exists():
            return
        if not final.is_file():
            raise OutputError(f"cannot write {target}: it is {'a folder' if final.is_dir() else 'not a file'}")
        if any(source.exists() and final.samefile(source) for source in sources):
            raise OutputError(f"cannot write {target}: it is an input of this command")
        if not os.access(final, os.W_OK):
            raise OutputError(f"cannot write {target}: it is read-only")


@contextmanager
def staged(target: Path, sources: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a path to write in place of `target`, which is replaced only if the block succeeds.

    Files written beside the yielded path move too, and first, so that `target` never refers to a missing one.
    """
    check_writable(target, sources)
    with _blaming(target):
        final = _real(target)
        with tempfile.TemporaryDirectory(prefix=".mamdeploy-", dir=final.parent) as folder:
            draft = Path(folder, final.name)
            yield draft
            for file in sorted(Path(folder).iterdir(), key=lambda file: file == draft):
                _replace(file, final.parent / file.name)


@contextmanager
def _blaming(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {target}: {error.strerror or error}") from error


def _real(path: Path) -> Path:
    """Before Python 3.13, `Path.resolve` raises a RuntimeError on a loop of links."""
    return Path(os.path.realpath(path))


def _replace(draft: Path, final: Path) -> None:
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    if final.exists():
        draft.chmod(final.stat().st_mode)
    draft.replace(final)
