"""The graph as straight-line steps on fixed shapes, which the C and TFLite writers share."""

from mamdeploy.writers.plan.integer import integer_obstacle, integer_plan
from mamdeploy.writers.plan.lowering import make_plan
from mamdeploy.writers.plan.steps import Plan

__all__ = ["Plan", "integer_obstacle", "integer_plan", "make_plan"]
