"""A session for a file that decodes images, which lets no bytes through that could hang or end the process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime as ort

from mamdeploy.errors import DataError
from mamdeploy.images.decoding import for_graph


class ImageSession(ort.InferenceSession):  # type: ignore[misc]
    def run(self, output_names: Any, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        """As onnxruntime's, but an image may also be `bytes`, it is turned upright, and a bad one raises DataError."""
        feeds = dict(input_feed)
        for port in self.get_inputs():
            if port.type == "tensor(uint8)" and len(port.shape) == 1 and port.name in feeds:
                given = feeds[port.name]
                array = np.frombuffer(given, np.uint8) if isinstance(given, bytes | bytearray) else np.asarray(given)
                if array.dtype != np.uint8 or array.ndim != 1:
                    raise DataError(f"input {port.name!r} takes the bytes of one JPEG or PNG file, not pixels")
                feeds[port.name] = np.frombuffer(for_graph(array.tobytes(), f"input {port.name!r}"), np.uint8)
        return super().run(output_names, feeds, run_options)
