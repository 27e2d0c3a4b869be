"""A PyTorch module as a verified ONNX model whose MAM layers and signs are nodes of ours."""

from __future__ import annotations

import io
import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from torch import nn

from mamdeploy import ops
from mamdeploy.errors import ModelError, UsageError, VerificationError
from mamdeploy.extras import needs_extra
from mamdeploy.files import temporary_path
from mamdeploy.graph import BASE_OPSET, dims, format_shape, replace_value, tidy
from mamdeploy.recognize import load_model
from mamdeploy.recognize.reading import root_cause
from mamdeploy.runtime.compare import describe_difference, differing
from mamdeploy.runtime.library import onnxruntime_errors, open_session
from mamdeploy.runtime.tapping import fed_name, save_lightly, tap
from mamdeploy.torch.constant_signs import refuse_rectified_input
from mamdeploy.torch.layers import BinaryLinear
from mamdeploy.torch.mam_specs import is_mam
from mamdeploy.torch.stand_in import PLACEHOLDERS, PREFIX, Run, StandIn

# PyTorch bounds some batches by what its own kernels can index. A lower bound comes from the module's code.
_UNBOUNDED_BATCH = 1 << 15


def to_onnx(module: nn.Module, example_input: Any) -> onnx.ModelProto:
    """The module in eval mode and float32, checked against its own outputs. The module itself is left as it is.

    `example_input` is a tensor or an array, a tuple of forward's arguments, or a dict of them by name. Axis 0 is
    dynamic if the module computes the same thing at other batch sizes.
    """
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise UsageError(f"only an ordinary torch.nn.Module can be exported, not a {type(module).__name__}")
    with needs_extra("torch", "exporting a PyTorch module"):
        import onnxscript  # noqa: F401 (PyTorch's exporter translates with it)
    stand_in = StandIn(module, example_input)
    with _quietly_and_unfused():
        with _torch_errors("the module cannot run on example_input"):
            example = stand_in.run(stand_in.example)
        with suppress(ModelError, VerificationError):
            return _with_dynamic_batch(stand_in, example)
        return _export(stand_in, [example], batched=())


def _with_dynamic_batch(stand_in: StandIn, example: Run) -> onnx.ModelProto:
    size = next((len(array) for array in example.inputs.values() if array.ndim), 0)
    batched = [name for name, array in example.inputs.items() if size and array.shape[:1] == (size,)]

    def run_on(count: int) -> Run:
        resized = {name: example.inputs[name][np.arange(count) % size] for name in batched}
        with _torch_errors(f"the module cannot run on a batch of {count}"):
            return stand_in.run(example.inputs | resized)

    # A trace on one sample would take its batch axis for a constant.
    runs = [run_on(size + 1), example]
    if size > 1:
        with suppress(ModelError):
            runs.append(run_on(1))
    return _export(stand_in, runs, batched)


def _export(stand_in: StandIn, runs: Sequence[Run], batched: Sequence[str]) -> onnx.ModelProto:
    """Traces on the first of `runs`, and verifies on all."""
    model = _trace(stand_in, runs[0], batched)
    _refuse_bypassed_layers(model, stand_in, runs[0])
    _replace_placeholders(model, runs[0])
    _name_values(model, runs[0], batched)
    model = load_model(ir.to_proto(model))
    layers = {_sign_name(call): name for call, name in enumerate(runs[0].sign_layers)}
    for node in filter(ops.SIGN.matches, model.graph):
        refuse_rectified_input(layers[str(node.name)], node.inputs[0])
    ops.attach_bodies(model)
    _verify(model.clone(), runs)
    return ir.to_proto(model)


def _trace(stand_in: StandIn, run: Run, batched: Sequence[str]) -> ir.Model:
    inputs = tuple(map(torch.tensor, run.inputs.values()))
    shapes = tuple({0: torch.export.Dim.DYNAMIC} if name in batched else None for name in run.inputs)
    with _torch_errors("PyTorch cannot export the module"):
        program = torch.export.export(stand_in, inputs, dynamic_shapes=(shapes,) if batched else None, strict=False)
        # onnxscript's optimiser would fold BatchNorm into binary weights.
        exported = torch.onnx.export(program, opset_version=BASE_OPSET, dynamo=True, optimize=False, verbose=False)
    assert exported is not None
    symbols = {(dims(value) or [None])[0] for value in exported.model.graph.inputs}
    for symbol, bounds in program.range_constraints.items():
        if str(symbol) in symbols and (bounds.lower > 2 or bounds.upper < _UNBOUNDED_BATCH):
            raise ModelError("the module branches on the size of its batch")
    tidy(exported.model)
    for value in list(exported.model.graph.initializers.values()):
        value.name = str(value.name).removeprefix(PREFIX)
    return exported.model


def _refuse_bypassed_layers(model: ir.Model, stand_in: StandIn, run: Run) -> None:
    for name, layer in stand_in.module.named_modules():
        is_special = is_mam(layer) or isinstance(layer, BinaryLinear)
        if is_special and layer not in run.called and f"{name}.weight" in model.graph.initializers:
            raise ModelError(
                f"layer {name!r} cannot be exported as a {type(layer).__name__}: its parent uses its weights without "
                "calling it, so it acts as an ordinary layer; leave it out of the swap"
            )


def _replace_placeholders(model: ir.Model, run: Run) -> None:
    graph = model.graph
    calls = Counter(name for name, _ in run.mam_calls)
    earlier: dict[str, list[list[ir.Node]]] = {name: [] for name in calls}
    for node in [node for node in graph if node.domain == PLACEHOLDERS]:
        call, x = node.attributes["call"].as_int(), node.inputs[0]
        assert x is not None
        if node.op_type == "Sign":
            nodes = [ops.SIGN.node([x], _sign_name(call), zero=1)]
        else:
            name, spec = run.mam_calls[call]
            nodes = spec.nodes(graph, name if calls[name] == 1 else f"{name}.call{len(earlier[name])}", x)
            earlier[name].append(nodes)
            _share_constants(earlier[name][0], nodes)
        graph.insert_before(node, nodes)
        replace_value(node.outputs[0], nodes[-1].outputs[0])
        graph.remove(node, safe=True)
    model.opset_imports.pop(PLACEHOLDERS, None)
    model.opset_imports[ops.DOMAIN] = ops.DOMAIN_VERSION


def _share_constants(first_call: Sequence[ir.Node], call: Sequence[ir.Node]) -> None:
    for first, node in zip(first_call, call, strict=True):
        if ops.MAM.matches(node):
            for index in range(1, len(node.inputs)):
                node.replace_input_with(index, first.inputs[index])


def _sign_name(call: int) -> str:
    return f"sign{call}"


def _name_values(model: ir.Model, run: Run, batched: Sequence[str]) -> None:
    graph = model.graph
    if clash := run.inputs.keys() & run.outputs.keys():
        raise ModelError(f"an input and an output of the module are both named {min(clash)!r}; rename one")
    for value, name in zip(graph.inputs, run.inputs, strict=True):
        value.name = name
    # A module may return an input, a weight or one tensor twice.
    for index, name in enumerate(run.outputs):
        old = graph.outputs[index]
        graph.append(node := ir.node("Identity", [old], outputs=[ir.Value(name=name, type=old.type, shape=old.shape)]))
        graph.outputs[index] = node.outputs[0]
    symbols = {(dims(value) or [None])[0] for value in graph.inputs if value.name in batched}
    for value in (*graph.inputs, *(output for node in graph.all_nodes() for output in node.outputs)):
        if (shape := dims(value)) is not None:
            value.shape = ir.Shape(["batch" if dim in symbols else dim for dim in shape])
    tidy(model)


def _verify(model: ir.Model, runs: Sequence[Run]) -> None:
    """Rounding may tip a sign, so each sign's input is compared, and then PyTorch's goes on in its place."""
    calls = {_sign_name(call): call for call in range(len(runs[0].sign_inputs))}
    signs = ((node.inputs[0], calls[str(node.name)]) for node in model.graph if ops.SIGN.matches(node))
    cuts = {str(x.name): call for x, call in signs if x and x.producer()}
    tap(model, [], dict.fromkeys(cuts, ir.DataType.FLOAT))
    with temporary_path() as path:
        session = open_session(save_lightly(model, path), "the exported module", optimize=False)
    for run in runs:
        if len(run.sign_inputs) != len(calls):
            raise VerificationError("the module calls other layers at another batch size")
        at_cuts = {name: run.sign_inputs[call] for name, call in cuts.items()}
        expected = at_cuts | run.outputs
        with onnxruntime_errors("the exported module cannot run on example_input"):
            results = session.run(list(expected), run.inputs | {fed_name(name): x for name, x in at_cuts.items()})
        for (name, reference), actual in zip(expected.items(), results, strict=True):
            if actual.shape != reference.shape:
                fault: str | None = f"has shape {format_shape(actual.shape)}, not {format_shape(reference.shape)}"
            else:
                fault = describe_difference(reference, actual, differing(reference, actual))
            if fault:
                raise VerificationError(
                    f"the export is not what the module computes: {'output' if name in run.outputs else 'tensor'} "
                    f"{name!r} {fault}; look for random numbers, state or Python values in its forward"
                )


@contextmanager
def _torch_errors(context: str) -> Iterator[None]:
    """The user's code may raise anything."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"{context}: {root_cause(error)}") from error


@contextmanager
def _quietly_and_unfused() -> Iterator[None]:
    """PyTorch's exporter warns, logs and prints; and its fused transformer layers have no ONNX form."""
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        logging.disable()
        torch.backends.mha.set_fastpath_enabled(False)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        yield
