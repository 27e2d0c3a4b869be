"""Options that commands share, and how a command's report or error reaches the terminal."""

from __future__ import annotations

import functools
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from mamdeploy.cli.printing import notes_on_stderr
from mamdeploy.cli.text import plain, to_json
from mamdeploy.errors import BudgetError, MamdeployError, UsageError
from mamdeploy.targets import TARGETS


def _parse_shapes(_context: click.Context, _option: click.Parameter, texts: Sequence[str]) -> dict[str, list[int]]:
    shapes = {}
    for text in texts:
        match = re.fullmatch(r"(.+)=\s*([0-9]{1,12}(?:\s*[xX,]\s*[0-9]{1,12})*)\s*", text)
        if match is None:
            raise click.BadParameter(f"{text!r} is not of the form NAME=1x128")
        shapes[match[1]] = [int(size) for size in re.split("[xX,]", match[2])]
    return shapes


data_option = click.option(
    "--data",
    metavar="FILE",
    help="Samples as .npz or .npy, with optional labels, or a folder of images by class. A zoo model brings its own.",
)
shape_option = click.option(
    "--shape",
    "shapes",
    metavar="NAME=1x128",
    multiple=True,
    callback=_parse_shapes,
    help="An input's shape, to fix its dynamic axes, such as the batch. Repeatable.",
)

format_choice = click.Choice(["onnx", "portable", "tflite", "c"])
score_choice = click.Choice(["magnitude", "selection", "gradient"])

target_option = click.option("--target", type=click.Choice(list(TARGETS)), help="The processor for the model as C.")
compiler_option = click.option(
    "--compiler", metavar="COMMAND", help="Builds the C for --target.  [default: zig cc, or cc on the host]"
)


def device_options(command: Callable[..., None]) -> Callable[..., None]:
    port = click.option("--port", metavar="DEVICE[@BAUD]", help="The serial port of a board that runs the harness.")
    return target_option(compiler_option(port(command)))


def compression_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option(
            "--layers",
            metavar="GLOB",
            multiple=True,
            help="The layers to prune, as inspect names them. Repeatable.  [default: MAM, or else hidden dense layers]",
        ),
        click.option("--per-layer", is_flag=True, help="Keep the same share of each layer, not the best of them all."),
        click.option("--recover/--no-recover", default=True, help="After pruning, refit the layers on the data."),
        click.option("--quantize", type=click.Choice(["int8"]), help="Quantise the layers. Needs data."),
    )
    for option in reversed(options):
        command = option(command)
    return command


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Make the signals that would end the process remove its drafts first. Ignored ones, as under nohup, stay so."""
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    earlier = {n: signal.signal(n, lambda number, _frame: sys.exit(128 + number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def reported(command: Callable[..., object]) -> Callable[..., None]:
    """Print what `command` returns as tables or JSON, and turn its errors into one message and an exit status."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")
    @functools.wraps(command)
    def wrapper(as_json: bool, **arguments: Any) -> None:
        try:
            with _unwinding_on_signals(), notes_on_stderr():
                report = command(**arguments)
        except (MamdeployError, MemoryError) as error:
            message = plain(str(error) or "out of memory")
            account = {"account": error.account} if isinstance(error, BudgetError) else {}
            if as_json:
                click.echo(to_json({"error": message, **account}))
            elif account:
                from mamdeploy.cli.tables import show

                show(account["account"])
            raise (click.UsageError if isinstance(error, UsageError) else click.ClickException)(message) from error
        if as_json:
            click.echo(to_json(report))
        else:
            from mamdeploy.cli.tables import show

            show(report)
        if not getattr(report, "passed", True):
            raise click.exceptions.Exit(1)

    return wrapper
