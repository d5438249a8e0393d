"""Reject a file in which a column without a role interleaves a few values, as a channel column does."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from photonest.support.errors import BadDataError, ChannelSelectionError

MAX_DISTINCT_VALUES = 64
"""A column with more distinct values than this is a counter or a measurement."""
LOOKAHEAD_ROWS = 256
"""Rows read after a value first recurs, in which a measurement exceeds `MAX_DISTINCT_VALUES`."""

_MAX_LABEL_LENGTH = 64

Block = TypeVar("Block")


class _ColumnMonitor:
    """Tracks whether one column holds only integers or labels, and returns to an earlier one."""

    def __init__(self) -> None:
        self.is_candidate = True
        self.distinct_values: set[Any] = set()
        self.decision_row: int | None = None
        """Set when a value first recurs: the row count at which the column is classified as a channel."""
        self.row_count = 0
        self._previous_value: Any = None

    def add_values(self, values: NDArray[Any]) -> None:
        first_row, self.row_count = self.row_count, self.row_count + len(values)

        for index in np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)]):
            if not self.is_candidate or (self.decision_row and first_row + index >= self.decision_row):
                return
            self._add_value(values.item(index), first_row + int(index))

    def _add_value(self, value: Any, row: int) -> None:
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        if value in ("", self._previous_value) or value != value:  # NaN is a missing value.
            return
        if value in self.distinct_values and self.decision_row is None:
            self.decision_row = row + LOOKAHEAD_ROWS
        self.distinct_values.add(value)
        self._previous_value = value
        is_valid = len(value) <= _MAX_LABEL_LENGTH if isinstance(value, str) else value % 1 == 0
        if not is_valid or len(self.distinct_values) > MAX_DISTINCT_VALUES:
            self.is_candidate, self.decision_row = False, None


class ChannelCheck:
    """Checks the unassigned columns of one file.

    Args:
        names: The name of each column to check, by index.
        holds_delays: Whether the file holds delays, which cannot be split by channel.
    """

    def __init__(self, names: Mapping[int, str], *, holds_delays: bool) -> None:
        self._names, self._holds_delays = names, holds_delays
        self._monitors = {column: _ColumnMonitor() for column in names}

    @property
    def columns(self) -> list[int]:
        """The indices of the columns that could still be channels."""
        return [column for column, monitor in self._monitors.items() if monitor.is_candidate]

    def add_values(self, column: int, values: NDArray[Any]) -> None:
        """Add the next values of `column`: numbers or strings."""
        self._monitors[column].add_values(values)

    def filter_blocks(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Yield `blocks`, whose producer calls `add_values`, buffering them while a column is undecided.

        Raises:
            ChannelSelectionError: A column holds channels. The buffered blocks are not yielded.
        """
        buffered_blocks: list[Block] = []
        try:
            for block in blocks:
                buffered_blocks.append(block)
                undecided = [monitor for monitor in self._monitors.values() if monitor.decision_row]
                if any(monitor.row_count >= (monitor.decision_row or 0) for monitor in undecided):
                    break
                if not undecided:
                    yield from buffered_blocks
                    buffered_blocks.clear()
        except BadDataError:
            self._raise_if_interleaved()
            raise
        self._raise_if_interleaved()

    def _raise_if_interleaved(self) -> None:
        for column, monitor in self._monitors.items():
            if monitor.decision_row is None:
                continue
            name = self._names[column]
            labels = sorted(x if isinstance(x, str) else str(int(x)) for x in monitor.distinct_values)
            remedy = (
                "Delays cannot be split by channel, so give timestamps to select one"
                if self._holds_delays
                else f"To select channels, add --columns {shlex.quote(f'{name}=channel')} and --channel"
            )
            raise ChannelSelectionError(
                f"the column {name!r} alternates between {len(labels)} values ({', '.join(labels[:8])}), as "
                f"a channel column does. {remedy}. To read all rows as one stream, add "
                f"--columns {shlex.quote(f'{name}=ignore')}"
            )
