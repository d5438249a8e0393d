"""A run of any length, reduced to bins of consecutive rows that preserve every extreme value and status."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.streaming.status import Status
from photonest.support.arrays import Float64Array

MAX_BINS = 1500
_REDUCTIONS = (np.fmin, np.fmax, np.add, np.add, np.add)
Block = dict[str, NDArray[Any]]
"""The columns of consecutive rows by name. `status` and `model` hold strings or bytes."""


@dataclass(frozen=True)
class Overview:
    model: str
    row_count: int
    rows_per_bin: int
    low: dict[str, Float64Array]
    mean: dict[str, Float64Array]
    high: dict[str, Float64Array]
    statuses: dict[Status, Float64Array]
    """The number of rows in each bin that have this status."""


def build_overview(blocks: Iterable[Block]) -> Overview:
    row_count, rows_per_bin, first_rows = 0, 1, np.empty(0, np.int64)
    bins: list[Float64Array] = []
    for block in blocks:
        names = [name for name in block if name not in ("status", "model", "cause")]
        labels, model = block["status"].astype(bytes), block["model"][:1].astype(str)[0]
        masks = np.array([labels == status.label.encode() for status in Status], float)
        if "drift_score" not in names or not {"time", "time_s"} & set(names):
            raise ValueError("it needs the columns drift_score, and time or time_s")
        for index in np.flatnonzero(~masks.any(axis=0))[:1]:
            label = labels[index].decode(errors="replace")
            raise ValueError(f"data row {row_count + index + 1} has the unknown status {label!r}")
        values = np.array([block[name] for name in names], float)
        is_finite = np.isfinite(values)
        new_bins = [values, values, np.where(is_finite, values, 0), is_finite.astype(float), masks]
        first_rows = np.append(first_rows, row_count + np.arange(len(labels)))
        row_count += len(labels)
        while row_count > rows_per_bin * MAX_BINS:
            rows_per_bin *= 2
        starts = np.flatnonzero(np.diff(first_rows // rows_per_bin, prepend=-1))
        bins = [np.hstack(pair) for pair in zip(bins, new_bins, strict=True)] if bins else new_bins
        bins = [ufunc.reduceat(part, starts, axis=1) for ufunc, part in zip(_REDUCTIONS, bins, strict=True)]
        first_rows = first_rows[starts]
    if not row_count:
        raise ValueError("it has no rows")
    minima, maxima, sums, counts, statuses = bins
    means = sums / np.where(counts > 0, counts, np.nan)
    low, mean, high = (dict(zip(names, part, strict=True)) for part in (minima, means, maxima))
    return Overview(model, row_count, rows_per_bin, low, mean, high, dict(zip(Status, statuses, strict=True)))
