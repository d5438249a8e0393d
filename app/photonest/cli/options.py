"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from photonest.streaming.backends import BACKENDS
from photonest.support.cli_options import FORCE_HELP, TIMING_OPTIONS, TIMING_PANEL, Option, format_option_name

Command = TypeVar("Command", bound=Callable[..., None])


def add_options(options: Mapping[str, Option], panel: str | None = None) -> Callable[[Command], Command]:
    """Return a decorator that adds `options` to a command, which receives them as `**keywords`.

    Args:
        options: The options, by keyword.
        panel: Their heading in `--help`.
    """

    def extend_signature(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [entry for entry in signature.parameters.values() if entry.kind != entry.VAR_KEYWORD]
        for name, (value_type, metavar, text) in options.items():
            option = typer.Option(
                format_option_name(name), metavar=metavar or None, help=text, rich_help_panel=panel
            )
            value_type, default = (bool, False) if value_type is bool else (value_type | None, None)
            annotation = Annotated[value_type, option]  # type: ignore[valid-type]
            parameters.append(
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
                )
            )
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return command

    return extend_signature


READ_OPTIONS = {
    "channel": Option(
        list[str], "N", "The time tagger's input: a number, a label or sync. Several, as 0,1, are merged."
    ),
    "offset": Option(list[str], "N=TIME", "Add this to a channel's times before merging, as 1=-12.5ns."),
    "unit": Option(
        str, "TIME", "The unit or tick, as ns or 4ps, if the file has none. Default for delays: lifetimes."
    ),
    "holds": Option(str, "WHAT", "delays or timestamps, if the file does not specify it."),
    "input_format": Option(
        str,
        "NAME",
        "For input with no signature: swabian, qutag, int64, spc, spc-6xx-256, spc-6xx-4096, spc-qc.",
    ),
    "columns": Option(
        str, "ROLES", "The columns' roles: in order, as channel,timestamp_ps, or by name, as APD=channel."
    ),
    "encoding": Option(str, "NAME", "The encoding of text that is not UTF-8, such as cp1252 or utf-16."),
}
add_read_options = add_options(READ_OPTIONS, "Reading the input")
add_timing_options = add_options(TIMING_OPTIONS, TIMING_PANEL)
WORKER_OPTIONS = {
    "workers": Option(int, "N", "Local processes. Default: chosen from the workload and the core count."),
    "scheduler": Option(str, "ADDRESS", "Use the Dask cluster at this address."),
}


def make_output_option(metavar: str, text: str) -> Any:
    """Return the option `--output`, or `-o`, with the help `text`."""
    return typer.Option("--output", "-o", metavar=metavar, help=text)


ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A shipped model such as tls, a build directory or a bundle.")
]
ExperimentArgument = Annotated[Path, typer.Argument(metavar="EXPERIMENT.toml", help="See `photonest init`.")]
BuildArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The output of `photonest build`.")]
FilesArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE", help="A recording, or the files of a split one in order. - is standard input."
    ),
]
OutputOption = Annotated[
    Path | None, make_output_option("FILE", "A .csv, .jsonl or .h5 file. Default: CSV on standard output.")
]
SummaryOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the pooled estimate, alarms and counts as JSON.")
]
BackendOption = Annotated[str, typer.Option(metavar="NAME", help=f"The back end: {', '.join(BACKENDS)}.")]
ForceOption = Annotated[bool, typer.Option("--force", help=FORCE_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    """Convert the values of `--set NAME=VALUE` to a dictionary."""
    return dict(assignment.partition("=")[::2] for assignment in assignments or [])
