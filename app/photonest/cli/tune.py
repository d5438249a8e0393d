"""`photonest tune`: the hyperparameter search."""

from pathlib import Path
from typing import Annotated, Any

import typer

from photonest.cli import options
from photonest.cli.console import show_progress_bars

app = typer.Typer()


@app.command()
@options.add_options(options.WORKER_OPTIONS)
def tune(
    experiment: options.ExperimentArgument,
    directory: Annotated[Path, options.make_output_option("DIR", "Holds the trials. Reuse it to resume.")],
    level: Annotated[
        str,
        typer.Option(help="ensemble: all members' training. network: one member's. size: error and cost."),
    ] = "ensemble",
    trials: Annotated[int, typer.Option(help="The total count, including those already in DIR.")] = 20,
    board: Annotated[str, typer.Option(metavar="NAME", help="Sizes are relative to this FPGA.")] = "PYNQ-Z2",
    mlflow: Annotated[bool, typer.Option("--mlflow", help="Also log to DIR/mlflow.db.")] = False,
    **keywords: Any,
) -> None:
    """Search for better training settings or a smaller network, and write them as an experiment file."""
    from photonest.search.search import tune

    keywords.update(level=level, trials=trials, board=board, mlflow=mlflow)
    with show_progress_bars() as progress:
        result = tune(experiment, directory, progress=progress, **keywords)
    print(result.format_summary())
