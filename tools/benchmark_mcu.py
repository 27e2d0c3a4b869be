"""Count the instructions, flash and RAM of C exports on every microcontroller target, beside emx-onnx-cgen's.

Needs the `mcu` and `bench` extras and qemu-system-arm, and reads the trained networks and their test images from the
folder MAMDEPLOY_CORPUS. The counts do not depend on the machine.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper
from side_by_side import Floats, gaussian

import mamdeploy
from mamdeploy.manifest import Argument, Entry, Manifest
from mamdeploy.runtime.mcu import open_device
from mamdeploy.targets import HOST, TARGETS

CHIPS = [name for name in TARGETS if name != HOST.name]
NETWORKS: dict[str, dict[str, Any]] = {
    "fashion_mam": {"keep": "2%", "quantize": "int8"},
    "TFC_1W1A": {},
    "fashion_mac": {"quantize": "int8"},
}
BINARY_LAYERS = (784, 256), (784, 64), (256, 256), (1024, 10), (64, 64)
DENSE_PRODUCTS = 784 * 256 + 256 * 256 + 256 * 10
CMSIS_NN = (
    "Quoted, and not run here: CMSIS-NN (commit 99f736a) on a dense int8 network of `fashion_mac`'s shape, counted in"
    " Unicorn and QEMU. With GCC 12 `-O2` it took 1,666,476 instructions on the M0, 1,454,419 on RV32IMC, and 530,386"
    " on the M4, in 276,312 B of flash and 927 B of RAM. With zig it took 0.179 a MAC on the M55."
)
Figures = dict[str, str]


def corpus_file(name: str) -> Path:
    if "MAMDEPLOY_CORPUS" not in os.environ:
        raise click.UsageError("set MAMDEPLOY_CORPUS to the folder that holds fashion_mam.onnx")
    return Path(os.environ["MAMDEPLOY_CORPUS"], name)


def images(name: str) -> Floats:
    return np.asarray(np.load(corpus_file(f"{name}.io.npz"))["input"])


def figures(name: str, instructions: float, flash: int, ram: int) -> Figures:
    each = {"instructions a MAC": f"{instructions / DENSE_PRODUCTS:.2f}"} if name == "fashion_mac" else {}
    return {"instructions": f"{instructions:,.0f}", **each, "flash, B": f"{flash:,}", "RAM, B": f"{ram:,}"}


def measured(model: Path | onnx.ModelProto, chip: str, x: Floats, **options: Any) -> Any:
    """The entry point that needs no floating point, tuned for the chip."""
    with tempfile.TemporaryDirectory() as scratch:
        mamdeploy.export(model, Path(scratch, "model"), format="c", target=chip, data=x, **options)
        return mamdeploy.benchmark(Path(scratch, "model"), target=chip, data=x).results[0]


def binary_layer(chip: str, inputs: int, neurons: int) -> tuple[float, float]:
    """Instructions a MAC, to signs and to int32: of the first and the last of three layers."""
    rng = np.random.default_rng(0)
    builder = mamdeploy.GraphBuilder(inputs)
    for shape in (neurons, inputs), (inputs, neurons), (neurons, inputs):
        builder = builder.sign(zero=1).dense(np.sign(gaussian(rng, *shape)))
    first, _, last = (x for x in measured(builder.build(), chip, gaussian(rng, 16, inputs)).layers if x.products)
    return first.cost / first.products, last.cost / last.products


def print_binary_layers() -> None:
    print(f"\n| Inputs, neurons | Output | {' | '.join(CHIPS)} |\n|---|---|{'--:|' * len(CHIPS)}")
    for inputs, neurons in BINARY_LAYERS:
        costs = [binary_layer(chip, inputs, neurons) for chip in CHIPS]
        print_rows(f"{inputs}, {neurons}", [{"signs": f"{a:.2f}", "int32": f"{b:.2f}"} for a, b in costs])


def integer_network(x: Floats) -> onnx.ModelProto:
    """fashion_mac from pixels to int32 scores, in the ops for which emx-onnx-cgen needs no floating point."""
    source = onnx.load(corpus_file("fashion_mac.onnx")).graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in source.initializer}
    layers = [(stored[node.input[1]], stored[node.input[2]]) for node in source.node if node.op_type == "Gemm"]
    nodes, constants, step = [], {"low": np.array(0, np.int32), "high": np.array(255, np.int32)}, 1 / 255
    for i, (weight, bias) in enumerate(layers):
        weight_step = np.abs(weight).max() / 127
        constants[f"w{i}"] = np.round(weight.T / weight_step).astype(np.int8)
        constants[f"b{i}"] = np.round(bias / (step * weight_step)).astype(np.int32)
        nodes.append(f"p{i} = MatMulInteger (x{i}, w{i})  s{i} = Add (p{i}, b{i})")
        if i + 1 < len(layers):
            x = np.maximum(x @ weight.T + bias, 0)
            divisor = constants[f"d{i}"] = np.array(np.ceil(x.max() / 255 / (step * weight_step)), np.int32)
            step *= weight_step * divisor
            nodes.append(f"q{i} = Div (s{i}, d{i})  c{i} = Clip (q{i}, low, high)  x{i + 1} = Cast <to = 2> (c{i})")
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18]>
    rival (uint8[1, 784] x0) => (int32[1, 10] s{len(layers) - 1}) {{ {"  ".join(nodes)} }}""")
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    return model


def write_rival(folder: Path) -> None:
    """emx-onnx-cgen's code, as a folder that the devices run."""
    (folder / "src").mkdir()
    onnx.save(integer_network(images("fashion_mac").reshape(-1, 784)), folder / "rival.onnx")
    options = "compile rival.onnx src/rival.c --model-name rival --large-weight-threshold 0 --large-temp-threshold 0"
    subprocess.run(
        [sys.executable, "-m", "emx_onnx_cgen", *options.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )
    source = folder / "src" / "rival.c"
    # A freestanding build has neither header, and this code needs nothing from them.
    source.write_text(source.read_text().replace("#include <math.h>", "").replace("#include <string.h>", ""))
    entry = Entry("rival", [Argument("x", "uint8", (1, 784))], [Argument("y", "int32", (1, 10))], 0, ())
    Manifest("rival", CHIPS[0], entry, None, {}).write(folder)


def rival(chip: str, folder: Path) -> Figures:
    pixels = np.round(images("fashion_mac").reshape(-1, 1, 784) * 255).astype(np.uint8)
    with open_device(folder, TARGETS[chip]) as device:
        results = [device.run([image]) for image in pixels]
    classes = np.load(corpus_file("fashion_mac.io.npz"))["output"].argmax(1)
    np.testing.assert_array_equal([result.outputs[0].argmax() for result in results], classes)
    assert device.footprint
    instructions = float(np.mean([result.cost or 0 for result in results]))
    ram = (results[0].stack_bytes or 0) + results[0].outputs[0].nbytes
    return figures("fashion_mac", instructions, device.footprint.flash_bytes, ram)


def print_rows(title: str, columns: Sequence[Figures]) -> None:
    for row, figure in enumerate(columns[0]):
        print(f"| {'' if row else title} | {figure} | {' | '.join(each[figure] for each in columns)} |", flush=True)


@click.command(help=__doc__)
def main() -> None:
    print(f"| Network | | {' | '.join(CHIPS)} |\n|---|---|{'--:|' * len(CHIPS)}")
    for name, options in NETWORKS.items():
        results = [measured(corpus_file(f"{name}.onnx"), chip, images(name), **options) for chip in CHIPS]
        columns = [figures(name, each.instructions, each.flash_bytes, each.ram_bytes) for each in results]
        print_rows(" ".join([f"`{name}`", *options.values()]), columns)
    with tempfile.TemporaryDirectory() as scratch:
        write_rival(Path(scratch))
        print_rows("`fashion_mac` int8, emx-onnx-cgen", [rival(chip, Path(scratch)) for chip in CHIPS])
    print_binary_layers()
    print("\nMeans over the test images. RAM is the arena, the stack and the outputs.\n")
    print(*(f"- {chip}: `{each.compiler}`" for chip, each in zip(CHIPS, results, strict=True)), sep="\n")
    print(f"\n{CMSIS_NN}")


if __name__ == "__main__":
    main()
