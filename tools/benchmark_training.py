"""Time a training step of a 1024² MAM layer at batch 128, beside nn.Linear and the broadcast formula.

A step is the forward pass and the gradients of the input, the weights and the bias. Set MAMDEPLOY_ISA to time
another instruction set.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from side_by_side import Contender, Floats, Rows, Section, batches_of, gaussian, race, ratio, relu_inputs, run_sections
from torch import Tensor, nn

from mamdeploy.torch import MAMLinear, Pruner

WIDTH, BATCH = 1024, 128


def broadcast_formula(layer: nn.Linear, x: Tensor) -> Tensor:
    products = x[:, None] * layer.weight
    return products.max(dim=2).values + products.min(dim=2).values + layer.bias


def training_step(layer: nn.Linear, forward: Callable[[Tensor], Tensor]) -> Contender:
    y_grad = torch.randn(BATCH, WIDTH)

    def step(batch: Floats) -> object:
        x = torch.from_numpy(batch).requires_grad_()
        return torch.autograd.grad(forward(x), (x, layer.weight, layer.bias), y_grad)

    return step


def steps(rng: np.random.Generator, threads: int) -> Rows:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    linear = nn.Linear(WIDTH, WIDTH)
    layers = {name: MAMLinear(WIDTH, WIDTH) for name in ("As initialised", "Normal", "Normal, 2% kept")}
    for layer in list(layers.values())[1:]:
        nn.init.normal_(layer.weight, std=0.02)
    Pruner(layers["Normal, 2% kept"]).prune_to("2%")
    for inputs, samples in (("Normal", gaussian(rng, 2 * BATCH, WIDTH)), ("ReLU", relu_inputs(rng, WIDTH))):
        for weights, layer in layers.items():
            formula, x = partial(broadcast_formula, layer), torch.from_numpy(samples[:4])
            torch.testing.assert_close(layer(x), formula(x), rtol=0, atol=0)
            contenders = {
                "ours": training_step(layer, layer),
                "linear": training_step(linear, linear),
                "broadcast": training_step(layer, formula),
            }
            ours, *others = race(contenders, batches_of(samples, BATCH)).values()
            yield weights, inputs, ours, *others, *(ratio(other, ours) for other in others)


HEADERS = ("Weights", "Inputs", "MAMLinear", "nn.Linear", "Broadcast", "Against nn.Linear", "Against broadcast")
SECTIONS = {
    "one-thread": Section("A training step on one thread", HEADERS, partial(steps, threads=1)),
    "two-threads": Section("A training step on two threads", HEADERS, partial(steps, threads=2)),
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
