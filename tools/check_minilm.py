"""Check the speed of a pruned transformer: all-MiniLM-L6-v2, float32 and int8, with 10% of its MatMul weights kept.

Nothing is retrained, so this says nothing of accuracy. It needs `pip install huggingface_hub`, and downloads 113 MB.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from side_by_side import Contender, Rows, Section, race, ratio, run_sections

import mamdeploy
from mamdeploy.runtime.library import open_session

MODEL = "Xenova/all-MiniLM-L6-v2"
FILES = {"float32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
KEPT = 0.1
TOKENS = 128
VOCABULARY = 30522


def pruned(file: str, per_layer: bool) -> onnx.ModelProto:
    """By magnitude, and without mamdeploy: the file keeps its dense products. Its int8 weights are symmetric."""
    model = onnx.load(hf_hub_download(MODEL, file))
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    products = (node for node in model.graph.node if node.op_type in ("MatMul", "MatMulInteger"))
    weights = {name: numpy_helper.to_array(tensors[name]) for node in products if (name := node.input[1]) in tensors}
    magnitudes = {}
    for name, weight in weights.items():
        scale = numpy_helper.to_array(tensors[name.replace("quantized", "scale")]) if weight.dtype == np.int8 else 1
        magnitudes[name] = np.abs(weight.astype(np.float32) * scale)
    overall = np.quantile(np.concatenate([each.ravel() for each in magnitudes.values()]), 1 - KEPT)
    for name, magnitude in magnitudes.items():
        kept = magnitude > (np.quantile(magnitude, 1 - KEPT) if per_layer else overall)
        tensors[name].CopyFrom(numpy_helper.from_array(weights[name] * kept, name))
    return model


def encoder(path: Path, kernels: bool) -> Contender:
    session = open_session(path, path.name, kernels=kernels)
    fixed = {"attention_mask": np.ones((1, TOKENS), np.int64), "token_type_ids": np.zeros((1, TOKENS), np.int64)}
    return lambda tokens: session.run(None, {"input_ids": tokens, **fixed})[0]


def rows(rng: np.random.Generator, kind: str) -> Rows:
    texts = list(rng.integers(VOCABULARY, size=(4, 1, TOKENS)))
    for per_layer in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder, "pruned.onnx"), Path(folder, "exported.onnx")
            onnx.save(pruned(FILES[kind], per_layer), source)
            # It raises unless the export equals the pruned model.
            report = mamdeploy.export(source, output, shapes={"input_ids": (1, TOKENS)})
            contenders = {"source": encoder(source, False), "ours": encoder(output, True)}
            times = race(contenders | {"stock": encoder(output, False)}, texts, seconds=1)
        yield (
            "each layer" if per_layer else "all layers",
            f"{sum(layer.storage == 'sparse' for layer in report.layers)} of {len(report.layers)}",
            f"{report.before.bytes / 1e6:.1f} to {report.after.bytes / 1e6:.1f}",
            f"{report.verification.relative_error:.1e}",
            *times.values(),
            ratio(times["source"], times["ours"]),
        )


HEADERS = ("10% of", "Sparse", "MB", "Relative error", "Pruned source", "Export", "Export, stock", "Speed-up")
SECTIONS = {
    "float32": Section(f"{MODEL}, float32, {TOKENS} tokens", HEADERS, lambda rng: rows(rng, "float32")),
    "int8": Section(f"{MODEL}, int8, {TOKENS} tokens", HEADERS, lambda rng: rows(rng, "int8")),
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
