"""From a file of delays or time tags to estimates, in constant memory."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from photonest.model.backend import Backend
from photonest.model.serialization import Model
from photonest.readers.formats import Input, get_input_paths, open_source
from photonest.readers.memory import is_array_input
from photonest.runs.keywords import RunKeywords, split_run_keywords
from photonest.runs.run import IncompleteRunError, Run, RunResult
from photonest.streaming.estimates import Callback, Estimates
from photonest.support.errors import BadDataError, prefix_data_errors
from photonest.support.progress import Progress, ignore_progress
from photonest.support.timebase import Duration
from photonest.writers.output import Output, open_output

if TYPE_CHECKING:
    from typing_extensions import Unpack


def estimate_file(
    model: Model,
    path: Input,
    output: Output | None = None,
    *,
    backend: str | Backend = "software",
    window: int | None = None,
    stride: int | None = None,
    lifetime: Duration | None = None,
    detectors: int | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    **keywords: "Unpack[RunKeywords]",
) -> RunResult:
    """Estimate every window of a recording.

    Args:
        model: A shipped model's name, a bundle's path, a build directory or a loaded bundle.
        path: A file, the files of a split recording in time order, an open binary stream, an array as in a
            .npy file, or a dict of arrays as in a .npz file, such as {"timestamp_ps": ..., "channel": ...}.
        output: A .csv, .jsonl or .h5 file, or a binary stream for CSV. None keeps the estimates in memory.
        backend: A name from `BACKENDS`, or an open back end.
        window: Delays in a window. By default, the model's maximum.
        stride: Delays from one window's start to the next. By default, `window`.
        lifetime: The emitter's lifetime, as "26 ns" or in seconds, if the model has none.
        detectors: The number of detectors that feed the selected channels. By default, one per channel.
        overwrite: Replace an existing `output` once the run is complete.
        progress: Called with a label and the fraction of the input that has been read.
        **keywords: `channel`, `offset`, `unit`, `holds`, `input_format`, `columns`, `encoding`,
            `reference_channel`, `phase_offset`, `gate_channel`, `gate_period`, `gate_length`,
            `gate_offset`, `track` and `interval`, as on the command line.

    Returns:
        The run's counts and warnings, and its estimates if `output` is None.

    Raises:
        IncompleteRunError: The input is damaged after at least one window. Its `result` covers, and `output`
            keeps, every window before the damage.
    """
    options, estimator_keywords = split_run_keywords(keywords)
    run = Run(model, backend, window, stride, lifetime, detectors, options, **estimator_keywords)
    input_paths = get_input_paths(path)
    is_repeatable = all(map(Path.is_file, input_paths)) if input_paths else is_array_input(path)
    batches: list[Estimates] = []
    write: Callback = batches.append

    def get_result() -> RunResult:
        return run.build_result(Estimates.concatenate(batches) if output is None else None)

    try:
        with ExitStack() as stack:
            stack.callback(run.close_backend)
            if output is not None:
                inputs = [*run.inputs, *input_paths]
                writer = open_output(output, run.table, inputs, overwrite, repeatable=is_repeatable)
                write = stack.enter_context(writer)
            stack.enter_context(prefix_data_errors(describe_input(path)))
            run.start(stack.enter_context(open_source(path, run.read_options)))
            for batch in run.source.batches:
                progress("Estimating", batch.fraction_read)
                run.process_batch(batch, write)
            if not run.estimator.window_count:
                window, count = run.estimator.window, run.estimator.delay_count
                problem = f"too few delays: one window needs {window}, and the file holds {count}"
                raise BadDataError(". ".join([problem, *run.build_result().timing.format_lines()]))
    except BadDataError as error:
        if run.has_partial_result(error):
            raise IncompleteRunError(str(error), get_result()) from error
        raise
    return get_result()


def describe_input(path: Input) -> str:
    """Return the name of a recording for use in messages."""
    paths = get_input_paths(path)
    return f"{paths[0]} to {paths[-1]}" if len(paths) > 1 else str(paths[0]) if paths else "the input"
