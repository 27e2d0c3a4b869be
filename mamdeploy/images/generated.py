"""Seeded images for a model that takes JPEG or PNG bytes and comes without data."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator

import numpy as np

from mamdeploy.extras import needs_extra

# Between them, every number of channels that the decoder gives.
KINDS = (("JPEG", "RGB"), ("PNG", "RGB"), ("JPEG", "L"), ("PNG", "RGBA"), ("JPEG", "CMYK"), ("PNG", "L"))


def generate_images(count: int) -> Iterator[bytes]:
    """Blurs of colour, of 16 to 320 pixels a side."""
    with needs_extra("images", "generating images"):
        from PIL import Image

    rng = np.random.default_rng(0)
    for format, mode in itertools.islice(itertools.cycle(KINDS), count):
        coarse = Image.frombytes(mode, (7, 7), rng.bytes(7 * 7 * len(mode)))
        width, height = rng.integers(16, 321, 2).tolist()
        content = io.BytesIO()
        coarse.resize((width, height), Image.Resampling.BICUBIC).save(content, format, subsampling=0)
        yield content.getvalue()
