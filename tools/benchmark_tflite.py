"""Time the TFLite files that `mamdeploy.export` writes, in the installed runtime, beside the same models as ONNX."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import fashion_mnist
import numpy as np
import onnx
from side_by_side import (
    Contender,
    Floats,
    Rows,
    Section,
    batches_of,
    exported,
    gaussian,
    race,
    ratio,
    relu_inputs,
    run_sections,
    through_session,
)

import mamdeploy
from mamdeploy.runtime.tflite_interpreter import Interpreter, runtime_name


def through_tflite(source: onnx.ModelProto, x: Floats) -> tuple[Contender, str, str]:
    """The export for inputs shaped like `x`, with its size and its arena."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        facts = mamdeploy.export(source, path, shapes={"input": x.shape}).tflite
        assert facts is not None
        interpreter = Interpreter(path, "a benchmark model")
        return lambda x: interpreter.run([x])[0], f"{path.stat().st_size:,}", f"{facts.arena_bytes:,}"


def fashion(rng: np.random.Generator) -> Rows:
    test, pruning = fashion_mnist.load("test"), dict(keep="2%", data=fashion_mnist.load("train", 2000))
    images = test["input"].astype(np.float32)
    exports: dict[str, dict[str, Any]] = {"Lossless": {}, "2%": pruning, "2%, int8": {**pruning, "quantize": "int8"}}
    models = {name: exported("zoo:fashion-mam", **options) for name, options in exports.items()}
    for batch in (1, 64):
        files = {name: through_tflite(model, images[:batch]) for name, model in models.items()}
        batches = batches_of(images, batch)
        times = race({name: file[0] for name, file in files.items()}, batches[:256])
        for name, (call, size, arena) in files.items():
            # The last batch is filled up from the first images.
            filled = np.resize(images, (len(batches) + 1, *batches[0].shape))
            classes = np.concatenate([call(x) for x in filled]).argmax(axis=1)
            accuracy = np.mean(classes[: len(images)] == test["label"])
            yield name, batch, size, arena, f"{accuracy:.2%}", times[name], ratio(times["Lossless"], times[name])


def layers(rng: np.random.Generator) -> Rows:
    x = relu_inputs(rng, 1024)
    for kind in ("mam", "dense"):
        for kept in (1, 0.05, 0.01):
            weight = gaussian(rng, 1024, 1024) * (rng.random((1024, 1024)) < kept)
            model = getattr(mamdeploy.GraphBuilder(1024), kind)(weight).build()
            call, size, arena = through_tflite(model, x[:1])
            times = race({"tflite": call, "onnx": through_session(exported(model))}, batches_of(x, 1))
            yield "MAM" if kind == "mam" else "Gemm", f"{kept:.0%}", size, arena, *times.values()


SECTIONS = {
    "fashion": Section(
        f"zoo:fashion-mam in {runtime_name()}",
        ["Export", "Batch", "File", "Arena", "Accuracy", "Time", "Faster"],
        fashion,
    ),
    "layers": Section("One 1024×1024 layer, batch 1", ["Layer", "Kept", "File", "Arena", "TFLite", "ONNX"], layers),
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
