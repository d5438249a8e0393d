"""A live source that reads from one TCP sender at a time, and continues when a sender reconnects."""

import math
import socket
from collections.abc import Callable, Iterator
from dataclasses import replace
from threading import Event
from urllib.parse import urlsplit

from photonest.live import protocol
from photonest.live.connections import SenderConnections
from photonest.live.source import LiveSource, decode_stream
from photonest.readers.options import ReadOptions
from photonest.readers.source import PhotonBatch, Source
from photonest.readers.statistics import MAX_STORED_LOSSES, ReadStatistics
from photonest.support.errors import BadDataError, ChannelSelectionError, PhotonestError

LOOPBACK = "127.0.0.1"
RECONNECT_AFTER_CLOSE_S = 2.0
"""The default reconnect timeout after an orderly close of a stream that needs no end word."""
RECONNECT_AFTER_DROP_S = 10.0
"""The default reconnect timeout after a reset or a truncated stream."""


def parse_address(text: str) -> tuple[str, int]:
    """Return the host and port of "tcp://HOST:PORT", "HOST:PORT", "tcp:PORT" or "PORT"."""
    address = text.removeprefix("tcp:").removeprefix("//")
    try:
        parts = urlsplit(f"//:{address}" if address.isdecimal() else f"//{address}")
        if parts.port is not None:
            return parts.hostname or LOOPBACK, parts.port
    except ValueError:
        pass
    raise PhotonestError(f"{text!r} is not an address such as tcp:5555 or tcp://HOST:5555")


class TcpListener(LiveSource):
    """A live source that starts listening when it is created.

    Args:
        port: The TCP port. 0 selects a free one, which the `port` attribute then holds.
        host: The local address to bind. By default, only this machine can connect.
    """

    reconnect_timeout_s: float | None = None
    """Overrides both default reconnect timeouts."""

    def __init__(self, port: int, host: str = LOOPBACK) -> None:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            server = socket.create_server((host, port), family=family)
        except OSError as error:
            problem = f"cannot listen on {host}, port {port}: {error.strerror}"
            raise PhotonestError(f"{problem}. Choose a free port, and an address of this machine") from error
        self.port: int = server.getsockname()[1]
        self.name = f"tcp://{host}:{self.port}"
        self._connections = SenderConnections(server)
        self._reconnect_count = 0
        self._drop_error: Exception | None = None
        """Set from a dropped connection until a sender reconnects."""

    def open(self, options: ReadOptions, stop: Event) -> Source:
        self._connections.accept_sender(stop, math.inf)
        source = self._open_next_stream(options, stop, is_connected=True)
        assert source is not None
        return replace(source, batches=self._chain_streams(source, options, stop))

    def get_warnings(self) -> tuple[str, ...]:
        warnings = [
            f"refused {count} connection(s) from {host} while another sender was active; "
            "their data are in no row"
            for host, count in self._connections.rejections_by_host.items()
        ]
        if self._reconnect_count:
            warnings.append(f"a sender reconnected {self._reconnect_count} time(s), each time with a gap")
        if self._drop_error:
            warnings.append(f"the last sender did not finish: {self._drop_error}")
        return tuple(warnings)

    def abort(self) -> None:
        self._connections.reset_active_on_close()

    def close(self) -> None:
        self._connections.close()

    def _chain_streams(self, first: Source, options: ReadOptions, stop: Event) -> Iterator[PhotonBatch]:
        """Yield the batches of successive connections with a gap between them, into `first.statistics`."""
        source, has_gap = first, False
        while True:
            try:
                for batch in source.batches:
                    if source is not first:
                        _move_statistics_entries(source.statistics, first.statistics)
                    yield batch._replace(gap_before=True) if has_gap else batch
                    has_gap = False
                if not self._connections.reached_eof:  # The sender sent the end word.
                    return
            except (BadDataError, ConnectionResetError) as error:
                self._record_drop(error)
            finally:
                if source is not first:
                    _move_statistics_entries(source.statistics, first.statistics)
            if (next_source := self._open_next_stream(options, stop)) is None:
                return
            _check_same_stream(first, next_source)
            source, has_gap = next_source, True
            self._reconnect_count += 1

    def _open_next_stream(
        self, options: ReadOptions, stop: Event, is_connected: bool = False
    ) -> Source | None:
        """Read the next sender's header. Returns None if no sender follows an orderly close."""
        while True:
            default_timeout_s = RECONNECT_AFTER_DROP_S if self._drop_error else RECONNECT_AFTER_CLOSE_S
            timeout_s = self.reconnect_timeout_s or default_timeout_s
            if not (is_connected or self._connections.accept_sender(stop, timeout_s)):
                if (drop_error := self._drop_error) is None:
                    return None
                self._drop_error = None
                raise BadDataError(f"{drop_error}. No sender reconnected within {timeout_s:g} s")
            is_connected, self._drop_error = False, None
            try:
                return self._read_header(lambda size: self._connections.receive(size, stop), options)
            except (BadDataError, ConnectionResetError) as error:
                self._record_drop(error)

    def _record_drop(self, error: Exception) -> None:
        """An error at EOF is a dropped connection. Any other is invalid data, and is raised."""
        if not self._connections.reached_eof or isinstance(error, ChannelSelectionError):
            raise error
        self._drop_error = error

    def _read_header(self, read: Callable[[int], bytes], options: ReadOptions) -> Source:
        prefix = protocol.read_up_to(read, len(protocol.MAGIC))
        has_header, unit_s, channel_count = prefix == protocol.MAGIC, options.unit_s, None
        if not has_header and options.format != "int64":
            return decode_stream(read, options, prefix)
        if options.channels:
            raise PhotonestError("these tags have no channels; omit --channel")
        if has_header:
            unit_s = _get_forwarded_unit_s(protocol.read_up_to(read, protocol.UNIT.size), unit_s)
            prefix = protocol.read_up_to(read, protocol.WORD_BYTES)
            if layout := protocol.Layout.parse(prefix):
                return _create_block_source(read, layout, unit_s, options)
            if channel_count := protocol.parse_channel_count(prefix):
                prefix = b""
        elif unit_s is None:
            raise PhotonestError("bare int64 tags have no unit; specify it, as in --unit 1ps")
        statistics = ReadStatistics()
        batches = protocol.read_words(read, prefix, statistics, needs_end=has_header)
        return Source("tags", batches, unit_s, statistics=statistics, channel_count=channel_count)


def _check_same_stream(first: Source, source: Source) -> None:
    for field in ("holds", "unit_s", "record_length", "channel_count", "control_roles"):
        if (actual := getattr(source, field)) != (expected := getattr(first, field)):
            problem = f"a sender reconnected with {field}={actual}, but the run began with {expected}"
            raise BadDataError(f"{problem}; start a new run")


def _move_statistics_entries(source: ReadStatistics, destination: ReadStatistics) -> None:
    destination.dropped.update(source.dropped)
    destination.loss_counts.update(source.loss_counts)
    destination.losses += source.losses[: MAX_STORED_LOSSES - len(destination.losses)]
    destination.has_shifted_origin |= source.has_shifted_origin
    known_losses = destination.unplaced_losses
    known_losses += [loss for loss in source.unplaced_losses if loss not in known_losses]
    for entries in (source.dropped, source.loss_counts, source.losses):
        entries.clear()


def _create_block_source(
    read: Callable[[int], bytes], layout: protocol.Layout, unit_s: float | None, options: ReadOptions
) -> Source:
    count = protocol.parse_channel_count(protocol.read_up_to(read, protocol.WORD_BYTES))
    if not count:
        raise BadDataError("a channel count must follow the layout; check the sender")
    statistics = ReadStatistics()
    batches = protocol.read_blocks(read, statistics, [*range(count), *layout.control_roles])
    if layout.keeps_channels and options.require_all_channels and count > 1:
        from photonest.readers.silent_channels import drop_silent_intervals

        batches = drop_silent_intervals(batches, range(count), statistics)
    roles = layout.control_roles
    return Source("tags", batches, unit_s, statistics=statistics, channel_count=count, control_roles=roles)


def _get_forwarded_unit_s(data: bytes, option_unit_s: float | None) -> float | None:
    if len(data) < protocol.UNIT.size:
        raise BadDataError("the connection was lost in its header; check the sender")
    unit_s: float = protocol.UNIT.unpack(data)[0]
    if option_unit_s is not None and abs(option_unit_s - unit_s) > 1e-9 * option_unit_s:
        raise BadDataError(f"the sender gives its own tick, {unit_s:g} s; omit --unit")
    return unit_s or None
