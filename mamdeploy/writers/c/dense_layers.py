"""Calls of the dense kernels."""

from __future__ import annotations

from mamdeploy.targets import Target
from mamdeploy.writers.c.calls import Call
from mamdeploy.writers.plan.steps import Step


def encodings(step: Step, target: Target) -> list[Call]:
    return []
