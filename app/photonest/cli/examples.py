"""`photonest init` and `sample`: an example experiment file, and simulated delays."""

from pathlib import Path
from typing import Annotated

import typer

from photonest.cli import options

app = typer.Typer()


@app.command()
def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The output.")] = Path("experiment.toml"),
    example: Annotated[str, typer.Option(metavar="NAME", help="The example to start from.")] = "tls",
    force: options.ForceOption = False,
) -> None:
    """Write a commented experiment file to edit."""
    from photonest.experiment.examples import copy_example

    written_paths = copy_example(example, file, overwrite=force)
    print(f"Wrote {' and '.join(map(str, written_paths))}. Next: photonest build {file} -o build/{file.stem}")


@app.command()
def sample(
    experiment: options.ExperimentArgument,
    output: Annotated[Path, options.make_output_option("FILE", "A .csv or .npy file.")],
    delays: Annotated[int, typer.Option(min=1, help="The delay count.")] = 48_000,
    values: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Such as delta=1.2. Default: range midpoints."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    force: options.ForceOption = False,
) -> None:
    """Simulate one stream to try a model on: delays, or time tags if there is a modulation or two ports."""
    from photonest.datasets.sample import write_sample

    print(write_sample(experiment, output, delays, options.parse_assignments(values), seed, overwrite=force))
