"""`photonest verify`: the equivalence check."""

from typing import TYPE_CHECKING, Annotated

import typer

from photonest.cli import options
from photonest.cli.console import show_progress_bars
from photonest.cli.startup import load_brevitas
from photonest.streaming.backends import parse_serial_device
from photonest.support.errors import PhotonestError

if TYPE_CHECKING:
    from photonest.verification.report import VerificationReport

app = typer.Typer()


@app.command()
def verify(
    directory: options.BuildArgument,
    windows: Annotated[int, typer.Option(min=1, help="Test at least this many windows.")] = 10_000,
    seed: Annotated[int, typer.Option(min=0, help="The random seed of the windows.")] = 0,
    rtl: Annotated[
        bool | None,
        typer.Option(help="Require, or skip, RTL simulation.", show_default="where Verilator is found"),
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="pynq|serial:PORT", help="Check a board itself: the PYNQ that runs this, or a ULX3S."
        ),
    ] = None,
) -> None:
    """Check that the firmware in DIR, and every stage before it, gives exactly the model's integers."""
    device = parse_serial_device(backend or "")
    if backend == "pynq" or device:
        from photonest.board.selftest import verify_board

        board_report = verify_board(directory, windows, seed, device=device)
        failure, window_count = board_report.failure, board_report.rows
    elif backend is None:
        from concurrent.futures import ThreadPoolExecutor

        from photonest.firmware.csim import FIRMWARE_NAME
        from photonest.firmware.filenames import BENCH_NAME
        from photonest.tools.compiler import compile_program

        with show_progress_bars() as progress:
            progress("Compiling the firmware", 0)
            with ThreadPoolExecutor(1) as compiler:
                # This fills the compiler's cache during the imports. `verify` reports a failure.
                compiler.submit(compile_program, directory / FIRMWARE_NAME, BENCH_NAME)
                load_brevitas()
                from photonest.verification.verify import verify
            report = verify(directory, windows, seed, progress, rtl=rtl)
        _print_report(report)
        failure, window_count = report.failure, report.rows
    else:
        raise PhotonestError(
            f"--backend takes only pynq or serial:PORT, not {backend!r}; leave it out to check the others"
        )
    if failure:
        raise PhotonestError(failure)
    print(f"0 mismatches on {window_count:,} windows.")


def _print_report(report: "VerificationReport") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table("stage", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("windows", "mismatches", "altered constants", "seconds"):
        table.add_column(heading, justify="right")
    for stage in report.stages:
        altered = "-" if stage.altered_constants is None else f"{stage.altered_constants:,}"
        table.add_row(stage.name, f"{stage.rows:,}", f"{stage.mismatches:,}", altered, f"{stage.seconds:.1f}")
    console = Console(highlight=False)
    console.print(table)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in report.rows_by_kind.most_common())
    console.print(f"\nWindows: {kinds}.")
    if report.mark_count > 1:
        console.print(f"The windows were marked, with all {report.mark_count} marks.")
    if report.input_bits:
        console.print(f"The windows varied all {report.input_bits} bits of the tracked inputs.")
    console.print(
        f"Exact ties: {report.feature_ties:,} in the features, {report.layer_ties:,} in the layers."
    )
    if report.rtl_skip_reason:
        console.print(f"RTL simulation did not run: {report.rtl_skip_reason}.", markup=False, soft_wrap=True)
    if reason := report.compact_skip_reason:
        console.print(f"The compact core did not run: {reason}.", markup=False, soft_wrap=True)
