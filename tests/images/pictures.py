"""Images of every kind, and a model that shows what it was given."""

import io
import struct
import zlib

import numpy as np
import pytest
from support import parse

Image = pytest.importorskip("PIL.Image")

COLOUR = (200, 120, 40)
# 0.299 R + 0.587 G + 0.114 B
GREY = 135


def echo(shape, dtype="float", batch="batch"):
    return parse(f"echo ({dtype}[{batch},{shape}] x) => ({dtype}[{batch},{shape}] y) {{ y = Identity (x) }}")


def encoded(image, format="PNG", **options):
    content = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(content, format, **options)
    return content.getvalue()


def plain(colour=COLOUR, mode="RGB"):
    return Image.new(mode, (13, 9), colour)


def noise(rng, height, width):
    return rng.integers(0, 256, (height, width, 3), np.uint8)


def filled(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def kinds():
    """By file name: the bytes of an image of one colour, and that colour."""
    return {
        "rgb.png": (encoded(plain()), COLOUR),
        "rgb.jpg": (encoded(plain(), "JPEG", quality=100), COLOUR),
        "progressive.jpg": (encoded(plain(), "JPEG", quality=100, progressive=True), COLOUR),
        "with-a-tail.jpg": (encoded(plain(), "JPEG", quality=100) + b"\xff\xda video", COLOUR),
        "grey.png": (encoded(plain(90, "L")), (90,) * 3),
        "grey.jpg": (encoded(plain(90, "L"), "JPEG", quality=100), (90,) * 3),
        "alpha.png": (encoded(plain((*COLOUR, 7), "RGBA")), COLOUR),
        "grey-alpha.png": (encoded(plain((90, 7), "LA")), (90,) * 3),
        "palette.png": (encoded(plain().quantize(2), transparency=b"\x80"), COLOUR),
        "bits.png": (encoded(plain(1, "1")), (255,) * 3),
        "deep.png": (encoded(np.full((9, 13), 90 * 257, np.uint16)), (90,) * 3),
        "cmyk.jpg": (encoded(plain((0, 102, 204, 55), "CMYK"), "JPEG", quality=100), COLOUR),
    }


def _claiming_size(png, side):
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def bad_images():
    pixels = noise(np.random.default_rng(0), 40, 40)
    jpeg, png = encoded(pixels, "JPEG"), encoded(pixels)
    scans = encoded(pixels, "JPEG", progressive=True)
    return {
        "empty": (b"", "not a JPEG"),
        "text": (b"not an image", "not a JPEG"),
        "half a JPEG": (jpeg[: len(jpeg) // 2], "truncated"),
        "a JPEG without its end": (jpeg[:-2], "truncated"),
        "a marker after the last row": (jpeg[:-2] + b"\xff\xc7\x00\x02\xff\xd9", "damaged"),
        "endless scans": (scans[:-2] + scans[scans.rindex(b"\xff\xda") : -2] * 200 + scans[-2:], "scans"),
        "half a PNG": (png[: len(png) // 2], "[Tt]runcated"),
        "a flipped bit": (png[:99] + bytes([png[99] ^ 1]) + png[100:], "checksum"),
        "a bomb": (_claiming_size(png, 17000), "pixels"),
        "a larger bomb": (_claiming_size(png, 60000), "pixels"),
    }
