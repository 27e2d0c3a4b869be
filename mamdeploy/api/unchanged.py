"""A quantised source that has nothing to gain from our ops keeps its own nodes in an ONNX export.

onnxruntime has dense int8 kernels for more CPUs than we have, and fuses a source's nodes better than our ops' bodies.
"""

from __future__ import annotations

from pathlib import Path

from mamdeploy import ops
from mamdeploy.api import drafts
from mamdeploy.api.drafts import Footprint
from mamdeploy.api.onnx_export import Job, Written
from mamdeploy.api.verification import verify_copy
from mamdeploy.graph import initializer_tensors
from mamdeploy.recognize.quantized.ties import requantized
from mamdeploy.recognize.reading import read
from mamdeploy.writers import write_onnx

_DENSE_INT8 = {"Int8Gemm", ops.INT8_CONV.name, ops.INT8_ADD.name, ops.INT8_AVERAGE_POOL.name}
# Weights shrink further where the source quantises them from floats as it loads.
_SMALLER = 0.8
# About what our ops' functions add to a file.
_BODY_BYTES = 4096


def write_if_best_unchanged(job: Job, path: Path) -> Written | None:
    """None, with nothing written, if our ops make the model smaller or faster."""
    source = job.source
    is_dense = all(node.op_type in _DENSE_INT8 for node in ops.custom_nodes(source.model))
    if not (job.lossless and is_dense and source.is_onnx and requantized(source.model) is not None):
        return None
    original = read(source.file)
    ours, theirs = (sum(tensor.nbytes for tensor in initializer_tensors(model)) for model in (source.model, original))
    if ours + _BODY_BYTES < _SMALLER * theirs:
        return None
    original.metadata_props.update(source.model.metadata_props)
    write_onnx(original, path)
    verification, runner = verify_copy(source, path, job.samples)
    return Written(Footprint(drafts.written_bytes(path), drafts.latency(runner, job.samples)), verification, None)
