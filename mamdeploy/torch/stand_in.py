"""A private copy of the user's module, which can be run for reference and traced.

In a trace, each call of a MAM layer or a sign leaves one placeholder node, numbered in the order of the calls.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from mamdeploy.errors import ModelError, UsageError
from mamdeploy.graph import Array
from mamdeploy.torch.layers import BinaryConv2d, BinaryLinear, MAMLinear, Sign
from mamdeploy.torch.mam_specs import MamSpec, is_mam

PLACEHOLDERS = "ai.mamdeploy.placeholders"
# What StandIn adds to the names of the module's parameters.
PREFIX = "module."


@dataclass
class Run:
    """What the module did on one batch."""

    inputs: dict[str, Array]
    outputs: dict[str, Array] = field(default_factory=dict)
    called: set[nn.Module] = field(default_factory=set)
    # By the order of the calls.
    sign_inputs: list[Array] = field(default_factory=list)
    sign_layers: list[str] = field(default_factory=list)
    mam_calls: list[tuple[str, MamSpec]] = field(default_factory=list)


class StandIn(nn.Module):
    """The module in eval mode, in float32 on the CPU, from a flat list of tensors to another."""

    def __init__(self, module: nn.Module, example_input: Any) -> None:
        super().__init__()
        self.module = _copy(module)
        self._arguments = _bind(self.module, example_input)
        leaves = _named_leaves(_by_name(self._arguments))
        self.example = {name: _on_cpu(leaf).numpy() for name, leaf in leaves.items()}
        if not any(array.size for array in self.example.values()):
            raise UsageError("example_input holds no values; give a tensor or an array, or a tuple or dict of them")
        self._run: Run | None = None
        self._calls: dict[str, int] = {}
        for name, layer in self.module.named_modules():
            layer.register_forward_pre_hook(self._note_call)
            # Only forward is replaced. Hooks still run, so a weight that torch.nn.utils.prune computes is current.
            if is_mam(layer):
                layer.forward = partial(self._mam, name or "layer", layer)
            elif type(layer) is Sign or (type(layer) in (BinaryLinear, BinaryConv2d) and layer.binarize_input):
                layer.forward = partial(self._binarize, name or "layer", layer)
        self.eval()

    def run(self, inputs: Mapping[str, Array]) -> Run:
        self._run = run = Run(dict(inputs))
        try:
            with torch.no_grad():
                outputs = self._call([torch.tensor(array) for array in inputs.values()])
        finally:
            self._run = None
        run.outputs = {name: output.numpy() for name, output in outputs.items()}
        return run

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        self._calls = {"MAM": 0, "Sign": 0}
        return tuple(self._call(inputs).values())

    def _call(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        given = iter(inputs)
        values = pytree.tree_map_only((Tensor, np.ndarray), lambda _: next(given), dict(self._arguments.arguments))
        arguments = inspect.BoundArguments(self._arguments.signature, values)
        result = self.module(*arguments.args, **arguments.kwargs)
        outputs = _named_leaves(result if isinstance(result, Mapping) else {"output": result})
        if not outputs:
            raise ModelError(f"the module returns a {type(result).__name__}, not tensors or a tuple or dict of them")
        return outputs if len(outputs) > 1 else {"output": outputs.popitem()[1]}

    def _note_call(self, layer: nn.Module, inputs: Any) -> None:
        if self._run is not None:
            self._run.called.add(layer)

    def _mam(self, name: str, layer: Any, input: Tensor) -> Tensor:
        if self._run is None:
            return self._placeholder("MAM", input, [*input.shape[:-1], layer.weight.shape[0]])
        spec = MamSpec.of(name, layer)
        self._run.mam_calls.append((name, spec))
        return type(layer).forward(layer, input) if isinstance(layer, MAMLinear) else spec.apply(input)

    def _binarize(self, name: str, layer: Any, input: Tensor) -> Tensor:
        if self._run is not None:
            self._run.sign_inputs.append(input.numpy().copy())
            self._run.sign_layers.append(name)
            layer.binarize_input = True
        else:
            input = self._placeholder("Sign", input, input.shape)
            layer.binarize_input = False
            if isinstance(layer, Sign):
                return input
        y: Tensor = type(layer).forward(layer, input)
        return y

    def _placeholder(self, kind: str, x: Tensor, shape: Sequence[int]) -> Tensor:
        attributes: dict[str, Any] = {"call": self._calls[kind]}
        self._calls[kind] += 1
        return torch.onnx.ops.symbolic(f"{PLACEHOLDERS}::{kind}", [x], attributes, dtype=x.dtype, shape=shape)


def _on_cpu(value: Tensor | Array) -> Tensor:
    tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    if tensor.is_meta:
        raise ModelError("the module or its example is on the meta device, which holds no values; load them first")
    return tensor.to("cpu", torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)


def _copy(module: nn.Module) -> nn.Module:
    # Neither torch.compile nor a parallel wrapper is part of the network.
    while (inner := _wrapped(module)) is not None:
        module = inner
    # Tensors go straight to the CPU, so that nothing is copied on the user's device.
    copies: dict[int, Any] = {}
    for layer in module.modules():
        for value in (*layer.parameters(recurse=False), *layer.buffers(recurse=False), *vars(layer).values()):
            if isinstance(value, Tensor) and id(value) not in copies:
                tensor = _on_cpu(value)
                copies[id(value)] = nn.Parameter(tensor, False) if isinstance(value, nn.Parameter) else tensor
    try:
        return copy.deepcopy(module, copies)
    except (TypeError, RuntimeError) as error:
        raise ModelError(f"the module cannot be copied for export: {error}") from error


def _wrapped(module: nn.Module) -> nn.Module | None:
    is_parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
    return module._modules.get("module" if is_parallel else "_orig_mod")


def _bind(module: nn.Module, example: Any) -> inspect.BoundArguments:
    signature = inspect.signature(module.forward)
    try:
        if isinstance(example, Mapping):
            return signature.bind(**example)
        return signature.bind(*example) if isinstance(example, tuple) else signature.bind(example)
    except TypeError as error:
        raise UsageError(f"example_input does not fit forward({', '.join(signature.parameters)}): {error}") from error


def _by_name(arguments: inspect.BoundArguments) -> dict[str, Any]:
    """The arguments in order, with those of `**kwargs` under their own names."""
    named: dict[str, Any] = {}
    for name, value in arguments.arguments.items():
        is_keywords = arguments.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        named.update(value if is_keywords else {name: value})
    return named


def _named_leaves(tree: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors and arrays in nested containers, named by the keys and positions that lead to them."""
    leaves = {}
    for path, leaf in pytree.tree_flatten_with_path(dict(tree))[0]:
        if isinstance(leaf, Tensor | np.ndarray):
            name = "_".join(str(step).strip(".[]'") for step in path)
            if name in leaves:
                raise ModelError(f"two of the module's inputs or outputs would be named {name!r}; rename one")
            leaves[name] = leaf
    return leaves
