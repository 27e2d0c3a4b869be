"""The sections of benchmark_all.py that time whole commands, and how they grow with their input."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from side_by_side import Rows, Section, gaussian

import mamdeploy

_MEASURED_COMMAND = """
from mamdeploy.cli import main
from mamdeploy.runtime.timing import peak_bytes
main(standalone_mode=False)
print(peak_bytes())
"""


def measure_command(arguments: Sequence[str | Path], folder: Path | None = None) -> tuple[float, int]:
    """Seconds, and peak bytes of memory."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _MEASURED_COMMAND, *arguments]
    process = subprocess.run(command, capture_output=True, check=True, cwd=folder)
    return time.perf_counter() - start, int(process.stdout.split()[-1])


def _seconds(call: Callable[[], object]) -> float:
    """Of a second call, since the first one imports."""
    call()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def commands(rng: np.random.Generator) -> Rows:
    model, data = "zoo:fashion-mam", mamdeploy.zoo().models[0].data
    small = "--keep 2% --quantize int8"
    with tempfile.TemporaryDirectory() as name:
        out = Path(name)
        axis = np.linspace(0, 1, 41)
        np.savetxt(out / "surface.csv", [(x, y, x * y) for x in axis for y in axis], delimiter=",")
        bits = (np.arange(32)[:, None] >> np.arange(5)) & 1
        np.savetxt(out / "parity.csv", np.c_[bits, bits.sum(axis=1) % 2], "%d", delimiter=",")

        def compress(output: str, target: str | None = None) -> object:
            return mamdeploy.export(model, f"{out}/{output}", keep="2%", quantize="int8", target=target)

        calls: dict[str, Callable[[], object]] = {
            "zoo": mamdeploy.zoo,
            f"inspect {model}": lambda: mamdeploy.inspect(model),
            f"export {model} -o a.onnx": lambda: mamdeploy.export(model, out / "a.onnx"),
            f"export {model} -o b.onnx {small}": lambda: compress("b.onnx"),
            f"export {model} -o b.tflite {small}": lambda: compress("b.tflite"),
            f"export {model} -o b/ {small}": lambda: compress("b/"),
            f"export {model} -o c/ {small} --target cortex-m4": lambda: compress("c/", "cortex-m4"),
            f"validate {model} a.onnx": lambda: mamdeploy.validate(model, out / "a.onnx"),
            "run b.onnx --data DATA -o y.npz": lambda: mamdeploy.run(out / "b.onnx", data, out / "y.npz"),
            "run c --data DATA -o y.npz --target cortex-m4": lambda: mamdeploy.run(out / "c", data, target="cortex-m4"),
            "benchmark b.onnx": lambda: mamdeploy.benchmark(out / "b.onnx"),
            "benchmark c --target cortex-m4": lambda: mamdeploy.benchmark(out / "c", target="cortex-m4"),
            f"sweep {model}": lambda: mamdeploy.sweep(model),
            "convert zoo:fashion-mlp --data DATA -o m.onnx --keep 2%": lambda: mamdeploy.convert(
                "zoo:fashion-mlp", data, out / "m.onnx", keep="2%"
            ),
            "build function surface.csv -o f.onnx": lambda: mamdeploy.build_function(
                out / "surface.csv", out / "f.onnx"
            ),
            "build boolean parity.csv -o p.onnx": lambda: mamdeploy.build_boolean(out / "parity.csv", out / "p.onnx"),
        }
        for line, call in calls.items():
            in_python = _seconds(call)
            seconds, peak = measure_command([data if word == "DATA" else word for word in line.split()], out)
            yield [f"`{line}`", f"{seconds:.2f}", f"{in_python:.2f}", f"{peak / 1e6:.0f}"]
        for line, call in {
            'session("b.onnx")': lambda: mamdeploy.session(out / "b.onnx"),
            "approximate(f, dims=2, n=41)": lambda: mamdeploy.approximate(lambda x: x.prod(axis=1), dims=2, n=41),
        }.items():
            yield [f"`{line}`", "", f"{_seconds(call):.2f}", ""]


def _chain(rng: np.random.Generator, nodes: int) -> onnx.ModelProto:
    builder = mamdeploy.GraphBuilder(8)
    for _ in range(nodes // 2):
        builder.mam(gaussian(rng, 8, 8), np.ones(8)).tanh()
    return builder.build()


def growth(rng: np.random.Generator) -> Rows:
    with tempfile.TemporaryDirectory() as name:
        for count in (1_000, 10_000):
            onnx.save(_chain(rng, count), Path(name, f"{count}.onnx"))
            x = rng.integers(256, size=(10 * count, 1, 28, 28), dtype=np.uint8) / np.float32(255)
            np.save(Path(name, f"{count}.npy"), x)
        for what, line in (
            ("1,000 nodes", "inspect N.onnx"),
            ("1,000 nodes", "export N.onnx -o out.onnx"),
            ("10,000 samples, 31 MB", "run zoo:fashion-mam-pruned --data N.npy -o y.npz"),
            ("10,000 samples, 31 MB", "validate zoo:fashion-mlp zoo:fashion-mlp --data N.npy"),
            ("10,000 samples, 31 MB", "export zoo:fashion-mlp -o out.onnx --keep 10% --quantize int8 --data N.npy"),
        ):
            costs = (measure_command(line.replace("N.", f"{n}.").split(), Path(name)) for n in (1_000, 10_000))
            yield [f"`{line}`", what, *(f"{seconds:.1f} s, {peak / 1e6:,.0f} MB" for seconds, peak in costs)]


SECTIONS = {
    "commands": Section("Commands", ["Command", "Command, s", "Python function, s", "Peak MB"], commands),
    "growth": Section("Ten times the input", ["Command", "N", "For N", "For 10 N"], growth),
}
