"""The bounded queue between the thread that reads a source and the one that processes its photons."""

import time
from collections import deque
from collections.abc import Generator
from threading import Condition, Event, Thread

import numpy as np

from photonest.live.source import LiveSource, SourceStoppedError
from photonest.readers.options import ReadOptions
from photonest.readers.source import BATCH_VALUES, PhotonBatch, Source, concatenate_batches

CAPACITY = 2**22
"""The default queue size in photons: 32 MiB of tags."""
FULL_QUEUE_TIMEOUT_S = 1.0
"""A full queue blocks even a real-time source until its oldest photon has been queued this long."""
_BATCH_OVERHEAD = 64
"""The fixed memory cost of a batch, in photons."""


class BatchQueue:
    """Reads `source` on a thread. On overflow, it drops the oldest photons and marks a gap."""

    def __init__(self, source: LiveSource, options: ReadOptions, *, wait: bool, capacity: int) -> None:
        self.source: Source | None = None
        """Set before the first batch can be taken."""
        self.lost = 0
        self.gap_duration = self._dropped_duration = 0.0
        """The sum of the delays dropped just before the batch that `take` last returned."""

        self._live_source, self._options, self._wait, self._capacity = source, options, wait, capacity
        self._queue: deque[tuple[PhotonBatch, float]] = deque()
        """Each batch with its monotonic enqueue time."""
        self._size = 0
        self._condition, self._stop = Condition(), Event()
        self._has_ended = self._has_gap = self._was_stopped = self._is_exhausted = False
        self._error: BaseException | None = None
        self._thread = Thread(target=self._read, name="photonest source", daemon=True)
        self._thread.start()

    @property
    def lag_s(self) -> float:
        """How long the oldest photon in the queue has waited."""
        with self._condition:
            return time.monotonic() - self._queue[0][1] if self._queue else 0.0

    def take(self, timeout_s: float) -> PhotonBatch | None:
        """Return the queued photons up to the next gap, or None after `timeout_s`.

        Once the source has ended and the queue is empty, this raises the source's error or `EOFError`.
        """
        with self._condition:
            if not self._queue and not self._has_ended:
                self._condition.wait(timeout_s)
            if not self._queue:
                if self._has_ended:
                    self._is_exhausted = self._error is None and not self._was_stopped
                    raise self._error or EOFError
                return None
            first = self._pop()
            parts, count = [first], first.values.size
            while self._queue and not (next_batch := self._queue[0][0]).gap_before:
                count += next_batch.values.size
                if count > BATCH_VALUES or next_batch.values.dtype != first.values.dtype:
                    break
                parts.append(self._pop())
            has_gap, self._has_gap = first.gap_before or self._has_gap, False
            self.gap_duration, self._dropped_duration = self._dropped_duration, 0.0
            self._condition.notify()
        return (concatenate_batches(parts) if len(parts) > 1 else first)._replace(gap_before=has_gap)

    def end(self) -> None:
        """Stop reading. Queued batches remain available to `take`."""
        with self._condition:
            self._stop.set()
            self._was_stopped |= not self._has_ended
            self._has_ended = True
            self._condition.notify_all()

    def join(self) -> None:
        """Stop reading, and wait for the reader's last updates to the statistics."""
        self.end()
        self._thread.join(0.5)  # A read of standard input cannot be interrupted.

    def close(self) -> None:
        self.join()
        with self._condition:
            while self._queue:
                self._drop()
        if not self._is_exhausted:
            self._live_source.abort()
        self._live_source.close()

    def _read(self) -> None:
        try:
            self.source = self._live_source.open(self._options, self._stop)
            for batch in self.source.batches:
                if self._stop.is_set():
                    break
                if batch.values.size or batch.gap_before:
                    self._put(concatenate_batches([batch]))  # A copy: the source reuses its arrays.
            if isinstance(self.source.batches, Generator):
                self.source.batches.close()
        except SourceStoppedError:
            pass
        except BaseException as error:
            if not self._stop.is_set():
                self._error = error
        finally:
            with self._condition:
                self._has_ended = True
                self._condition.notify_all()

    def _put(self, batch: PhotonBatch) -> None:
        may_drop = self._live_source.real_time and not self._wait
        with self._condition:
            while self._size >= self._capacity and not self._has_ended:
                timeout_s = FULL_QUEUE_TIMEOUT_S - self.lag_s if may_drop else None
                if timeout_s is None or timeout_s > 0:
                    self._condition.wait(timeout_s)
                else:
                    self._drop()
            self._queue.append((batch, time.monotonic()))
            self._size += batch.values.size + _BATCH_OVERHEAD
            self._condition.notify()

    def _pop(self) -> PhotonBatch:
        batch, _ = self._queue.popleft()
        self._size -= batch.values.size + _BATCH_OVERHEAD
        return batch

    def _drop(self) -> None:
        batch = self._pop()
        values = batch.values
        self.lost += batch.photon_count
        if self.source is not None and self.source.holds == "delays":
            self._dropped_duration += float(values.sum(dtype=float, where=np.isfinite(values) & (values > 0)))
        self._has_gap = True
