"""From a graph to a plan. A node that no step can express is an error that names it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast, get_args

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.graph import TensorSpec, describe, format_shape, layer_name, node_name
from mamdeploy.writers.plan import arithmetic, composites, images, layers, movement, scikit_learn, steps
from mamdeploy.writers.plan.drafting import MOST_ELEMENTS, Draft, Rule
from mamdeploy.writers.plan.steps import DType, Plan, Step, Tensor
from mamdeploy.writers.plan.tables import with_tables
from mamdeploy.writers.plan.views import View

_RULES: Mapping[str, Mapping[str, Rule]] = {
    "": {**arithmetic.RULES, **composites.RULES, **images.RULES, **layers.RULES, **movement.RULES},
    "ai.onnx.ml": scikit_learn.RULES,
    ops.DOMAIN: {**arithmetic.OWN_RULES, **images.OWN_RULES, **layers.OWN_RULES},
}
# Worked out while planning, where all their inputs are known.
_FOLDED = {*_RULES[""], "ConstantOfShape", "Equal", "Expand", "Range", "Sqrt", "Where"}


def make_plan(model: ir.Model, shapes: Mapping[str, Sequence[int]] | None = None) -> Plan:
    """The plan for inputs of these shapes. Without one, an input's dynamic first axis is 1."""
    draft, graph = Draft(_remedy(model)), model.graph
    inputs = [_input(TensorSpec.of(value), shapes or {}) for value in graph.inputs]
    draft.values.update(zip(graph.inputs, map(View.of, inputs), strict=True))
    placed = {layer.nodes[0]: layer for layer in ops.find_layers(model)}
    for node in _needed(graph, placed):
        if node in draft.absorbed:
            continue
        draft.node, draft.name = node, placed[node].name if node in placed else _name(node)
        try:
            if node in placed:
                draft.absorbed.update(placed[node].nodes)
                draft.values[placed[node].y] = layers.fully_connected(draft, placed[node].x, placed[node].layer)
            else:
                _lower(draft, node, model.opset_imports[""])
        except (ValueError, LookupError, ZeroDivisionError) as error:
            raise ModelError(f"{describe(node)} is invalid for these shapes: {error}") from error
    draft.node = None
    results = [_result(draft, value) for value in graph.outputs]
    return finished(inputs, results, with_tables(draft.producers.values(), ("uint8", "int8")))


def _remedy(model: ir.Model) -> str:
    # A portable file spells our layers out in ops that no step expresses, and has no mark but its producer.
    if model.producer_name == "mamdeploy":
        return "if this is a portable file, export its source or the `--format onnx` file instead; otherwise write ONNX"
    return "ONNX files can hold it"


def _input(spec: TensorSpec, shapes: Mapping[str, Sequence[int]]) -> Tensor:
    if spec.dtype not in get_args(DType):
        raise ModelError(f"input {spec.name!r} is {spec.dtype}, which C and TFLite exports do not take")
    declared = shapes.get(spec.name, spec.shape)
    if declared is None or not all(isinstance(size, int) for size in declared[1:]):
        raise UsageError(
            f"C and TFLite need fixed shapes, but input {spec.name!r} is {format_shape(declared)}; "
            f"give --data, or --shape {spec.name}=1x..."
        )
    tensor = Tensor(spec.name, cast(DType, spec.dtype), tuple(n if isinstance(n, int) else 1 for n in declared))
    if not 0 < tensor.size <= MOST_ELEMENTS:
        raise ModelError(f"input {spec.name!r} must hold from 1 to {MOST_ELEMENTS:,} values for C and TFLite")
    return tensor


def _needed(graph: ir.Graph, placed: Mapping[ir.Node, ops.PlacedLayer]) -> list[ir.Node]:
    """The nodes that the outputs depend on, but not those that only prepare a layer's weights."""
    values: set[ir.Value | None] = set(graph.outputs)
    nodes = []
    for node in reversed(graph):
        if values.intersection(node.outputs):
            nodes.append(node)
            values.update(node.inputs[: 1 if node in placed else None])
    return nodes[::-1]


def _name(node: ir.Node) -> str:
    if node.op_type == "Conv" and node.inputs[1] is not None:
        return layer_name(node.inputs[1], node)
    return node_name(node)


def _lower(draft: Draft, node: ir.Node, opset: int) -> None:
    arrays = {str(value.name): draft.known(value) for value in node.inputs if value}
    if node.domain == "" and node.op_type in _FOLDED and arrays and all(a is not None for a in arrays.values()):
        from onnx.reference import ReferenceEvaluator

        evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": opset})
        draft.values.update(zip(node.outputs, map(np.asarray, evaluator.run(None, arrays)), strict=False))
        return
    rule = _RULES.get(node.domain, {}).get(node.op_type)
    if node.op_type in ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicSparseGemm"):
        draft.refuse("dynamic quantisation has no such form, but --quantize int8 on the float model has")
    if rule is None:
        draft.refuse("the writers have no such op")
    if (result := rule(draft, node)) is not None:
        if any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
            draft.refuse("only its first output is supported")
        draft.values[node.outputs[0]] = result


def _result(draft: Draft, value: ir.Value) -> tuple[str, Tensor]:
    spec = TensorSpec.of(value)
    draft.name = spec.name
    if draft.known(value) is not None:
        draft.refuse("it does not depend on the inputs")
    view = draft.view(value)
    if view.tensor.dtype == "sign":
        view = draft.mapped(view, steps.Cast, "int8" if spec.dtype == "int8" else "float32")
    elif (view.tensor.dtype, spec.dtype) == ("int64", "int32"):
        view = draft.mapped(view, steps.Cast, "int32")
    return spec.name, draft.arranged(view)


def finished(inputs: Sequence[Tensor], results: Iterable[tuple[str, Tensor]], producers: Mapping[Tensor, Step]) -> Plan:
    """The plan that gives `results` under these names, without the steps that they do not need."""
    ordered, outputs = dict(producers), []
    renamed: dict[Tensor, Tensor] = {}
    for name, tensor in results:
        outputs.append(replace(tensor, name=name))
        if tensor in producers and tensor not in renamed:
            renamed[tensor] = outputs[-1]
        else:
            ordered[outputs[-1]] = steps.Reshape(name, tensor, outputs[-1])
    needed, kept = set(outputs), []
    for step in reversed(ordered.values()):
        tensors: dict[str, Any] = {
            role: renamed[t] for role in ("x", "y", "other") if (t := getattr(step, role, None)) in renamed
        }
        step = replace(step, **tensors)
        if step.y in needed:
            kept.append(step)
            needed.update(step.inputs)
    return Plan(inputs, outputs, kept[::-1])
