"""The training loop that the zoo's recipes share. It never sees the test set."""

from __future__ import annotations

import sys
from collections.abc import Callable

import fashion_mnist
import torch
from torch import nn
from torch.nn import functional

BATCH = 128
# The end of the training set, on which the recipes' settings were chosen.
HELD_OUT = 2000
STEPS_AN_EPOCH = (60_000 - HELD_OUT) // BATCH


def fit(
    network: nn.Module, epochs: int, rate: float, decay: float = 0.0, after_step: Callable[[], object] | None = None
) -> nn.Module:
    """AdamW on a one-cycle schedule. Convolutions run in bfloat16, which halves their time; weights stay float32."""
    arrays = fashion_mnist.load("train")
    images, labels = torch.from_numpy(arrays["input"]), torch.from_numpy(arrays["label"])
    convolves = any(isinstance(module, nn.Conv2d) for module in network.modules())
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(network.parameters(), rate, weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * STEPS_AN_EPOCH, pct_start=0.15)
    for epoch in range(epochs):
        network.train()
        for batch in torch.randperm(len(images) - HELD_OUT)[: STEPS_AN_EPOCH * BATCH].view(-1, BATCH):
            with torch.autocast("cpu", torch.bfloat16, enabled=convolves):
                scores = network(images[batch].to(memory_format=torch.channels_last))
            optimizer.zero_grad()
            functional.cross_entropy(scores.float(), labels[batch]).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            schedule.step()
            if after_step:
                after_step()
        network.eval()
        with torch.no_grad():
            right = network(images[-HELD_OUT:]).argmax(1) == labels[-HELD_OUT:]
        print(f"epoch {epoch + 1} of {epochs}: {right.float().mean():.2%} on held-out images", file=sys.stderr)
    return network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload, no-any-return]
