"""Time pruned and int8 layers, as `mamdeploy.export` writes them, beside their alternatives.

Needs the `bench` extra. Set MAMDEPLOY_ISA to time another instruction set.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import onnx
from benchmark_commands import measure_command
from side_by_side import (
    Floats,
    Rows,
    Section,
    batches_of,
    exported,
    gaussian,
    matmul,
    peak_megabytes,
    race,
    ratio,
    relu_inputs,
    run_sections,
    through_session,
)

import mamdeploy
from mamdeploy import GraphBuilder

KINDS = ("MAM", "Gemm")
BATCHES = (1, 64)
HEADLINE = ((4096, 0.01), (1024, 0.05))


def pruned(rng: np.random.Generator, inputs: int, neurons: int, density: float, uneven: bool = False) -> Floats:
    share = density * rng.exponential(size=(neurons, 1)) if uneven else density
    return np.where(rng.random((neurons, inputs), np.float32) < share, gaussian(rng, neurons, inputs), np.float32(0))


def dense_source(kind: str, weight: Floats) -> onnx.ModelProto:
    builder = GraphBuilder(weight.shape[1])
    return (builder.mam if kind == "MAM" else builder.dense)(weight).build()


def headline(rng: np.random.Generator) -> Rows:
    from scipy.sparse import csr_array

    for size, density in HEADLINE:
        weight, x = pruned(rng, size, size, density), relu_inputs(rng, size)
        csr, kept = csr_array(weight), np.count_nonzero(weight)
        for kind in KINDS:
            source = dense_source(kind, weight)
            models = exported(source), exported(source, quantize="int8", data=x)
            sizes = " / ".join(f"{(model.ByteSize() - 12 * size) / kept:.2f}" for model in models)
            contenders = {
                "float": through_session(models[0]),
                "int8": through_session(models[1]),
                "matmul": matmul(weight),
                "scipy": lambda batch, csr=csr: csr @ batch.T,
            }
            for batch in BATCHES:
                ours, int8, *others = race(contenders, batches_of(x, batch)).values()
                against = (f"{other:,.0f} ({ratio(other, ours)})" for other in others)
                yield [f"{size}², {density:.0%}", kind, batch, ours, int8, *against, sizes]


def densities(rng: np.random.Generator) -> Rows:
    """Against the dense kernel, which is ours for MAM; signed inputs leave no zeros to skip."""
    for inputs, neurons in ((300, 200), (1024, 1024)):
        for kind in KINDS:
            for density in (0.002, 0.02, 0.05, 0.08, 0.11, 0.3):
                source = dense_source(kind, pruned(rng, inputs, neurons, density, uneven=True))
                model, signed = exported(source), gaussian(rng, 256, inputs)
                contenders = {"ours": through_session(model), "dense": through_session(source)}
                cases = ((np.maximum(signed, 0), 1), (signed, 1), (signed, 2), (signed, 4), (signed, 64))
                times = (race(contenders, batches_of(x, batch), 0.08) for x, batch in cases)
                speeds = (ratio(time["dense"], time["ours"]) for time in times)
                yield [
                    f"{inputs} → {neurons}",
                    kind,
                    f"{density:.1%}",
                    mamdeploy.inspect(model).layers[0].storage,
                    *speeds,
                ]


def dense_int8(rng: np.random.Generator) -> Rows:
    for size in (256, 1024):
        x = relu_inputs(rng, size)
        for kind in KINDS:
            source = dense_source(kind, gaussian(rng, size, size))
            contenders = {
                "int8": through_session(exported(source, quantize="int8", data=x)),
                "float": through_session(source),
            }
            times = (race(contenders, batches_of(x, batch), 0.15) for batch in BATCHES)
            yield [f"{size}²", kind, *(f"{time['int8']:,.0f} ({ratio(time['float'], time['int8'])})" for time in times)]


def without_library(rng: np.random.Generator) -> Rows:
    for size, density in ((4096, 0.01), (2048, 0.01), (1024, 0.01), (1024, 0.04), (1024, 0.1), (256, 0.02)):
        for kind in KINDS:
            source = dense_source(kind, pruned(rng, size, size, density, uneven=True))
            model, x = exported(source), relu_inputs(rng, size)
            contenders = {
                "ours": through_session(model, kernels=False),
                "dense": through_session(source, kernels=False),
            }
            times = (race(contenders, batches_of(x, batch), 0.1) for batch in (1, 16, 64))
            yield [
                f"{size}², {density:.0%}",
                kind,
                *(ratio(time["dense"], time["ours"]) for time in times),
                peak_megabytes(model)[1],
            ]


def vgg_head(rng: np.random.Generator) -> Rows:
    """The export runs as the command, so that its time and peak memory are its own."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "head.onnx"), Path(folder, "pruned.onnx")
        head = GraphBuilder(25088).dense(gaussian(rng, 4096, 25088)).relu().dense(gaussian(rng, 4096, 4096))
        onnx.save(head.build(), source)
        del head
        seconds, peak_bytes = measure_command(["export", source, "-o", output, "--keep", "0.1%", "--layers", "*"])
        peak = peak_bytes / source.stat().st_size
        contenders = {"ours": through_session(output), "dense": through_session(source)}
        ours, dense = race(contenders, batches_of(relu_inputs(rng, 25088, 32), 1)).values()
        yield [
            seconds,
            f"{peak:.1f}x",
            f"{output.stat().st_size / 1e3:,.0f} kB",
            ours,
            f"{dense:,.0f} ({ratio(dense, ours)})",
        ]


_BY_BATCH = [f"Batch {batch}" for batch in BATCHES]
SECTIONS = {
    "headline": Section(
        "Sparse layers, ReLU inputs",
        ["Shape, kept", "Layer", "Batch", "float32", "int8", "MatMul", "SciPy CSR", "Bytes a weight"],
        headline,
    ),
    "densities": Section(
        "The exported file's speed-up on the dense kernel, uneven rows",
        ["Shape", "Layer", "Kept", "Storage", "ReLU, batch 1", "Signed, 1", "2", "4", "64"],
        densities,
    ),
    "int8": Section("Dense int8 layers, against float32", ["Shape", "Layer", *_BY_BATCH], dense_int8),
    "stock": Section(
        "Without our library: speed-up on the dense source, uneven rows",
        ["Shape, kept", "Layer", "Batch 1", "Batch 16", "Batch 64", "Peak MB"],
        without_library,
    ),
    "vgg": Section(
        "VGG-16's head at 0.1% kept",
        ["Export, s", "Peak memory / source", "File", "Batch 1", "Dense MatMuls"],
        vgg_head,
    ),
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
