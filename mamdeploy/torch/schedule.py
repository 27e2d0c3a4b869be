"""Vanishing contributions: β falls from 1, where a MAM layer is an ordinary one, to 0."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import nn

from mamdeploy.errors import UsageError
from mamdeploy.torch.layers import MAMLinear

_SHAPES = ("linear", "exponential")
# An exponential never ends, so the curve falls to this and is then stretched down to 0.
_EXPONENTIAL_END = 0.01


class BetaSchedule:
    """Sets `beta` in every MAM layer of `module`: to 1 at once, and to exactly 0 after `steps` calls of `step`."""

    def __init__(self, module: nn.Module, steps: int, shape: str = "linear") -> None:
        self._layers = [layer for layer in module.modules() if isinstance(layer, MAMLinear)]
        if not self._layers:
            raise UsageError("the module has no MAMLinear layer to schedule; call swap_layers first")
        self.load_state_dict({"steps": steps, "shape": shape, "done": 0})

    @property
    def beta(self) -> float:
        if self.done >= self.steps:
            return 0.0
        progress = self.done / self.steps
        if self.shape == "linear":
            return 1 - progress
        return float(_EXPONENTIAL_END**progress - _EXPONENTIAL_END) / (1 - _EXPONENTIAL_END)

    def step(self) -> None:
        self.done += 1
        self._set_layers()

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "shape": self.shape, "done": self.done}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Also restores the layers' β, which is not in the module's own state dict."""
        if not state["steps"] >= 0:
            raise UsageError(f"steps must be 0 or more, not {state['steps']}")
        if state["shape"] not in _SHAPES:
            raise UsageError(f"the shape must be {' or '.join(_SHAPES)}, not {state['shape']!r}")
        self.steps: int = state["steps"]
        self.shape: str = state["shape"]
        self.done: int = state["done"]
        self._set_layers()

    def _set_layers(self) -> None:
        for layer in self._layers:
            layer.beta = self.beta
