"""Samples for a model: read from a file or from arrays, and fitted to the model's inputs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from mamdeploy.errors import DataError
from mamdeploy.graph import Array, TensorSpec, first_axis_recurs, format_shape
from mamdeploy.images.decoding import for_graph
from mamdeploy.images.folder import ImageFolder, checked_bytes, prepared
from mamdeploy.images.preprocessing import ImageInput

DataSource: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, Array]

INPUT_NAMES = ("input", "x", "X")
LABEL_NAMES = ("label", "labels", "y", "Y")
_SAVING = "save it with np.savez(path, x=samples, y=labels)"
_PASSING = "give an array, or a dict such as {'x': samples, 'y': labels}"


@dataclass(frozen=True)
class Samples:
    """Arrays by input name. Axis 0 of each is the sample."""

    arrays: Mapping[str, Array]
    labels: Array | None = None
    # Whether the model has a sample axis. If not, each sample is the whole input of one run.
    batched: bool = True
    generated: bool = False
    # The most samples that a call may get, where the user's shapes say so.
    most_at_once: int | None = None
    # Whether each sample is the `bytes` of an image file.
    encoded: bool = False

    @classmethod
    def of_images(cls, name: str, files: Iterable[bytes], labels: Array | None = None) -> Samples:
        return cls({name: np.fromiter(files, object)}, labels, most_at_once=1, encoded=True)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values()))) if self.arrays else 1

    @property
    def elements(self) -> int:
        """Of one sample, over all inputs."""
        return sum(array[:1].size for array in self.arrays.values())

    def take(self, index: slice | Array) -> Samples:
        arrays = {name: array[index] for name, array in self.arrays.items()}
        labels = None if self.labels is None else self.labels[index]
        return replace(self, arrays=arrays, labels=labels)

    def spread(self, most: int) -> Samples:
        """At most `most` samples, evenly spaced, since files are often sorted by class."""
        return self if len(self) <= most else self.take(np.arange(most) * len(self) // most)

    def batches(self, size: int) -> Iterator[Samples]:
        for first in range(0, len(self), size):
            yield self.take(slice(first, first + size))


def load_samples(source: DataSource, inputs: Sequence[TensorSpec], *, finite: bool = True) -> Samples:
    """Read `source` and give each input its type and shape. Values are never rescaled."""
    stored = read_arrays(source, {spec.name for spec in inputs} | {*INPUT_NAMES, *LABEL_NAMES})
    keys = {spec.name: _key_for(spec, stored, alone=len(inputs) == 1) for spec in inputs}
    arrays = {spec.name: _with_type(_array(stored, keys[spec.name]), spec, finite) for spec in inputs}

    fitted = {spec.name: _as_batch(arrays[spec.name], spec) for spec in inputs}
    counts = {None if array is None else len(array) for array in fitted.values()}
    if None not in counts and len(counts) == 1 and not first_axis_recurs(inputs):
        samples = {name: array for name, array in fitted.items() if array is not None}
        batched = True
    else:
        samples, batched = _as_whole_runs(arrays, inputs), False
    result = Samples(samples, None, batched)
    # One input may be empty, as a decoder's cache is at first.
    if inputs and result.elements == 0:
        raise DataError("the data holds no samples")

    label_key = next((key for key in LABEL_NAMES if key in stored and key not in keys.values()), None)
    if label_key is None:
        return result
    labels = _array(stored, label_key)
    # A single sample's one-hot row or targets may lack the sample axis, as the sample may.
    if batched and len(result) == 1 and labels.ndim and len(labels) > 1:
        labels = labels[None]
    return replace(result, labels=_checked_labels(labels, label_key, len(result)))


def load_images(folder: ImageFolder, inputs: Sequence[TensorSpec], outputs: int | None) -> Samples:
    """A folder's images, decoded for a model that takes pixels and gives so many `outputs`."""
    files, labels = folder.contents(outputs)
    target = ImageInput.of(inputs, folder.preprocessing)
    return Samples({target.spec.name: prepared(files, target)}, labels)


def load_encoded(source: DataSource, spec: TensorSpec, outputs: int | None) -> Samples:
    """Checked images for a model that decodes them: a folder's files, or an array of one file's bytes."""
    if folder := ImageFolder.of(source):
        files, labels = folder.contents(outputs)
        return Samples.of_images(spec.name, checked_bytes(files), labels)
    stored = read_arrays(source, {spec.name, *INPUT_NAMES})
    array = _array(stored, _key_for(spec, stored, alone=True))
    if array.dtype != np.uint8 or array.ndim != 1:
        raise DataError(f"input {spec.name!r} takes the bytes of a JPEG or PNG file; give a folder of images as data")
    return Samples.of_images(spec.name, [for_graph(array.tobytes(), f"the data for input {spec.name!r}")])


def read_arrays(source: DataSource, wanted: set[str] | None = None) -> Mapping[str, Array | None]:
    """Arrays by name; given `wanted`, the others are listed but not read."""
    if isinstance(source, Mapping):
        return source
    if not isinstance(source, str | os.PathLike):
        return {INPUT_NAMES[0]: source}
    path = Path(source)
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {INPUT_NAMES[0]: loaded}
        with loaded:
            # NumPy opens any zip archive, such as a PyTorch or an Excel file.
            if not any(name.endswith(".npy") for name in loaded.zip.namelist()):
                raise ValueError("it holds no array")
            return {key: loaded[key] if wanted is None or key in wanted or len(loaded) == 1 else None for key in loaded}
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from error
    except MemoryError as error:
        raise DataError(f"cannot read {path}: {error}") from error
    # NumPy passes on whatever the parsers of the archive and of the header raise.
    except Exception as error:
        reason = "it is not a whole .npz or .npy file of numeric arrays"
        raise DataError(f"cannot read {path}: {reason}; {_SAVING}") from error


def _array(stored: Mapping[str, Array | None], key: str) -> Array:
    try:
        array = np.asarray(stored[key])
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f"the data for {key!r} is not an array; {_PASSING} ({error})") from error
    if array.dtype == object and not array.ndim and not isinstance(array.item(), str | bytes):
        raise DataError(f"the data for {key!r} is a {type(array.item()).__name__}, not an array; {_PASSING}")
    return array


def _key_for(spec: TensorSpec, stored: Mapping[str, object], alone: bool) -> str:
    only = [key for key in stored if len(stored) == 1 and key not in LABEL_NAMES]
    names = [spec.name, *INPUT_NAMES] if alone else [spec.name]
    for key in [*names, *only] if alone else names:
        if key in stored:
            return key
    remedy = _SAVING if alone else "name each array after its input"
    raise DataError(f"the data has no array named {spec.name!r}, only {list(stored)}; {remedy}")


def _with_type(array: Array, spec: TensorSpec, finite: bool) -> Array:
    dtype = np.dtype(spec.dtype)
    if dtype.kind == "O" and array.dtype.kind in "OSU":
        return (np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array).astype(object)
    if array.dtype.kind not in {"f": "biuf", "O": ""}.get(dtype.kind, "biu"):
        wanted = "strings" if dtype.kind == "O" else dtype
        raise DataError(f"input {spec.name!r} takes {wanted}, but the data is {array.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype, copy=False)
    if dtype.kind != "f":
        if converted is not array and not np.array_equal(converted, array):
            raise DataError(f"input {spec.name!r} takes {dtype}, but the data has values outside its range")
    elif finite and converted.size and not np.isfinite([converted.min(), converted.max()]).all():
        position = np.unravel_index(np.argmin(np.isfinite(converted)), converted.shape)
        raise DataError(f"the data for input {spec.name!r} is not finite at index {list(map(int, position))}")
    return converted


def _fit(array: Array, sample: Sequence[int | str | None]) -> Array | None:
    """`array` as `[n, *sample]`, adding or dropping only axes of size 1 and the axis of a single sample."""

    def fits(shape: Sequence[int], expected: Sequence[int | str | None]) -> bool:
        pairs = zip(shape, expected, strict=False)
        return len(shape) == len(expected) and all(a == b for a, b in pairs if isinstance(b, int))

    if array.ndim and fits(array.shape[1:], sample):
        return array
    if fits(array.shape, sample):
        return array[None]
    sizes = [size for size in sample if isinstance(size, int)]
    if len(sizes) == len(sample) and all(sizes):
        for shape in (array.shape[1:], array.shape):
            if [size for size in shape if size != 1] == [size for size in sizes if size != 1]:
                return array.reshape(-1, *sizes)
    return None


def _as_batch(array: Array, spec: TensorSpec) -> Array | None:
    if spec.shape is None:
        return array if array.ndim else None
    return _fit(array, spec.shape[1:]) if spec.has_sample_axis else None


def _as_whole_runs(arrays: Mapping[str, Array], inputs: Sequence[TensorSpec]) -> dict[str, Array]:
    runs = {}
    for spec in inputs:
        array = arrays[spec.name]
        fitted = array[None] if spec.shape is None else _fit(array, spec.shape)
        if fitted is None:
            raise DataError(
                f"input {spec.name!r} takes shape {format_shape(spec.shape)}, "
                f"but the data has shape {format_shape(array.shape)}"
            )
        runs[spec.name] = fitted
    sizes: dict[str, int] = {}
    consistent = len({len(array) for array in runs.values()}) <= 1
    for spec in inputs:
        for dim, size in zip(spec.shape or (), runs[spec.name].shape[1:], strict=False):
            consistent &= not isinstance(dim, str) or sizes.setdefault(dim, size) == size
    if not consistent:
        shapes = ", ".join(f"{name!r} is {format_shape(array.shape)}" for name, array in arrays.items())
        raise DataError(f"the inputs hold different numbers of samples: {shapes}")
    return runs


def _checked_labels(labels: Array, key: str, count: int) -> Array:
    if labels.dtype.kind not in "biuf":
        raise DataError(f"{key!r} must hold numbers, not {labels.dtype}; number the classes from 0, or leave it out")
    labels = np.atleast_1d(labels)
    if len(labels) != count:
        raise DataError(f"the data has {count} samples, but {key!r} has {len(labels)}")
    if not np.isfinite(labels).all():
        raise DataError(f"{key!r} holds NaN or infinity")
    return labels
