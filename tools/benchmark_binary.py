"""Time binary layers and networks, as `mamdeploy.export` writes them, beside onnxruntime on the float source.

The section `corpus` reads third-party models from the folder MAMDEPLOY_CORPUS. Set MAMDEPLOY_ISA to time another
instruction set.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx
import onnx.parser
from onnx import numpy_helper
from side_by_side import (
    Floats,
    Rows,
    Section,
    batches_of,
    exported,
    gaussian,
    matmul,
    race,
    ratio,
    run_sections,
    through_session,
)

from mamdeploy import GraphBuilder

BATCHES = (1, 32)


def signs(rng: np.random.Generator, *shape: int) -> Floats:
    return np.where(rng.random(shape) < 0.5, np.float32(1), np.float32(-1))


def integer_matmul(weight: Floats) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18]>
    layer (uint8[batch, {weight.shape[1]}] x) => (int32[batch, {len(weight)}] y) {{ y = MatMulInteger (x, w) }}""")
    model.graph.initializer.append(numpy_helper.from_array(weight.T.astype(np.int8), "w"))
    return model


def dense(rng: np.random.Generator) -> Rows:
    for size in (1024, 4096):
        weight, x = signs(rng, size, size), gaussian(rng, 256, size)
        ours, integer = (
            through_session(exported(GraphBuilder(size).sign(zero=1).dense(weight).build())),
            through_session(integer_matmul(weight)),
        )
        np.testing.assert_array_equal(ours(x), np.where(x >= 0, np.float32(1), np.float32(-1)) @ weight.T)
        for batch in (1, 64):
            bytes_in = (x[:batch] > 0).astype(np.uint8)
            contenders = {"ours": ours, "float": matmul(weight), "int8": lambda _, x=bytes_in, call=integer: call(x)}
            fast, *others = race(contenders, batches_of(x, batch)).values()
            yield [f"{size}²", batch, fast, *(f"{other:,.0f} ({ratio(other, fast)})" for other in others)]


def compare_network(name: str, source: onnx.ModelProto, x: Floats) -> Sequence[object]:
    model = exported(source, data=x)
    contenders = {
        "ours": through_session(model),
        "source": through_session(source),
        "body": through_session(model, kernels=False),
    }
    times = [race(contenders, batches_of(x, batch), 0.3) for batch in BATCHES]
    speeds = (f"{time['ours']:,.0f} ({ratio(time['source'], time['ours'])})" for time in times)
    bodies = " / ".join(ratio(time["source"], time["body"]) for time in times)
    return [name, *speeds, bodies, ratio(source.ByteSize(), model.ByteSize())]


def corpus(_rng: np.random.Generator) -> Rows:
    for name in ("hepbnn_fashion", "gtsrb_48") if "MAMDEPLOY_CORPUS" in os.environ else ():
        path = Path(os.environ["MAMDEPLOY_CORPUS"], name)
        yield compare_network(name, onnx.load(f"{path}.onnx"), np.load(f"{path}.io.npz")["input"])


def float_cnn(rng: np.random.Generator, channels: int, side: int, layers: Sequence[str]) -> onnx.ModelProto:
    """Conv, BatchNorm and sign, as PyTorch exports them. A layer is `WIDTHxKERNEL`, then any of: s (stride 2),
    p (2x2 pool), d (depthwise), g (eight groups), r (a residual sum that stays real)."""
    header = f"cnn (float[batch, {channels}, {side}, {side}] real0) => (float[batch, ?, ?, ?] real{len(layers)})"
    nodes = []
    constants: dict[str, npt.ArrayLike] = {"zero": np.float32(0), "plus": np.float32(1), "minus": np.float32(-1)}
    for i, layer in enumerate(layers):
        width, kernel = map(int, layer.rstrip("spdgr").split("x"))
        group, stride = channels if "d" in layer else 8 if "g" in layer else 1, 2 if "s" in layer else 1
        constants |= {
            f"w{i}": signs(rng, width, channels // group, kernel, kernel),
            f"var{i}": np.full(width, 99, np.float32),
        }
        constants |= {f"{role}{i}": gaussian(rng, 1, width)[0] for role in ("scale", "bias", "mean")}
        x = f"sign{i}" if i else "real0"
        if i:
            nodes.append(f"above{i} = Greater (real{i}, zero) {x} = Where (above{i}, plus, minus)")
        pads = ", ".join([str(kernel // 2)] * 4)
        steps = [f"Conv <group = {group}, pads = [{pads}], strides = [{stride}, {stride}]> ({{}}, w{i})"]
        steps += ["MaxPool <kernel_shape = [2, 2], strides = [2, 2]> ({})"] * ("p" in layer)
        steps += [f"BatchNormalization ({{}}, scale{i}, bias{i}, mean{i}, var{i})"]
        steps += [f"Add ({{}}, real{i})"] * ("r" in layer)
        for number, step in enumerate(steps, start=1):
            y = f"real{i + 1}" if number == len(steps) else f"step{i}_{number}"
            nodes.append(f"{y} = {step.format(x)}")
            x = y
        channels = width
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {header} {{ {" ".join(nodes)} }}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()
    )
    return model


def other_networks(rng: np.random.Generator) -> Rows:
    networks = {
        "VGG-like, 3×32×32": (3, 32, "128x3 128x3p 256x3 256x3p 512x3 512x3p"),
        "Narrow and odd, 1×40×40": (1, 40, "20x5p 48x3 33x3s 100x3"),
        "Residual, 3×56×56": (3, 56, "64x3s 64x3r 64x3r 128x3s 128x3r 128x3r"),
        "Grouped, 3×32×32": (3, 32, "64x3 64x3g 128x1p 128x3g 256x1p 256x3g"),
        "Depthwise, 3×64×64": (3, 64, "32x3s 32x3d 64x1 64x3ds 128x1 128x3d 128x1"),
    }
    for name, (channels, side, layers) in networks.items():
        x = gaussian(rng, 32, channels * side * side).reshape(32, channels, side, side)
        yield compare_network(name, float_cnn(rng, channels, side, layers.split()), x)


_NETWORK_HEADERS = ["Network", *(f"Batch {batch}" for batch in BATCHES), "Without our library", "File smaller"]
SECTIONS = {
    "dense": Section(
        "One dense layer, packing included", ["Shape", "Batch", "mamdeploy", "MatMul", "MatMulInteger"], dense
    ),
    "corpus": Section("Third-party CNNs, against their source", _NETWORK_HEADERS, corpus),
    "shapes": Section("Other CNNs, against their source", _NETWORK_HEADERS, other_networks),
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
