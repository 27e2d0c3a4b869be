from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime as ort

from mamdeploy.api.catalogue import locate
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.runtime.library import open_session

if TYPE_CHECKING:
    import onnx


def session(model: str | os.PathLike[str] | onnx.ModelProto, threads: int = 1) -> ort.InferenceSession:
    """An onnxruntime session that runs the model's `ai.mamdeploy` nodes on our kernels.

    If the model decodes images, `run` checks their bytes first.
    """
    source: Path | onnx.ModelProto
    if isinstance(model, str | os.PathLike):
        name, source = str(model), locate(model)[0]
    elif hasattr(model, "graph") and hasattr(model, "SerializeToString"):
        name, source = "the model", model
    else:
        raise UsageError(f"a model is a path, a zoo name or an onnx.ModelProto, not {type(model).__name__}")
    try:
        content = source if isinstance(source, Path) else source.SerializeToString()
        return open_session(content, name, threads, guard=True)
    except ModelError as error:
        # Our loader is slow to import, but says better what is wrong with a file.
        from mamdeploy.recognize import load_model
        from mamdeploy.recognize.qonnx import was_lowered

        if was_lowered(load_model(source)):
            raise ModelError(
                f"{name} holds QONNX ops, which onnxruntime cannot run; `mamdeploy export` writes a file that it can"
            ) from error
        raise
