"""`photonest evaluate`: a model's report."""

import json
from pathlib import Path
from typing import Annotated

import typer

from photonest.cli import options
from photonest.cli.console import show_progress_bars

app = typer.Typer()


@app.command()
def evaluate(
    model: options.ModelArgument,
    directory: Annotated[
        Path, options.make_output_option("DIR", "The directory for report.html and report.json.")
    ] = Path("evaluation"),
    experiment: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The model's experiment file, if its emitter is your Python code."),
    ] = None,
    window: Annotated[int | None, typer.Option(help="Delays per window. Default: maximum.")] = None,
    records: Annotated[int | None, typer.Option(help="Nominal windows to test on.")] = None,
    seed: Annotated[int, typer.Option(help="The random seed of the records.")] = 0,
    baseline: Annotated[
        list[str] | None, typer.Option(metavar="bayes|nuts|abc|sbi", help="Run this method too. Repeatable.")
    ] = None,
    baseline_records: Annotated[
        int | None, typer.Option(help="Windows that each baseline estimates.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print report.json, not a summary.")] = False,
) -> None:
    """Measure a model's errors, error bars and drift alarm on newly simulated records."""
    from photonest.evaluation.evaluate import PAGE_NAME, evaluate
    from photonest.evaluation.summary import format_summary_lines

    with show_progress_bars() as progress:
        report = evaluate(
            model,
            directory,
            experiment=experiment,
            window=window,
            records=records,
            seed=seed,
            baselines=baseline or (),
            baseline_records=baseline_records,
            progress=progress,
        )
    if as_json:
        print(json.dumps(report, indent=2))
        return

    print(*format_summary_lines(report), sep="\n")
    print(f"Report      {directory / PAGE_NAME}")
