from __future__ import annotations

from typing import Any

import click

import mamdeploy
from mamdeploy.cli.building import build
from mamdeploy.cli.converting import convert
from mamdeploy.cli.images import add_image_options
from mamdeploy.cli.options import (
    compiler_option,
    compression_options,
    data_option,
    device_options,
    format_choice,
    reported,
    score_choice,
    shape_option,
    target_option,
)
from mamdeploy.cli.progress import progress_bars


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="mamdeploy")
def main() -> None:
    """Export MAM, binary and pruned networks to small, fast, verified ONNX, TFLite and C.

    MODEL is an ONNX or TFLite file, or zoo:NAME; run, validate and benchmark also take a C folder.
    Try: mamdeploy export zoo:fashion-mam -o model.onnx
    """


@main.command()
@click.argument("model")
@click.option("-o", "--output", metavar="OUT", required=True, help="The file to write, or the folder for C.")
@click.option(
    "--format",
    type=format_choice,
    help="portable has standard ops only, for runtimes without model-local functions.  [default: from OUT]",
)
@click.option("--keep", metavar="SHARE", help="Prune to this share of the weights: 2% or 0.02.")
@click.option("--max-drop", type=float, metavar="POINTS", help="Prune as far as this loss of accuracy allows.")
@click.option("--max-error", type=float, metavar="REL", help="Prune as far as this relative output error allows.")
@click.option("--score", type=score_choice, help="How to rank weights.  [default: selection with data, else magnitude]")
@compression_options
@click.option("--images", is_flag=True, help="Make the file take JPEG or PNG bytes.  [default --scale: 1/255]")
@data_option
@shape_option
@target_option
@compiler_option
@click.option("--flash", metavar="SIZE", help="Fail if the C needs more flash on --target: 64k.")
@click.option("--ram", metavar="SIZE", help="Fail if the C needs more RAM on --target, beside its input.")
@click.option("--prefix", metavar="NAME", help="What the C's symbols start with.  [default: the folder's name]")
@reported
def export(**arguments: Any) -> object:
    """Fuse, prune and quantise a model, write it, and verify the file.

    Without --keep, --max-drop, --max-error or --quantize, nothing is lost.
    """
    with progress_bars() as progress:
        return mamdeploy.export(**arguments, progress=progress)


@main.command()
@click.argument("model")
@click.option("--keep", metavar="SHARE", multiple=True, help="A share to try. Repeatable.  [default: 100% to 0.5%]")
@click.option(
    "--score", type=score_choice, multiple=True, help="A score to try. Repeatable.  [default: magnitude and selection]"
)
@compression_options
@click.option("--plot", metavar="FILE", help="Also draw the results, as .png, .svg or .pdf.")
@data_option
@reported
def sweep(**arguments: Any) -> object:
    """Show accuracy, size and latency against weights kept."""
    with progress_bars() as progress:
        return mamdeploy.sweep(**arguments, progress=progress)


@main.command()
@click.argument("model")
@data_option
@shape_option
@reported
def inspect(**arguments: Any) -> object:
    """List a model's layers, what was not recognised, and how much lies outside them."""
    return mamdeploy.inspect(**arguments)


@main.command()
@click.argument("reference")
@click.argument("candidate")
@click.option("--max-error", type=float, metavar="REL", help="Pass within this relative error.")
@data_option
@shape_option
@device_options
@reported
def validate(**arguments: Any) -> object:
    """Check that two models give the same outputs."""
    return mamdeploy.validate(**arguments)


@main.command()
@click.argument("model")
@click.option("-o", "--output", metavar="OUT.npz", required=True, help="The file for the outputs, by name.")
@data_option
@device_options
@reported
def run(**arguments: Any) -> object:
    """Run a model on data, and save its outputs."""
    return mamdeploy.run(**arguments)


@main.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--batch", type=int, help="Samples a call.  [default: 1, or the model's fixed batch]")
@click.option("--threads", type=int, default=1, show_default=True, help="onnxruntime's intra-op threads.")
@click.option("--seconds", type=float, default=0.5, show_default=True, help="How long to time each case.")
@data_option
@shape_option
@device_options
@reported
def benchmark(models: tuple[str, ...], **arguments: Any) -> object:
    """Time models on this machine, with and without our kernels, or measure them as C on a target."""
    return mamdeploy.benchmark(*models, **arguments)


main.add_command(build)
main.add_command(convert)
add_image_options(main)


@main.command()
@reported
def zoo() -> object:
    """List the models that ship with mamdeploy."""
    return mamdeploy.zoo()
