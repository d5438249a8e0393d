"""`photonest flash`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def flash(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="After `photonest bitstream DIR`.")],
    persistent: Annotated[
        bool, typer.Option("--persistent", help="Write the flash memory, which survives a power cycle.")
    ] = False,
    device: Annotated[
        str | None, typer.Option(metavar="PORT", help="The serial port, if several boards are connected.")
    ] = None,
) -> None:
    """Program a ULX3S board with the bitstream in DIR, through openFPGALoader."""
    from photonest.ulx3s.flash import flash_board

    path = flash_board(directory, persistent=persistent, device=device)
    print(f"Programmed {path}. Check it with `photonest verify DIR --backend serial:{device or 'PORT'}`.")
