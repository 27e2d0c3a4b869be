"""The command line. It parses and prints; the work is in `mamdeploy.api`, imported only when a command runs."""

from mamdeploy.cli.commands import main

__all__ = ["main"]
