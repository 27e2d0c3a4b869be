"""The `build` commands, and their reports as a person reads them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

import mamdeploy
from mamdeploy.cli import targets
from mamdeploy.cli.options import format_choice, reported, target_option
from mamdeploy.cli.printing import line, table
from mamdeploy.cli.text import size, written_path

if TYPE_CHECKING:
    from mamdeploy.api.building import BooleanReport, FunctionReport
    from mamdeploy.api.exporting import ExportReport
    from mamdeploy.builders.boolean import Synthesis


@click.group()
def build() -> None:
    """Make a network from a table, with no training."""


def _table_options(command: Callable[..., None]) -> Callable[..., None]:
    output = click.option("-o", "--output", metavar="OUT", required=True, help="The model's file, or a folder for C.")
    format = click.option("--format", type=format_choice, help="As in export.  [default: from OUT]")
    names = "An output column, by name or number. Repeatable.  [default: the last]"
    return output(format(target_option(click.option("--outputs", metavar="NAME", multiple=True, help=names)(command))))


@build.command()
@click.argument("samples")
@_table_options
@click.option("--method", type=click.Choice(["simplex", "pyramid"]), default="simplex", show_default=True)
@click.option("-n", "--n", type=int, help="Use at most so many cells along each input.  [default: all]")
@click.option("--tolerance", type=float, metavar="ERROR", help="Use as few cells as keep every sample this close.")
@click.option("--p", type=float, default=1, show_default=True, help="The exponent of the L^p and Sobolev errors.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where the table leaves it open.")
@click.option("--plot", metavar="FILE", help="Also draw function, network and error, as .png, .svg or .pdf.")
@reported
def function(**arguments: Any) -> object:
    """Make a MAM network that interpolates samples on a grid.

    SAMPLES is CSV or .npz, with a row for each combination of the inputs, or a matrix whose corner cell is
    ROWS\\COLUMNS.
    """
    return mamdeploy.build_function(**arguments)


@build.command()
@click.argument("table")
@_table_options
@click.option(
    "--time-limit",
    type=float,
    default=10,
    show_default=True,
    metavar="SECONDS",
    help="How long the solver may seek the least width, for each output.",
)
@reported
def boolean(**arguments: Any) -> object:
    """Make a binary network that gives every row of a truth table.

    TABLE is CSV or .npz, of 0/1, -1/+1 or true/false; rows may be left out, and cells may be X.
    The model takes and gives -1 and +1.
    """
    return mamdeploy.build_boolean(**arguments)


def show_function(report: FunctionReport) -> None:
    _skipped(report.skipped)
    sides = zip(report.inputs, report.box, report.n, strict=True)
    table(["Input", "From", "To", "Cells"], ([x, f"{low:.8g}", f"{high:.8g}", f"{n:,}"] for x, (low, high), n in sides))
    table(
        ["Output", "Max error", f"L^{report.p:g} error", "Sobolev error"],
        ([x.output, *(f"{error:.3g}" for error in (x.max, x.lp, x.sobolev))] for x in report.errors),
    )
    line(f"Method {report.method}, on an {'even' if report.is_even else 'uneven'} grid. Inputs beyond it are clamped.")
    if report.held_out:
        line(f"Errors are at all {report.points:,} samples, of which {report.held_out:,} were held out.")
    else:
        line(
            f"Errors are at the {report.points:,} samples that the network was built from, so they show only "
            "rounding. A smaller --n holds some out."
        )
    _written(report.export)
    if report.plot:
        line(f"Wrote {report.plot}")


def show_boolean(report: BooleanReport) -> None:
    _skipped(report.skipped)
    table(
        ["Output", "Odd", "One layer", "Width", "Constant inputs", "Hidden neurons"],
        (
            [
                x.output,
                _answer(x.is_odd),
                _answer(x.one_layer),
                _width(x),
                str(x.constant_inputs),
                f"{x.hidden_neurons:,}",
            ]
            for x in report.networks
        ),
        text_columns=4,
    )
    for found in report.networks:
        if rows := found.opposite_rows:
            line(f"{found.output} is not odd: rows {rows[0]} and {rows[1]} have opposite inputs and the same output.")
    line(f"The model takes ±1 for {', '.join(report.inputs)}, and is right on all {report.rows:,} rows.")
    _written(report.export)


def _skipped(rows: Mapping[int, str]) -> None:
    for number, text in rows.items():
        line(f"Skipped row {number}, as a title or units: {text[:60]!r}")


def _answer(fact: bool | None) -> str:
    return {True: "yes", False: "no", None: "undecided"}[fact]


def _width(found: Synthesis) -> str:
    return "proven least" if found.proven_least else f"not proven least (by {found.found_by})"


def _written(report: ExportReport) -> None:
    if report.c:
        targets.c_export(report.c, report.after.bytes)
    if report.tflite:
        targets.tflite_export(report.tflite)
    line(f"Wrote {written_path(report)} ({size(report.after.bytes)})")
