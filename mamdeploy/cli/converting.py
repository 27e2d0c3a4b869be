"""The `convert` command, and its report as a person reads it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import mamdeploy
from mamdeploy.cli.options import reported
from mamdeploy.cli.printing import line, table
from mamdeploy.cli.progress import progress_bars
from mamdeploy.cli.text import CHANGE_HEADERS, accuracy_rows, change_row, size

if TYPE_CHECKING:
    from mamdeploy.api.converting import ConvertReport


@click.command()
@click.argument("model")
@click.option("-o", "--output", metavar="OUT.onnx", required=True, help="The file to write.")
@click.option(
    "--to",
    type=click.Choice(["mam", "sparse", "binary"]),
    default="mam",
    show_default=True,
    help="What the layers become. sparse is ordinary layers, pruned.",
)
@click.option("--keep", metavar="SHARE", help="Also prune, in steps, to this share of the weights: 2% or 0.02.")
@click.option(
    "--layers",
    metavar="GLOB",
    multiple=True,
    help="The layers to convert, as inspect names them. Repeatable.  [default: the final dense layers but the last]",
)
@click.option("--epochs", type=int, help="Passes over the data, of at least 50 steps each.  [default: up to 40]")
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds the held-out samples and the training.")
@click.option(
    "--data",
    metavar="FILE",
    help="Samples to train on: .npz or .npy with optional labels, or a folder of images by class.",
)
@reported
def convert(**arguments: Any) -> object:
    """Retrain a model's final dense layers as MAM, binary or sparse ones.

    They learn the original's outputs on the data, and its labels if it has any. Needs PyTorch.
    """
    with progress_bars() as progress:
        return mamdeploy.convert(**arguments, progress=progress)


def show(report: ConvertReport) -> None:
    check = report.held_out
    rows = [change_row("File size", report.source_bytes, report.bytes, size), *accuracy_rows(check)]
    if report.rms_error is not None and report.source_rms_error is not None:
        rows.append(change_row("RMS error", report.source_rms_error, report.rms_error, "{:.3g}".format))
    table(CHANGE_HEADERS, rows)
    teachers = "the source's outputs and the labels" if report.labels_used else "the source's outputs alone"
    line(f"Converted the layers {', '.join(report.converted)} to {report.to}.")
    line(
        f"Trained {', '.join(report.retrained)} for {report.steps:,} steps on {report.training_samples:,} samples, "
        f"against {teachers}."
    )
    if report.pruned:
        share = 100 * report.kept_weights / report.weights
        line(
            f"Kept {report.kept_weights:,} of {report.weights:,} weights ({share:.3g}%) in {', '.join(report.pruned)}."
        )
    if report.unused_labels:
        line(f"Training left out the labels: {report.unused_labels}.")
    line(f"Against the source on {check.samples:,} held-out samples: {check.describe()}.")
    line(f"Wrote {report.output}")
    if not report.passed:
        line(
            f"FAILED: output {', '.join(check.lost_outputs)} is no better than a constant; "
            "keep more weights, or give more samples or epochs."
        )
