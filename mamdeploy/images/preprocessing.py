"""How an image becomes a model's input: crop, resize, choose channels, then look each 8-bit level up in a table.

`ImageInput.prepare` is the definition. Folders are read with it, and export checks the graph's version against it.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mamdeploy.errors import ModelError, UsageError
from mamdeploy.graph import Array, Dim, TensorSpec, format_shape
from mamdeploy.images.decoding import LONGEST_SIDE, MOST_PIXELS, large_images

if TYPE_CHECKING:
    from PIL.Image import Image

METADATA_KEY = "mamdeploy.images"
UNIT_SCALE = 1 / 255
LEVELS = 256


@dataclass(frozen=True)
class Preprocessing:
    """`(pixel · scale − mean) / std`, for pixels from 0 to 255. What is None is left to the model, or to a default."""

    scale: float | None = None
    # One number, or one for each of the model's channels in its own order.
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    # Keeps the aspect ratio: the sides of the central box, as a share of the largest that fits. None stretches.
    crop: float | None = None
    # Height and width, where the model's input does not fix them.
    size: Sequence[int] | None = None
    bgr: bool | None = None

    def __post_init__(self) -> None:
        for name in ("scale", "mean", "std", "crop", "size"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, _checked(name, given))

    def over(self, other: Preprocessing | None) -> Preprocessing:
        """`other`, with whatever this states in its place."""
        return replace(other or Preprocessing(), **self._stated())

    def metadata(self) -> dict[str, str]:
        return {METADATA_KEY: json.dumps(self._stated())}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Preprocessing | None:
        try:
            return cls(**json.loads(metadata[METADATA_KEY])) if METADATA_KEY in metadata else None
        except (ValueError, TypeError, UsageError) as error:
            raise ModelError(f"the model's metadata {METADATA_KEY!r} is invalid: {error}") from error

    def _stated(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


def _checked(name: str, given: Any) -> Any:
    """As plain numbers, so that equal settings compare equal and are stored alike."""
    counts, low, high, wanted = {
        "scale": ((1,), 0, 1e30, "a number above 0"),
        "mean": ((1, 3), -1e30, 1e30, "1 or 3 numbers"),
        "std": ((1, 3), 0, 1e30, "1 or 3 numbers above 0"),
        "crop": ((1,), 0, 1, "above 0 and at most 1"),
        "size": ((2,), 0, LONGEST_SIDE, f"a height and a width of up to {LONGEST_SIDE:,}"),
    }[name]
    numbers = np.ravel(np.asarray(given, object))
    kinds = int | np.integer if name == "size" else int | float | np.integer | np.floating
    if len(numbers) not in counts or not all(isinstance(x, kinds) and low < x <= high for x in numbers):
        raise UsageError(f"the images' {name} must be {wanted}, not {given!r}")
    return float(numbers[0]) if counts == (1,) else tuple(map(int if name == "size" else float, numbers))


@dataclass(frozen=True)
class ImageInput:
    """A model's input, and how an image is fitted to it."""

    spec: TensorSpec
    preprocessing: Preprocessing
    height: int
    width: int
    channels_last: bool
    # Of one sample, without the batch axis.
    shape: tuple[int, ...]
    # The input's value for each channel and level.
    table: Array

    @classmethod
    def of(cls, inputs: Sequence[TensorSpec], preprocessing: Preprocessing) -> ImageInput:
        if len(inputs) != 1:
            raise ModelError(f"images need a model with one input, and this one has {[x.name for x in inputs]}")
        (spec,) = inputs
        channels, height, width, channels_last = _layout(spec, preprocessing.size)
        shapes = {2: (height * width,), 3: (height, width), 4: (channels, height, width)}
        shape = (height, width, channels) if channels_last else shapes[len(spec.shape or ())]
        return cls(spec, preprocessing, height, width, channels_last, shape, _table(spec, preprocessing, channels))

    @property
    def channels(self) -> int:
        return len(self.table)

    def levels(self, image: Image) -> Array:
        """An RGB image as uint8 `[channels, height, width]`."""
        from PIL.Image import Resampling

        if crop := self.preprocessing.crop:
            zoom = min(image.height / self.height, image.width / self.width) * crop
            height, width = (max(1, round(side * zoom)) for side in (self.height, self.width))
            top, left = (image.height - height) // 2, (image.width - width) // 2
            with large_images():
                image = image.crop((left, top, left + width, top + height))
        image = image.resize((self.width, self.height), Resampling.BILINEAR)
        if self.channels == 1:
            return np.asarray(image.convert("L"))[None]
        return np.asarray(image).transpose(2, 0, 1)[:: -1 if self.preprocessing.bgr else 1]

    def values(self, levels: Array) -> Array:
        """One sample of the input."""
        planes = np.stack([row[plane] for row, plane in zip(self.table, levels, strict=True)])
        return (planes.transpose(1, 2, 0) if self.channels_last else planes).reshape(self.shape)

    def prepare(self, image: Image) -> Array:
        return self.values(self.levels(image))


def _layout(spec: TensorSpec, size: Sequence[int] | None) -> tuple[int, int, int, bool]:
    """Channels, height, width, and whether the channels come last."""
    described = f"input {spec.name!r} is {format_shape(spec.shape)}"
    sample = (spec.shape or ())[1:]
    sides: Sequence[Dim]
    if len(sample) == 3 and (sample[0] in (1, 3)) != (last := sample[2] in (1, 3)):
        channels, sides = (sample[2], sample[:2]) if last else (sample[0], sample[1:])
    elif len(sample) == 2 and spec.fixed_batch in (None, 1) and sample[1] not in (1, 3):
        channels, sides, last = 1, sample, False
    elif len(sample) == 1 and isinstance(sample[0], int):
        channels, sides, last = 1, size or [math.isqrt(sample[0])] * 2, False
        if np.prod(sides) != sample[0]:
            raise UsageError(f"{described}; --image-size must give a grey image of that many pixels, as HEIGHTxWIDTH")
    else:
        raise ModelError(f"{described}, which is not a batch of images with 1 or 3 channels, first or last")
    height, width = size or sides
    if not isinstance(height, int) or not isinstance(width, int):
        raise UsageError(f"{described}; give the images' size with --image-size HEIGHTxWIDTH")
    if any(isinstance(side, int) and side != given for side, given in zip(sides, (height, width), strict=True)):
        raise UsageError(f"{described}, which a size of {height}x{width} does not fit")
    if not 0 < height * width <= MOST_PIXELS:
        raise UsageError(f"an image must have between 1 and {MOST_PIXELS:,} pixels, not {height}x{width}")
    return 3 if channels == 3 else 1, height, width, last


def _table(spec: TensorSpec, preprocessing: Preprocessing, channels: int) -> Array:
    dtype, scale = np.dtype(spec.dtype), preprocessing.scale
    if dtype.kind not in "fiu":
        raise ModelError(f"input {spec.name!r} takes {dtype}, which cannot hold pixels")
    if scale is None and dtype != np.uint8:
        raise UsageError(
            f"input {spec.name!r} takes {dtype}, and the model does not say how its pixels are scaled; "
            "give --scale 1/255 or --scale 1, and --mean and --std if it was trained with them"
        )
    mean, std = np.reshape(preprocessing.mean or 0, (-1, 1)), np.reshape(preprocessing.std or 1, (-1, 1))
    if max(len(mean), len(std)) > channels:
        raise UsageError(f"input {spec.name!r} has one channel, so --mean and --std take one number each")
    if mean.max() > (LEVELS - 1) * (scale or 1):
        raise UsageError(f"a mean of {mean.max():g} is above every scaled pixel; for means of 0 to 255, give --scale 1")
    table = np.broadcast_to((np.arange(LEVELS) * (scale or 1) - mean) / std, (channels, LEVELS))
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    values = table if dtype.kind == "f" else np.rint(table)
    reach = f"input {spec.name!r} takes {dtype}, but these settings give {table.min():.4g} to {table.max():.4g}"
    if values.min() < float(limits.min) or values.max() > float(limits.max):
        raise UsageError(reach)
    if dtype.kind != "f" and np.ptp(table) < LEVELS / 16:
        raise UsageError(f"{reach}, so rounding would leave little of the image")
    return np.asarray(values, dtype, order="C")
