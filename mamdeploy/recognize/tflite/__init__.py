"""Reads a TFLite file as an ONNX model of standard ops, which then loads like any other.

`parsing` reads the file. `layers`, `arithmetic` and `movement` have a rule for each op, which writes into a `Draft`.
A quantised op becomes the float one between DequantizeLinear and QuantizeLinear.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from mamdeploy.errors import ModelError
from mamdeploy.graph import BASE_IR_VERSION, BASE_OPSET, Array
from mamdeploy.ops.binary_layer import CHANNELS_FIRST
from mamdeploy.ops.ports import PortGrid, record_port_grids
from mamdeploy.recognize.tflite import arithmetic, layers, movement
from mamdeploy.recognize.tflite.drafting import Draft, Held, onnx_type
from mamdeploy.recognize.tflite.naming import op_name, port_names
from mamdeploy.recognize.tflite.parsing import Network, Operator, Tensor, check_size, parse, with_outputs

__all__ = ["Result", "Translation", "read_tflite", "with_outputs"]

_RULES = {**arithmetic.RULES, **layers.RULES, **movement.RULES}


@dataclass(frozen=True)
class Result:
    """A tensor that an op computes, and the ONNX value that holds it."""

    op: Operator
    tensor: Tensor
    held: Held
    # `Σ|w|` of each neuron, for a hybrid layer.
    hybrid_reach: Array | None


@dataclass(frozen=True)
class Translation:
    model: onnx.ModelProto
    inputs: Sequence[Tensor]
    results: Sequence[Result]


def read_tflite(path: Path) -> Translation:
    try:
        with np.errstate(all="ignore"):
            return _translate(parse(path.read_bytes(), list(_RULES)))
    except OSError as error:
        raise ModelError(f"cannot load {path}: {error.strerror or error}") from error
    except ModelError as error:
        raise ModelError(f"cannot load {path}: {error}") from error


def _translate(network: Network) -> Translation:
    inputs = port_names(network.inputs, "input")
    outputs = port_names(network.outputs, "output", inputs)
    draft, results = Draft([*inputs, *outputs]), []
    draft.held.update(zip(network.inputs, map(Held, inputs), strict=True))
    for op in network.operators:
        draft.name = draft.unique(op_name(op))
        try:
            _RULES[op.kind](draft, op)
            reach = layers.hybrid_reach(draft, op)
        except (ValueError, LookupError, TypeError) as error:
            raise ModelError(f"its {op} cannot be read: {error}") from error
        results += [Result(op, y, draft.held[y], reach) for y in op.outputs if y in draft.held]
    for tensor, name in zip(network.outputs, outputs, strict=True):
        if tensor not in draft.held:
            raise ModelError(f"no op computes its output {name!r}")
        value = draft.raw(tensor)
        draft.nodes.append(helper.make_node("Identity", [value], [name]))

    is_dynamic = not any(map(movement.fixes_sizes, network.operators))
    is_dynamic &= any(-1 in tensor.signature for tensor in network.inputs)
    graph = helper.make_graph(
        draft.nodes,
        "main",
        [_input(tensor, name, is_dynamic) for tensor, name in zip(network.inputs, inputs, strict=True)],
        [_declared(tensor, Held(name), is_dynamic) for tensor, name in zip(network.outputs, outputs, strict=True)],
        draft.constants,
        value_info=[_declared(result.tensor, result.held, is_dynamic) for result in results],
    )
    model = helper.make_model(graph, ir_version=BASE_IR_VERSION, opset_imports=[helper.make_opsetid("", BASE_OPSET)])
    ports = zip((*network.inputs, *network.outputs), (*inputs, *outputs), strict=True)
    grids = {
        name: PortGrid(s.scales.item(), s.zeros.item()) for x, name in ports if (s := x.scaling) and x.data is None
    }
    record_port_grids(model, grids)
    return Translation(_checked(model), network.inputs, results)


def _input(tensor: Tensor, name: str, is_dynamic: bool) -> onnx.ValueInfoProto:
    shape: list[int | str] = list(tensor.shape)
    for axis, size in enumerate(tensor.signature):
        if size < 0 and is_dynamic:
            shape[axis] = f"{name}_axis{axis}" if axis else "batch"
    return helper.make_tensor_value_info(name, onnx_type(tensor.dtype), shape)


def _declared(tensor: Tensor, held: Held, is_dynamic: bool) -> onnx.ValueInfoProto:
    """The rules rely on the shapes in the file, so shape inference has to confirm them."""
    shape = [size if size >= 0 else None for size in tensor.signature]
    if is_dynamic and shape[:1] == [1]:
        # Not every converter marks the batch on inner tensors.
        shape[0] = None
    if held.channels_first and len(shape) == 4:
        shape = [shape[axis] for axis in CHANNELS_FIRST]
    return helper.make_tensor_value_info(held.name, onnx_type(tensor.dtype), shape or None)


def _checked(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        for value in model.graph.output:
            value.type.tensor_type.shape.SetInParent()
        onnx.checker.check_model(model)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(f"its ops' types or shapes do not fit: {str(error).strip().splitlines()[0]}") from error
    for value in (*model.graph.value_info, *model.graph.output):
        check_size(value.name, [size.dim_value for size in value.type.tensor_type.shape.dim])
    del model.graph.value_info[:]
    return model
