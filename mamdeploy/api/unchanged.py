"""A quantised source that has nothing to gain from our ops keeps its own nodes in an ONNX export.

onnxruntime has dense int8 kernels for more CPUs than we have, and fuses a source's nodes better than our ops' bodies.
"""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.api import drafts
from mamdeploy.api.drafts import Footprint
from mamdeploy.api.onnx_export import Job, Written
from mamdeploy.api.verification import verify_copy
from mamdeploy.compress.targets import find_prunable
from mamdeploy.graph import tidy
from mamdeploy.recognize.loading import drop_debris, inline_functions
from mamdeploy.recognize.quantized.ties import requantized
from mamdeploy.recognize.reading import read, stored_tensors
from mamdeploy.writers.onnx_file import save_onnx

_DENSE_INT8 = {"Int8Gemm", ops.INT8_CONV.name, ops.INT8_ADD.name, ops.INT8_AVERAGE_POOL.name}
# Weights shrink further where the source quantises them from floats as it loads.
_SMALLER = 0.8
# About what our ops' functions add to a file.
_BODY_BYTES = 4096


def write_if_best_unchanged(job: Job, path: Path) -> Written | None:
    """None, with nothing written, if our ops make the model smaller or faster."""
    source = job.source
    if not (job.lossless and source.is_onnx and _is_dense_int8(source.model)):
        return None
    original = read(source.file)
    inline_functions(original)
    drop_debris(original)
    tidy(original)
    ours, theirs = (sum(tensor.nbytes for tensor in stored_tensors(model)) for model in (source.model, original))
    if ops.custom_nodes(original) or ours + _BODY_BYTES < _SMALLER * theirs:
        return None
    original.metadata_props.update(source.model.metadata_props)
    # It keeps its producer too: `validate` holds a file of ours to our ops' rounding, which onnxruntime's fusions lack.
    save_onnx(original, path)
    verification, runner = verify_copy(source, path, job.samples)
    return Written(Footprint(drafts.written_bytes(path), drafts.latency(runner, job.samples)), verification, None)


def _is_dense_int8(model: ir.Model) -> bool:
    return (
        requantized(model) is not None
        and all(node.op_type in _DENSE_INT8 for node in ops.custom_nodes(model))
        and all(layer.storage == "dense" for layer in find_prunable(model))
    )
