"""Choosing a module's layers by the globs of their names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from torch import nn

from mamdeploy.errors import UsageError


def linear_layers(module: nn.Module) -> dict[str, nn.Linear]:
    """A layer that is used in several places is there under each of its names."""
    return {name: layer for name, layer in module.named_modules(remove_duplicate=False) if isinstance(layer, nn.Linear)}


def matching_layers(module: nn.Module, globs: str | Sequence[str]) -> dict[str, nn.Linear]:
    layers = linear_layers(module)
    chosen: set[str] = set()
    for glob in [globs] if isinstance(globs, str) else globs:
        if not (matches := {name for name in layers if name == glob or fnmatchcase(name, glob)}):
            raise UsageError(f"no Linear layer matches {glob!r}; the module has {', '.join(layers) or 'none'}")
        chosen |= matches
    if not chosen:
        raise UsageError("no layer was chosen; give at least one glob")
    return {name: layer for name, layer in layers.items() if name in chosen}


def refuse_tied_weights(module: nn.Module, chosen: Mapping[str, nn.Linear], change: str) -> None:
    """Raises if a chosen layer's weight also belongs to a layer that is not chosen."""
    owners = {id(layer.weight): name for name, layer in chosen.items()}
    for name, parameter in module.named_parameters(remove_duplicate=False):
        if id(parameter) in owners and name.rpartition(".")[0] not in chosen:
            raise UsageError(
                f"the weight of layer {owners[id(parameter)]!r} is also {name!r}, which {change} would change too; "
                "choose both layers or neither, or untie them"
            )
