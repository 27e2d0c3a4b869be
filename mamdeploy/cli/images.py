"""The options that say how images become a model's input, for every command that takes --data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from mamdeploy.errors import UsageError


def _parsed(parse: Callable[[str], object], example: str) -> Callable[[click.Context, click.Parameter, Any], object]:
    def callback(_context: click.Context, _option: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else parse(text)
        except (ValueError, ArithmeticError) as error:
            raise click.BadParameter(f"{text!r} is not of the form {example}") from error

    return callback


def _quotient(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    return float(numerator) / float(denominator if slash else 1)


_NUMBERS = _parsed(lambda text: [float(part) for part in text.split(",")], "0.5 or 0.485,0.456,0.406")
_OPTIONS = (
    click.Option(
        ["--scale"],
        metavar="FACTOR",
        callback=_parsed(_quotient, "1/255"),
        help="For images: the input is (pixel * scale - mean) / std, with pixels of 0 to 255.",
    ),
    click.Option(["--mean"], metavar="M[,M,M]", callback=_NUMBERS, help="For images: see --scale."),
    click.Option(["--std"], metavar="S[,S,S]", callback=_NUMBERS, help="For images: see --scale."),
    click.Option(
        ["--crop"],
        type=float,
        metavar="SHARE",
        help="For images: do not stretch, but take the centre. 1 is as much as fits; ImageNet uses 0.875.",
    ),
    click.Option(
        ["--image-size", "size"],
        metavar="HxW",
        callback=_parsed(lambda text: [int(part) for part in text.lower().split("x")], "224x224"),
        help="For images: their size, where the model leaves it open.",
    ),
    click.Option(["--bgr/--rgb"], default=None, help="For images: the model's channel order.  [default: RGB]"),
)


def add_image_options(group: click.Group) -> None:
    for command in group.commands.values():
        if any(parameter.name == "data" for parameter in command.params):
            _add_options(command)


def _add_options(command: click.Command) -> None:
    """They reach the command inside its `images` argument if that is set, and else inside its `data`."""
    run = command.callback
    assert run is not None

    def callback(**arguments: Any) -> None:
        settings = {str(option.name): arguments.pop(str(option.name)) for option in _OPTIONS}
        if any(value is not None for value in settings.values()):
            arguments |= _with_settings(settings, arguments)
        run(**arguments)

    command.params.extend(_OPTIONS)
    command.callback = callback


def _with_settings(settings: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    from mamdeploy.images.folder import ImageFolder
    from mamdeploy.images.preprocessing import Preprocessing

    try:
        preprocessing = Preprocessing(**settings)
    except UsageError as error:
        raise click.UsageError(str(error)) from error
    if arguments.get("images"):
        return {"images": preprocessing}
    if ImageFolder.of(arguments["data"]) is None:
        raise click.UsageError("the options for images need a folder as --data, or export --images")
    return {"data": ImageFolder(arguments["data"], preprocessing)}
