"""ONNX files: our nodes with a function each, or, for `portable`, with those functions inlined."""

from __future__ import annotations

import hashlib
import os
import re
from importlib.metadata import version
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from mamdeploy import ops
from mamdeploy.graph import initializer_tensors, tidy

# Protobuf cannot hold 2 GiB; above this, weights go to a file beside the model.
MOST_EMBEDDED_BYTES = 1800 << 20


def write_onnx(model: ir.Model, path: Path, *, portable: bool = False) -> None:
    """Write `model`, which is left as it is. The same model gives the same bytes."""
    model = model.clone()
    ops.fuse_relus(model)
    ops.attach_bodies(model, portable=portable)
    if portable:
        passes.InlinePass()(model)
        model.functions.clear()
        model.opset_imports.pop(ops.DOMAIN, None)
    tidy(model)
    model.producer_name, model.producer_version = "mamdeploy", version("mamdeploy")
    save_onnx(model, path)


def save_onnx(model: ir.Model, path: Path) -> None:
    """Save `model` as it is, in one file if that can hold it."""
    tensors = initializer_tensors(model)
    if sum(tensor.nbytes for tensor in tensors) <= MOST_EMBEDDED_BYTES:
        ir.external_data.load_to_model(model)
        ir.save(model, path, format="protobuf")
        return
    # Named by content, so that it replaces neither a stranger's file nor the one an earlier export still needs.
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.name}{tensor.shape}".encode())
        digest.update(tensor.numpy().tobytes())
    ir.save(model, path, format="protobuf", external_data=f"{path.name}.{digest.hexdigest()[:16]}.data")


def weights_files(path: Path) -> set[Path]:
    """The weights files that `write_onnx` wrote for the model now at `path`, if there is one."""
    try:
        path = Path(os.path.realpath(path))
        ours = re.compile(rf"{re.escape(path.name)}\.[0-9a-f]{{16}}\.data")
        candidates = {file for file in path.parent.iterdir() if ours.fullmatch(file.name)}
        content = path.read_bytes() if candidates and path.is_file() else b""
    except OSError:
        return set()
    return {file for file in candidates if file.name.encode() in content}
