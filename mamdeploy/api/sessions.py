from __future__ import annotations

import os
from typing import TYPE_CHECKING

import onnxruntime as ort

from mamdeploy.api.catalogue import locate
from mamdeploy.errors import ModelError
from mamdeploy.runtime.library import open_session

if TYPE_CHECKING:
    import onnx


def session(model: str | os.PathLike[str] | onnx.ModelProto, threads: int = 1) -> ort.InferenceSession:
    """An onnxruntime session that runs the model's `ai.mamdeploy` nodes on our kernels."""
    if not isinstance(model, str | os.PathLike):
        return open_session(model.SerializeToString(), "the model", threads)
    path, _ = locate(model)
    if not path.is_file():
        raise ModelError(f"cannot read {path}: there is no such file")
    return open_session(path, str(model), threads)
