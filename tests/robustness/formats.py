import importlib.util

import pytest
from mcu_support import missing_tool

HAS_TFLITE = any(map(importlib.util.find_spec, ("ai_edge_litert", "tflite_runtime")))
FORMATS = [
    "onnx",
    pytest.param("tflite", marks=pytest.mark.skipif(not HAS_TFLITE, reason="no TFLite runtime is installed")),
    pytest.param("c", marks=pytest.mark.skipif(bool(missing_tool("host")), reason="there is no C compiler")),
]
