"""`photonest lock`."""

import json
import runpy
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from photonest.cli import options
from photonest.cli.live import SIMULATION_OPTIONS, announce_run
from photonest.cli.run_report import check_standard_input, report_run
from photonest.support.cli_options import (
    BOARD_LOCK_OPTIONS,
    GAIN_OPTIONS,
    LIVE_OPTIONS,
    Option,
    format_option_name,
    parse_limits,
)
from photonest.support.errors import PhotonestError
from photonest.support.signals import handle_stop_signals

if TYPE_CHECKING:
    from photonest.control.actuator import ActuatorFunction

app = typer.Typer()

_ACTUATOR_OPTIONS = {
    "actuator": Option(str, "FILE.py:FUNCTION", "The function that sets the actuator to an absolute output."),
    "gain": GAIN_OPTIONS["gain"],
    "limits": GAIN_OPTIONS["limits"],
    "delay": GAIN_OPTIONS["delay"],
    "safe": Option(float, "OUTPUT", "The output at the end, also after Ctrl-C. On a board: after --stop."),
    "initial": Option(float, "OUTPUT", "The output at the start. Default: --safe."),
    "hold_at_end": Option.create_flag("Keep the last output when the source or --duration ends."),
}
_LOOP_OPTIONS = {
    "servo": Option(str, "NAME", "bayes, the default, or fixed: the fixed-point servo of a board."),
    "setpoint": GAIN_OPTIONS["setpoint"],
    "interval": Option(str, "TIME", "The time between corrections. Default: the modulation's period."),
    "search_timeout": Option(str, "TIME", "Sweep after this long with light but no line. Default: 1s."),
    "dark_rate": GAIN_OPTIONS["dark_rate"],
    "expected_diffusion": GAIN_OPTIONS["expected_diffusion"],
}
_PLANT_OPTIONS = SIMULATION_OPTIONS | {
    "diffusion": Option(str, "VALUE", "The rms step of the line in each interval, as 50kHz."),
    "jumps": Option(str, "VALUE", "The rms size of a jump of the line, as 4MHz. 0 for none."),
    "jump_spacing": Option(str, "TIME", "The mean time between jumps. Default: 500 intervals."),
    "coupling_drift": Option(str, "PERCENT", "The amplitude of the coupling's swing. Default: 15%."),
    "gain_error": Option(str, "PERCENT", "By how much the true gain exceeds --gain. Default: 10%."),
    "seed": Option(int, "N", "The random seed. Default: 0."),
}
_BOARD_OPTIONS = {
    "board": Option(str, "PORT", "Lock in a board's fabric: a ULX3S's serial port, or pynq on such a board.")
} | BOARD_LOCK_OPTIONS
_REQUIRED_NAMES = ("actuator", "gain", "limits", "delay", "safe")
_CONTROLLER_NAMES = ("servo", "search_timeout", "dark_rate", "expected_diffusion")
_SIMULATED_NAMES = {
    "gain",
    "limits",
    "delay",
    "setpoint",
    *_CONTROLLER_NAMES,
    "duration",
    "lifetime",
}


@app.command()
@options.add_options(_BOARD_OPTIONS, "With --board")
@options.add_options(_PLANT_OPTIONS, "With the source simulate")
@options.add_timing_options
@options.add_read_options
@options.add_options(
    {name: option for name, option in LIVE_OPTIONS.items() if name not in ("track", "interval")}
)
@options.add_options(_LOOP_OPTIONS, "The loop")
@options.add_options(_ACTUATOR_OPTIONS, "The actuator")
def lock(
    model: options.ModelArgument,
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[SOURCE]", help="A source of `photonest live`, or simulate for a simulated plant."
        ),
    ] = None,
    output: Annotated[
        Path | None, options.make_output_option("FILE", "A .csv, .jsonl or .h5 file for the rows.")
    ] = None,
    summary: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the summary as JSON.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Block a real-time source; drop no photons.")] = False,
    force: options.ForceOption = False,
    **keywords: Any,
) -> None:
    """Hold a laser on resonance, through your actuator, on a board or on a simulated plant."""
    from photonest.live.registry import SIMULATE

    keywords = {
        name: value
        for name, value in (keywords | {"wait": wait}).items()
        if value is not None and value is not False
    }
    if "limits" in keywords:
        keywords["limits"] = parse_limits(keywords["limits"])
    if ("board" in keywords) == (source is not None):
        raise PhotonestError(
            "give either a SOURCE of photons, or --board for a board that counts them itself"
        )
    if source is None:
        from photonest.board.lock.command import OPTION_NAMES
        from photonest.cli.board_lock import run_board_lock

        _reject_options(keywords.keys() - OPTION_NAMES - {"board"}, "--board")
        run_board_lock(model, output, summary, keywords, overwrite=force)
        return
    _reject_options(keywords.keys() & _BOARD_OPTIONS.keys(), "a SOURCE")
    if source == SIMULATE:
        _reject_options(keywords.keys() - _SIMULATED_NAMES - _PLANT_OPTIONS.keys(), f"the source {SIMULATE}")
        _run_simulation(model, output, summary, keywords, overwrite=force)
    else:
        _reject_options(keywords.keys() & _PLANT_OPTIONS.keys(), f"any source but {SIMULATE}")
        _run_lock(model, source, output, summary, keywords, overwrite=force)


def _reject_options(names: set[str], source_description: str) -> None:
    if names:
        flags = ", ".join(map(format_option_name, sorted(names)))
        raise PhotonestError(f"{flags} cannot be used with {source_description}")


def _load_actuator(name: str) -> "ActuatorFunction":
    file, _, function_name = name.rpartition(":")
    if not file.endswith(".py"):
        raise PhotonestError(f"--actuator takes FILE.py:FUNCTION, such as laser.py:set_voltage; got {name!r}")
    sys.path.insert(0, str(Path(file).resolve().parent))  # As for a script, which imports its neighbors.
    try:
        function = runpy.run_path(file).get(function_name)
    except Exception as error:
        raise PhotonestError(f"--actuator: {file} failed to run: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise PhotonestError(f"--actuator: {file} defines no function {function_name!r}")
    return function


def _run_lock(
    model: str,
    source: str,
    output: Path | None,
    summary: Path | None,
    keywords: dict[str, Any],
    *,
    overwrite: bool,
) -> None:
    from photonest.control.controller import Controller
    from photonest.servo.lock_model import open_lock_model

    open_lock_model(
        model, keywords.get("lifetime")
    )  # Refuses an unsuitable model before the user's code runs.
    if missing_flags := [format_option_name(name) for name in _REQUIRED_NAMES if name not in keywords]:
        raise PhotonestError(
            f"a lock needs {', '.join(missing_flags)}. Without hardware, use the source simulate"
        )
    if source == "-":
        check_standard_input(output)
    duration, to_stdout = keywords.pop("duration", None), output == Path("-")
    controller = Controller(model, _load_actuator(keywords.pop("actuator")), **keywords)
    run = controller.open_run(source, sys.stdout.buffer if to_stdout else output, overwrite=overwrite)
    with (
        report_run(summary, model, [run.source.path, output], overwrite=overwrite) as report_result,
        controller,
        handle_stop_signals(controller.stop),
        announce_run(run, output, to_stdout=to_stdout),
    ):
        result = run.run(duration)
    report_result(controller.extend_result(result))


def _run_simulation(
    model: str, output: Path | None, summary: Path | None, keywords: dict[str, Any], *, overwrite: bool
) -> None:
    from photonest.model.serialization import find_bundle
    from photonest.plant.options import create_simulation
    from photonest.writers.destination import check_output, create_output
    from photonest.writers.output import open_output

    inputs, seed = [find_bundle(model)], keywords.pop("seed", 0)
    if seed < 0:
        raise PhotonestError(f"--seed must not be negative, got {seed}")
    for path in filter(None, [summary]):
        check_output(path, [*inputs, *filter(None, [output])], overwrite)
    loop_options = {name: keywords.pop(name) for name in _CONTROLLER_NAMES if name in keywords}
    values = options.parse_assignments(keywords.pop("set", None))
    simulation, interval_count = create_simulation(model, values=values, **keywords)
    report = sys.stderr if output == Path("-") else sys.stdout
    print(simulation.describe_case(interval_count), file=report, flush=True)
    with ExitStack() as stack:
        write = None
        if output:
            stream = sys.stdout.buffer if output == Path("-") else output
            write = stack.enter_context(
                open_output(
                    stream,
                    simulation.create_table(loop_options.get("servo", "bayes")),
                    inputs,
                    overwrite,
                    repeatable=True,
                )
            )
        baseline = simulation.tune_baseline(interval_count, seed)
        comparison = simulation.compare_locks(baseline, interval_count, seed, write, **loop_options)
    print(comparison.format_summary(simulation.model), file=report)
    if summary:
        with create_output(summary, inputs=inputs, overwrite=overwrite) as file:
            file.write(f"{json.dumps(comparison.to_dict(), indent=2)}\n".encode())
