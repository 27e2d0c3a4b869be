"""What the user asks of compression, checked before any work is done."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mamdeploy.errors import UsageError
from mamdeploy.graph import Array

# The first two work on any layer; `gradient` needs the dense layers at the model's end.
GENERAL_SCORES = ("magnitude", "selection")
SCORES = (*GENERAL_SCORES, "gradient")

# The source's outputs, the candidate's, and the labels if there are any, to an error: lower is better.
# Outputs are an array or, if the model has several, a dict by name.
Metric: TypeAlias = Callable[[Any, Any, Array | None], float]


def parse_share(keep: str | float) -> float:
    """`"2%"`, `"0.02"` or `0.02` as a fraction. A bare 1 is refused, since it could mean 1% or all."""
    text = str(keep).strip()
    is_percent = text.endswith("%")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise UsageError(f"--keep takes a share such as 2% or 0.02, not {text!r}") from None
    if not is_percent and 1 <= number <= 100:
        raise UsageError(f"--keep {text} is ambiguous; write {number:g}%, or a fraction below 1")
    share = number / 100 if is_percent else number
    if not 0 < share <= 1:
        raise UsageError(f"--keep must be above 0 and at most 100%, not {text}")
    return share


@dataclass(frozen=True)
class Settings:
    keep: float | None = None
    max_drop: float | None = None
    max_error: float | None = None
    metric: Metric | None = None
    score: str | None = None
    layers: str | Sequence[str] = ()
    per_layer: bool = False
    recover: bool = True
    quantize: str | None = None

    def __post_init__(self) -> None:
        if sum(goal is not None for goal in (self.keep, self.max_drop, self.max_error)) > 1:
            raise UsageError("give only one of --keep, --max-drop and --max-error")
        if self.max_drop is not None and not 0 <= self.max_drop < 100:
            raise UsageError(f"--max-drop must be at least 0 and under 100 points, not {self.max_drop}")
        if self.max_error is not None and not 0 <= self.max_error < math.inf:
            raise UsageError(f"--max-error must be a finite number, 0 or more, not {self.max_error}")
        if self.metric is not None and (self.max_error is None or not callable(self.metric)):
            raise UsageError("metric must be a callable, and needs max_error as its limit")
        if self.score not in (None, *SCORES):
            raise UsageError(f"the score must be {', '.join(GENERAL_SCORES)} or gradient, not {self.score!r}")
        if self.quantize not in (None, "int8"):
            raise UsageError(f"the only quantisation is int8, not {self.quantize!r}")
        if not self.prunes and (self.score or self.layers or self.per_layer or not self.recover):
            raise UsageError("--score, --layers, --per-layer and --no-recover need --keep, --max-drop or --max-error")

    @property
    def searches(self) -> bool:
        return self.max_drop is not None or self.max_error is not None

    @property
    def prunes(self) -> bool:
        return self.keep is not None or self.searches

    @property
    def lossless(self) -> bool:
        return not self.prunes and self.quantize is None

    def refuse_without_data(self) -> None:
        needs = {
            "--max-drop": self.max_drop is not None,
            "--max-error": self.max_error is not None,
            f"--score {self.score}": self.score not in (None, "magnitude"),
            "--quantize int8": self.quantize is not None,
        }
        if options := [option for option, given in needs.items() if given]:
            raise UsageError(f"{options[0]} needs real samples; give them with --data")
