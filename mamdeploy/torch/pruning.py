"""Pruning a module in place, at once or in steps with fine-tuning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from mamdeploy import ops
from mamdeploy.compress import parse_share
from mamdeploy.compress.pruning import prune
from mamdeploy.compress.scores import Scores
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.torch.choosing import linear_layers, matching_layers, refuse_tied_weights
from mamdeploy.torch.layers import BinaryLinear, MAMLinear

# A layer to a score for each of its weights. The greatest magnitudes are kept.
Score: TypeAlias = Callable[[nn.Linear], Tensor]


class Pruner:
    """Sets weights to 0 and keeps them there, without changing the module's state-dict keys.

    `layers` are globs. Without any, it takes the MAM layers or, failing those, every Linear layer but the last.
    """

    def __init__(
        self, module: nn.Module, layers: str | Sequence[str] | None = None, score: str | Score = "magnitude"
    ) -> None:
        scores: dict[str, Score] = {"magnitude": lambda layer: layer.weight, "gradient": self._gradient_score}
        if not callable(score) and score not in scores:
            raise UsageError(f"the score must be {', '.join(scores)} or a function of a layer, not {score!r}")
        self._score = score if callable(score) else scores[score]
        self._needs_gradients = score == "gradient"
        self._gradients: dict[nn.Linear, Tensor] = {}
        self.layers = _default_layers(module) if layers is None else matching_layers(module, layers)
        for name, layer in self.layers.items():
            if isinstance(layer, BinaryLinear):
                raise UsageError(f"layer {name!r} cannot be pruned: it is binary, and the sign of 0 is +1")
            if not isinstance(layer.weight, nn.Parameter):
                raise UsageError(f"layer {name!r} cannot be pruned: its weight is computed from other parameters")
        refuse_tied_weights(module, self.layers, "pruning")
        # Tied weights count once.
        self._distinct = list({id(layer.weight): layer for layer in self.layers.values()}.values())
        self._pruned: dict[nn.Linear, Tensor] = {}

    @property
    def kept(self) -> float:
        """The share of the chosen layers' weights that are not 0."""
        weights = [layer.weight for layer in self._distinct]
        return sum(int(weight.count_nonzero()) for weight in weights) / sum(weight.numel() for weight in weights)

    @torch.no_grad()
    def prune_to(self, share: str | float) -> None:
        """Keep the best `share` (0.02 or "2%") of the layers' weights, taken together. A pruned weight stays pruned."""
        share = parse_share(share)
        self.apply()
        survivors = prune([self._scores(layer) for layer in self._distinct], share)
        for layer, kept in zip(self._distinct, survivors, strict=True):
            self._pruned[layer] = torch.from_numpy(kept.dense() == 0).to(layer.weight.device)
        self.apply()

    @torch.no_grad()
    def apply(self) -> None:
        """Set the pruned weights to 0 again. Call it after each optimiser step."""
        for layer, pruned in self._pruned.items():
            layer.weight.masked_fill_(pruned.to(layer.weight.device), 0)
        for layer in self._distinct if self._needs_gradients else ():
            # A loop may clear them after its step, to None or to zeros.
            if (gradient := layer.weight.grad) is not None and gradient.any():
                self._gradients[layer] = gradient.clone()

    def _gradient_score(self, layer: nn.Linear) -> Tensor:
        if layer not in self._gradients:
            raise UsageError("the gradient score needs gradients; call backward() on a loss before pruning")
        return layer.weight * self._gradients[layer].to(layer.weight.device)

    def _scores(self, layer: nn.Linear) -> Scores:
        scores = self._score(layer).detach()
        if scores.shape != layer.weight.shape or not scores.isfinite().all():
            name = next(name for name, other in self.layers.items() if other is layer)
            raise ModelError(f"layer {name!r} cannot be pruned: it needs a finite score for each of its weights")
        # The exporter's pruning ranks magnitudes, and never keeps a 0.
        ranks = scores.abs().float().clamp_(min=torch.finfo(torch.float32).tiny).masked_fill_(layer.weight == 0, 0)
        return Scores(ops.Layer("gemm", ranks.cpu().numpy(), np.zeros(len(ranks), np.float32)))


def _default_layers(module: nn.Module) -> dict[str, nn.Linear]:
    layers = linear_layers(module)
    chosen: dict[str, nn.Linear] = {name: layer for name, layer in layers.items() if isinstance(layer, MAMLinear)}
    if not (chosen := chosen or dict(list(layers.items())[:-1])):
        raise UsageError("there is nothing to prune: the module has no MAM or hidden Linear layer; name the layers")
    return chosen


def prune_in_steps(
    module: nn.Module,
    keep: str | float,
    fine_tune: Callable[[Pruner], object],
    steps: int = 5,
    layers: str | Sequence[str] | None = None,
    score: str | Score = "magnitude",
) -> Pruner:
    """Prune to `keep` in `steps` equal ratios, and call `fine_tune(pruner)` after each.

    Meanwhile every step of a `torch.optim` optimiser is followed by `pruner.apply()`.
    """
    share = parse_share(keep)
    if steps < 1:
        raise UsageError(f"steps must be 1 or more, not {steps}")
    pruner = Pruner(module, layers, score)
    excess = max(pruner.kept / share, 1)
    with register_optimizer_step_post_hook(lambda *_: pruner.apply()):
        for left in reversed(range(steps)):
            pruner.prune_to(f"{100 * share * excess ** (left / steps)}%")
            fine_tune(pruner)
            pruner.apply()
    return pruner
