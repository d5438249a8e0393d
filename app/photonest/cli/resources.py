"""`photonest resources`: the Verilog core's size and speed, by Yosys."""

from typing import Annotated

import typer

from photonest.cli import options
from photonest.cli.console import show_progress_bars
from photonest.support.errors import PhotonestError

app = typer.Typer()
_REMEDIES = {
    "rtl": "Raise network.prune, lower bits.weights or network.hidden, or choose a larger board",
    "compact": "Its size depends on no model, so choose a larger board",
}


@app.command()
def resources(
    directory: options.BuildArgument,
    board: Annotated[str, typer.Option(help="The board to compare with.")] = "PYNQ-Z2",
    core: Annotated[
        str, typer.Option(metavar="rtl|compact", help="The unrolled Verilog core, or the compact one.")
    ] = "rtl",
) -> None:
    """Synthesize the Verilog core in DIR with Yosys, and compare its size and speed with a board."""
    from photonest.board.compact.capacity import check_capacity
    from photonest.model.serialization import BUNDLE_NAME, load_bundle
    from photonest.platforms.catalog import find_zynq_board
    from photonest.rtl.generate import RTL_NAME
    from photonest.rtl.sources import check_sources_match
    from photonest.rtl.synthesis import synthesize_compact_core, synthesize_core

    platform, rtl_directory = find_zynq_board(board), directory / RTL_NAME
    if core not in _REMEDIES:
        raise PhotonestError(f"--core takes {' or '.join(_REMEDIES)}, not {core!r}")
    if core == "compact":
        check_capacity(load_bundle(directory).network)
    elif (directory / BUNDLE_NAME).exists():
        check_sources_match(load_bundle(directory).network, rtl_directory)
    with show_progress_bars() as progress:
        progress("Synthesizing", 0)
        report = synthesize_compact_core() if core == "compact" else synthesize_core(rtl_directory)
        progress("Synthesizing", 1)
    print(report.describe(platform))
    if shortfalls := report.list_shortfalls(platform):
        raise PhotonestError(
            f"this core is beyond a {platform.name} in {' and '.join(shortfalls)}. {_REMEDIES[core]}"
        )
