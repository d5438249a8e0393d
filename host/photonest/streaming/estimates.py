"""The results of consecutive windows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from photonest.model.posterior import (
    Knots,
    Posterior,
    PosteriorSummary,
    compute_densities,
    compute_gaussian_densities,
)
from photonest.streaming.columns import POSTERIOR_COLUMNS, Column, OutputTable, get_column_units
from photonest.streaming.status import NO_CAUSES, Causes, Status, Statuses
from photonest.streaming.status_array import STATUS_LABELS, StatusArray
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import PhotonestError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ARRAY_NAMES = ("window", "time", "means", "sigmas", "drift_score", "status", "cause")
_OPTIONAL_NAMES = (
    "tracked_means",
    "tracked_sigmas",
    "count_rate",
    "alarm_level",
    "quantity_means",
    "quantity_sigmas",
    "actuator_output",
    "lock_state",
    *POSTERIOR_COLUMNS.values(),
    "knots",
)
_PLOT_BLOCK_ROWS = 2**15
RowIndex = int | slice | Sequence[int] | NDArray[Any]


@dataclass(eq=False, repr=False, slots=True)
class Estimates:
    """Arrays with one row per window or, with `interval`, per interval.

    `estimates["delta_mhz"]` returns a column of the CSV output. An integer, a slice, a boolean mask or an
    array of indices selects rows, and returns `Estimates`.
    """

    window: Int64Array
    """The window's index in the stream, from 0."""
    time: Float64Array
    """The arrival time of its last photon: in seconds if the lifetime is known, else in lifetimes."""
    means: Float64Array
    """Windows x parameters, in the model's units and in the order of `Bundle.parameters`."""
    sigmas: Float64Array
    """The standard deviations of `means`, in the same shape and units."""
    drift_score: Float64Array
    """The drift head's output. A higher score is further from the training distribution."""
    status: Statuses
    """Values of `Status`, which can also be compared with labels, as in `status == "ok"`."""
    cause: Causes = field(default_factory=lambda: NO_CAUSES[:0])
    """During an alarm, its likely cause and size as text. Otherwise an empty string."""
    table: OutputTable | None = None
    """The column names and units, which the estimator sets."""
    tracked_means: Float64Array | None = None
    """With `track`, as `means`, but from all photons up to this row."""
    tracked_sigmas: Float64Array | None = None
    """The standard deviations of `tracked_means`."""
    count_rate: Float64Array | None = None
    """With `track`, the photons since the previous row, per unit of `time`."""
    alarm_level: Float64Array | None = None
    """With `track`, the evidence of a fault, as a fraction of the alarm's threshold."""
    quantity_means: Float64Array | None = None
    """Rows x `Bundle.tracked`, if there are any: the values that the network was given."""
    quantity_sigmas: Float64Array | None = None
    """The standard deviations of `quantity_means`."""
    actuator_output: Float64Array | None = None
    """From a `Controller` or a `BoardLock`: the output after this row."""
    lock_state: Float64Array | None = None
    """From a `Controller` or a `BoardLock`: values of `LockState`."""
    modes: Float64Array | None = None
    """With a posterior head, as `means`: the most probable value."""
    lows_68: Float64Array | None = None
    """With a posterior head, as `means`: the lower end of the central interval of 68% probability."""
    highs_68: Float64Array | None = None
    lows_95: Float64Array | None = None
    highs_95: Float64Array | None = None
    knots: Knots | None = None
    """With a posterior head, its outputs. `compute_posterior` decodes them."""

    __iter__ = None  # Otherwise `__getitem__` would make `"delta" in estimates` silently false.

    def __post_init__(self) -> None:
        self.status = self.status.view(StatusArray)
        if len(self.cause) != len(self.window):
            self.cause = NO_CAUSES[: len(self.window)]

    def __len__(self) -> int:
        return len(self.window)

    def __repr__(self) -> str:
        counts = np.bincount(self.status, minlength=len(Status))
        statuses = ", ".join(f"{counts[status]} {status.label}" for status in Status if counts[status])
        names = ", ".join(self.columns) if self.table else "unnamed"
        return f"<Estimates: {len(self)} windows ({statuses or 'empty'}); columns: {names}>"

    @overload
    def __getitem__(self, key: str) -> NDArray[Any]: ...

    @overload
    def __getitem__(self, key: RowIndex) -> "Estimates": ...

    def __getitem__(self, key: str | RowIndex) -> "NDArray[Any] | Estimates":
        if isinstance(key, str):
            return self._get_named_column(key)
        index: Any = [key] if isinstance(key, int | np.integer) else key
        arrays: list[Any] = [getattr(self, name)[index] for name in _ARRAY_NAMES]
        optional_arrays = {name: getattr(self, name)[index] for name in self._list_optional_names()}
        return Estimates(*arrays, table=self.table, **optional_arrays)  # type: ignore[misc]

    def _list_optional_names(self) -> list[str]:
        return [name for name in _OPTIONAL_NAMES if getattr(self, name) is not None]

    @property
    def columns(self) -> list[str]:
        """The column names of the CSV output, in order."""
        return list(self._require_table().names)

    def to_dict(self) -> dict[str, NDArray[Any]]:
        """Return the columns of the CSV output by name, unrounded. `status` holds labels such as "ok"."""
        columns = {name: self[name] for name in self.columns}
        return columns | {"status": STATUS_LABELS[self.status]}

    def to_pandas(self) -> Any:
        """Return `to_dict()` as a `pandas.DataFrame`. pandas must be installed separately."""
        import pandas

        return pandas.DataFrame(self.to_dict())

    def plot(self, title: str = "Estimates") -> "Figure":
        """Return the matplotlib figure of `photonest plot`, with the heading `title`."""
        from photonest.streaming.overview import build_overview
        from photonest.streaming.plot import draw_overview

        if not len(self):
            raise PhotonestError("cannot plot estimates that have no rows")
        blocks = (block.to_dict() for block in self.iterate_blocks(_PLOT_BLOCK_ROWS))
        return draw_overview(build_overview(blocks), title)

    def compute_posterior(self, name: str | None = None) -> Posterior:
        """Return each row's posterior density of one parameter, on a grid over its trained range.

        A model without a posterior head gives only a mean and a standard deviation. Its density is the
        Gaussian of those two, truncated to the range, and cannot show a skew or a second peak.

        The result takes up to 8 kB a row, so select rows first from a long run.

        Args:
            name: The column of the parameter's estimate, which also selects the unit, such as "delta" or
                "delta_mhz". By default, the first parameter in the model's units.

        Returns:
            `grid`, and `density` as rows x grid points. The density of a `silent` row is NaN.
        """
        table = self._require_table()
        choices = {
            parameter.name + suffix: (index, scale)
            for index, parameter in enumerate(table.parameters)
            for suffix, scale in get_column_units(parameter, table.lifetime_s).items()
        }
        if name is not None and name not in choices:
            raise PhotonestError(
                f"there is no posterior of {name!r}; name must be one of: {', '.join(choices)}"
            )
        index, scale = choices[name or table.parameters[0].name]
        bounds = table.parameters[index].low * scale, table.parameters[index].high * scale
        means = self.means[:, index] * scale
        if self.knots is None:
            return compute_gaussian_densities(means, self.sigmas[:, index] * scale, *bounds)
        posterior = compute_densities(self.knots, *bounds)
        posterior.density[np.isnan(means)] = np.nan
        return posterior

    def set_posterior(self, knots: Knots, summary: PosteriorSummary) -> None:
        """Take the estimates from the posterior head. Call this after every other status is assigned."""
        self.knots, self.modes = knots, summary.modes[:, None]
        self.means[:, 0], self.sigmas[:, 0] = summary.means, summary.sigmas
        bounds = summary.intervals.reshape(-1, 4, 1).swapaxes(0, 1)
        self.lows_68, self.highs_68, self.lows_95, self.highs_95 = bounds
        statuses = np.asarray(self.status)
        statuses[summary.is_ambiguous & (statuses == Status.OK.value)] = Status.AMBIGUOUS

    def get_values(self, column: Column) -> NDArray[Any]:
        values: NDArray[Any] = getattr(self, column.attribute)
        return values if column.parameter_index is None else values[:, column.parameter_index] * column.scale

    def _get_named_column(self, name: str) -> NDArray[Any]:
        table = self._require_table()
        if name not in table.names:
            hint = "; columns with a unit need `lifetime`" if "time_s" not in table.names else ""
            raise KeyError(f"there is no column {name!r}; the columns are {', '.join(table.names)}{hint}")
        if name == "model":
            return np.broadcast_to(table.model, len(self))
        if name in ("status", "cause"):
            return self.status if name == "status" else self.cause
        return self.get_values(table.columns[table.names.index(name)])

    def _require_table(self) -> OutputTable:
        if self.table is None:
            raise PhotonestError("these estimates have no column names, since no `Estimator` created them")
        return self.table

    def iterate_blocks(self, max_rows: int) -> Iterator["Estimates"]:
        """Yield the rows in order, in non-empty blocks of at most `max_rows`."""
        for start in range(0, len(self), max_rows):
            yield self if len(self) <= max_rows else self[start : start + max_rows]

    def factorize_causes(self) -> tuple[list[str], Int64Array]:
        """Return the cause of each run of equal causes, and each row's index into that list."""
        if self.cause.strides == (0,) or not len(self):
            return self.cause[:1].tolist(), np.zeros(len(self), np.int64)
        is_first = np.append(True, self.cause[1:] != self.cause[:-1])
        return self.cause[is_first].tolist(), is_first.cumsum(dtype=np.int64) - 1

    @classmethod
    def create_filled(cls, table: OutputTable, row_count: int, value: float = 0.0) -> "Estimates":
        """Return `ok` rows of window 0 in which every float is `value`."""
        times, scores = np.full((2, row_count), value)
        means, sigmas = np.full((2, row_count, table.parameter_count), value)
        statuses = np.zeros(row_count, np.uint8)
        estimates = cls(np.zeros(row_count, np.int64), times, means, sigmas, scores, statuses, table=table)
        for column in table.columns:
            if column.attribute in _OPTIONAL_NAMES:  # The last column of an attribute gives its width.
                width = [] if column.parameter_index is None else [column.parameter_index + 1]
                setattr(estimates, column.attribute, np.full([row_count, *width], value))
        if table.knot_count:
            estimates.knots = np.zeros((row_count, table.knot_count), np.int16)
        return estimates

    @classmethod
    def create_silence(cls, table: OutputTable, next_window: int, time: float) -> "Estimates":
        """Return the row that reports the timeout of a live source."""
        row = cls.create_filled(table, 1, np.nan)
        row.window[0], row.time[0], row.status[0] = next_window, time, Status.SILENT
        return row

    @classmethod
    def concatenate(cls, parts: Sequence["Estimates"]) -> "Estimates":
        """Join estimates, such as the results of several calls of `Estimator.feed`.

        Args:
            parts: One or more estimates of one model with one lifetime, in order.

        Returns:
            A copy of all their rows. It has column names only if all parts have the same columns and model.
        """
        has_causes = any(len(part) and (part.cause.strides != (0,) or part.cause[0]) for part in parts)
        names = _ARRAY_NAMES if has_causes else _ARRAY_NAMES[:-1]
        arrays: list[Any] = [np.concatenate([getattr(part, name) for part in parts]) for name in names]
        estimates = cls(*arrays)
        for name in set(_OPTIONAL_NAMES).intersection(*(part._list_optional_names() for part in parts)):
            setattr(estimates, name, np.concatenate([getattr(part, name) for part in parts]))
        tables = {part.table for part in parts}
        if len({table and (table.model, *table.columns) for table in tables}) == 1:
            estimates.table = parts[0].table
        return estimates


Callback = Callable[[Estimates], object]
"""Called with one or more new rows."""
