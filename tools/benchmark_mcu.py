"""Count the instructions, flash and RAM of C exports on every microcontroller target, beside emx-onnx-cgen's.

Needs the `mcu` and `bench` extras and qemu-system-arm, and reads the trained networks and their test images from the
folder MAMDEPLOY_CORPUS. The counts do not depend on the machine.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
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
DENSE_PRODUCTS = 784 * 256 + 256 * 256 + 256 * 10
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


def network(name: str, chip: str, folder: Path, compilers: set[str]) -> Figures:
    x = images(name)
    mamdeploy.export(corpus_file(f"{name}.onnx"), folder, format="c", target=chip, data=x, **NETWORKS[name])
    result = mamdeploy.benchmark(folder, target=chip, data=x).results[0]
    compilers.add(result.compiler)
    return figures(name, result.instructions, result.flash_bytes, result.ram_bytes)


def binary_layer(chip: str, folder: Path) -> Figures:
    """784 signs to 256 signs, between other layers."""
    rng = np.random.default_rng(0)
    hidden, last = (np.sign(gaussian(rng, *shape)) for shape in ((256, 784), (10, 256)))
    model = mamdeploy.GraphBuilder(784).sign(zero=1).dense(hidden).sign(zero=1).dense(last).build()
    mamdeploy.export(model, folder, format="c", target=chip)
    with open_device(folder, TARGETS[chip]) as device:
        costs = device.run([gaussian(rng, 1, 784)]).stage_costs or ()
    cost = next(cost for cost, stage in zip(costs, device.entry.stages, strict=True) if stage.products == hidden.size)
    return {"instructions a MAC": f"{cost / hidden.size:.3f}"}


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
    (folder / "src").mkdir(parents=True)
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
    return figures("fashion_mac", instructions, device.footprint.flash_bytes, results[0].stack_bytes or 0)


def measure(scratch: Path, compilers: set[str]) -> Iterator[tuple[str, list[Figures]]]:
    for name, options in NETWORKS.items():
        title = " ".join([f"`{name}`", *options.values()])
        yield title, [network(name, chip, scratch / f"{name}-{chip}", compilers) for chip in CHIPS]
    write_rival(scratch / "rival")
    yield "`fashion_mac` int8, emx-onnx-cgen", [rival(chip, scratch / "rival") for chip in CHIPS]
    yield "Binary dense 784→256", [binary_layer(chip, scratch / f"binary-{chip}") for chip in CHIPS]


@click.command(help=__doc__)
def main() -> None:
    compilers: set[str] = set()
    print(f"| Network | | {' | '.join(CHIPS)} |\n|---|---|{'--:|' * len(CHIPS)}")
    with tempfile.TemporaryDirectory() as scratch:
        for title, columns in measure(Path(scratch), compilers):
            for row, figure in enumerate(columns[0]):
                cells = ["" if row else title, figure, *(column[figure] for column in columns)]
                print(f"| {' | '.join(cells)} |", flush=True)
    print("", *(f"- {compiler}" for compiler in sorted(compilers)), sep="\n")


if __name__ == "__main__":
    main()
