"""A model's tail as a PyTorch module, and the way back into its graph.

Each layer trains as `spread·BatchNorm(core((x - shift)·scale)) + mean`, with those four constants measured on the
original. So one learning rate suits any model's units, and the BatchNorm absorbs the change of size from a sum to
max + min, or to ±1 weights. All of that folds into the weights and the bias afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from mamdeploy import ops
from mamdeploy.compress.tail import Link
from mamdeploy.compress.tail_rows import BridgeFunction, TailFunction
from mamdeploy.graph import Array, add_constant, insert_node, tidy
from mamdeploy.torch.layers import BinaryLinear, MAMLinear, sign

Kind: TypeAlias = Literal["mam", "gemm", "binary"]

# The root mean square of the weights as training starts.
_WEIGHT_SIZE = 0.05
# In standard deviations.
_FAR_FROM_ZERO = 5
_FEW_ROWS = 16


class _ThroughBridge(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bridge: BridgeFunction) -> Tensor:
        ctx.x, ctx.bridge = x.detach().numpy(), bridge
        return torch.from_numpy(bridge(ctx.x))

    @staticmethod
    def backward(ctx: Any, y_grad: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.bridge.backward(ctx.x, y_grad.numpy())), None


class Stage(nn.Module):
    """One link, started from the original on its inputs `x`. Between two binary layers a sign is the activation."""

    def __init__(
        self, link: Link, bridges: Sequence[BridgeFunction], x: Array, kind: Kind, gets_signs: bool, gives_signs: bool
    ) -> None:
        super().__init__()
        self.link, self.bridges, self.kind = link, bridges, kind
        self.gets_signs, self.gives_signs = gets_signs, gives_signs
        layer = link.placed.layer
        shift = _input_shift(x) * (layer.kind == "gemm" and not gets_signs)
        scale = _input_scale(x - shift)
        self.shift, self.peak = torch.from_numpy(shift), float(np.abs(x - shift).max()) or 1.0
        self.scale = torch.from_numpy(np.ones_like(scale) if gets_signs else scale)
        self.core = _core(kind, layer.dense() / scale)
        self.norm = nn.BatchNorm1d(layer.neurons)
        with torch.no_grad():
            original = MAMLinear(layer.inputs, layer.neurons, beta=float(layer.kind == "gemm"))
            original.load_state_dict({"weight": torch.tensor(layer.dense()), "bias": torch.tensor(layer.bias)})
            self.spread, self.mean = torch.std_mean(original(torch.from_numpy(x)), dim=0)
        if gives_signs:
            self.spread, self.mean = torch.ones(layer.neurons), torch.zeros(layer.neurons)

    def forward(self, x: Tensor) -> Tensor:
        y = torch.addcmul(self.mean, self.norm(self.core((x - self.shift) * self.scale)), self.spread)
        if self.gives_signs:
            return sign(y)
        y = y.relu() if self.link.placed.layer.relu else y
        for bridge in self.bridges:
            y = _ThroughBridge.apply(y, bridge)  # type: ignore[no-untyped-call]
        return y

    @torch.no_grad()
    def write(self, model: ir.Model) -> None:
        """Put the trained layer in the link's place."""
        placed, norm = self.link.placed, self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        gain = self.spread * norm.weight / (norm.running_var + norm.eps).sqrt()
        bias = self.mean + self.spread * norm.bias - gain * norm.running_mean
        weight = sign(self.core.weight) if self.kind == "binary" else self.core.weight * self.scale
        x = self._prepared_input(model)
        if self.gives_signs:
            for bridge in reversed(self.link.bridges):
                bridge.y.replace_all_uses_with(bridge.x)
        kind, relu = "mam" if self.kind == "mam" else "gemm", placed.layer.relu and not self.gives_signs
        layer = ops.Layer(kind, (weight * gain[:, None]).numpy(), bias.numpy(), relu=relu)  # type: ignore[arg-type]
        ops.replace_layer(model, placed, layer, x=x)

    def _prepared_input(self, model: ir.Model) -> ir.Value:
        """What cannot fold: a shift changes which products win, and ±1 weights cannot hold a scale for each input."""
        placed, x = self.link.placed, self.link.placed.x
        steps = [("Sub", "shift", self.shift)] if self.shift.any() else []
        if self.gets_signs:
            placed.nodes[0].prepend(node := ops.SIGN.node([x], f"{placed.name}.sign", zero=1))
            x = _like(x, node.outputs[0])
        elif self.kind == "binary":
            steps.append(("Mul", "scale", self.scale))
        for op_type, role, factors in steps:
            operand = add_constant(model.graph, f"{placed.name}.input_{role}", factors.numpy())
            x = _like(x, insert_node(placed.nodes[0], op_type, [x, operand]))
        return x


class TailNetwork(nn.Module):
    def __init__(self, original: TailFunction, kinds: Sequence[Kind], rows: Array) -> None:
        super().__init__()
        binary = [False, *(kind == "binary" for kind in kinds), False]
        signs = [before and after for before, after in pairwise(binary)]
        parts = zip(original.tail.links, original.bridges, original.trace(rows), strict=True)
        self.stages = [
            Stage(link, bridges, values[0], kinds[index], signs[index], signs[index + 1])
            for index, (link, bridges, values) in enumerate(parts)
        ]
        self.chain = nn.Sequential(*self.stages)
        self._balance()

    def _balance(self) -> None:
        """A ReLU passes any scale on. With like peaks in all layers, their weights compare by magnitude."""
        for stage, following in pairwise(self.stages):
            if not (stage.bridges or stage.gives_signs):
                factor = 2.0 ** round(math.log2(self.stages[0].peak / following.peak))
                for constant in (stage.spread, stage.mean, following.shift):
                    constant *= factor
                following.scale /= factor

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.chain(x)
        return y

    def write(self, model: ir.Model) -> None:
        for stage in self.stages:
            stage.write(model)
        tidy(model)


def _like(original: ir.Value, value: ir.Value) -> ir.Value:
    value.dtype, value.shape = ir.DataType.FLOAT, original.shape
    return value


def _input_shift(x: Array) -> Array:
    """The means of inputs that stay far from 0, as a year does: their products would win whatever the sample."""
    mean, spread = x.mean(axis=0, dtype=np.float64), x.std(axis=0, dtype=np.float64)
    return np.where(np.abs(mean) > _FAR_FROM_ZERO * spread, mean, 0).astype(np.float32)


def _input_scale(x: Array) -> Array:
    """Factors that give all inputs the same peak, and together a root mean square of 1."""
    peaks = np.abs(x).max(axis=0).astype(np.float64)
    # An input that was hardly ever on has not shown its peak.
    rare = np.count_nonzero(x, axis=0) < min(_FEW_ROWS, len(x) / 2)
    peaks[rare] = np.maximum(peaks[rare], np.median(peaks[peaks > 0]) if peaks.any() else 1)
    return np.asarray(1 / (peaks * (np.sqrt(np.square(x / peaks).mean()) or 1)), np.float32)


def _core(kind: Kind, weight: Array) -> nn.Linear:
    neurons, inputs = weight.shape
    core: nn.Linear
    if kind == "binary":
        core = BinaryLinear(inputs, neurons, bias=False, binarize_input=False)
    else:
        core = (MAMLinear if kind == "mam" else nn.Linear)(inputs, neurons, bias=False)
    sizes = np.sqrt(np.square(weight, dtype=np.float64).mean(axis=1, keepdims=True))
    core.weight.data = torch.from_numpy(weight * (_WEIGHT_SIZE / np.where(sizes > 0, sizes, 1))).float().contiguous()
    return core
