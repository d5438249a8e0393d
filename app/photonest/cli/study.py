"""`photonest study`: the reproduction of a paper's experiments."""

from pathlib import Path
from typing import Annotated

import typer

from photonest.cli import options
from photonest.cli.console import show_progress_bars

app = typer.Typer()


@app.command()
def study(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Which study: tls, optomech, qgan.")],
    directory: Annotated[Path, options.make_output_option("DIR", "Holds the results. Reuse it to resume.")],
    quick: Annotated[bool, typer.Option("--quick", help="Run every step at a reduced size.")] = False,
) -> None:
    """Repeat a paper's experiments and test its claims: figures, results.json and one page."""
    from photonest.studies.catalog import study
    from photonest.studies.study import PAGE_NAME

    with show_progress_bars() as progress:
        results = study(name, directory, quick=quick, progress=progress)
    for heading, claims in results["claims"].items():
        print(heading)
        for claim in claims:
            print(f"  {'yes' if claim['holds'] else 'NO':<4}{claim['statement']}: {claim['measured']}")
    if quick:
        print("A quick run is too small to settle any claim.")

    print(f"Page  {directory / PAGE_NAME}")
