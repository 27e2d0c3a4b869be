"""Gives every buffer an offset in one arena, so that those in use at once never overlap."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

ALIGNMENT = 8

# The bytes that a buffer needs, by stage. They vary where a stage works in place.
Buffer: TypeAlias = Mapping[int, int]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def live_bytes(buffers: Sequence[Buffer]) -> Counter[int]:
    """By stage."""
    live: Counter[int] = Counter()
    for buffer in buffers:
        live.update(buffer)
    return live


def plan_arena(buffers: Sequence[Buffer]) -> tuple[list[int], int]:
    """The offsets and the arena's size.

    Taken in order of time, the buffers of a chain alternate between the ends of the smallest possible arena.
    Largest first usually does better on graphs with branches.
    """
    least = max(live_bytes(buffers).values(), default=0)
    by_time = sorted(range(len(buffers)), key=lambda index: min(buffers[index]))
    by_size = sorted(by_time, key=lambda index: -max(buffers[index].values()))
    attempts = _place(buffers, by_time, least), _place(buffers, by_size, least), _place(buffers, by_size, 0)
    return min(attempts, key=lambda attempt: attempt[1])


def _place(buffers: Sequence[Buffer], order: Iterable[int], top: int) -> tuple[list[int], int]:
    # By stage: the ranges in use, and those of them that are new, which are all that an unchanged buffer must check.
    taken: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    new: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    offsets, end = [0] * len(buffers), 0
    for index in order:
        buffer, largest = buffers[index], max(buffers[index].values())
        changes = {stage for stage, size in buffer.items() if size != buffer.get(stage - 1)}
        barred = sorted(
            (low - size, high)
            for stage, size in buffer.items()
            for low, high in (taken if stage in changes else new)[stage]
        )
        offset = offsets[index] = _best_offset(barred, max(top - largest, 0))
        for stage, size in buffer.items():
            taken[stage].append((offset, offset + size))
        for stage in changes:
            new[stage].append(taken[stage][-1])
        end = max(end, offset + largest)
    return offsets, end


def _best_offset(barred: Sequence[tuple[int, int]], topmost: int) -> int:
    """An end of the arena, or else the tightest gap between the sorted open intervals."""
    for offset in (0, topmost):
        if not any(low < offset < high for low, high in barred):
            return offset
    gaps, free = [], 0
    for low, high in barred:
        if low >= free:
            gaps.append((low - free, free))
        free = max(free, high)
    return min(gaps)[1] if gaps else free
