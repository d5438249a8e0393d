"""`photonest estimate`."""

import sys
from pathlib import Path
from typing import Any

import typer

from photonest.cli import options
from photonest.cli.console import show_progress_bars
from photonest.cli.run_report import check_standard_input, report_run
from photonest.support.cli_options import RUN_OPTIONS
from photonest.support.signals import handle_stop_signals

app = typer.Typer()


@app.command()
@options.add_timing_options
@options.add_read_options
@options.add_options(RUN_OPTIONS)
def estimate(
    model: options.ModelArgument,
    files: options.FilesArgument,
    output: options.OutputOption = None,
    summary: options.SummaryOption = None,
    backend: options.BackendOption = "software",
    force: options.ForceOption = False,
    **keywords: Any,
) -> None:
    """Estimate parameters, with error bars, for each window of photons in a file."""
    from photonest.runs.batch import estimate_file

    if output == Path("-"):
        output = None
    if is_piped := files == [Path("-")]:
        check_standard_input(output)
    source, destination = sys.stdin.buffer if is_piped else files, output or sys.stdout.buffer
    with (
        report_run(summary, model, [*files, output], overwrite=force) as report_result,
        handle_stop_signals(),
        # A progress bar would interleave with rows on the same terminal.
        show_progress_bars(enabled=output is not None and not is_piped) as progress,
    ):
        result = estimate_file(
            model, source, destination, backend=backend, overwrite=force, progress=progress, **keywords
        )
    report_result(result)
