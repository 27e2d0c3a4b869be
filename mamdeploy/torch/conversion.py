"""Retraining a model's tail as MAM, binary or sparse layers, in one cycle of the learning rate.

β falls to 0 early in the cycle, pruning follows in many small steps, and the end of the cycle settles what is left.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import onnx_ir as ir
import torch
from torch import Tensor, nn

from mamdeploy.compress import Probe
from mamdeploy.compress.tail_rows import TailFunction
from mamdeploy.errors import ModelError
from mamdeploy.graph import Array
from mamdeploy.torch.distillation import BATCH, Lessons
from mamdeploy.torch.layers import clip_latent_weights
from mamdeploy.torch.pruning import Pruner
from mamdeploy.torch.schedule import BetaSchedule
from mamdeploy.torch.tail_network import Kind, TailNetwork

_EPOCHS = 40
_FEWEST_STEPS_AN_EPOCH = 50
_MOST_DEFAULT_STEPS = 20_000
_MEASURED_ROWS = 4096
_RATE = 1e-2
_DECAY = 0.05
# As shares of all steps.
_WARM = 0.02
_BETA_END = 0.3
_PRUNING = 0.1, 0.6
_SETTLING = 0.9
_PRUNINGS = 50
_STAGE = "Training"


@dataclass(frozen=True)
class Plan:
    # For each link of the tail.
    kinds: Sequence[Kind]
    # The positions in the tail of the layers that `keep` is a share of.
    pruned: Sequence[int]
    keep: float | None
    epochs: int | None
    seed: int

    def steps(self, rows: int) -> int:
        epoch = max(math.ceil(rows / BATCH), _FEWEST_STEPS_AN_EPOCH)
        return self.epochs * epoch if self.epochs else min(_EPOCHS * epoch, _MOST_DEFAULT_STEPS)


def retrain(model: ir.Model, original: TailFunction, lessons: Lessons, rows: Array, plan: Plan, probe: Probe) -> None:
    """Change the tail of `model` in place. `rows` are shuffled."""
    with _reproducibly(plan.seed):
        network = TailNetwork(original, plan.kinds, rows[:_MEASURED_ROWS])
        _train(network, lessons, plan, plan.steps(len(rows)), probe)
        network.write(model)


@contextmanager
def _reproducibly(seed: int) -> Iterator[None]:
    """On one thread, since the number of threads changes how sums round. The caller's settings come back."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def _train(network: TailNetwork, lessons: Lessons, plan: Plan, steps: int, probe: Probe) -> None:
    cores = [stage.core.weight for stage in network.stages]
    norms = [parameter for stage in network.stages for parameter in stage.norm.parameters()]
    optimizer = torch.optim.AdamW(
        [{"params": cores, "weight_decay": _DECAY}, {"params": norms, "weight_decay": 0}], eps=1e-12, fused=True
    )
    pruning = _Pruning(network, optimizer, plan, steps)
    becoming_mam = [x.core for x in network.stages if x.kind == "mam" and x.link.placed.layer.kind == "gemm"]
    beta = BetaSchedule(nn.ModuleList(becoming_mam), int(_BETA_END * steps), "exponential") if becoming_mam else None
    for step, (x, answers, labels) in zip(range(steps), lessons.batches(), strict=False):
        probe.report(_STAGE, step, steps)
        done = (step + 1) / (steps + 1)
        for group in optimizer.param_groups:
            group["lr"] = _RATE * min(done / _WARM, 1, (1 - done) / (1 - _PRUNING[1]))
        if step == int(_SETTLING * steps):
            _freeze_statistics(network, lessons)
        loss = lessons.loss(network(x), answers, labels)
        if not loss.isfinite():
            raise ModelError("training gave NaN or infinity; an op between the layers may be undefined for some values")
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        clip_latent_weights(network)
        pruning.after(step)
        if beta:
            beta.step()
    probe.report(_STAGE, steps, steps)


@torch.no_grad()
def _freeze_statistics(network: TailNetwork, lessons: Lessons) -> None:
    """From here on the network trains as it will run, without the noise of a batch's own mean and variance."""
    for stage in network.stages:
        stage.norm.reset_running_stats()
        stage.norm.momentum = None
    for _, (x, _, _) in zip(range(_MEASURED_ROWS // BATCH), lessons.batches(), strict=False):
        network(x)
    network.eval()


class _Pruning:
    """Weights go in equal ratios, and those of least |w|·rms(gradient) first: Adam tracks the second factor anyway.

    What was pruned before stays pruned.
    """

    def __init__(self, network: TailNetwork, optimizer: torch.optim.Optimizer, plan: Plan, steps: int) -> None:
        def importance(layer: nn.Linear) -> Tensor:
            squares: Tensor = optimizer.state[layer.weight]["exp_avg_sq"]
            return layer.weight * squares.sqrt()

        weights = [stage.core.weight for stage in network.stages if stage.kind != "binary"]
        self._zeros = [(weight, weight == 0) for weight in weights if not weight.all()]
        self._pruner, self._shares = None, {}
        if plan.keep is not None:
            self._pruner = Pruner(network, [f"chain.{position}.core" for position in plan.pruned], importance)
            excess, (first, last) = max(self._pruner.kept / plan.keep, 1), _PRUNING
            for left in (number / _PRUNINGS for number in reversed(range(_PRUNINGS))):
                self._shares[int(steps * (last - left * (last - first)))] = plan.keep * excess ** (left**2)

    @torch.no_grad()
    def after(self, step: int) -> None:
        for weight, zeros in self._zeros:
            weight.masked_fill_(zeros, 0)
        if self._pruner and step in self._shares:
            self._pruner.prune_to(f"{100 * self._shares[step]}%")
        elif self._pruner:
            self._pruner.apply()
