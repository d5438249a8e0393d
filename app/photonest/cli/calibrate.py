"""`photonest calibrate`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from photonest.cli import options
from photonest.cli.console import show_progress_bars
from photonest.cli.run_report import check_standard_input
from photonest.support.cli_options import APPARATUS_OPTIONS

app = typer.Typer()


@app.command()
@options.add_timing_options
@options.add_read_options
@options.add_options(APPARATUS_OPTIONS)
def calibrate(
    experiment: Annotated[Path, typer.Argument(metavar="EXPERIMENT.toml", help="Its ranges are fitted.")],
    files: options.FilesArgument,
    output: Annotated[
        Path | None, options.make_output_option("OUT.toml", "Write the calibrated experiment file.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="OUT.png", help="Plot the fit to g2 and the delays. Default: beside --output."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, in the model's units.")] = False,
    force: options.ForceOption = False,
    **keywords: Any,
) -> None:
    """Fit the ranged quantities of an experiment file to a recording."""
    from photonest.calibration.calibrate import CalibrationError, calibrate

    if plot is None and output is not None:
        plot = output.parent / f"{output.stem}.png"
    if is_piped := files == [Path("-")]:
        check_standard_input(output)
    source, error = sys.stdin.buffer if is_piped else files, None
    try:
        with show_progress_bars(enabled=not is_piped) as progress:
            result = calibrate(
                experiment, source, output, plot=plot, overwrite=force, progress=progress, **keywords
            )
    except CalibrationError as calibration_error:
        result, error = calibration_error.result, calibration_error
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print(result.format_text())
        print(f"Wrote {plot}." if plot else "To see the model over the data, add --plot fit.png.")
        if output is not None and result.is_valid:
            print(f"Wrote {output}.")
    if not result.is_valid:
        raise error or CalibrationError(result)
