"""Lines and tables on the terminal."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from mamdeploy.cli.text import plain

_UNWRAPPED_WIDTH = 200


def line(text: str) -> None:
    click.echo(plain(text))


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Not click's own stream: a progress bar replaces sys.stderr, to keep lines above it.
        click.echo(plain(record.getMessage()), file=sys.stderr)


@contextmanager
def notes_on_stderr() -> Iterator[None]:
    """Shows what mamdeploy logs as it works, while there is still time to stop it."""
    logger, handler = logging.getLogger("mamdeploy"), _Notes()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    # Here, since every command is imported for --help.
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        grid.add_column(header, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(plain(cell)) for cell in row))
    if grid.row_count:
        console = Console()
        (console if console.is_terminal else Console(width=_UNWRAPPED_WIDTH)).print(grid, "")
