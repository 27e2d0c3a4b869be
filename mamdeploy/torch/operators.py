"""`torch.ops.mamdeploy.max_plus_min`, and its gradient, which goes to the two winners only.

A tie goes to the lowest index, as in `torch.max`. A sample or a neuron that holds NaN or infinity gives NaN.
float32 on the CPU runs on the C++ kernels; anything else runs in PyTorch, a bounded block of products at a time.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from mamdeploy.errors import UsageError
from mamdeploy.torch import kernels

_PRODUCTS_AT_ONCE = 1 << 24


def max_plus_min(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """From `[samples, inputs]` and `[neurons, inputs]` to `[samples, neurons]`, and the indices of the winners,
    int32 `[2, samples, neurons]`: first of the max, then of the min."""
    if forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active():
        y, winners = torch.ops.mamdeploy.max_plus_min(x, weight)
        return y, winners
    # Forward-mode differentiation and torch.func cannot use a registered gradient; the former would give 0.
    y, winners = torch.ops.mamdeploy.max_plus_min(x.detach(), weight.detach())
    high, low = (x.gather(1, indices) * weight.T.gather(0, indices) for indices in winners.long())
    return (high + low).masked_fill(y.isnan(), torch.nan), winners


def _empty_outputs(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    if x.ndim != 2 or weight.ndim != 2 or x.shape[1] != weight.shape[1] or x.shape[1] == 0:
        raise UsageError(f"a MAM layer with weights {list(weight.shape)} cannot take samples {list(x.shape)}")
    if (x.dtype, x.device) != (weight.dtype, weight.device):
        raise UsageError(
            f"a MAM layer of {weight.dtype} on {weight.device} cannot take {x.dtype} on {x.device}; convert with .to()"
        )
    shape = (x.shape[0], weight.shape[0])
    return x.new_empty(shape), x.new_empty((2, *shape), dtype=torch.int32)


def _forward(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    y, winners = _empty_outputs(x, weight)
    (kernels.forward if kernels.can_run(x) else _forward_in_blocks)(x, weight, y, winners)
    return y, winners


def _forward_in_blocks(x: Tensor, weight: Tensor, y: Tensor, winners: Tensor) -> None:
    neurons_at_once = max(1, min(len(weight), _PRODUCTS_AT_ONCE // x.shape[1]))
    samples_at_once = max(1, _PRODUCTS_AT_ONCE // (neurons_at_once * x.shape[1]))
    for first_neuron in range(0, len(weight), neurons_at_once):
        for first_sample in range(0, len(x), samples_at_once):
            neurons = slice(first_neuron, first_neuron + neurons_at_once)
            samples = slice(first_sample, first_sample + samples_at_once)
            products = x[samples, None] * weight[neurons]
            high, winners[0, samples, neurons] = products.max(dim=2)
            low, winners[1, samples, neurons] = products.min(dim=2)
            y[samples, neurons] = high + low
    poisoned = ~(x.isfinite().all(dim=1, keepdim=True) & weight.isfinite().all(dim=1))
    y.masked_fill_(poisoned, torch.nan)
    winners.masked_fill_(poisoned, 0)


def _empty_gradients(
    x: Tensor, weight: Tensor, winners: Tensor, y_grad: Tensor, of_x: bool, of_weight: bool
) -> tuple[Tensor, Tensor]:
    """A gradient that is not wanted has no elements."""
    shape = (x.shape[0], weight.shape[0])
    fits = (x.shape[1:], y_grad.shape, winners.shape) == (weight.shape[1:], shape, (2, *shape))
    if not (fits and winners.is_cpu and winners.dtype == torch.int32 and kernels.can_run(x, weight, y_grad)):
        raise UsageError("the MAM gradient kernel takes the float32 CPU tensors of one call of max_plus_min")
    return x.new_empty(x.shape if of_x else (0,)), weight.new_empty(weight.shape if of_weight else (0,))


def _gradients_on_kernel(
    x: Tensor, weight: Tensor, winners: Tensor, y_grad: Tensor, of_x: bool, of_weight: bool
) -> tuple[Tensor, Tensor]:
    x_grad, weight_grad = _empty_gradients(x, weight, winners, y_grad, of_x, of_weight)
    kernels.backward(x, weight, winners, y_grad, x_grad if of_x else None, weight_grad if of_weight else None)
    return x_grad, weight_grad


def _scatter(factors: Tensor, winners: Tensor, y_grad: Tensor) -> Tensor:
    """The gradient of x, given the weights. With samples and neurons exchanged, it is that of the weights."""
    # Many terms meet in one element, which a half-precision sum would lose.
    wide = torch.promote_types(factors.dtype, torch.float32)
    total = y_grad.new_zeros((y_grad.shape[0], factors.shape[1]), dtype=wide)
    for indices in winners.long():
        total = total.scatter_add(1, indices, y_grad.to(wide) * factors.T.gather(0, indices))
    return total.to(factors.dtype)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, y_grad: Tensor | None, _: None) -> tuple[Tensor | None, Tensor | None]:
    if y_grad is None:
        return None, None
    x, weight, winners = ctx.saved_tensors
    of_x, of_weight = ctx.needs_input_grad
    # Gradients are enabled here under create_graph, and only the PyTorch path can be differentiated again.
    if kernels.can_run(x) and not torch.is_grad_enabled():
        x_grad, weight_grad = torch.ops.mamdeploy.max_plus_min_backward(x, weight, winners, y_grad, of_x, of_weight)
        return x_grad if of_x else None, weight_grad if of_weight else None
    return _scatter(weight, winners, y_grad) if of_x else None, _scatter(x, winners.mT, y_grad.T) if of_weight else None


# torch.library.custom_op would import the whole compiler at the first call.
_FORWARD, _BACKWARD = "mamdeploy::max_plus_min", "mamdeploy::max_plus_min_backward"
torch.library.define(_FORWARD, "(Tensor x, Tensor weight) -> (Tensor, Tensor)")
torch.library.impl(_FORWARD, "default", _forward)
torch.library.register_fake(_FORWARD, _empty_outputs)
torch.library.register_autograd(_FORWARD, _backward, setup_context=_save)
torch.library.define(
    _BACKWARD, "(Tensor x, Tensor weight, Tensor winners, Tensor y_grad, bool of_x, bool of_weight) -> (Tensor, Tensor)"
)
torch.library.impl(_BACKWARD, "cpu", _gradients_on_kernel)
torch.library.register_fake(_BACKWARD, _empty_gradients)
