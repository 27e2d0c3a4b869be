"""A folder of images, flat or with a sub-folder for each class."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mamdeploy.errors import DataError
from mamdeploy.graph import Array
from mamdeploy.images.decoding import decode, for_graph
from mamdeploy.images.preprocessing import ImageInput, Preprocessing

MOST_FILE_BYTES = 1 << 29
# Refused, and not silently left out. Pillow would take a camera's raw file for a TIFF, and read its thumbnail.
_UNREADABLE = {
    *(".avif", ".heic", ".heics", ".heif", ".hif", ".j2k", ".jp2", ".jpf", ".jpx", ".jxl", ".jxr"),
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"),
    *(".dcm", ".dds", ".dib", ".exr", ".hdr", ".pam", ".pcx", ".pfm", ".psd", ".qoi", ".svg", ".tga"),
}
_SUFFIXES = {
    *(".jfi", ".jfif", ".jif", ".jpe", ".jpeg", ".jpg", ".mpo", ".pjp", ".pjpeg"),
    *(".apng", ".bmp", ".gif", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
    *_UNREADABLE,
}
# What archivers and file servers leave beside the user's folders.
_LITTER = ("__MACOSX", "@eaDir")
_MOST_CLASSES_NAMED = 100

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageFolder:
    """A folder, or one image file, to give as `data`, with how its images become the model's input."""

    path: str | os.PathLike[str]
    preprocessing: Preprocessing = field(default_factory=Preprocessing)

    @classmethod
    def of(cls, data: object) -> ImageFolder | None:
        if isinstance(data, ImageFolder):
            return data
        if not isinstance(data, str | os.PathLike):
            return None
        return cls(data) if os.path.isdir(data) or _has_image_suffix(Path(data)) else None  # noqa: PTH112

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def contents(self, outputs: int | None = None) -> tuple[list[Path], Array | None]:
        """The files in order, and their labels for a model with so many `outputs`. Logs each class's label."""
        files, counts = self._listing()
        if not counts:
            return files, None
        labels = _labels(list(counts), outputs)
        if labels is None:
            why = f"{len(counts):,} sub-folders cannot be matched to {outputs:,} classes; name them by class number"
            _log.info("No labels in %s: %s.", os.fspath(self), why)
            return files, None
        _log.info("Labels in %s: %s.", os.fspath(self), _legend(labels, list(counts)))
        return files, np.repeat(labels, list(counts.values()))

    def files(self) -> list[Path]:
        return self._listing()[0]

    def _listing(self) -> tuple[list[Path], dict[str, int]]:
        """The files in order, and how many each class has, if they are in classes."""
        try:
            entries = [Path(self)] if _is_image(Path(self)) else _entries(Path(self))
            loose = [entry for entry in entries if _is_image(entry)]
            classes = {entry.name: list(_images_under(entry)) for entry in entries if entry.is_dir()}
        except OSError as error:
            raise DataError(f"cannot read {error.filename}: {error.strerror}") from error
        files = [file for members in classes.values() for file in members]
        if loose and files:
            raise DataError(f"{loose[0]} is in no class's folder, though {files[0]} is; move one of them")
        if not loose and not files:
            raise DataError(f"{os.fspath(self)} holds no images")
        if unreadable := next((file for file in loose or files if file.suffix.lower() in _UNREADABLE), None):
            raise DataError(f"cannot read {unreadable}: its format is not supported; save it as JPEG or PNG")
        return (loose, {}) if loose else (files, {name: len(members) for name, members in classes.items()})


def read_file(file: Path) -> bytes:
    try:
        if not file.is_file() or file.stat().st_size > MOST_FILE_BYTES:
            raise DataError(f"cannot read {file}: it is not a file of up to {MOST_FILE_BYTES >> 20} MiB")
        return file.read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {file}: {error.strerror}") from error


def prepared(files: Sequence[Path], target: ImageInput) -> Array:
    """One sample a file. Only one image is held at its own size at a time."""
    samples = np.empty((len(files), *target.shape), target.table.dtype)
    for index, file in enumerate(files):
        samples[index] = target.prepare(decode(read_file(file), str(file)))
    return samples


def checked_bytes(files: Sequence[Path]) -> Iterator[bytes]:
    return (for_graph(read_file(file), str(file)) for file in files)


def _labels(names: Sequence[str], outputs: int | None) -> Sequence[int] | None:
    """With fewer folders than classes, only numbers can say which classes they are."""
    if outputs is None or len(names) >= outputs:
        return range(len(names))
    return [int(name) for name in names] if all(name.isdecimal() and int(name) < outputs for name in names) else None


def _legend(labels: Sequence[int], names: Sequence[str]) -> str:
    pairs = [f"{label} = {name}/" for label, name in zip(labels, names, strict=True)]
    if len(pairs) > _MOST_CLASSES_NAMED:
        pairs[_MOST_CLASSES_NAMED - 1 : -1] = ["..."]
    return ", ".join(pairs)


def _entries(folder: Path) -> list[Path]:
    entries = sorted(x for x in folder.iterdir() if not x.name.startswith(".") and x.name not in _LITTER)
    wanted = [entry for entry in entries if entry.is_dir() or _is_image(entry)]
    numbers = {entry: entry.name if entry.is_dir() else entry.stem for entry in wanted}
    if all(number.isdecimal() for number in numbers.values()):
        wanted.sort(key=lambda entry: int(numbers[entry]))
    return wanted


def _has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _is_image(path: Path) -> bool:
    return _has_image_suffix(path) and not path.is_dir()


def _images_under(folder: Path) -> Iterator[Path]:
    if folder.is_symlink() and any(folder.samefile(parent) for parent in folder.absolute().parents):
        raise DataError(f"{folder} links to a folder that holds it")
    for entry in _entries(folder):
        yield from _images_under(entry) if entry.is_dir() else [entry]
