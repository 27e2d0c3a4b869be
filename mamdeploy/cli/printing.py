"""Lines and tables on the terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import click

from mamdeploy.cli.text import plain

_UNWRAPPED_WIDTH = 200


def line(text: str) -> None:
    click.echo(plain(text))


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
