"""Small stand-ins for the files and variables that a page assumes its reader has."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
from docs.pages import ROOT
from dynamic_models import block, quantized_weights
from support import floats, parse

import mamdeploy


def _samples(count):
    with np.load(ROOT / "models/fashion-mnist-test.npz") as arrays:
        return {name: array[:count] for name, array in arrays.items()}


def _classifier(rng, channels=1):
    builder = mamdeploy.GraphBuilder(["batch", channels, 28, 28]).flatten()
    return builder.mam(floats(rng, 16, channels * 784)).relu().dense(floats(rng, 10, 16)).build()


def _nearest_mean(rng):
    """A classifier that is better than chance, as `--max-drop` needs."""
    samples = _samples(100)
    means = np.stack([samples["input"][samples["label"] == label].mean(axis=0).ravel() for label in range(10)])
    builder = mamdeploy.GraphBuilder(["batch", 1, 28, 28]).flatten()
    return builder.dense(means, -(means**2).sum(axis=1) / 2).relu().dense(np.eye(10)).build()


def _signs(rng, *shape):
    return np.sign(floats(rng, *shape))


def _embedder(rng):
    graph = """embedder (int64[batch, tokens] input_ids) => (float[batch, tokens, 8] y) {
        embedded = Gather (table, input_ids)
        y = MatMul (embedded, w)
    }"""
    return parse(graph, table=floats(rng, 100, 16), w=floats(rng, 16, 8))


def _quantized(rng):
    graph = """quantized (float[batch, 32] x) => (float[batch, 8] y) {
        x_codes = QuantizeLinear (x, step, zero)
        y_codes = QLinearMatMul (x_codes, step, zero, w, w_step, w_zero, step, zero)
        y = DequantizeLinear (y_codes, step, zero)
    }"""
    weights = dict(w=rng.integers(-127, 128, (32, 8), np.int8), w_step=np.float32(0.002), w_zero=np.int8(0))
    return parse(graph, step=np.float32(0.05), zero=np.uint8(128), **weights)


def _model(build):
    return lambda rng, path: onnx.save(build(rng), path)


def _table(header, rows):
    return lambda rng, path: np.savetxt(path, rows, "%g", ",", header=header, comments="")


def _photo(rng, path):
    pytest.importorskip("PIL.Image").fromarray(rng.integers(256, size=(40, 32, 3), dtype=np.uint8)).save(path)


def _photos(rng, path):
    path.mkdir()
    for index in range(4):
        _photo(rng, path / f"{index}.jpg")


def _labelled(rng, path):
    np.savez(path, **_samples(100))


def _tflite(rng, path):
    from tflite_building import int8_network  # Its import skips the test where LiteRT is missing.

    int8_network(rng, path)


# By the file's name, or by the page and the name where a page means something else by it.
_FILES = {
    "model.onnx": _model(_classifier),
    ("docs/images.md", "model.onnx"): _model(lambda rng: _classifier(rng, channels=3)),
    ("docs/pruning.md", "model.onnx"): _model(_nearest_mean),
    ("docs/transformers.md", "model.onnx"): _model(_embedder),
    "bnn.onnx": _model(lambda rng: mamdeploy.GraphBuilder(64).sign(zero=1).binary_dense(_signs(rng, 8, 64)).build()),
    "pruned.onnx": _model(lambda rng: mamdeploy.GraphBuilder(64).dense(np.eye(64)).build()),
    "model_quantized.onnx": _model(
        lambda rng: block("DynamicQuantizeMatMul", *(quantized_weights(rng, 32, 32, 1) for _ in range(3)))
    ),
    "int8.onnx": _model(_quantized),
    "portable.onnx": lambda rng, path: mamdeploy.export(_classifier(rng), path, format="portable"),
    "exported": lambda rng, path: mamdeploy.export("model.onnx", path, format="c"),
    "kws.tflite": _tflite,
    "anomaly.tflite": _tflite,
    "clips.npz": lambda rng, path: np.savez(path, x=rng.integers(-128, 128, (100, 24), np.int8)),
    "train.npz": _labelled,
    "test.npz": _labelled,
    "torque.csv": _table("speed,load,torque", [(a, b, a * b / 4) for a, b in itertools.product(range(5), repeat=2)]),
    "adder.csv": _table(
        "a,b,c,carry,sum", [(*row, *divmod(sum(row), 2)) for row in itertools.product((0, 1), repeat=3)]
    ),
    "shoe.jpg": _photo,
    "photos": _photos,
    "more-photos": _photos,
}


def provide_files(page, words, rng):
    """Writes, in the current folder, the stand-in for each of `words` that names one and is not there yet."""
    for path in map(Path, words):
        write = _FILES.get((page, str(path)), _FILES.get(str(path)))
        if write and not path.exists():
            write(rng, path)


def variables(page, rng):
    names = {"mamdeploy": mamdeploy, "np": np, "x": _samples(4)["input"]}
    if page == "docs/binary.md":
        names |= {"w1": _signs(rng, 4, 1, 3, 3), "w2": _signs(rng, 4, 4, 3, 3), "w3": _signs(rng, 10, 4 * 7 * 7)}
        names |= {name: floats(rng, 4) for name in ("b1", "s1", "b2", "s2")}
    if page == "docs/pytorch.md":
        torch = pytest.importorskip("torch")
        torch.manual_seed(0)
        names["loader"] = [(torch.randn(8, 784), torch.randint(10, (8,)))]
    return names
