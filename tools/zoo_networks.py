"""The networks that the zoo trains in PyTorch. Each is seeded, and takes `[batch, 1, 28, 28]`."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval
from zoo_training import fit

from mamdeploy.torch import BinaryConv2d, BinaryLinear, clip_latent_weights


def mlp() -> nn.Module:
    torch.manual_seed(0)
    network = _chain(nn.Flatten(), *_hidden(784, dropout=0.1), *_hidden(256, dropout=0.1), nn.Linear(256, 10))
    return fit(network, epochs=20, rate=2e-3, decay=0.05)


def cnn() -> nn.Module:
    torch.manual_seed(0)
    trunk = [*_convolution(1, 16), nn.MaxPool2d(2), *_convolution(16, 32), *_convolution(32, 32), nn.MaxPool2d(2)]
    network = _chain(*trunk, nn.Flatten(), nn.Dropout(0.3), *_hidden(1568, dropout=0.3), nn.Linear(256, 10))
    fit(network, epochs=10, rate=4e-3, decay=0.05)
    for index, (first, second) in enumerate(pairwise(list(network))):
        if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
            network[index], network[index + 1] = fuse_conv_bn_eval(first, second), nn.Identity()
    return network


def binary_mlp() -> nn.Module:
    torch.manual_seed(0)
    layers = [*_binary_dense(784, 256, binarize_input=False), *_binary_dense(256, 256), *_binary_dense(256, 10)]
    return _fit_binary(_chain(nn.Flatten(), *layers), epochs=20)


def binary_cnn() -> nn.Module:
    torch.manual_seed(0)
    trunk = [*_binary_convolution(1, 32, binarize_input=False), *_binary_convolution(32, 64)]
    network = _chain(*trunk, nn.Flatten(), *_binary_dense(3136, 256), *_binary_dense(256, 10))
    return _fit_binary(network, epochs=12)


def _chain(*modules: nn.Module) -> nn.Sequential:
    """In sequence. Layers are named conv1, fc1 and so on, since `inspect` and `--layers` use those names."""
    network, counts = nn.Sequential(), Counter[str]()
    for module in modules:
        kind = "fc" if isinstance(module, nn.Linear) else "conv" if isinstance(module, nn.Conv2d) else "step"
        counts[kind] += 1
        network.add_module(f"{kind}{counts[kind]}", module)
    return network


def _hidden(inputs: int, dropout: float) -> list[nn.Module]:
    return [nn.Linear(inputs, 256), nn.ReLU(), nn.Dropout(dropout)]


def _convolution(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]


def _binary_dense(inputs: int, outputs: int, binarize_input: bool = True) -> list[nn.Module]:
    return [BinaryLinear(inputs, outputs, bias=False, binarize_input=binarize_input), nn.BatchNorm1d(outputs)]


def _binary_convolution(inputs: int, outputs: int, binarize_input: bool = True) -> list[nn.Module]:
    convolution = BinaryConv2d(inputs, outputs, 3, padding=1, bias=False, binarize_input=binarize_input)
    return [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs)]


def _fit_binary(network: nn.Module, epochs: int) -> nn.Module:
    return fit(network, epochs, rate=1e-2, after_step=lambda: clip_latent_weights(network))
