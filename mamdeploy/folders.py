"""Writes an export into a folder without harming a file that no export wrote."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mamdeploy.errors import ModelError, OutputError
from mamdeploy.manifest import FILE_NAME, Manifest

# The names and hashes of the old files and the new, for as long as they move. It outlives a kill.
_JOURNAL = ".mamdeploy-moving.json"


@contextmanager
def staged_folder(target: Path, sources: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty folder, whose files move into `target` only if the block succeeds.

    The files of an earlier export go, unless they have been edited or are among `sources`. All others stay.
    """
    try:
        final = Path(os.path.realpath(target))
        if os.path.lexists(final) and not final.is_dir():
            raise OutputError(f"cannot write {target}: it is not a folder")
        if not final.parent.is_dir():
            raise OutputError(f"cannot write {target}: there is no folder {final.parent}")
        with tempfile.TemporaryDirectory(prefix=".mamdeploy-", dir=final if final.is_dir() else final.parent) as work:
            draft = Path(work, "draft")
            draft.mkdir()
            yield draft
            new = {path.relative_to(draft).as_posix(): _digest(path) for path in _flushed_files(draft)}
            if final.is_dir():
                _merge(draft, new, final, [source for source in sources if source.exists()])
            else:
                draft.rename(final)
    except OSError as error:
        raise OutputError(f"cannot write {target}: {error.strerror or error}") from error


def _merge(draft: Path, new: dict[str, str], final: Path, sources: Sequence[Path]) -> None:
    """All old files leave before a new one comes, so that a kill never leaves a new header beside old code."""
    old = {name: digest for name, digest in _our_files(final).items() if not any(map((final / name).samefile, sources))}
    arriving = [name for name in new if not _holds(final, name, new[name])]
    leaving = [name for name in old if old[name] != new.get(name)]
    for name in arriving:
        if name not in old and (obstacle := _obstacle(final, name)):
            raise OutputError(
                f"cannot write {final}: {obstacle} is in the way, and is not as an export left it; "
                "move it, or choose another folder"
            )
    journal = draft.with_name(_JOURNAL)
    journal.write_text(json.dumps([*old.items(), *new.items()]), encoding="ascii")
    _flush(journal)
    with ExitStack() as undo:
        if not (final / _JOURNAL).exists():
            undo.callback(_forget, final, old)
        journal.replace(final / _JOURNAL)
        for name in arriving:
            undo.callback(_remove_empty_parents, final, name)
            (final / name).parent.mkdir(parents=True, exist_ok=True)
        for index, name in enumerate(sorted(leaving, key=lambda name: name != FILE_NAME)):
            _move(final / name, draft.with_name(f"old{index}"), undo)
        for name in sorted(arriving, key=lambda name: name == FILE_NAME):
            _move(draft / name, final / name, undo)
        undo.pop_all()
    (final / _JOURNAL).unlink()
    for name in leaving:
        _remove_empty_parents(final, name)


def _our_files(folder: Path) -> dict[str, str]:
    """Those that are as an export left them, with their hashes."""
    claims: list[tuple[str, str]] = []
    for record in (FILE_NAME, _JOURNAL):
        if not os.path.lexists(path := folder / record):
            continue
        try:
            if not _is_plain(folder, record):
                raise ValueError("not a plain file")
            if record == FILE_NAME:
                claims += [(record, _digest(path)), *Manifest.read(folder).files.items()]
            else:
                claims += [(name, digest) for name, digest in json.loads(path.read_bytes())]
        except (ModelError, ValueError, TypeError, RecursionError) as error:
            raise OutputError(
                f"cannot write {folder}: its {record} is not one that this mamdeploy wrote; "
                "move it, or choose another folder"
            ) from error
    return {name: digest for name, digest in claims if _holds(folder, str(name), digest)}


def _holds(folder: Path, name: str, digest: str) -> bool:
    return _is_plain(folder, name) and _digest(folder / name) == digest


def _is_plain(folder: Path, name: str) -> bool:
    """Whether it is a regular file inside the folder, named in the one simple way and reached through no link."""
    path = f"{folder}{os.sep}{name.replace('/', os.sep)}"
    return os.path.isfile(path) and os.path.realpath(path) == path  # noqa: PTH113 (Path's raises on a long name)


def _obstacle(folder: Path, name: str) -> Path | None:
    for parent in reversed(Path(name).parents):
        if (folder / parent).is_symlink() or ((folder / parent).exists() and not (folder / parent).is_dir()):
            return parent
    return Path(name) if os.path.lexists(folder / name) else None


def _move(source: Path, destination: Path, undo: ExitStack) -> None:
    # Registered first, since Ctrl-C can come between any two statements.
    undo.callback(lambda: source.exists() or destination.replace(source))
    source.replace(destination)


def _forget(folder: Path, old: dict[str, str]) -> None:
    """Drops the journal once the old files are all back."""
    if all(_holds(folder, name, digest) for name, digest in old.items()):
        (folder / _JOURNAL).unlink(missing_ok=True)


def _remove_empty_parents(folder: Path, name: str) -> None:
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


def _flushed_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            _flush(path)
            yield path


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
