"""Fashion-MNIST from Debian's package `dataset-fashion-mnist`, as a `--data` file.

python tools/fashion_mnist.py test 500 models/fashion-mnist-test.npz
"""

from __future__ import annotations

import gzip
from functools import cache
from pathlib import Path

import click
import numpy as np
import numpy.typing as npt

import mamdeploy

FOLDER = Path("/usr/share/datasets/fashion-mnist")
_PREFIXES = {"train": "train", "test": "t10k"}

Arrays = dict[str, npt.NDArray[np.generic]]


@cache
def load(split: str, count: int | None = None) -> Arrays:
    """The first `count` images of a split as `input` (pixel / 255, `[n, 1, 28, 28]`) and their `label`."""

    def read(name: str, header_bytes: int) -> npt.NDArray[np.uint8]:
        content = gzip.decompress((FOLDER / f"{_PREFIXES[split]}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28)[:count]
    return {"input": images / np.float32(255), "label": read("labels-idx1", 8)[:count].astype(np.int64)}


def accuracy(model: str | Path, arrays: Arrays | None = None) -> float:
    """In percent, by default on the test split."""
    arrays = arrays or load("test")
    (scores,) = mamdeploy.run(model, data=arrays).outputs.values()
    return 100 * float(np.mean(scores.argmax(axis=1) == arrays["label"]))


@click.command(help=__doc__)
@click.argument("split", type=click.Choice(list(_PREFIXES)))
@click.argument("count", type=click.IntRange(min=1))
@click.argument("output", type=click.Path(dir_okay=False))
def main(split: str, count: int, output: str) -> None:
    arrays = load(split, count)
    np.savez_compressed(output, input=arrays["input"], label=arrays["label"])


if __name__ == "__main__":
    main()
