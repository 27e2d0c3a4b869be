"""The two integer programs of Boolean synthesis, solved by SciPy's HiGHS."""

from __future__ import annotations

import ctypes
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from mamdeploy.extras import needs_extra
from mamdeploy.files import temporary_writes
from mamdeploy.graph import Array

_OPTIMAL, _INFEASIBLE = 0, 2
_STDOUT = 1
_STDOUT_LOCK = threading.Lock()


@dataclass(frozen=True)
class Answer:
    solution: Array | None
    # Whether the search ended: there is no better solution or, without one, none at all.
    is_proven: bool


def separating_neuron(z: Array, seconds: float) -> Answer:
    """Weights of ±1 with `w·z ≥ 1` for every row of `z`."""
    # With w = 2b - 1.
    least = (1 + z.sum(axis=1)) // 2
    answer = _minimize(np.zeros(z.shape[1]), z, least, np.inf, 1, seconds)
    return Answer(None if answer.solution is None else 2 * answer.solution - 1, answer.is_proven)


def fewest_votes(votes: Array, fewer_than: int, seconds: float) -> Answer:
    """How often to take each column of `votes` (±1) so that every row's sum is positive, with the fewest in all.

    An even number always has one to spare, so the total is written as 2t + 1, which tightens the solver's bounds.
    """
    rows, columns = votes.shape
    # Counting the votes against makes half of the matrix zero: each row may have t of them.
    matrix = np.block([[votes < 0, np.full((rows, 1), -1)], [np.ones(columns), -2]])
    low, high = np.append(np.full(rows, -np.inf), 1), np.append(np.zeros(rows), 1)
    most = np.append(np.full(columns, fewer_than), (fewer_than - 2) // 2)
    answer = _minimize(np.append(np.zeros(columns), 1), matrix, low, high, most, seconds)
    return Answer(None if answer.solution is None else answer.solution[:-1], answer.is_proven)


def _minimize(cost: Array, matrix: Array, low: Array, high: Array | float, most: Array | int, seconds: float) -> Answer:
    with needs_extra("synth", "the search for the smallest Boolean network"):
        from scipy.optimize import milp

    options = {"time_limit": seconds, "mip_rel_gap": 0}
    with _without_solver_output():
        result = milp(cost, integrality=1, bounds=(0, most), constraints=(matrix, low, high), options=options)
    solution = None if result.x is None else np.rint(result.x).astype(np.int64)
    return Answer(solution, result.status in (_OPTIMAL, _INFEASIBLE))


@contextmanager
def _without_solver_output() -> Iterator[None]:
    """HiGHS has a debugging `printf` that no option turns off. What other threads print meanwhile is passed on."""
    with _STDOUT_LOCK, temporary_writes(), tempfile.TemporaryFile() as held, os.fdopen(os.dup(_STDOUT), "wb") as stdout:
        os.dup2(held.fileno(), _STDOUT)
        try:
            yield
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(stdout.fileno(), _STDOUT)
            held.seek(0)
            stdout.writelines(line for line in held if not line.startswith(b"Highs"))
