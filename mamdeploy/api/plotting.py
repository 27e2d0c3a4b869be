"""A sweep as a picture. matplotlib is an extra, so it is imported on use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from mamdeploy.errors import UsageError
from mamdeploy.extras import needs_extra

if TYPE_CHECKING:
    from mamdeploy.api.sweeping import SweepReport

_SUFFIXES = (".png", ".svg", ".pdf")


def check_plot(path: Path) -> None:
    """Refuse now what would fail once the sweep is done."""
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
