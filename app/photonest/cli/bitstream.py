"""`photonest bitstream`."""

from pathlib import Path
from typing import Annotated

import typer

from photonest.cli.console import show_progress_bars

app = typer.Typer()


@app.command()
def bitstream(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="From `photonest build --board NAME`.")],
    core: Annotated[
        str | None,
        typer.Option(
            metavar="hls|rtl|compact",
            help="The hls4ml core, or a Verilog one: no HLS.",
            show_default="hls; compact for the ULX3S",
        ),
    ] = None,
    board_files: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The vendor's board files, if Vivado lacks them.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The placement seed, for the ULX3S.")
    ] = None,
) -> None:
    """Make the board's bitstream, with AMD's tools or, for the ULX3S, with open ones."""
    from photonest.pipeline.target import read_selected_board, select_core

    select_core(read_selected_board(directory), core)  # Fail before the slow import of the toolchain.
    from photonest.pipeline.bitstream import bitstream

    with show_progress_bars() as progress:
        result = bitstream(directory, core, board_files, progress, seed=seed)
    print(result.format_summary())
