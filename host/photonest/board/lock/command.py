"""`lock --board`, as both command lines run it: `photonest` on a PC, and `python -m photonest.board`."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from photonest.board.driver import TIMEOUT_S
from photonest.board.lock.configuration import Gains, Wiring
from photonest.board.lock.connection import create_connection
from photonest.board.lock.host import BoardLock
from photonest.board.lock.port import LockPort
from photonest.board.lock.registers import Command, LockRegister
from photonest.board.lock.result import BoardLockResult, describe_status
from photonest.board.lock_guard import has_lock
from photonest.model.serialization import find_bundle
from photonest.support.cli_options import format_option_name
from photonest.support.errors import PhotonestError
from photonest.support.signals import handle_stop_signals
from photonest.support.timebase import parse_seconds
from photonest.writers.destination import check_output
from photonest.writers.output import Output, get_output_format

_COMMANDS = {"stop": Command.STOP, "hold": Command.HOLD, "resume": Command.RESUME | Command.CLEAR_ALARM}
_GAIN_NAMES, _WIRING_NAMES = ({entry.name for entry in fields(record)} for record in (Gains, Wiring))
_REQUIRED_NAMES = [entry.name for entry in fields(Gains) if entry.default is MISSING]
DETACH_NOTICE = "Ctrl-C ends this command, and leaves the output to the board."
OPTION_NAMES = {*_COMMANDS, *_GAIN_NAMES, *_WIRING_NAMES, "open_loop", "ignore_alarm", "detach", "duration"}


def is_command(options: Mapping[str, Any]) -> bool:
    """Return whether `options` ask for --stop, --hold or --resume."""
    return bool(options.keys() & _COMMANDS.keys())


def send_command(board: str, options: Mapping[str, Any]) -> str:
    """Stop, hold or resume the loop, whatever its model, and return the resulting status as text."""
    name = next(name for name in _COMMANDS if name in options)
    _reject_options(options.keys() - {name}, f"with {format_option_name(name)}")
    with closing(create_connection(board, TIMEOUT_S)) as connection:
        if (core := connection.open_registers()) is None:
            raise PhotonestError("the FPGA holds no lock that photonest has loaded since the board's start")
        if name == "stop" and has_lock(core):  # It works on every version, even if `LockPort` refuses that.
            core.write(LockRegister.COMMAND, Command.STOP)
        port = LockPort(core)
        if name != "stop" and not port.read_status().is_running:
            raise PhotonestError(f"the board's loop is stopped, so there is nothing to {name}")
        port.send_command(_COMMANDS[name])
        return describe_status(port.read_status())


def run_lock(
    model: str | Path,
    board: str,
    output: Output | None,
    options: Mapping[str, Any],
    show_progress: Callable[[BoardLock, str], AbstractContextManager[object]],
    *,
    overwrite: bool,
) -> BoardLockResult:
    """Start the loop, update it or attach to it, and supervise it until a signal or the duration's end.

    Args:
        options: The values of those of `OPTION_NAMES` that were given.
        show_progress: Takes the lock and a sentence on what was done, and returns a context for the run.
    """
    gains, wiring = _collect_gains(options), _collect_wiring(options)
    if "duration" in options:
        parse_seconds(options["duration"], "duration")
    if "detach" in options:
        run_names = options.keys() & {"duration", "open_loop", "ignore_alarm"}
        _reject_options(run_names | ({"output"} if output else set()), "with --detach")
    if isinstance(output, str | Path):  # Before the loop starts.
        get_output_format(Path(output))
        check_output(Path(output), [find_bundle(model)], overwrite)
    with BoardLock(model, board, hold_on_alarm="ignore_alarm" not in options, timeout_s=TIMEOUT_S) as lock:
        action = _start_or_attach(lock, gains, wiring, options.get("open_loop"))
        if "detach" in options:
            return lock.summarize()
        with handle_stop_signals(lock.detach), show_progress(lock, action):
            result = lock.run(options.get("duration"), output, overwrite=overwrite)
        if "open_loop" not in options:
            return result
        lock.stop()
        return lock.summarize()


def _start_or_attach(
    lock: BoardLock, gains: Gains | None, wiring: Wiring | None, output: float | None
) -> str:
    if output is not None:
        lock.start_open_loop(output, wiring)
        return f"The output is constant at {output:g} V."
    if gains and lock.is_running:
        lock.update(gains, wiring)
        return "The running loop has the new gains."
    if gains:
        lock.start(gains, wiring)
        return "The board passed its self-test, and its loop has started."
    if not lock.is_running:
        flags = ", ".join(map(format_option_name, _REQUIRED_NAMES))
        raise PhotonestError(f"the board's loop is stopped. To start it, give {flags}")
    return "Attached to the running loop."


def _collect_gains(options: Mapping[str, Any]) -> Gains | None:
    names = options.keys() & _GAIN_NAMES
    if "open_loop" in options:
        _reject_options(names, "with --open-loop")
        return None
    if not names:
        _reject_options(options.keys() & _WIRING_NAMES, "without the gains or --open-loop")
        return None
    if missing_flags := [format_option_name(name) for name in _REQUIRED_NAMES if name not in names]:
        raise PhotonestError(f"to start a board's loop or change its gains, add {', '.join(missing_flags)}")
    return Gains(**{name: options[name] for name in names})


def _collect_wiring(options: Mapping[str, Any]) -> Wiring | None:
    names = options.keys() & _WIRING_NAMES
    return Wiring(**{name: options[name] for name in names}) if names else None


def _reject_options(names: set[str], context: str) -> None:
    if names:
        raise PhotonestError(f"{', '.join(map(format_option_name, sorted(names)))} cannot be used {context}")
