"""Names for the inputs and outputs, and short ones for the layers."""

from __future__ import annotations

import re
from collections.abc import Sequence

from mamdeploy.recognize.tflite.parsing import Operator, Tensor

_LAYERS = {"BATCH_MATMUL": "dense", "CONV_2D": "conv", "DEPTHWISE_CONV_2D": "depthwise", "FULLY_CONNECTED": "dense"}
# TensorFlow names a tensor after all the ops that were fused into it: "model/relu/Relu;model/fc1/MatMul".
_WEIGHTED = re.compile(r"/([\w-]{1,40})/(?:MatMul|Tensordot|[Cc]onv[12][Dd]|convolution|depthwise|separable|BiasAdd)")


def op_name(op: Operator) -> str:
    """That of its Keras layer if the file still tells it, else its kind."""
    if op.kind not in _LAYERS:
        return op.kind.lower()
    names = (_WEIGHTED.search(tensor.name) for tensor in (*op.inputs[1:2], op.outputs[0]))
    return next((match[1] for match in names if match), _LAYERS[op.kind])


def port_names(tensors: Sequence[Tensor], role: str, taken: Sequence[str] = ()) -> list[str]:
    """The tensors' own, unless they are empty or repeat."""
    names = dict.fromkeys(taken)
    for place, tensor in enumerate(tensors):
        name = tensor.name or role
        while name in names:
            name += f"_{place}"
        names[name] = None
    return list(names)[len(taken) :]
