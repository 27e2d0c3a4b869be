"""Loads foreign graphs, and replaces what they spell out in standard ops with our nodes."""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy.errors import ModelError
from mamdeploy.recognize.binary import fuse_binary_layers
from mamdeploy.recognize.binary.checkpoints import Checkpoint, checkpoints
from mamdeploy.recognize.dynamic import note_dynamic_layers
from mamdeploy.recognize.loading import load_model
from mamdeploy.recognize.mam import fuse_mam_layers
from mamdeploy.recognize.quantized import fuse_quantized_layers
from mamdeploy.recognize.reading import external_files
from mamdeploy.recognize.skipped import Skipped

__all__ = ["Checkpoint", "Skipped", "checkpoints", "external_files", "load_model", "recognize"]

_FAMILIES = (fuse_quantized_layers, fuse_mam_layers, fuse_binary_layers, note_dynamic_layers)


def recognize(model: ir.Model) -> list[Skipped]:
    """Rewrite a model from `load_model` in place, and list what looked like a layer but was left alone.

    A family that changes the graph leaves it tidy and with its shapes, so one that finds nothing need not walk it.
    """
    try:
        return [entry for fuse in _FAMILIES for entry in fuse(model)]
    except RecursionError as error:
        raise ModelError("a quantised tensor goes through hundreds of moves in a row; merge those nodes") from error
