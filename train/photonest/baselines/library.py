"""Labeled simulated records, the training data of the likelihood-free baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from photonest.datasets.streams import Streams
from photonest.model.delay_code import validate_delays
from photonest.model.marking import Marking
from photonest.physics.apparatus import Apparatus
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

Delays = NDArray[np.floating]
"""One record a row, in lifetimes."""

_MAX_SETTINGS = 4096


def validate_record_shape(records: NDArray[Any]) -> None:
    """Raise `PhotonestError` unless `records` is a non-empty array with one record a row."""
    if records.ndim != 2 or not records.size:
        raise PhotonestError(f"expected a non-empty records x delays array, got shape {records.shape}")


def validate_records(delays: ArrayLike) -> Delays:
    """Return `delays` as floats, or raise `PhotonestError` unless its rows are finite and non-negative."""
    records = validate_delays(delays)
    validate_record_shape(records)
    if np.isinf(records.max()):
        raise PhotonestError("delays must be finite, got inf")
    return records if records.dtype.kind == "f" else records.astype(np.float64)


def validate_marks(marks: ArrayLike | None, shape: tuple[int, ...], marking: Marking) -> NDArray[np.uint8]:
    """Return `marks`, or zeros for None. Raise `PhotonestError` unless they suit `shape` and `marking`."""
    if marks is None:
        if marking.mark_count > 1:
            raise PhotonestError(f"marks are required: this experiment has {marking.mark_count} marks")
        return np.zeros(shape, np.uint8)
    values = np.asarray(marks)
    if values.shape != shape or values.dtype.kind not in "iu":
        raise PhotonestError(
            f"marks must be integers of shape {shape}, got dtype {values.dtype} and shape {values.shape}"
        )
    for mark in (values.min(), values.max()):
        if not 0 <= mark < marking.mark_count:
            raise PhotonestError(f"marks must be in 0..{marking.mark_count - 1}, got {mark}")
    return values.astype(np.uint8)


def require_unmarked(apparatus: Apparatus, method: str) -> None:
    """Raise `PhotonestError` if the photons of `apparatus` have marks, which `method` cannot read."""
    if (marking := apparatus.marking).mark_count > 1:
        cause = "a modulation phase" if marking.modulation else "a detector channel"
        raise PhotonestError(
            f"{method} takes delays without marks, but each photon of this experiment has {cause}; "
            "use the baseline bayes"
        )


@dataclass(frozen=True, eq=False)
class Library:
    """Simulated records (`delays`: records x delays, in lifetimes) and their true parameter values."""

    delays: Delays
    labels: Float64Array
    """Records x estimated parameters."""

    def __len__(self) -> int:
        return len(self.delays)

    def __getitem__(self, rows: slice | NDArray[np.integer]) -> "Library":
        return Library(self.delays[rows], self.labels[rows])

    @classmethod
    def simulate(cls, apparatus: Apparatus, records: int, window: int, rng: np.random.Generator) -> "Library":
        """Simulate records with parameters drawn from the prior, and return them in random order.

        Args:
            apparatus: the emitter, the detectors and the parameter ranges.
            records: the number of records.
            window: the number of delays in a record.
            rng: the source of randomness.
        """
        require_unmarked(apparatus, "a Library")
        repeat_count = -(-records // _MAX_SETTINGS)
        points = apparatus.draw_values(-(-records // repeat_count), rng)
        delays = np.vstack([apparatus.simulate(p, repeat_count, window, rng).astype("f4") for p in points])
        library = cls(delays, np.repeat(apparatus.get_labels(points), repeat_count, axis=0))
        return library[rng.permutation(len(library))[:records]]

    @classmethod
    def from_streams(cls, streams: Streams, window: int) -> "Library":
        """Split training `streams`, whose lengths are multiples of `window`, into records."""
        if streams.code.mark_bits:
            raise PhotonestError(
                f"a Library takes delays without marks, got mark_bits={streams.code.mark_bits}"
            )
        delays = np.multiply(streams.ticks, streams.tick, dtype=np.float32).reshape(-1, window)
        return cls(delays, np.repeat(streams.labels, streams.lengths // window, axis=0))
