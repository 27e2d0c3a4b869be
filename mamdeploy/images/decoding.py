"""Bytes to pixels with Pillow, and the checks that bytes must pass before a graph may decode them.

onnxruntime-extensions' `DecodeImage` ends the process on bytes that it cannot read, and never returns from a
truncated JPEG. It also ignores the EXIF orientation.
"""

from __future__ import annotations

import io
import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from mamdeploy.errors import DataError
from mamdeploy.extras import needs_extra

if TYPE_CHECKING:
    from PIL.Image import Image

DECODER_DOMAIN, DECODER = "com.microsoft.extensions", "DecodeImage"
GRAPH_FORMATS = ("JPEG", "PNG")
FORMATS = (*GRAPH_FORMATS, "BMP", "GIF", "PPM", "TIFF", "WEBP")

# Phones take up to 200 million.
MOST_PIXELS = 1 << 28
LONGEST_SIDE = 65_500
# Each scan of a progressive JPEG is a pass over the whole image. Encoders write about ten.
_MOST_SCANS = 100

JPEG_START, PNG_START = b"\xff\xd8", b"\x89PNG"
# Stuffed zeros, restarts and fill bytes are not markers of a segment.
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")
_SCAN, _END = 0xDA, 0xD9
# Baseline, extended and progressive frames; tables; the restart interval; scans; application data; comments.
_READABLE_MARKERS = {0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD, _SCAN, *range(0xE0, 0xF0), 0xFE}

_ORIENTATION = 0x0112
# By EXIF orientation, what turns the stored pixels upright.
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def decode(content: bytes, name: str, formats: Sequence[str] = FORMATS) -> Image:
    """The image as 8-bit RGB, upright. Transparency is not applied."""
    return _decode(content, name, formats)[0]


def for_graph(content: bytes, name: str) -> bytes:
    """Bytes that are safe to give to `DecodeImage`, and that it decodes upright."""
    image, is_turned = _decode(content, name, GRAPH_FORMATS)
    is_jpeg = content.startswith(JPEG_START)
    # The decoder fails on a PNG whose EXIF is damaged.
    if not is_turned and (is_jpeg or "exif" not in image.info):
        return content
    # A photo stays a JPEG, since a folder's files are all held at once.
    upright = io.BytesIO()
    image.info.clear()
    image.save(upright, "JPEG" if is_jpeg else "PNG", quality=100, subsampling=0)
    return upright.getvalue()


@contextmanager
def large_images() -> Iterator[None]:
    """Puts our limit in place of Pillow's, which is below a large photo."""
    from PIL import Image

    usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = usual


def _decode(content: bytes, name: str, formats: Sequence[str]) -> tuple[Image, bool]:
    """Also whether it had to be turned."""
    with needs_extra("images", "reading images"):
        from PIL import Image, UnidentifiedImageError

    def opened() -> Image.Image:
        return Image.open(io.BytesIO(content), formats=list(formats))

    too_large = f"it has over {MOST_PIXELS:,} pixels, or a side over {LONGEST_SIDE:,}; scale it down"
    try:
        # Pillow warns of damaged metadata, and of sizes that we refuse.
        with warnings.catch_warnings(), large_images():
            warnings.simplefilter("ignore")
            image = opened()
            if image.width * image.height > MOST_PIXELS or max(image.size) > LONGEST_SIDE:
                raise ValueError(too_large)
            if content.startswith(JPEG_START):
                _check_jpeg(content)
            image.verify()
            rgb, turn = _as_rgb(image := opened()), _turn(image)
            return (rgb.transpose(Image.Transpose[turn]), True) if turn else (rgb, False)
    except UnidentifiedImageError as error:
        raise DataError(f"cannot read {name}: it is not a {', '.join(formats[:-1])} or {formats[-1]} image") from error
    except Image.DecompressionBombError as error:
        raise DataError(f"cannot read {name}: {too_large}") from error
    except (OSError, ValueError, SyntaxError, EOFError, IndexError) as error:
        raise DataError(f"cannot read {name}: {error}") from error


def _turn(image: Image) -> str | None:
    """Pillow turns a TIFF itself. Damaged EXIF says nothing, as in a viewer."""
    with suppress(SyntaxError, ValueError, struct.error):
        return None if image.format == "TIFF" else _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    return None


def _as_rgb(image: Image) -> Image:
    from PIL.Image import fromarray

    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        # Pillow would clip these to 255.
        image = fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its pixels have 32 bits, and so no known range; save it with 8 or 16")
    return image.convert("RGB")


def _check_jpeg(content: bytes) -> None:
    """Walk the segments up to the end marker, since Pillow stops reading once it has every row."""
    position, scans = len(JPEG_START), 0
    while match := _MARKER.search(content, position):
        marker = match[1][0]
        if marker == _END:
            return
        if marker not in _READABLE_MARKERS:
            raise ValueError(f"it is damaged, or is not a baseline or progressive JPEG (marker {marker:#x})")
        if (scans := scans + (marker == _SCAN)) > _MOST_SCANS:
            raise ValueError(f"it has over {_MOST_SCANS} scans")
        position = match.end() + int.from_bytes(content[match.end() : match.end() + 2], "big")
    raise ValueError("the JPEG is truncated")
