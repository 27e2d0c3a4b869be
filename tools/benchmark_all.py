"""Time every op beside what its user had before, and every command, on shapes that nothing was tuned to.

Needs the `mcu`, `plot`, `tflite` and `torch` extras. The section `ops` also draws speed.png in the current folder.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import benchmark_commands
import numpy as np
import onnx
import onnx.parser
from benchmark_binary import signs
from benchmark_mam import spelled_out
from benchmark_sparse import dense_source, pruned
from onnx import numpy_helper
from onnxruntime.quantization import QuantType, quantize_static
from side_by_side import Floats, Rows, Section, exported, gaussian, race, ratio, run_sections, through_session

from mamdeploy.runtime.library import instruction_set

# Inputs and neurons.
SHAPES = ((10, 37), (333, 129), (1001, 767), (25088, 301))
# The input's leading axes, threads, and the instruction set.
CALLS = (
    *(((batch,), 1, None) for batch in (1, 7, 100, 1024)),
    ((3, 50), 1, None),
    *(((batch,), 2, None) for batch in (1, 100)),
    *(((batch,), 1, "avx2") for batch in (1, 100)),
)
# The source of a MAM layer holds every product at once.
_MOST_PRODUCTS = 1 << 27


class Case(NamedTuple):
    name: str
    # What the user had, which runs in stock onnxruntime; and the export.
    before: onnx.ModelProto
    after: onnx.ModelProto


def as_quantize_static(weight: Floats) -> onnx.ModelProto:
    """A layer as onnxruntime's quantiser leaves it, which onnxruntime fuses into one int8 product."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18]>
    layer (float[batch, {weight.shape[1]}] x) => (float[batch, {len(weight)}] y)
        <float step = {{0.03}}, float coarse = {{2}}, uint8 zero = {{0}}, uint8 middle = {{128}}, int8 none = {{0}}> {{
        q = QuantizeLinear (x, step, zero)  real = DequantizeLinear (q, step, zero)
        w = DequantizeLinear (weight, step, none)  product = MatMul (real, w)
        result = QuantizeLinear (product, coarse, middle)  y = DequantizeLinear (result, coarse, middle)
    }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.clip(weight.T * 30, -64, 64).astype(np.int8), "weight"))
    return model


def as_bipolar(weight: Floats) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18]>
    layer (float[batch, {weight.shape[1]}] x) => (float[batch, {len(weight)}] y)
        <float zero = {{0}}, float plus = {{1}}, float minus = {{-1}}> {{
        is_positive = Greater (x, zero)  sign = Where (is_positive, plus, minus)  y = MatMul (sign, weight)
    }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.ascontiguousarray(weight.T), "weight"))
    return model


def cases(rng: np.random.Generator, inputs: int, neurons: int, x: Floats) -> Iterator[Case]:
    dense, sparse = gaussian(rng, neurons, inputs), pruned(rng, inputs, neurons, 0.03, uneven=True)
    int8: dict[str, Any] = {"quantize": "int8", "data": x[:64]}
    for name, source, options in (
        ("MAM", spelled_out(dense), {}),
        ("MAM, int8", spelled_out(dense), int8),
        ("MAM, 3%", spelled_out(sparse), {}),
        ("MAM, 3%, int8", spelled_out(sparse), int8),
        ("Gemm, int8", dense_source("Gemm", dense), int8),
        ("Gemm, 3%", dense_source("Gemm", sparse), {}),
        ("Gemm, 3%, int8", dense_source("Gemm", sparse), int8),
        ("Already int8, 20%", as_quantize_static(pruned(rng, inputs, neurons, 0.2)), {}),
        ("Already int8, 3%", as_quantize_static(sparse), {}),
        ("Binary", as_bipolar(signs(rng, neurons, inputs)), {}),
    ):
        yield Case(name, source, exported(source, **options))


def with_rank_3(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """None if a standard Gemm, which takes only matrices, is in the way."""
    if any(node.op_type == "Gemm" for node in model.graph.node):
        return None
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.ClearField("value_info")
    for value in (*copy.graph.input, *copy.graph.output):
        value.type.tensor_type.shape.dim.insert(0, onnx.TensorShapeProto.Dimension(dim_param="outer"))
    return copy


def speed_up(case: Case, x: Floats, leading: tuple[int, ...], threads: int, isa: str | None) -> float | None:
    rows, models = int(np.prod(leading)), [m if len(leading) == 1 else with_rank_3(m) for m in case[1:]]
    is_huge = case.name.startswith("MAM") and rows * case.before.ByteSize() / 4 > _MOST_PRODUCTS
    if models[0] is None or models[1] is None or is_huge or (isa and not instruction_set().startswith("avx512")):
        return None
    os.environ["MAMDEPLOY_ISA"] = isa or instruction_set()
    contenders = {"before": through_session(models[0], threads, False), "after": through_session(models[1], threads)}
    del os.environ["MAMDEPLOY_ISA"]
    batches = [x[first : first + rows].reshape(*leading, -1) for first in range(0, len(x) - rows + 1, rows)]
    before, after = race(contenders, batches[:64], 0.05).values()
    return before / after


def ops(rng: np.random.Generator) -> Rows:
    results: dict[str, dict[str, list[float]]] = {}
    for inputs, neurons in SHAPES:
        x, shape = np.maximum(gaussian(rng, 1024, inputs), 0), f"{inputs} → {neurons}"
        for case in cases(rng, inputs, neurons, x):
            speeds = [speed_up(case, x, *call) for call in CALLS]
            results.setdefault(shape, {})[case.name] = [speed for speed in speeds if speed]
            yield [shape, case.name, *(ratio(speed, 1) if speed else "" for speed in speeds)]
    plot(results, Path("speed.png"))


def plot(results: dict[str, dict[str, list[float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    for index, (shape, by_case) in enumerate(results.items()):
        points = [(speed, row + index / 6 - 0.25) for row, speeds in enumerate(by_case.values()) for speed in speeds]
        axes.scatter([x for x, _ in points], [y for _, y in points], s=10, label=shape)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(by_case)), list(by_case))
    axes.set(xscale="log", xlabel="Speed-up on the source in stock onnxruntime")
    axes.invert_yaxis()
    axes.legend(title="Inputs → neurons")
    figure.savefig(path, dpi=90)


def convolutions(rng: np.random.Generator) -> Rows:
    """Three 3×3 convolutions, the last two in a residual block."""
    for channels, size in ((12, 27), (40, 45), (96, 19)):
        model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18]>
        block (float[batch, 3, {size}, {size}] x) => (float[batch, {channels}, 1, 1] y) {{
            a = Conv <pads = [1, 1, 1, 1]> (x, first)  b = Relu (a)
            c = Conv <pads = [1, 1, 1, 1]> (b, second)  d = Relu (c)
            e = Conv <pads = [1, 1, 1, 1]> (d, third)  f = Add (b, e)  g = Relu (f)  y = GlobalAveragePool (g)
        }}""")
        for name, depth in (("first", 3), ("second", channels), ("third", channels)):
            weight = gaussian(rng, channels, 9 * depth).reshape(channels, depth, 3, 3) / np.float32(3 * depth**0.5)
            model.graph.initializer.append(numpy_helper.from_array(weight, name))
        x = rng.random((16, 3, size, size), np.float32)
        contenders = {
            "float": through_session(model),
            "theirs": through_session(quantized_by_onnxruntime(model, x), kernels=False),
            "ours": through_session(exported(model, quantize="int8", data=x)),
        }
        times = [race(contenders, [x[:batch]], 0.15) for batch in (1, 16)]
        yield [
            f"{channels} × {size}²",
            *(ratio(time[other], time["ours"]) for other in ("float", "theirs") for time in times),
        ]


def quantized_by_onnxruntime(model: onnx.ModelProto, x: Floats) -> onnx.ModelProto:
    reader = SimpleNamespace(get_next=partial(next, iter([{"x": x}]), None))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        quantize_static(path, path, reader, activation_type=QuantType.QUInt8, per_channel=True)
        return onnx.load(path)


def _heading(leading: tuple[int, ...], threads: int, isa: str | None) -> str:
    return "×".join(map(str, leading)) + ", 2 threads" * (threads == 2) + ", AVX2" * bool(isa)


SECTIONS = {
    "ops": Section("Speed-up on the source, by batch", ["Shape", "Layer", *(_heading(*call) for call in CALLS)], ops),
    "convolutions": Section(
        "int8 convolutions",
        ["Channels × pixels", "Against float32, batch 1", "16", "Against onnxruntime's quantiser, 1", "16"],
        convolutions,
    ),
    **benchmark_commands.SECTIONS,
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
