"""`photonest inspect`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from photonest.cli import options
from photonest.cli.console import show_progress_bars
from photonest.support.cli_options import APPARATUS_OPTIONS, CONTROL_CHANNEL_OPTIONS

app = typer.Typer()


@app.command()
@options.add_timing_options
@options.add_read_options
@options.add_options(APPARATUS_OPTIONS)
def inspect(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Time tags or delays. Several files are one split recording."),
    ],
    as_json: options.JsonOption = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Plot the delays and g2 (png, svg or pdf).")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Check whether this model suits the data.")
    ] = None,
    g2_span: Annotated[str, typer.Option(metavar="TIME", help="The maximum lag in g2.")] = "500ns",
    force: options.ForceOption = False,
    **keywords: Any,
) -> None:
    """Show a recording's channels, rates, dead time, detector offset and faults."""
    from photonest.inspection import wording
    from photonest.inspection.report import DamagedRecordingError, inspect_file
    from photonest.readers.keywords import ControlKeywords, parse_read_keywords
    from photonest.writers.destination import create_figure_output

    read_keywords = {name: keywords.pop(name) for name in options.READ_OPTIONS | CONTROL_CHANNEL_OPTIONS}
    read_options = parse_read_keywords(read_keywords, ControlKeywords)
    damage_error = None
    with ExitStack() as stack:
        save_figure = plot and stack.enter_context(create_figure_output(plot, inputs=files, overwrite=force))
        progress = stack.enter_context(show_progress_bars())
        try:
            inspection = inspect_file(
                files, read_options, model=model, g2_span=g2_span, progress=progress, **keywords
            )
        except DamagedRecordingError as error:
            inspection, damage_error = error.inspection, error
        if save_figure:
            from photonest.inspection.plot import draw_inspection

            save_figure(draw_inspection(inspection, files[0].name))
    print(json.dumps(wording.as_json(inspection), indent=2) if as_json else wording.as_text(inspection))
    if damage_error:
        raise damage_error
