"""A live run, which estimates from a source and passes the rows to a callback and a file."""

import math
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from photonest.live.queue import CAPACITY, BatchQueue
from photonest.live.registry import open_source
from photonest.live.source import LiveSource
from photonest.live.tcp import TcpListener
from photonest.model.backend import Backend
from photonest.model.bundle import Bundle
from photonest.model.serialization import Model
from photonest.readers.source import Source
from photonest.runs.keywords import RunKeywords, split_run_keywords
from photonest.runs.run import IncompleteRunError, Run, RunResult
from photonest.streaming.estimates import Callback, Estimates
from photonest.support.errors import BadDataError, PhotonestError, prefix_data_errors
from photonest.support.timebase import Duration, parse_seconds
from photonest.writers.destination import find_partial_path
from photonest.writers.output import Output, open_output

if TYPE_CHECKING:
    from typing_extensions import Unpack

SHORTEST_TIMEOUT_S = 1.0
"""Time taggers and their drivers deliver photons in batches, up to several times a second."""
_STARTUP_S = 5.0
"""Added to the default timeout before the first window, while a reader loads its compiled code."""
_POLL_S = 0.05
_DRAIN_S = 1.0
"""How long a stopped run continues to process queued photons."""


def compute_default_timeout_s(bundle: Bundle, window: int, lifetime_s: float | None) -> float:
    """Return several times the duration of `window` delays at the model's lowest trained rate."""
    # The table covers at least 20 mean delays at the lowest nominal rate.
    max_delay = float(bundle.network.code.compute_first_ticks()[-1]) * bundle.tick
    return max(SHORTEST_TIMEOUT_S, max_delay * (1 + window / 5) * (lifetime_s or 0.0))


class LiveRun:
    """Estimates from a live source. `run` blocks, and `stop` ends it from a callback or any thread.

    Args:
        model: A bundle, the path of a bundle or build directory, or a shipped model's name.
        source: A `LiveSource`, or a name as on the command line: "-", "tcp:5555", "simulate" or a file.
        output: A .csv, .jsonl or .h5 file, or a stream for CSV.
        callback: Receives new rows before they are written, and one `silent` row after `timeout`.
        timeout: The time without a window that counts as silence, as "2 s" or in seconds. By default, it
            is derived from the model.
        reconnect: How long a TCP source waits for a sender to reconnect, as "30 s" or in seconds.
        wait: Block even a real-time source when the queue is full, instead of dropping photons.
        capacity: The maximum number of photons in the queue.
        backend: A name from `BACKENDS`, or an open back end.
        window: Delays in a window. By default, the model's maximum.
        stride: Delays from one window's start to the next. By default, `window`.
        lifetime: The emitter's lifetime, as "26 ns" or in seconds, if the model has none.
        detectors: The number of detectors that feed the selected channels. By default, one per channel.
        overwrite: Replace an existing `output` once the run is complete.
        **keywords: The reading, phase, gate and tracking options of `estimate_file`.
    """

    def __init__(
        self,
        model: Model,
        source: str | Path | LiveSource,
        output: Output | None = None,
        *,
        callback: Callback | None = None,
        backend: str | Backend = "software",
        window: int | None = None,
        stride: int | None = None,
        lifetime: Duration | None = None,
        detectors: int | None = None,
        timeout: Duration | None = None,
        reconnect: Duration | None = None,
        wait: bool = False,
        capacity: int = CAPACITY,
        overwrite: bool = False,
        **keywords: "Unpack[RunKeywords]",
    ) -> None:
        if capacity < 1:
            raise PhotonestError(f"capacity must be at least 1 photon, got {capacity}")
        options, estimator_keywords = split_run_keywords(keywords)
        reconnect_timeout_s = None if reconnect is None else parse_seconds(reconnect, "reconnect timeout")
        self._run = run = Run(
            model, backend, window, stride, lifetime, detectors, options, **estimator_keywords
        )
        self.bundle, self.lifetime_s, self.counts = run.bundle, run.lifetime_s, run.counts
        self.timeout_s = compute_default_timeout_s(run.bundle, run.estimator.window, run.lifetime_s)
        if timeout is not None:
            self.timeout_s = parse_seconds(timeout, "timeout")
        self._first_timeout_s = self.timeout_s + _STARTUP_S * (timeout is None)
        run.warm_up()
        self.source = source if isinstance(source, LiveSource) else open_source(source, run.bundle)
        if reconnect_timeout_s is not None:
            if not isinstance(self.source, TcpListener):
                self.source.close()
                raise PhotonestError(f"--reconnect applies only to a TCP source, not to {self.source.name}")
            self.source.reconnect_timeout_s = reconnect_timeout_s
        self.callback = callback
        self._output, self._overwrite, self._wait, self._capacity = output, overwrite, wait, capacity
        self._queue: BatchQueue | None = None
        self._stop_time = math.inf

    @property
    def delay_count(self) -> int:
        return self._run.estimator.delay_count

    @property
    def lost(self) -> int:
        return self._queue.lost if self._queue else 0

    @property
    def lag_s(self) -> float:
        return self._queue.lag_s if self._queue else 0.0

    def describe_replacement(self) -> str | None:
        """Return where the rows will go if the run is to replace an existing file, else None."""
        output = self._output
        if not (self._overwrite and isinstance(output, str | Path) and Path(output).is_file()):
            return None
        partial_path = find_partial_path(Path(output))
        return f"Rows go to {partial_path}, which replaces {output} when the run ends without an error."

    def stop(self) -> None:
        self._stop_time = min(self._stop_time, time.monotonic())

    def run(self, duration: Duration | None = None) -> RunResult:
        """Estimate until the source ends, `stop` is called or `duration` has passed. Call it only once.

        Args:
            duration: The time limit, as "60 s" or in seconds.

        Returns:
            The run's counts and warnings.

        Raises:
            IncompleteRunError: The source failed after at least one window. It has the `result` so far.
        """
        if self._queue is not None:
            raise PhotonestError("this live run has already run; create a new LiveRun")
        try:
            self._run_to_end(duration)
        except BadDataError as error:
            if self._run.has_partial_result(error):
                raise IncompleteRunError(str(error), self._get_result()) from error
            raise
        return self._get_result()

    def _get_result(self) -> RunResult:
        return self._run.build_result(lost=self.lost, warnings=self.source.get_warnings())

    def _run_to_end(self, duration: Duration | None) -> None:
        run = self._run
        with ExitStack() as stack:
            stack.callback(run.close_backend)
            stack.callback(self.source.close)
            duration_s = math.inf if duration is None else parse_seconds(duration, "duration")
            write = None
            if self._output is not None:
                inputs = [*run.inputs, *filter(None, [self.source.path])]
                output = open_output(
                    self._output, run.table, inputs=inputs, overwrite=self._overwrite, repeatable=False
                )
                write = stack.enter_context(output)
            self._stop_time = min(self._stop_time, time.monotonic() + duration_s)
            self._queue = BatchQueue(self.source, run.read_options, wait=self._wait, capacity=self._capacity)
            stack.callback(self._queue.close)
            with prefix_data_errors(self.source.name):
                self._process_queue(self._queue, partial(self._deliver, write=write))

    def _process_queue(self, queue: BatchQueue, deliver: Callback) -> None:
        run, last_time = self._run, 0.0
        timeout_s = self.timeout_s + run.estimator.tag_options.gate_pause_s
        silence_deadline = time.monotonic() + self._first_timeout_s + timeout_s - self.timeout_s
        exposure_s = row_exposure_s = 0.0
        while (now := time.monotonic()) < self._stop_time + _DRAIN_S:
            if now >= self._stop_time:
                queue.end()
            try:
                batch = queue.take(min(_POLL_S, self.timeout_s))
            except EOFError:
                return
            finally:
                if queue.source is not None and run.source is not queue.source:
                    self._start(queue.source)
            rows = None if batch is None else run.process_batch(batch, deliver, queue.gap_duration)
            previous_exposure_s, exposure_s = exposure_s, run.gated_exposure_s
            if rows:
                last_time, silence_deadline = rows.time[-1], time.monotonic() + timeout_s
                row_exposure_s = exposure_s
            elif previous_exposure_s < exposure_s < row_exposure_s + self.timeout_s:
                # Gates keep opening, and only the time inside them counts towards the timeout.
                silence_deadline = max(silence_deadline, time.monotonic() + timeout_s)
            elif time.monotonic() >= silence_deadline:
                silence = Estimates.create_silence(run.table, run.estimator.window_count, last_time)
                run.write_rows(silence, deliver)
                silence_deadline = math.inf

    def _start(self, source: Source) -> None:
        self._run.start(source)

    def _deliver(self, estimates: Estimates, write: Callback | None) -> None:
        try:
            if self.callback is not None:
                self.callback(estimates)
        finally:
            if write is not None:
                write(estimates)
