"""MAM and binary layers. Each keeps the parameters, and so the state dict, of the ordinary layer that it replaces."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mamdeploy.errors import UsageError
from mamdeploy.torch.operators import max_plus_min


def insist_on_forward(layer: nn.Module, inputs: Any) -> None:
    """A hook that does nothing. nn.TransformerEncoderLayer multiplies by its layers' weights itself, unless one of
    them has a hook."""


class MAMLinear(nn.Linear):
    """`y = β·Σwx + (1-β)·(max wx + min wx) + b`, with max + min summed over chunks of `ceil(in / splits)` inputs."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        splits: int = 1,
        beta: float = 0.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if not isinstance(splits, int) or not 1 <= splits <= in_features:
            raise UsageError(f"splits must be a whole number from 1 to the layer's {in_features} inputs, not {splits}")
        _check_beta(beta)
        super().__init__(in_features, out_features, bias, device, dtype)
        self.splits = splits
        self.beta = beta
        self.register_forward_pre_hook(insist_on_forward)

    def forward(self, input: Tensor) -> Tensor:
        _check_beta(self.beta)
        if input.ndim == 0 or input.shape[-1] != self.in_features:
            raise UsageError(f"a MAM layer of {self.in_features} inputs cannot take the shape {list(input.shape)}")
        if self.beta == 1:
            return functional.linear(input, self.weight, self.bias)
        x = input.reshape(-1, self.in_features)
        if not x.is_meta and torch.is_autocast_enabled(x.device.type):
            # Rounded products would tie, and the kernels for float32 are the fast ones.
            x = x.to(self.weight.dtype)
        y = split_max_plus_min(x, self.weight, self.splits)
        if self.beta != 0:
            y = self.beta * functional.linear(x, self.weight) + (1 - self.beta) * y
        if self.bias is not None:
            y = y + self.bias
        return y.reshape(*input.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, splits={self.splits}, beta={self.beta}"


def chunk_size(inputs: int, splits: int) -> int:
    return -(-inputs // splits)


def split_max_plus_min(x: Tensor, weight: Tensor, splits: int) -> Tensor:
    if splits == 1:
        return max_plus_min(x, weight)[0]
    size = chunk_size(weight.shape[1], splits)
    chunks = zip(torch.split(x, size, dim=1), torch.split(weight, size, dim=1), strict=True)
    first, *others = (max_plus_min(*chunk)[0] for chunk in chunks)
    return sum(others, first)


def _check_beta(beta: float) -> None:
    if not 0 <= beta <= 1:
        raise UsageError(f"beta must be from 0 to 1, not {beta}")


class _StraightThroughSign(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        # Arithmetic is several times faster than torch.where on the CPU.
        return (x >= 0).to(x.dtype) * 2 - 1

    @staticmethod
    def backward(ctx: Any, y_grad: Tensor) -> Tensor:
        x: Tensor = ctx.saved_tensors[0]
        return y_grad * (x.abs() <= 1)


def sign(x: Tensor) -> Tensor:
    y: Tensor = _StraightThroughSign.apply(x)  # type: ignore[no-untyped-call]
    return y


class Sign(nn.Module):
    """+1 where `x >= 0`, else -1. The gradient passes unchanged where `|x| <= 1`, and is 0 elsewhere."""

    def forward(self, input: Tensor) -> Tensor:
        return sign(input)


class BinaryLinear(nn.Linear):
    """nn.Linear on the signs of its weights and, with `binarize_input`, of its input."""

    def __init__(self, *args: Any, binarize_input: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.binarize_input = binarize_input
        self.register_forward_pre_hook(insist_on_forward)

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(sign(input) if self.binarize_input else input, sign(self.weight), self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, binarize_input={self.binarize_input}"


class BinaryConv2d(nn.Conv2d):
    """nn.Conv2d on the signs of its weights and, with `binarize_input`, of its input. Padding follows the sign."""

    def __init__(self, *args: Any, binarize_input: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.binarize_input = binarize_input

    def forward(self, input: Tensor) -> Tensor:
        y: Tensor = self._conv_forward(sign(input) if self.binarize_input else input, sign(self.weight), self.bias)
        return y

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, binarize_input={self.binarize_input}"  # type: ignore[no-untyped-call]


@torch.no_grad()
def clip_latent_weights(module: nn.Module) -> None:
    """Keep binary layers' weights within ±1, beyond which they get no gradient. Call it after each optimiser step."""
    for layer in module.modules():
        if isinstance(layer, BinaryLinear | BinaryConv2d):
            layer.weight.clamp_(-1, 1)
