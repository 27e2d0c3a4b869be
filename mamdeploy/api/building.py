"""Networks made outright from a function or a truth table, checked against it, and then exported."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx

from mamdeploy.api.devices import Placement
from mamdeploy.api.exporting import ExportReport, choose_format, export
from mamdeploy.api.plotting import check_plot, save_approximation
from mamdeploy.api.running import run
from mamdeploy.builders import boolean
from mamdeploy.builders.approximators import Approximator
from mamdeploy.builders.functions import fit, function_truth
from mamdeploy.builders.samples import sampled_truth
from mamdeploy.builders.tables import Columns, TableSource, read_table
from mamdeploy.builders.truth_tables import truth_table
from mamdeploy.builders.truths import Errors, Function, SampledTruth, Truth
from mamdeploy.errors import UsageError, VerificationError
from mamdeploy.files import check_parent, check_writable, staged
from mamdeploy.graph import Array

_MOST_CHECKED_POINTS = 256
_FEWEST_CHECKED_POINTS = 8
# The network's weights times the points; it keeps the checks of a large one to seconds.
_MOST_CHECKED_PRODUCTS = 1 << 25
# Of the largest weight and the bias: what summing in another order can change.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class FunctionReport:
    method: str
    # The model's input columns, in order, and for each its (low, high) and its number of cells.
    inputs: Sequence[str]
    box: Sequence[Sequence[float]]
    n: Sequence[int]
    is_even: bool
    # One for each output column, with `p` as the exponent of the norms.
    errors: Sequence[Errors]
    p: float
    # Where they were measured: at so many uniform points in the box, or at all of a table's samples.
    points: int
    # How many of a table's samples the network was not built from. None for a function.
    held_out: int | None
    # The text of the rows that were taken for titles or units, by row.
    skipped: Mapping[int, str]
    plot: str | None
    export: ExportReport


@dataclass(frozen=True)
class BooleanReport:
    # The model's input columns, in order.
    inputs: Sequence[str]
    # The table's different rows, on all of which the network was run.
    rows: int
    # One for each output column.
    networks: Sequence[boolean.Synthesis]
    # The text of the rows that were taken for titles, by row.
    skipped: Mapping[int, str]
    export: ExportReport


def build_function(
    samples: Function | TableSource,
    output: str | os.PathLike[str],
    *,
    n: int | Sequence[int] | None = None,
    tolerance: float | None = None,
    method: str = "simplex",
    dims: int | None = None,
    box: npt.ArrayLike | None = None,
    gradient: Function | None = None,
    outputs: Columns = (),
    decimal: str | None = None,
    p: float = 1,
    plot: str | os.PathLike[str] | None = None,
    format: str | None = None,
    target: str | None = None,
) -> FunctionReport:
    """Write a MAM network that approximates a function, and measure its errors.

    `samples` is a function, with `dims`, `box` and `gradient` as in `approximate`. Or it is a table of samples on a
    grid: a CSV or `.npz` file, or arrays, whose last column is the output unless `outputs` names others. All of its
    grid is used, unless `n` or `tolerance` asks for less. `format` and `target` are as in `export`.
    """
    if not 1 <= p < math.inf:
        raise UsageError(f"p must be finite and at least 1, not {p!r}")
    _check_output(output, format, target, samples)
    if plot is not None:
        check_plot(Path(plot))
        check_writable(Path(plot), _files(samples))
        if os.path.realpath(plot) == os.path.realpath(output):
            raise UsageError("the plot and the model cannot be the same file")
    truth: Truth
    skipped: Mapping[int, str] = {}
    if callable(samples):
        if outputs or decimal:
            raise UsageError("outputs and decimal are for a table, not for a function")
        truth = function_truth(samples, dims, box, gradient)
    else:
        if any(option is not None for option in (dims, box, gradient)):
            raise UsageError("dims, box and gradient are for a function; a table has its own grid")
        table = read_table(samples, outputs, decimal)
        truth, skipped = sampled_truth(table), table.skipped
    network = fit(truth, n, method, tolerance)
    grid, model, errors = network.grid, network.model(), truth.errors(network, p)
    points, probes = len(truth.points(network)), _checked_points(network, model)
    held_out = points - math.prod(map(len, grid.axes)) if isinstance(truth, SampledTruth) else None
    with ExitStack() as stack:
        if plot is not None:
            title = f"{method}, {' × '.join(map(str, grid.cells))} cells"
            save_approximation(truth, network, title, stack.enter_context(staged(Path(plot))))
        written = export(model, output, format=format, target=target, data=probes)
    facts = grid.box.tolist(), grid.cells.tolist(), grid.is_even, errors, p, points, held_out, skipped
    return FunctionReport(method, truth.inputs, *facts, None if plot is None else os.fspath(plot), written)


def build_boolean(
    table: TableSource,
    output: str | os.PathLike[str],
    *,
    outputs: Columns = (),
    time_limit: float = 10,
    format: str | None = None,
    target: str | None = None,
) -> BooleanReport:
    """Write a binary network without thresholds that gives every row of a truth table. It takes and gives ±1.

    `table` is a CSV or `.npz` file, or arrays, whose last column is the output unless `outputs` names others. For each
    output, the solver has `time_limit` seconds to find the least width. `format` and `target` are as in `export`.
    """
    if not time_limit >= 0:
        raise UsageError(f"the time limit must be at least 0 seconds, not {time_limit!r}")
    _check_output(output, format, target, table)
    bits = truth_table(read_table(table, outputs, is_logic=True))
    networks = [boolean.synthesize(bits, column, time_limit) for column in range(len(bits.outputs))]
    model, x = boolean.network(len(bits.inputs), [found.weights for found in networks]), bits.x.astype(np.float32)
    if (wrong := ((run(model, x).outputs["output"] != bits.y) & (bits.y != 0)).any(axis=1)).any():
        raise VerificationError(f"the network is wrong on row {bits.rows[np.argmax(wrong)]}; nothing was written")
    written = export(model, output, format=format, target=target, data=x)
    return BooleanReport(bits.inputs, len(x), networks, bits.skipped, written)


def _check_output(output: str | os.PathLike[str], format: str | None, target: str | None, table: object) -> None:
    """Refuse now what `export` would refuse once the work is done, and to overwrite the table."""
    placement = Placement.of(target, None, None)
    if choose_format(format, output, placement) == "c":
        check_parent(Path(output))
    elif placement:
        raise UsageError("--target is for --format c")
    else:
        check_writable(Path(output), _files(table))


def _files(table: object) -> list[Path]:
    return [Path(table)] if isinstance(table, str | os.PathLike) else []


def _checked_points(network: Approximator, model: onnx.ModelProto) -> Array:
    """Points in and around the box, on which the whole model equals the shortcut that measured its errors."""
    count = min(max(_MOST_CHECKED_PRODUCTS // network.weights, _FEWEST_CHECKED_POINTS), _MOST_CHECKED_POINTS)
    grid, rng = network.grid, np.random.default_rng(0)
    x = grid.at(grid.cells * rng.random((count, len(grid.cells))))
    x[:2] = grid.box.T + np.outer([-0.1, 0.1], grid.sides)
    x = x.astype(np.float32)
    allowed = _ROUNDING * (np.abs(network.weight).max(axis=0) + np.abs(network.bias))
    if not (np.abs(run(model, x).outputs["output"] - network(x)) <= allowed).all():
        raise VerificationError("the network differs from the one whose errors were measured; nothing was written")
    return x
