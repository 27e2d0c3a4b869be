"""A sign of values that are never negative is always +1, so that the layer behind it gives a constant."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise

import onnx_ir as ir
from torch import nn

from mamdeploy.errors import UsageError

_RECTIFIERS = (nn.ReLU, nn.ReLU6, nn.Sigmoid, nn.Hardsigmoid, nn.Softplus, nn.Softmax)
_RECTIFYING_OPS = {"Abs", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Softplus"}
# These give no negative value unless they get one.
_CARRIERS = (nn.Dropout, nn.Flatten, nn.Identity, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d)
_CARRYING_OPS = {
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean", "ReduceSum"),
    *("Dropout", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}


def refuse_rectified_layers(module: nn.Module, binarizing: Mapping[str, nn.Module]) -> None:
    """Before any training, as far as an nn.Sequential shows what comes before a layer."""
    names = {layer: name for name, layer in binarizing.items()}
    for parent in module.modules():
        layers = [x for x in parent if not isinstance(x, _CARRIERS)] if isinstance(parent, nn.Sequential) else []
        for before, layer in pairwise(layers):
            if layer in names and isinstance(before, _RECTIFIERS):
                raise _constant(names[layer], type(before).__name__)


def refuse_rectified_input(layer: str, x: ir.Value | None) -> None:
    """`x` is what `layer` takes the sign of, in a traced graph."""
    while x is not None and (node := x.producer()) is not None:
        if node.op_type in _RECTIFYING_OPS or (node.op_type == "Clip" and _clips_at_zero(node)):
            raise _constant(layer, node.op_type)
        x = node.inputs[0] if node.op_type in _CARRYING_OPS else None


def _clips_at_zero(node: ir.Node) -> bool:
    low = node.inputs[1] if len(node.inputs) > 1 else None
    tensor = None if low is None else ir.convenience.get_const_tensor(low)
    return tensor is not None and bool(tensor.numpy() >= 0)


def _constant(layer: str, cause: str) -> UsageError:
    return UsageError(
        f"layer {layer!r} takes the sign of a {cause}'s output, which is always +1, so it gives a constant; train "
        f"with nn.Hardtanh() or a BatchNorm in place of that {cause}, or with binarize_input=False"
    )
