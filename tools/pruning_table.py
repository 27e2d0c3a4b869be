"""The share of its hidden layers' weights that each MODEL must keep to stay within 3 points on Fashion-MNIST.

Pruning is one-shot and global, by magnitude, with no recovery. The share is where the curve of test accuracy
crosses that limit, found by bisection. Give the ordinary model first.
"""

from __future__ import annotations

import math
import tempfile
from pathlib import Path

import click
import fashion_mnist

import mamdeploy

_POINTS = 3
_LEAST_PERCENT = 0.1
_RESOLUTION = 1.02


def _accuracy(model: str, percent: float) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path, few = Path(folder, "pruned.onnx"), fashion_mnist.load("train", 10)
        mamdeploy.export(model, path, data=few, keep=f"{percent}%", score="magnitude", recover=False)
        return fashion_mnist.accuracy(path)


def _least_percent(model: str, limit: float) -> float:
    failing, passing = _LEAST_PERCENT, 100.0
    while passing / failing > _RESOLUTION:
        percent = math.sqrt(failing * passing)
        failing, passing = (failing, percent) if _accuracy(model, percent) >= limit else (percent, passing)
    return passing


@click.command(help=__doc__)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
def main(models: tuple[str, ...]) -> None:
    click.echo("| Model | Accuracy | Must keep | Fewer than the first |\n|---|---|---|---|")
    percents = []
    for model in models:
        whole = _accuracy(model, 100)
        percents.append(percent := _least_percent(model, whole - _POINTS))
        click.echo(f"| {model} | {whole:.2f}% | {percent:.2f}% | {percents[0] / percent:.1f}x |")


if __name__ == "__main__":
    main()
