"""`python -m photonest.board`: the command line of a board, which has NumPy but no Typer."""

import argparse
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path

from photonest.board.deployment import find_deployment_directory
from photonest.board.driver import CROSS_CHECK, Board
from photonest.board.lock import command
from photonest.board.lock.connection import PYNQ
from photonest.board.selftest import verify_board
from photonest.live.session import LiveRun
from photonest.live.tcp import TcpListener, parse_address
from photonest.model.serialization import load_bundle
from photonest.runs.run import IncompleteRunError
from photonest.support.cli_options import (
    BOARD_LOCK_OPTIONS,
    FORCE_HELP,
    GAIN_OPTIONS,
    LIVE_OPTIONS,
    TIMING_OPTIONS,
    Option,
    format_option_name,
    parse_limits,
)
from photonest.support.errors import PhotonestError
from photonest.support.signals import handle_stop_signals

_SERVE_OPTIONS = LIVE_OPTIONS | TIMING_OPTIONS
_LOCK_OPTIONS = GAIN_OPTIONS | {
    "safe": Option(float, "OUTPUT", "The output at the start, and after --stop."),
    "duration": LIVE_OPTIONS["duration"],
    **BOARD_LOCK_OPTIONS,
}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _build_parser().parse_args(arguments)
    try:
        options.command(options)
    except (PhotonestError, OSError) as error:
        if isinstance(error, IncompleteRunError):
            _print_to_stderr(error.result.format_summary())
        _print_to_stderr(f"photonest: {error}")
        return 1
    except ModuleNotFoundError as error:
        _print_to_stderr(
            f"photonest: this needs the package {error.name!r}, which the board lacks. "
            "Send tags with `photonest forward`, and write .csv or .jsonl"
        )
        return 1
    except KeyboardInterrupt as interrupt:
        _print_to_stderr(". ".join(["photonest: interrupted", *interrupt.args]))
        return 128 + signal.SIGINT
    return 0


def _run_verify(options: argparse.Namespace) -> None:
    if options.windows < 1 or options.seed < 0:
        raise PhotonestError("--windows must be 1 or more, and --seed 0 or more")
    report = verify_board(options.directory, options.windows, options.seed)
    if report.failure:
        raise PhotonestError(report.failure)
    print(f"0 mismatches on {report.rows:,} windows.")


def _run_serve(options: argparse.Namespace) -> None:
    host, port = parse_address(options.address)
    with ExitStack() as stack:
        # Bind first, so that a port in use fails before the FPGA of another run is reprogrammed.
        listener = stack.enter_context(closing(TcpListener(port, host)))
        board = stack.enter_context(Board(options.directory, cross_check=options.cross_check))
        if options.model:
            board.load_model(load_bundle(options.model))
        model = options.model or options.directory
        output = sys.stdout.buffer if options.output == "-" else options.output
        keywords = {name: getattr(options, name) for name in _SERVE_OPTIONS if name != "duration"}
        run = LiveRun(model, listener, output, backend=board, overwrite=options.force, **keywords)
        stack.enter_context(handle_stop_signals(run.stop))
        _print_to_stderr(f"The board passed its self-test. Listening on {listener.name}. Ctrl-C stops.")
        if notice := run.describe_replacement():
            _print_to_stderr(notice)
        result = run.run(options.duration)
    _print_to_stderr(
        result.format_summary(),
        f"Windows cross-checked: {board.windows_cross_checked}. Reloads: {len(board.faults)}.",
    )


def _run_lock(options: argparse.Namespace) -> None:
    values = {name: getattr(options, name) for name in _LOCK_OPTIONS}
    keywords = {name: value for name, value in values.items() if value is not None and value is not False}
    if "limits" in keywords:
        keywords["limits"] = parse_limits(keywords["limits"])
    if command.is_command(keywords):
        print(command.send_command(PYNQ, keywords))
        return

    def announce_run(lock: object, action: str) -> AbstractContextManager[None]:
        _print_to_stderr(f"{action} {command.DETACH_NOTICE}")
        return nullcontext()

    model = options.model or find_deployment_directory(options.directory)
    output = sys.stdout.buffer if options.output == "-" else options.output
    result = command.run_lock(model, PYNQ, output, keywords, announce_run, overwrite=options.force)
    _print_to_stderr(result.format_summary())


def _add_options(parser: argparse.ArgumentParser, options: Mapping[str, Option]) -> None:
    for name, (value_type, metavar, text) in options.items():
        if value_type is bool:
            parser.add_argument(format_option_name(name), action="store_true", help=text)
        else:
            parser.add_argument(format_option_name(name), type=value_type, metavar=metavar, help=text)


def _print_to_stderr(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr, flush=True)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m photonest.board", description="Run a model on this board.")
    commands = parser.add_subparsers(required=True, metavar="verify|serve|lock")
    verify = commands.add_parser("verify", help="check that the board gives exactly the model's integers")
    serve = commands.add_parser("serve", help="estimate from the tags that `photonest forward` sends")
    lock = commands.add_parser("lock", help="start, supervise or stop the loop in the fabric")
    for subparser, function in ((verify, _run_verify), (serve, _run_serve), (lock, _run_lock)):
        subparser.set_defaults(command=function)
        subparser.add_argument("directory", type=Path, metavar="DIR", help="From `photonest bitstream`.")
    verify.add_argument("--windows", type=int, default=10_000, metavar="N", help="The minimum count.")
    verify.add_argument("--seed", type=int, default=0, help="The random seed of the windows.")

    serve.add_argument("address", metavar="HOST:PORT", help="This board's network address, and a free port.")
    serve.add_argument(
        "-o", "--output", default="-", metavar="FILE", help="A .csv or .jsonl file. Default: standard output."
    )
    serve.add_argument("--model", type=Path, metavar="FILE", help="Another model, for the compact core.")
    serve.add_argument("--force", action="store_true", help=FORCE_HELP)
    _add_options(serve, _SERVE_OPTIONS)
    serve.add_argument(
        "--cross-check",
        type=float,
        default=CROSS_CHECK,
        metavar="FRACTION",
        help="The fraction of windows that the processor recomputes, 0 to 1. Default: %(default)s.",
    )

    lock.add_argument(
        "-o", "--output", metavar="FILE", help="A .csv or .jsonl file, or - for standard output."
    )
    lock.add_argument("--model", type=Path, metavar="FILE", help="Another model, in that directory.")
    lock.add_argument("--force", action="store_true", help=FORCE_HELP)
    _add_options(lock, _LOCK_OPTIONS)
    return parser


if __name__ == "__main__":
    sys.exit(main())
