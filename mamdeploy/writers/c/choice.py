"""Picks one of the encodings of a step."""

from __future__ import annotations

from typing import Literal, TypeAlias

from mamdeploy.errors import ModelError
from mamdeploy.targets import Target
from mamdeploy.writers.c import arithmetic, binary_layers, convolutions, dense_layers, movement, sparse_layers, tables
from mamdeploy.writers.c.calls import Call
from mamdeploy.writers.c.constants import arrays_in
from mamdeploy.writers.plan.steps import Step

Preference: TypeAlias = Literal["speed", "flash", "ram"]

_ENCODERS = (sparse_layers, binary_layers, dense_layers, convolutions, arithmetic, movement, tables)
# For speed, twice the constants must save 19% of the instructions, and twice the scratch 10%.
_FLASH_EXPONENT, _RAM_EXPONENT = 0.3, 0.15
# Sizes well under this hardly count.
_SMALL_BYTES = 1024


def candidates(step: Step, target: Target) -> list[Call]:
    calls = [call for encoder in _ENCODERS for call in encoder.encodings(step, target)]
    if not calls:
        raise ModelError(
            f"cannot write {step.name!r} as C: no kernel does {type(step).__name__} from {step.x.dtype} "
            f"{list(step.x.shape)} to {step.y.dtype}; export to ONNX instead"
        )
    return calls


def preferred(calls: list[Call], prefer: Preference) -> Call:
    def cost(call: Call) -> tuple[float, ...]:
        flash = sum(array.nbytes for array in arrays_in(call.parameters))
        price = (flash + _SMALL_BYTES) ** _FLASH_EXPONENT * (call.scratch_bytes + _SMALL_BYTES) ** _RAM_EXPONENT
        first = {"speed": (), "flash": (flash,), "ram": (call.scratch_bytes, not call.in_place)}[prefer]
        return *first, call.instructions * price

    return min(calls, key=cost)
