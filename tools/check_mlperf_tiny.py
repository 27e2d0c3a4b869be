"""Check MLPerf Tiny's models as sources, and measure them as C on a Cortex-M4.

    python tools/check_mlperf_tiny.py FOLDER

FOLDER holds each model as NAME.tflite, with samples in NAME.io.npz: `input`, and the reference kernels' `output`.
Exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import mamdeploy
from mamdeploy.api.benchmarking import TargetResult

KEYWORDS, AUTOENCODER, RESNET = "mlperf_kws_int8", "mlperf_ad01_int8", "mlperf_resnet8_fp32"
MOST_MEAN_STEPS, MOST_FLOAT_ERROR = 1, 1e-4
MOST_INSTRUCTIONS_A_MAC, MOST_RAM, MOST_FLASH = 3, 24 << 10, 64 << 10
# Of the autoencoder's rows, one in so many is held out from everything.
HELD_OUT = 4


def outputs(model: Path, x: np.ndarray) -> np.ndarray:
    return next(iter(mamdeploy.run(model, x).outputs.values())).astype(np.float64)


def on_m4(model: Path, x: np.ndarray) -> TargetResult:
    (result,) = mamdeploy.benchmark(model, data=x, target="cortex-m4").results
    assert isinstance(result, TargetResult)
    return result


def check_export(folder: Path, name: str, scratch: Path) -> bool:
    source, data, written = folder / f"{name}.tflite", np.load(folder / f"{name}.io.npz"), scratch / f"{name}.onnx"
    mamdeploy.export(source, written, data=data["input"])
    apart, cost = np.abs(outputs(written, data["input"]) - data["output"]), on_m4(source, data["input"])
    rate = (cost.instructions or 0) / sum(layer.products for layer in cost.layers)
    print(
        f"| {name} | {apart.mean():.2g} | {apart.max():.2g} | {source.stat().st_size:,} | {written.stat().st_size:,} "
        f"| {cost.instructions:,} | {rate:.2f} | {cost.flash_bytes:,} | {cost.ram_bytes:,} |"
    )
    matches = apart.mean() <= MOST_MEAN_STEPS if data["output"].dtype == np.int8 else apart.max() <= MOST_FLOAT_ERROR
    is_lean = rate <= MOST_INSTRUCTIONS_A_MAC and (cost.ram_bytes or 0) <= MOST_RAM
    return bool(matches and (name != KEYWORDS or (is_lean and cost.function.endswith("_integer"))))


def check_autoencoder(folder: Path, scratch: Path, keep: str, epochs: int | None) -> bool:
    source, data = folder / f"{AUTOENCODER}.tflite", np.load(folder / f"{AUTOENCODER}.io.npz")
    is_held = np.arange(len(data["input"])) >= len(data["input"]) * (HELD_OUT - 1) // HELD_OUT
    seen, held, expected = data["input"][~is_held], data["input"][is_held], data["output"][is_held].astype(np.float64)
    sparse, small = scratch / "sparse.onnx", scratch / "small.onnx"
    mamdeploy.convert(source, seen, sparse, to="sparse", keep=keep, epochs=epochs)
    mamdeploy.export(sparse, small, quantize="int8", data=seen)
    cost = on_m4(small, held)
    print(
        f"\nThe autoencoder with {keep} of its weights, in int8: {cost.flash_bytes:,} bytes of flash, "
        f"{cost.ram_bytes:,} of RAM, {cost.instructions:,} instructions."
    )
    guess = data["output"][~is_held].mean(axis=0)
    errors = [np.sqrt(np.square(actual - expected).mean()) for actual in (outputs(small, held), guess)]
    print(
        f"On {len(held)} held-out rows it is {errors[0]:.2f} steps from the source (root mean square); the mean "
        f"output of the {len(seen)} other rows is {errors[1]:.2f} steps from it."
    )
    return (cost.flash_bytes or 0) <= MOST_FLASH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", default="5%", help="the share of the autoencoder's weights to keep")
    parser.add_argument("--epochs", type=int)
    arguments = parser.parse_args()
    print("| Model | Mean difference | Largest | .tflite bytes | .onnx bytes | Instructions | A MAC | Flash | RAM |")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        passed = [check_export(arguments.folder, name, Path(scratch)) for name in (KEYWORDS, AUTOENCODER, RESNET)]
        passed.append(check_autoencoder(arguments.folder, Path(scratch), arguments.keep, arguments.epochs))
    sys.exit(0 if all(passed) else "A target is missed.")


if __name__ == "__main__":
    main()
