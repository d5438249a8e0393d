"""The summary of `estimate` and `live`, and the protection of their inputs."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Protocol

import typer

from photonest.support.errors import PhotonestError


class Result(Protocol):
    def format_summary(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...


@contextmanager
def report_run(
    summary_path: Path | None, model: str, files: Sequence[Path | None], *, overwrite: bool
) -> Iterator[Callable[[Result], None]]:
    """Yield a function that prints and writes a run's summary. An incomplete run is reported too.

    Args:
        summary_path: The path of the JSON summary, which is validated before the run.
        files: The run's inputs and its output, which the summary must not replace.
    """
    from photonest.model.serialization import find_bundle
    from photonest.runs.run import IncompleteRunError
    from photonest.writers.destination import check_output, create_output, translate_write_errors

    protected_paths = [find_bundle(model), *filter(None, files)]
    if summary_path:
        if summary_path.resolve() in {path.resolve() for path in protected_paths}:
            raise PhotonestError(f"--summary {summary_path} is an input or the output of this run")
        check_output(summary_path, protected_paths, overwrite)
        with translate_write_errors(summary_path):
            summary_path.parent.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=summary_path.parent).close()

    def report_result(result: Result, *, is_complete: bool = True) -> None:
        sys.stdout.flush()
        print(result.format_summary(), file=sys.stderr)
        # An incomplete run replaces neither the existing rows nor their summary.
        if summary_path and (is_complete or not summary_path.exists()):
            text = json.dumps(result.to_dict() | {"is_complete": is_complete}, indent=2)
            with create_output(summary_path, inputs=protected_paths, overwrite=overwrite) as file:
                file.write(f"{text}\n".encode())

    try:
        yield report_result
    except IncompleteRunError as error:
        report_result(error.result, is_complete=False)
        raise
    except KeyboardInterrupt as interrupt:
        print(
            "photonest: interrupted before the end of the input", *interrupt.args, sep=". ", file=sys.stderr
        )
        raise typer.Exit(130) from None


def check_standard_input(output: Path | None) -> None:
    """Raise if `output` is the file on standard input, as in `- < run.csv -o run.csv --force`."""
    if output and output.exists() and os.path.samestat(os.fstat(sys.stdin.fileno()), output.stat()):
        raise PhotonestError(f"{output} is an input of this run; choose another name for the output")
