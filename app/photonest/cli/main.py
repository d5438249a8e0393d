"""The entry point: registers the commands and prints each error as one message."""

import sys
from typing import Annotated

import typer

import photonest
from photonest.cli import (
    bitstream,
    build,
    calibrate,
    estimate,
    evaluate,
    examples,
    flash,
    inspect,
    live,
    lock,
    qgan,
    resources,
    study,
    tune,
    verify,
)
from photonest.cli.help import format_requested_help
from photonest.cli.startup import configure_gc, load_numba
from photonest.support.errors import PhotonestError
from photonest.support.extras import require_extra

TOPICS = {
    "Use a model": ["estimate", "live", "lock", "forward", "inspect", "plot"],
    "Make a model": ["init", "sample", "calibrate", "build", "evaluate", "tune"],
    "Firmware": ["verify", "resources", "bitstream", "flash"],
    "Stages of build (each runs those before it)": list(build.STAGES),
    "Research": ["study", "qgan"],
}

app = typer.Typer(
    help="Estimate an emitter's parameters from photon arrival times, on a PC or an FPGA.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (
    estimate,
    inspect,
    live,
    lock,
    examples,
    calibrate,
    build,
    bitstream,
    flash,
    evaluate,
    verify,
    resources,
    study,
    qgan,
    tune,
):
    app.add_typer(module.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"photonest {photonest.__version__}")
        raise typer.Exit


@app.callback()
def _prepare_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    if context.invoked_subcommand in ("estimate", "live", "lock", "inspect"):
        load_numba()


def main() -> None:
    if help_text := format_requested_help(app, TOPICS, sys.argv[1:]):
        print(help_text)
        sys.exit(0 if sys.argv[1:] else 2)
    configure_gc()
    try:
        with require_extra("toolchain"):
            app()
    except (PhotonestError, OSError) as error:
        print(f"photonest: {error}", file=sys.stderr)
        sys.exit(1)
