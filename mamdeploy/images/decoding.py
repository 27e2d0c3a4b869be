"""Bytes to pixels with Pillow, and the checks that bytes must pass before a graph may decode them.

onnxruntime-extensions' `DecodeImage` ends the process on bytes that it cannot read, and never returns from a
truncated JPEG.
"""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mamdeploy.errors import DataError
from mamdeploy.extras import needs_extra

if TYPE_CHECKING:
    from PIL.Image import Image

DECODER_DOMAIN, DECODER = "com.microsoft.extensions", "DecodeImage"
GRAPH_FORMATS = ("JPEG", "PNG")
FORMATS = (*GRAPH_FORMATS, "BMP", "GIF", "PPM", "TIFF", "WEBP")

MOST_PIXELS = 1 << 26
LONGEST_SIDE = 65_500
# Each scan of a progressive JPEG is a pass over the whole image. Encoders write about ten.
_MOST_SCANS = 100

_JPEG_START = b"\xff\xd8"
# Stuffed zeros, restarts and fill bytes are not markers of a segment.
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")
_SCAN, _END = 0xDA, 0xD9
# Baseline, extended and progressive frames; tables; the restart interval; scans; application data; comments.
_READABLE_MARKERS = {0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD, _SCAN, *range(0xE0, 0xF0), 0xFE}


def decode(content: bytes, name: str, formats: Sequence[str] = FORMATS) -> Image:
    """The image as 8-bit RGB, as it is stored: transparency and EXIF rotation are not applied."""
    with needs_extra("images", "reading images"):
        from PIL import Image, UnidentifiedImageError

    def opened() -> Image.Image:
        return Image.open(io.BytesIO(content), formats=list(formats))

    too_large = f"it has over {MOST_PIXELS:,} pixels, or a side over {LONGEST_SIDE:,}; scale it down"
    try:
        # Pillow warns of damaged metadata, which we do not read, and of sizes that we refuse.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = opened()
            if image.width * image.height > MOST_PIXELS or max(image.size) > LONGEST_SIDE:
                raise ValueError(too_large)
            if content.startswith(_JPEG_START):
                _check_jpeg(content)
            image.verify()
            return _as_rgb(opened())
    except UnidentifiedImageError as error:
        raise DataError(f"cannot read {name}: it is not a {', '.join(formats[:-1])} or {formats[-1]} image") from error
    except Image.DecompressionBombError as error:
        raise DataError(f"cannot read {name}: {too_large}") from error
    except (OSError, ValueError, SyntaxError, EOFError, IndexError) as error:
        raise DataError(f"cannot read {name}: {error}") from error


def check_for_graph(content: bytes, name: str) -> None:
    """Refuse what is not safe to give to `DecodeImage`."""
    decode(content, name, GRAPH_FORMATS)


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
    position, scans = len(_JPEG_START), 0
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
