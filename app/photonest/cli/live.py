"""`photonest live`, `forward` and `plot`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any

import typer

from photonest.cli import options
from photonest.cli.run_report import check_standard_input, report_run
from photonest.support.cli_options import CONTROL_CHANNEL_OPTIONS, LIVE_OPTIONS, TIMING_PANEL, Option
from photonest.support.errors import PhotonestError
from photonest.support.signals import handle_stop_signals

if TYPE_CHECKING:
    from photonest.live.session import LiveRun

app = typer.Typer()


SIMULATION_OPTIONS = {
    "set": Option(list[str], "NAME=VALUE", "Fix a quantity, as omega=0.6."),
    "experiment": Option(Path, "FILE", "Simulate this experiment file instead of the model's."),
}
_FORWARD_OPTIONS = {
    "keep_channels": Option.create_flag("Send the channels, for a model that distinguishes its detectors.")
}


@app.command()
@options.add_options(SIMULATION_OPTIONS, "With the source simulate")
@options.add_timing_options
@options.add_read_options
@options.add_options(LIVE_OPTIONS)
def live(
    model: options.ModelArgument,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A growing file, - for standard input, tcp:PORT to listen, swabian, or simulate.",
        ),
    ],
    output: options.OutputOption = None,
    summary: options.SummaryOption = None,
    backend: options.BackendOption = "software",
    wait: Annotated[bool, typer.Option("--wait", help="Block a real-time source; drop no photons.")] = False,
    force: options.ForceOption = False,
    **keywords: Any,
) -> None:
    """Estimate while the photons arrive, with a live view. Try: photonest live tls simulate"""
    from photonest.live.registry import SIMULATE
    from photonest.live.session import LiveRun
    from photonest.model.serialization import load_bundle

    assignments, experiment, duration = (keywords.pop(name) for name in ("set", "experiment", "duration"))
    emitter = None
    if source == SIMULATE:
        from photonest.datasets.simulated_source import SimulatedEmitter

        values = options.parse_assignments(assignments)
        bundle, lifetime = load_bundle(model), keywords["lifetime"]
        emitter = SimulatedEmitter(bundle, experiment=experiment, values=values, lifetime=lifetime)
    elif assignments or experiment:
        raise PhotonestError(f"--set and --experiment belong to the source {SIMULATE}; leave them out")
    if source == "-":
        check_standard_input(output)
    to_stdout = output == Path("-") or (output is None and not (sys.stdout.isatty() and sys.stderr.isatty()))
    stream = sys.stdout.buffer if to_stdout else output
    run = LiveRun(model, emitter or source, stream, backend=backend, wait=wait, overwrite=force, **keywords)
    with (
        report_run(summary, model, [run.source.path, output], overwrite=force) as report_result,
        handle_stop_signals(run.stop),
        announce_run(run, output, to_stdout=to_stdout),
    ):
        result = run.run(duration)
    report_result(result)


@contextmanager
def announce_run(run: "LiveRun", output: Path | None, *, to_stdout: bool) -> Iterator[None]:
    """Show the live view on a terminal, and otherwise one line that names the source."""
    with ExitStack() as stack:
        if sys.stderr.isatty() and not (to_stdout and sys.stdout.isatty()):
            from photonest.live.view import show_view

            destination = "standard output" if to_stdout else str(output or "not saved (use -o FILE)")
            stack.enter_context(show_view(run, destination))
        else:
            print(f"Reading {run.source.name}. Ctrl-C stops.", file=sys.stderr)
        if notice := run.describe_replacement():
            print(notice, file=sys.stderr)
        yield


@app.command()
@options.add_options(CONTROL_CHANNEL_OPTIONS, TIMING_PANEL)
@options.add_read_options
@options.add_options(_FORWARD_OPTIONS)
def forward(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE", help="The file or files of a recording, - for standard input, or swabian."
        ),
    ],
    address: Annotated[str, typer.Argument(metavar="HOST:PORT", help="Where `photonest live` listens.")],
    follow: Annotated[bool, typer.Option("--follow", help="The file is still growing.")] = False,
    **keywords: Any,
) -> None:
    """Send merged time tags, with their gaps, to a board or another PC."""
    from photonest.live.forward import forward

    stop_event = Event()
    with handle_stop_signals(stop_event.set):
        result = forward(sources, address, follow=follow, stop=stop_event, **keywords)
    print(
        f"Sent {result.photons} photons and lost {result.lost}.", *result.records, sep="\n", file=sys.stderr
    )


@app.command()
def plot(
    table: Annotated[Path, typer.Argument(metavar="RUN", help="The output of `estimate` or `live`.")],
    output: Annotated[
        Path | None, options.make_output_option("FILE", "A .png, .svg or .pdf file. Default: RUN with .png.")
    ] = None,
    force: options.ForceOption = False,
) -> None:
    """Draw a run's estimates, drift score and status against time."""
    from photonest.writers.plot import plot_run

    output = output or table.parent / f"{table.stem}.png"
    row_count = plot_run(table, output, overwrite=force)
    print(f"Wrote {output} from {row_count} rows.", file=sys.stderr)
