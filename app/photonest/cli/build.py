"""`photonest build` and its stages."""

from pathlib import Path
from typing import Annotated, Any

import typer

from photonest.cli import options
from photonest.cli.console import show_progress_bars
from photonest.support.cli_options import Option

app = typer.Typer()


DirectoryOption = Annotated[
    Path, options.make_output_option("DIR", "The build directory. Up-to-date stages are reused.")
]
add_build_options = options.add_options(
    {"board": Option(str, "NAME", "Fit the firmware to PYNQ-Z2, KV260, ZCU104, RFSoC4x2 or ULX3S-85F.")}
    | options.WORKER_OPTIONS
)
STAGES = {
    "simulate": "Simulate training data from nominal and anomalous apparatus.",
    "train": "Train the float ensemble and its drift head.",
    "quantize": "Fine-tune in Brevitas, calibrate the alarm and write the bundle.",
    "export": "Write the QONNX file.",
    "convert": "Convert the QONNX file into an hls4ml project.",
    "rtl": "Write the Verilog core.",
}


@app.command()
@add_build_options
def build(
    experiment: options.ExperimentArgument,
    directory: DirectoryOption,
    allow_unusable: Annotated[
        bool, typer.Option("--allow-unusable", help="For a smoke test: ignore a failed quality check.")
    ] = False,
    **keywords: Any,
) -> None:
    """Go from an experiment file to a trained model and verified firmware."""
    from photonest.pipeline.build import build

    with show_progress_bars() as progress:
        result = build(experiment, directory, progress, allow_unusable=allow_unusable, **keywords)
    print(result.format_summary())


def _add_stage_command(name: str, description: str) -> None:
    @app.command(name, help=description)
    @add_build_options
    def run_stage(
        experiment: options.ExperimentArgument, directory: DirectoryOption, **keywords: Any
    ) -> None:
        from photonest.pipeline.build import run_stages

        with show_progress_bars() as progress:
            stage_runs = run_stages(experiment, directory, name, progress, **keywords)
        print(*stage_runs, sep=", ")


for stage in STAGES.items():
    _add_stage_command(*stage)
