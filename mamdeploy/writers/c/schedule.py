"""The calls of an entry point, and where each finds its tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mamdeploy.errors import ModelError
from mamdeploy.writers.c.arena import ALIGNMENT, aligned, live_bytes, plan_arena
from mamdeploy.writers.c.calls import Call
from mamdeploy.writers.plan.steps import Plan, Reshape, Step, Tensor

# Kernels index with 32 bits.
_MOST_BYTES = 2**31 - 1


@dataclass(frozen=True)
class Invocation:
    step: Step
    call: Call
    # The offset in the arena, if it needs any.
    scratch: int | None
    live_bytes: int


@dataclass(frozen=True)
class Schedule:
    invocations: Sequence[Invocation]
    # An offset in the arena, or the input, output or constant that holds the tensor.
    places: Mapping[Tensor, int | Tensor]
    arena_bytes: int


def tensor_bytes(tensor: Tensor) -> int:
    return -(-tensor.size // 32) * 4 if tensor.dtype == "sign" else tensor.size * np.dtype(tensor.dtype).itemsize


def schedule(plan: Plan, encode: Callable[[Step], Call]) -> Schedule:
    steps, homes = _without_aliases(plan)
    steps = [step for step in steps if step.y.size]
    _refuse_huge(steps)
    calls = [encode(step) for step in steps]
    last_use = {homes[tensor]: stage for stage, step in enumerate(steps) for tensor in (*step.inputs, step.y)}
    buffers: list[dict[int, int]] = []
    buffer_of: dict[Tensor, int] = {}
    scratch_of: dict[int, int] = {}
    for stage, (step, call) in enumerate(zip(steps, calls, strict=True)):
        x, *others = (homes[tensor] for tensor in step.inputs)
        if (y := homes[step.y]) not in plan.outputs:
            if call.in_place and x in buffer_of and last_use[x] == stage and x not in others:
                buffer_of[y] = buffer_of[x]
            else:
                buffer_of[y] = len(buffers)
                buffers.append({})
            buffer = buffers[buffer_of[y]]
            for used in range(stage, last_use[y] + 1):
                buffer[used] = max(buffer.get(used, 0), aligned(tensor_bytes(y)))
        if call.scratch_bytes:
            scratch_of[stage] = len(buffers)
            buffers.append({stage: aligned(call.scratch_bytes)})
    (offsets, size), live = plan_arena(buffers), live_bytes(buffers)
    invocations = [
        Invocation(step, call, offsets[scratch_of[stage]] if stage in scratch_of else None, live[stage])
        for stage, (step, call) in enumerate(zip(steps, calls, strict=True))
    ]
    # An empty tensor can be anywhere.
    placed = {home: 0 for home in homes.values() if not home.size} | {x: offsets[at] for x, at in buffer_of.items()}
    places = {tensor: placed.get(homes[tensor], homes[tensor]) for step in steps for tensor in (*step.inputs, step.y)}
    # Never 0, so that the caller can declare it.
    return Schedule(invocations, places, max(size, ALIGNMENT))


def _without_aliases(plan: Plan) -> tuple[list[Step], dict[Tensor, Tensor]]:
    """The steps that do work, and for each tensor the one whose memory it shares."""
    steps: list[Step] = []
    sources: dict[Tensor, Tensor] = {}
    # What is reshaped into an output is computed there, unless it has a place of its own already.
    moved: dict[Tensor, Tensor] = {}
    for step in plan.steps:
        source = sources.get(step.x, step.x)
        settled = source in moved or source in plan.inputs or source in plan.outputs or source.data is not None
        if not isinstance(step, Reshape) or (step.y in plan.outputs and settled):
            steps.append(step)
            continue
        sources[step.y] = source
        if step.y in plan.outputs:
            moved[source] = step.y
    roots = {tensor: sources.get(tensor, tensor) for step in plan.steps for tensor in (*step.inputs, step.y)}
    return steps, {tensor: moved.get(root, root) for tensor, root in roots.items()}


def _refuse_huge(steps: Sequence[Step]) -> None:
    for step in steps:
        if max(map(tensor_bytes, (*step.inputs, step.y))) > _MOST_BYTES:
            raise ModelError(f"cannot write {step.name!r} as C: a tensor takes 2 GiB or more; use a smaller --shape")
