"""Turning chosen Linear layers of any module into MAM or binary ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import nn

from mamdeploy.errors import UsageError
from mamdeploy.torch.choosing import linear_layers, matching_layers, refuse_tied_weights
from mamdeploy.torch.constant_signs import refuse_rectified_layers
from mamdeploy.torch.layers import BinaryLinear, MAMLinear, insist_on_forward

_KINDS: dict[str, tuple[type[nn.Linear], tuple[str, ...]]] = {
    "mam": (MAMLinear, ("splits", "beta")),
    "binary": (BinaryLinear, ("binarize_input",)),
}


def swap_layers(module: nn.Module, layers: str | Sequence[str], to: str = "mam", **options: Any) -> list[str]:
    """Make the Linear layers whose names match the globs `layers` MAM or binary, and return their names.

    Each stays the same object, so its parameters, hooks and every reference to it stay valid, an optimiser's too.
    `options` are the new layers': `splits` and `beta`, or `binarize_input`. After an error, nothing has changed.
    """
    if to not in _KINDS:
        raise UsageError(f"layers can be swapped to {' or '.join(map(repr, _KINDS))}, not {to!r}")
    kind, attributes = _KINDS[to]
    if unknown := sorted(options.keys() - set(attributes)):
        raise UsageError(f"{kind.__name__} has no option {unknown[0]!r}; it has {', '.join(attributes)}")
    chosen = matching_layers(module, layers)
    _refuse_unswappable(module, chosen)
    if kind is BinaryLinear:
        refuse_tied_weights(module, chosen, "clipping")
        if options.get("binarize_input", True):
            refuse_rectified_layers(module, chosen)
    patterns = [kind(layer.in_features, layer.out_features, device="meta", **options) for layer in chosen.values()]

    for layer, pattern in zip(chosen.values(), patterns, strict=True):
        if type(layer) is nn.Linear:
            layer.register_forward_pre_hook(insist_on_forward)
        layer.__class__ = kind
        for attribute in attributes:
            setattr(layer, attribute, getattr(pattern, attribute))
    for encoder in module.modules():
        if isinstance(encoder, nn.TransformerEncoder) and set(chosen.values()) & set(encoder.modules()):
            # It would pass padded batches on as nested tensors, which only its fused layers take.
            encoder.use_nested_tensor = False
    return list(chosen)


def _refuse_unswappable(module: nn.Module, chosen: dict[str, nn.Linear]) -> None:
    names = {layer: name for name, layer in chosen.items()}
    bypassed = {parent.out_proj for parent in module.modules() if isinstance(parent, nn.MultiheadAttention)}
    for name, layer in linear_layers(module).items():
        if layer not in names:
            continue
        if name not in chosen:
            raise UsageError(f"layers {names[layer]!r} and {name!r} are one module; choose both or neither")
        if layer in bypassed:
            raise UsageError(
                f"layer {name!r} cannot be swapped: nn.MultiheadAttention uses its weights without calling it; "
                "narrow the glob"
            )
        if type(layer) not in (nn.Linear, MAMLinear, BinaryLinear) or "forward" in vars(layer):
            raise UsageError(
                f"layer {name!r} cannot be swapped: it is a {type(layer).__name__} with behaviour of its own, "
                "which would be lost; narrow the glob, or make it a plain nn.Linear"
            )
