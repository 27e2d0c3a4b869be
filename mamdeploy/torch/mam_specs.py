"""What a trained MAM layer computes, be it ours or mamtorch's, and the nodes that compute the same.

mamtorch runs on CUDA only, so its layers are read by their attributes and never called.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import onnx_ir as ir
from torch import Tensor, nn

from mamdeploy import ops
from mamdeploy.errors import ModelError
from mamdeploy.graph import add_constant
from mamdeploy.torch.layers import MAMLinear, chunk_size, split_max_plus_min

# Any network may have a class called FullyConnected; mamtorch's has a β and some of these.
_MAMTORCH_ATTRIBUTES = ("accblock_size", "beta_epochs", "max_selection_count", "relu_in", "splits", "vcon_steps")


@dataclass(frozen=True)
class MamSpec:
    """`y = gain·Σ(max + min) + bias`, summed over `splits` chunks of the inputs, after a ReLU if `relu_in`."""

    weight: Tensor
    bias: Tensor | None
    splits: int
    relu_in: bool
    gain: float

    @classmethod
    def of(cls, name: str, layer: Any) -> MamSpec:
        """Raises if the layer is not a pure MAM layer."""

        def refuse(reason: str) -> NoReturn:
            raise ModelError(f"layer {name!r} cannot be exported: {reason}")

        if layer.beta != 0:
            refuse(f"its beta is {float(layer.beta):g}, so it still adds up its products; train until beta is 0")
        if getattr(layer, "accblock_size", 1) > 1:
            refuse(f"its accblock_size of {layer.accblock_size} sums products before max and min, which MAM does not")
        if not layer.weight.isfinite().all():
            refuse("its weights hold NaN or infinity")
        # Layers from before beta_zero_gain have an alpha too, but ignore it once β is 0.
        gain = float(layer.alpha) if hasattr(layer, "beta_zero_gain") else 1.0
        if gain == 0:
            refuse("its gain alpha is 0, as before training; set alpha to beta_zero_gain along with beta to 0")
        if (base := _mamtorch_class(layer)) and type(layer).forward is not base.forward:
            refuse(f"{type(layer).__name__} overrides mamtorch's forward; make the {base.__name__} a submodule")
        return cls(layer.weight, layer.bias, getattr(layer, "splits", 1), getattr(layer, "relu_in", False), gain)

    def apply(self, x: Tensor) -> Tensor:
        rows = (x.relu() if self.relu_in else x).reshape(-1, x.shape[-1])
        y = self.gain * split_max_plus_min(rows, self.weight, self.splits)
        return (y if self.bias is None else y + self.bias).reshape(*x.shape[:-1], len(self.weight))

    def nodes(self, graph: ir.Graph, name: str, x: ir.Value) -> list[ir.Node]:
        """The last one gives y. Their constants are registered in `graph`, and the caller places them."""
        # A gain commutes with max + min: a negative one only swaps the two.
        weight = (self.weight if self.gain == 1 else self.gain * self.weight).numpy(force=True)
        bias = None if self.bias is None else self.bias.numpy(force=True)
        nodes = [ir.node("Relu", [x])] if self.relu_in else []
        x = nodes[0].outputs[0] if nodes else x
        if self.splits == 1:
            return [*nodes, ops.mam_node(graph, name, x, weight, bias)]
        size = chunk_size(weight.shape[1], self.splits)
        chunks = np.split(weight, range(size, weight.shape[1], size), axis=1)
        total = None
        for index, chunk in enumerate(chunks):
            part = f"{name}.split{index}"
            limits = {"start": index * size, "end": index * size + chunk.shape[1], "axis": -1}
            nodes.append(ir.node("Slice", [x, *(add_constant(graph, f"{part}.{k}", [v]) for k, v in limits.items())]))
            nodes.append(ops.mam_node(graph, part, nodes[-1].outputs[0], chunk, None if index else bias))
            if total is not None:
                nodes.append(ir.node("Add", [total, nodes[-1].outputs[0]]))
            total = nodes[-1].outputs[0]
        return nodes


def is_mam(layer: nn.Module) -> bool:
    return isinstance(layer, MAMLinear) or _mamtorch_class(layer) is not None


def _mamtorch_class(layer: nn.Module) -> type[nn.Module] | None:
    if not (hasattr(layer, "beta") and hasattr(layer, "weight")):
        return None
    is_marked = any(hasattr(layer, attribute) for attribute in _MAMTORCH_ATTRIBUTES)
    endings = ("MAMDense", "FullyConnected") if is_marked else ("MAMDense",)
    return next((base for base in reversed(type(layer).__mro__) if base.__name__.endswith(endings)), None)
