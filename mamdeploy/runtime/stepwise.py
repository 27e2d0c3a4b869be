"""Runs a QONNX graph as it is, node by node: its own ops in NumPy, and each of the others in onnxruntime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from mamdeploy.graph import Array
from mamdeploy.runtime import qonnx_ops
from mamdeploy.runtime.runner import Execute, executor


def can_step(model: ir.Model) -> bool:
    """Whether plain tensors are all that passes between the nodes."""
    has_sequences = any("Sequence" in node.op_type or "Optional" in node.op_type for node in model.graph)
    return not (model.functions or has_sequences or any(True for _ in model.graph.subgraphs()))


class Stepper:
    """Called with a model's inputs, it gives the tensors named in `outputs`."""

    def __init__(self, model: ir.Model, outputs: Sequence[str], name: str) -> None:
        self._model, self._outputs, self._name = model, outputs, name
        self._executors: dict[ir.Node, Execute] = {}
        stored = model.graph.initializers.items()
        self._constants = {key: value.const_value.numpy() for key, value in stored if value.const_value is not None}
        self._nodes = []
        for node in model.graph:
            if all(key in self._constants for key in _names(node.inputs)):
                self._run(node, self._constants)
                self._executors.pop(node, None)
            else:
                self._nodes.append(node)
        kept = set(outputs)
        self._last_reader = {key: node for node in self._nodes for key in _names(node.inputs) if key not in kept}

    def __call__(self, feeds: Mapping[str, Array]) -> list[Array]:
        tensors = {**self._constants, **feeds}
        for node in self._nodes:
            self._run(node, tensors)
            for key in _names(node.inputs):
                if self._last_reader.get(key) is node:
                    del tensors[key]
        return [tensors[key] for key in self._outputs]

    def _run(self, node: ir.Node, tensors: dict[str, Array]) -> None:
        results: Sequence[Array]
        if node.domain and node.op_type in qonnx_ops.OPS:
            arrays = [tensors[value.name or ""] for value in node.inputs if value is not None]
            dtype = arrays[0].dtype if arrays[0].dtype.kind == "f" else np.float32
            attributes = {key: attribute.value for key, attribute in node.attributes.items()}
            with np.errstate(all="ignore"):
                results = [qonnx_ops.OPS[node.op_type](*(np.asarray(a, dtype) for a in arrays), **attributes)]
        else:
            feeds = {key: np.asarray(tensors[key], order="C") for key in _names(node.inputs)}
            if node not in self._executors:
                self._executors[node] = executor(self._model_of(node, feeds), self._name, kernels=bool(node.domain))
            results = self._executors[node](feeds)
        tensors.update(zip(_names(node.outputs), map(np.asarray, results), strict=True))

    def _model_of(self, node: ir.Node, feeds: Mapping[str, Array]) -> bytes:
        helper = onnx.helper
        inputs = [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(array.dtype), None)
            for key, array in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=key) for key in _names(node.outputs)]
        graph = helper.make_graph([ir.serde.serialize_node(node)], "step", inputs, outputs)
        versions = {node.domain: 1, **self._model.opset_imports}
        imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        model = helper.make_model(graph, opset_imports=imports, ir_version=self._model.ir_version)
        return bytes(model.SerializeToString())


def _names(values: Sequence[ir.Value | None]) -> list[str]:
    return list(dict.fromkeys(value.name for value in values if value is not None and value.name))
