"""Train the zoo's models, or those named, into FOLDER. Needs the `torch` extra and Debian's `dataset-fashion-mnist`.

Copy a file into models/ to ship it, and refresh its card with `tools/convert_zoo.py --cards`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import click
import fashion_mnist
import onnx
import torch
import zoo_networks
from torch import nn

import mamdeploy
from mamdeploy.torch.exporting import to_onnx

Network = Callable[[], nn.Module]
Recipe = Callable[[Path], object]


@cache
def _trained(network: Network) -> onnx.ModelProto:
    return to_onnx(network(), torch.from_numpy(fashion_mnist.load("train", 8)["input"]))


def _as_trained(network: Network) -> Recipe:
    return lambda path: mamdeploy.export(_trained(network), path, data=fashion_mnist.load("train", 500))


def _as_mam(network: Network, **options: Any) -> Recipe:
    return lambda path: mamdeploy.convert(_trained(network), fashion_mnist.load("train"), path, **options)


RECIPES = {
    "fashion-mam": _as_mam(zoo_networks.mlp),
    "fashion-mlp": _as_trained(zoo_networks.mlp),
    "fashion-mam-pruned": _as_mam(zoo_networks.mlp, keep="2%"),
    # With the output layer, which stays whole, that is under 1% of the head.
    "fashion-cnn-mam": _as_mam(zoo_networks.cnn, keep="0.4%", epochs=20),
    "fashion-binary-mlp": _as_trained(zoo_networks.binary_mlp),
    "fashion-binary-cnn": _as_trained(zoo_networks.binary_cnn),
}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(RECIPES)))
def main(folder: Path, names: tuple[str, ...]) -> None:
    # The number of threads changes how sums round.
    torch.set_num_threads(1)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or RECIPES:
        RECIPES[name](path := folder / f"{name}.onnx")
        click.echo(f"{path}: {fashion_mnist.accuracy(path):.2f}% on the test set")


if __name__ == "__main__":
    main()
