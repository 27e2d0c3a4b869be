"""Brings any ONNX model into the one form that the later stages read.

In that form there are no functions or QONNX ops, every constant is an initializer of the main graph, the opset is
the lowest possible from 18 up, and values have the shapes that can be inferred. Inputs and outputs are unchanged.
Refuses opsets that it does not know, and inconsistent nodes of the standard domain or ours.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from mamdeploy import ops
from mamdeploy.errors import ModelError
from mamdeploy.graph import BASE_OPSET, Dim, describe, dims, tidy
from mamdeploy.recognize import lowering, upgrading
from mamdeploy.recognize.editing import interface_kept, replace_with_constant
from mamdeploy.recognize.folding import fold_weights
from mamdeploy.recognize.qonnx import lower_qonnx
from mamdeploy.recognize.reading import read, root_cause
from mamdeploy.recognize.shapes import Shapes
from mamdeploy.recognize.simplifying import simplify

_SOURCE_TENSORS = "source_tensors"


@dataclass(frozen=True)
class SourceTensors:
    """The type and shape of each tensor that a file computes, by name, as far as they are known."""

    specs: Mapping[str | None, tuple[ir.DataType | None, tuple[Dim, ...] | None]]

    def holds(self, value: ir.Value) -> bool:
        """Whether `value` can be the tensor of its name. Rewrites keep names, but may change a type or a width."""
        if value.name not in self.specs or not isinstance(value.type, ir.TensorType):
            return False
        (dtype, shape), other = self.specs[value.name], dims(value)
        if dtype not in (None, value.dtype):
            return False
        if shape is None or other is None:
            return True
        sizes = [(a, b) for a, b in zip(shape, other, strict=False) if isinstance(a, int) and isinstance(b, int)]
        return len(shape) == len(other) and all(a == b for a, b in sizes)


def load_model(source: Path | onnx.ModelProto) -> ir.Model:
    """Read and normalise a model. The source is never changed."""
    try:
        model = read(source)
        _normalize(model)
    except ModelError as error:
        name = "the model" if isinstance(source, onnx.ModelProto) else source
        raise ModelError(f"cannot load {name}: {error}") from error
    return model


def source_tensors(model: ir.Model) -> SourceTensors:
    """Those of a model from `load_model`, as they were then."""
    return SourceTensors(model.meta[_SOURCE_TENSORS])


def _normalize(model: ir.Model) -> None:
    opset = _standard_opset(model)
    inline_functions(model)
    in_file = _computed_values(model)
    drop_debris(model)
    _gather_constants(model)
    with interface_kept(model):
        upgrading.upgrade(model, opset)
        simplify(model)
        if lower_qonnx(model):
            simplify(model)
        tidy(model)
        # Folded constants can settle shapes, as the scales of a Resize do.
        if any([fold_weights(model), upgrading.upgrade_softmaxes(model, opset)]):
            tidy(model)
            Shapes.of(model)
        ops.check_nodes(model)
        _import_used_domains(model)
        lowering.lower_opset(model)
    model.ir_version = lowering.lowest_ir_version(model)
    # A value that normalising removed is still in the file.
    values = {**in_file, **_computed_values(model)}
    model.meta[_SOURCE_TENSORS] = {name: (values[name].dtype, dims(values[name])) for name in in_file}


def _computed_values(model: ir.Model) -> dict[str | None, ir.Value]:
    return {value.name: value for node in model.graph for value in node.outputs}


def _standard_opset(model: ir.Model) -> int:
    imports = model.opset_imports
    opset = imports.setdefault("", imports.pop("ai.onnx", BASE_OPSET))
    if opset < upgrading.OLDEST_OPSET:
        raise ModelError(f"its opset {opset} is older than {upgrading.OLDEST_OPSET}; export it again")
    if opset > onnx.defs.onnx_opset_version():
        raise ModelError(f"its opset {opset} is newer than onnx {onnx.__version__} knows; upgrade onnx")
    return opset


def inline_functions(model: ir.Model) -> None:
    """Inline every function but ours, which are dropped."""
    for identifier, function in list(model.functions.items()):
        if function.domain == ops.DOMAIN:
            del model.functions[identifier]
        else:
            # ONNX lets a function name another opset only if its nodes mean the same in the model's.
            function.opset_imports[""] = model.opset_imports[""]
    if model.functions:
        try:
            passes.InlinePass()(model)
        except (ir.passes.PassError, ir.passes.InvariantError, ValueError, RecursionError) as error:
            raise ModelError(f"its functions cannot be inlined: {root_cause(error)}") from error
        model.functions.clear()


def drop_debris(model: ir.Model) -> None:
    """Exporters leave stack traces, with their user's paths, on every node."""
    for graph in model.graphs():
        for key in [key for key in graph.metadata_props if key.startswith("pkg.")]:
            del graph.metadata_props[key]
        for value in (*graph.inputs, *graph.initializers.values()):
            value.metadata_props.clear()
        for node in graph:
            node.doc_string = None
            node.metadata_props.clear()
            for value in node.outputs:
                value.metadata_props.clear()


def _gather_constants(model: ir.Model) -> None:
    for graph in list(model.graphs()):
        inputs = [value for value in graph.inputs if not value.is_initializer()]
        graph.inputs.clear()
        graph.inputs.extend(inputs)
        for value in list(graph.initializers.values()):
            tensor = value.const_value
            assert tensor is not None
            if not value.is_graph_output():
                value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
            if graph is not model.graph:
                replace_with_constant(model, value, tensor)
                del graph.initializers[str(value.name)]
    for node in list(model.graph.all_nodes()):
        if node.op_identifier()[:2] == ("", "Constant"):
            try:
                tensor = ir.convenience.get_const_tensor(node.outputs[0])
            except (ValueError, IndexError) as error:
                raise ModelError(f"{describe(node)} is invalid: {root_cause(error)}") from error
            if tensor is not None and node.graph is not None:
                replace_with_constant(model, node.outputs[0], tensor)
                node.graph.remove(node)


def _import_used_domains(model: ir.Model) -> None:
    domains = sorted({"", *(node.domain for node in model.graph.all_nodes())})
    versions = {domain: model.opset_imports.get(domain, 1) for domain in domains}
    model.opset_imports.clear()
    model.opset_imports.update(versions)
