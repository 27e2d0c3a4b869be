"""A sweep or an approximation as a picture. matplotlib is an extra, so it is imported on use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mamdeploy.builders.grids import product
from mamdeploy.errors import UsageError
from mamdeploy.extras import needs_extra

if TYPE_CHECKING:
    from mamdeploy.api.sweeping import SweepReport
    from mamdeploy.builders.approximators import Approximator
    from mamdeploy.builders.truths import Truth

_SUFFIXES = (".png", ".svg", ".pdf")
_MOST_PLOTTED_OUTPUTS = 4
_CURVE_POINTS = 1001
_SURFACE_POINTS = 100


def check_plot(path: Path) -> None:
    """Refuse now what would fail once the work is done."""
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"the plot's name must end in {' or '.join(_SUFFIXES)}, unlike {path.name!r}")
    with needs_extra("plot", "a plot"):
        import matplotlib.figure  # noqa: F401


def save_plot(report: SweepReport, path: Path) -> None:
    # A bare Figure needs no display, and leaves pyplot's state to the caller.
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter

    figure = Figure(figsize=(12, 3.8), dpi=130, layout="constrained")
    quality, size, speed = panels = figure.subplots(1, 3, sharex=True)
    accuracy = report.source_accuracy
    for score in dict.fromkeys(point.score for point in report.points):
        points = [point for point in report.points if point.score == score]
        kept = [100 * point.keep for point in points]
        quality.plot(kept, [x.relative_error if accuracy is None else x.accuracy for x in points], "o-", label=score)
        size.plot(kept, [point.bytes / 1000 for point in points], "o-")
        speed.plot(kept, [point.latency_us for point in points], "o-")
    if accuracy is not None:
        quality.axhline(accuracy, color="grey", linestyle="--", label="source")
    size.axhline(report.source_bytes / 1000, color="grey", linestyle="--")
    quality.set(ylabel="Relative error" if accuracy is None else "Accuracy (%)")
    size.set(ylabel="File size (kB)", yscale="log")
    speed.set(ylabel="Latency (µs)", ylim=(0, None))
    for panel in panels:
        panel.set(xlabel="Weights kept", xscale="log")
        panel.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{share:g}%"))
        panel.grid(alpha=0.3)
    quality.legend()
    figure.suptitle(f"{Path(report.model).name}, on {report.held_out_samples:,} held-out samples", parse_math=False)
    figure.savefig(path)


def save_approximation(truth: Truth, network: Approximator, title: str, path: Path) -> None:
    """Function, network and error over the first two inputs, with the others in the middle of their range."""
    from matplotlib.figure import Figure

    box, names = network.grid.box, truth.outputs[:_MOST_PLOTTED_OUTPUTS]
    is_curve = len(box) == 1
    drawn = [np.linspace(low, high, _CURVE_POINTS if is_curve else _SURFACE_POINTS) for low, high in box[:2]]
    axes, expected = truth.on([*drawn, *box[2:].mean(axis=1, keepdims=True)])
    actual = network(product(axes).astype(np.float32))
    mesh = np.meshgrid(*axes[:2], indexing="ij")
    figure = Figure(figsize=(13, 4.2 * len(names)), dpi=110, layout="constrained")
    rows = figure.subplots(len(names), 3, squeeze=False, subplot_kw={} if is_curve else {"projection": "3d"})
    for column, (name, panels) in enumerate(zip(names, rows, strict=True)):
        parts = {"function": expected, "network": actual, "error": actual - expected}
        for panel, (part, values) in zip(panels, parts.items(), strict=True):
            heights = values[:, column].reshape(mesh[0].shape)
            if is_curve:
                panel.plot(*mesh, heights)
            else:
                colours = "coolwarm" if part == "error" else "viridis"
                panel.plot_surface(*mesh, heights, cmap=colours, rcount=_SURFACE_POINTS, ccount=_SURFACE_POINTS)
                panel.set_ylabel(truth.inputs[1], parse_math=False)
                panel.set_box_aspect(None, zoom=0.88)
            panel.locator_params(nbins=4)
            panel.set_xlabel(truth.inputs[0], parse_math=False)
            panel.set_title(f"{name}: {part}", parse_math=False)
    held = [f"{name} = {axis[0]:.6g}" for name, axis in zip(truth.inputs[2:], axes[2:], strict=True)]
    figure.suptitle(", ".join([title, *held]), parse_math=False)
    figure.savefig(path)
