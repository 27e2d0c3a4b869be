"""Export every zoo model to every format, and print the table of sizes and Cortex-M4 costs.

Needs the `tflite` and `mcu` extras, and Debian's `dataset-fashion-mnist` for the accuracies.
"""

from __future__ import annotations

import json
import re
import tempfile
from pathlib import Path

import click
import fashion_mnist

import mamdeploy
from mamdeploy.api.benchmarking import TargetResult
from mamdeploy.cli.text import size

_MODELS = Path(__file__).parent.parent / "models"
_SUFFIXES = {"onnx": ".onnx", "portable": ".portable.onnx", "tflite": ".tflite", "c": ""}
_HEADERS = ["Model", "Accuracy", "ONNX", "Portable", "TFLite", "M4 instructions", "M4 flash", "M4 RAM"]


def _row(name: str, card: dict[str, object], folder: Path) -> list[str]:
    """Also puts the figures on `card`."""
    paths = {format: folder / f"{name}{suffix}" for format, suffix in _SUFFIXES.items()}
    for format, path in paths.items():
        mamdeploy.export(f"zoo:{name}", path, format=format)
    cost = mamdeploy.benchmark(paths.pop("c"), target="cortex-m4").results[0]
    assert isinstance(cost, TargetResult) and cost.flash_bytes is not None and cost.ram_bytes is not None
    card["accuracy"] = round(fashion_mnist.accuracy(paths["onnx"]), 2)
    card["cortex_m4"] = {key: getattr(cost, key) for key in ("instructions", "flash_bytes", "ram_bytes")}
    files = [size(path.stat().st_size) for path in paths.values()]
    costs = [f"{cost.instructions:,}", size(cost.flash_bytes), size(cost.ram_bytes)]
    return [f"`{name}`", f"{card['accuracy']:.2f}%", *files, *costs]


@click.command(help=__doc__)
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--cards", is_flag=True, help="Also write the figures into models/zoo.json and models/README.md.")
def main(folder: Path | None, cards: bool) -> None:
    index, readme = _MODELS / "zoo.json", _MODELS / "README.md"
    zoo = json.loads(index.read_bytes())
    with tempfile.TemporaryDirectory() as scratch:
        (folder := folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        rows = [_row(name, card, folder) for name, card in zoo.items()]
    table = "".join(f"| {' | '.join(row)} |\n" for row in [_HEADERS, ["---"] * len(_HEADERS), *rows])
    click.echo(table, nl=False)
    if cards:
        index.write_text(json.dumps(zoo, indent=2, ensure_ascii=False) + "\n", "utf-8")
        readme.write_text(re.sub(r"\| Model \| Accuracy .*\n(\|.*\n)+", table, readme.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
