"""Options for reading a file, and channel names."""

import io
import re
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from photonest.readers.column_names import is_role
from photonest.readers.format_table import FORMATS
from photonest.readers.source import GATE_CLOSE, GATE_OPEN, REFERENCE, Holds
from photonest.support.errors import PhotonestError
from photonest.support.timebase import Duration, parse_unit_seconds
from photonest.support.units import parse_quantity

SYNC = 2**30
"""The reserved channel number of the sync input, named "sync"."""
MARKER = SYNC + 1
"""The reserved number of a time tagger's marker records, named "marker"."""
_RESERVED_NAMES = {SYNC: "sync", MARKER: "marker"}
MAX_OFFSET_S = 0.01
"""Bounds the buffer of tags that an offset can reorder."""

Channels = int | str | Iterable[int | str]
"""One channel or several: 0, "sync", "chA", "0,1" or [0, 1]."""
Offsets = Mapping[int, Duration] | Mapping[str, Duration] | Iterable[str]
"""{1: "12.5 ns"}, {1: 12.5e-9} or ["1=12.5ns"]."""
Columns = str | Mapping[str, str] | Iterable[str]
"""Roles by position, "channel,timestamp_ps", or by column name, "APD=channel" or {"APD": "channel"}."""

_HOLDS: dict[str, Holds] = {"delays": "delays", "timestamps": "tags", "tags": "tags"}
_CHANNEL_LABEL = re.compile(r"[^\W\d_][\w .#+-]{0,31}")
_FIRST_LABEL_NUMBER = -(2**31)
"""Channel labels such as "chA" are interned as int32 values below -SYNC, which no numeric channel uses."""
_labels: list[str] = []
_label_numbers: dict[str, int] = {}
_label_lock = threading.Lock()


@dataclass(frozen=True)
class ReadOptions:
    """How to read a recording. `parse` creates one from the command line's forms of the options."""

    channels: tuple[int, ...] = ()
    """The channels to merge into one stream. By default, the only channel with photons."""
    offsets_s: Mapping[int, float] = field(default_factory=dict)
    """The seconds that are added to the times of a channel."""
    unit_s: float | None = None
    """The unit of the values in seconds, if the file has none."""
    holds: Holds | None = None
    """"delays" or "timestamps", if the file does not specify it."""
    format: str | None = None
    """A key of `FORMATS`. By default, it is detected from the content."""
    growing: bool = False
    """The file is still being written, so its header's record count is ignored."""
    columns: tuple[str, ...] = ()
    """Column roles: either one ROLE for each column, in order, or NAME=ROLE entries."""
    encoding: str | None = None
    """The codec of a text file. None for UTF-8."""
    require_all_channels: bool = False
    """Replace the tags with a gap while one of several `channels` is silent."""
    control_channels: Mapping[int, int] = field(default_factory=dict)
    """For each role of control tags, their channel."""
    default_channel_count: int = 1
    """How many other channels must hold photons if `channels` is empty."""

    @property
    def used_channels(self) -> tuple[int, ...]:
        return (*self.channels, *self.control_channels.values())

    def __post_init__(self) -> None:
        if len(set(self.used_channels)) < len(self.used_channels):
            names = ", ".join(map(format_channel_name, self.used_channels))
            raise PhotonestError(f"the detector, reference and gate channels must differ, got {names}")
        if self.format not in (None, *FORMATS):
            raise PhotonestError(f"unknown format {self.format!r}; expected one of {', '.join(FORMATS)}")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise PhotonestError(f"unknown text encoding {self.encoding!r}; try cp1252 or utf-16") from None
        for entry in self.columns:
            if "=" in entry and not is_role(entry.rpartition("=")[2].strip()):
                raise PhotonestError(
                    f"invalid role in --columns {entry!r}; the roles are channel, ignore, and delay or "
                    "timestamp with an optional unit, such as delay_ns"
                )
        for channel in self.offsets_s.keys() - set(self.used_channels):
            name = format_channel_name(channel)
            raise PhotonestError(f"channel {name} has an offset but is not selected; add it to --channel")
        for offset_s in self.offsets_s.values():
            if not abs(offset_s) <= MAX_OFFSET_S:
                raise PhotonestError(f"an offset must be at most {MAX_OFFSET_S * 1e3:g} ms, not {offset_s} s")

    @classmethod
    def parse(
        cls,
        *,
        channel: Channels | None = None,
        offset: Offsets | None = None,
        unit: Duration | None = None,
        holds: str | None = None,
        format: str | None = None,
        growing: bool = False,
        columns: Columns | None = None,
        encoding: str | None = None,
        reference_channel: int | str | None = None,
        gate_channel: Channels | None = None,
    ) -> "ReadOptions":
        """Parse the reading options in the forms that the command line and the API accept.

        Args:
            channel: The channels to merge: 0, "sync", "chA", "0,1" or [0, 1].
            offset: The time added to each channel: {1: "12.5 ns"}, {1: 12.5e-9} or ["1=12.5ns"].
            unit: The unit of the values if the file has none: text such as "4 ps", or seconds.
            holds: "delays" or "timestamps", if the file does not specify it.
            format: A key of `FORMATS`. By default, it is detected.
            growing: Whether the file is still being written.
            columns: Column roles by position, "channel,timestamp_ps", or by name, {"APD": "channel"}.
            encoding: The codec of a text file. UTF-8 by default.
            reference_channel: The channel whose tags start the periods of a modulation, or "marker".
            gate_channel: The channel whose tags open gates and, optionally, the one whose tags close them.

        Returns:
            The validated options.
        """
        if holds is not None and holds.lower() not in _HOLDS:
            raise PhotonestError(f"holds must be 'delays' or 'timestamps', got {holds!r}")
        return cls(
            channels=() if channel is None else _parse_channels(channel),
            offsets_s=_parse_offsets_s(offset or {}),
            unit_s=None if unit is None else parse_unit_seconds(unit),
            holds=None if holds is None else _HOLDS[holds.lower()],
            format=format and format.lower(),
            growing=growing,
            columns=_split_columns(columns or ()),
            encoding=encoding,
            control_channels=_parse_control_channels(reference_channel, gate_channel),
        )


def is_channel_label(text: str) -> bool:
    """Return whether `text` can name a channel: a letter and up to 31 more characters, such as "chA"."""
    return _CHANNEL_LABEL.fullmatch(text) is not None


def format_channel_name(number: int) -> str:
    if number < -SYNC:
        return _labels[int(number) - _FIRST_LABEL_NUMBER]
    return _RESERVED_NAMES.get(number, str(number))


def parse_channel_number(channel: int | str) -> int:
    name = str(channel).strip().lower()
    if name in ("sync", "marker"):
        return SYNC if name == "sync" else MARKER
    if re.fullmatch(r"-?[0-9]{1,9}", name):
        return int(name)
    if not is_channel_label(name):
        raise PhotonestError(f"a channel is an integer, 'sync' or a label such as 'chA', not {channel!r}")
    with _label_lock:
        if name not in _label_numbers:
            _label_numbers[name] = _FIRST_LABEL_NUMBER + len(_labels)
            _labels.append(str(channel).strip())
        return _label_numbers[name]


def _split_channel_names(channel: Channels) -> list[str]:
    parts = channel if isinstance(channel, Iterable) and not isinstance(channel, str) else [channel]
    return [name for part in parts for name in str(part).split(",")]


def _parse_channels(channel: Channels) -> tuple[int, ...]:
    return tuple(dict.fromkeys(map(parse_channel_number, _split_channel_names(channel))))


def _parse_control_channels(reference: Channels | None, gate: Channels | None) -> dict[int, int]:
    channels: dict[int, int] = {}
    for label, value, roles in (
        ("reference", reference, [REFERENCE]),
        ("gate", gate, [GATE_OPEN, GATE_CLOSE]),
    ):
        names = [] if value is None else _split_channel_names(value)
        if len(names) > len(roles):
            raise PhotonestError(f"--{label}-channel takes at most {len(roles)}, got {','.join(names)}")
        channels |= dict(zip(roles, map(parse_channel_number, names), strict=False))
    return channels


def _split_columns(columns: Columns) -> tuple[str, ...]:
    if isinstance(columns, Mapping):
        return tuple(f"{name}={role}" for name, role in columns.items())
    return tuple(entry.strip() for entry in (columns.split(",") if isinstance(columns, str) else columns))


def _parse_offsets_s(offset: Offsets) -> dict[int, float]:
    texts = [offset] if isinstance(offset, str) else offset
    pairs = texts.items() if isinstance(texts, Mapping) else [text.partition("=")[::2] for text in texts]
    offsets_s: dict[int, float] = {}
    for channel, time in pairs:
        if time == "":
            raise PhotonestError(f"an offset must be CHANNEL=TIME, as in 1=12.5ns, got {channel!r}")
        if (number := parse_channel_number(channel)) in offsets_s:
            raise PhotonestError(f"channel {channel} has two offsets; give one")
        offsets_s[number] = parse_quantity(time, "time") if isinstance(time, str) else float(time)
    return offsets_s
