"""Sends a source's merged time tags, with their gaps, to a listener such as a board."""

import socket
from contextlib import closing
from dataclasses import replace
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

from photonest.live import protocol
from photonest.live.connections import STOP_CHECK_S
from photonest.live.local import StaticFile
from photonest.live.queue import CAPACITY, BatchQueue
from photonest.live.registry import open_source
from photonest.live.source import LiveSource
from photonest.live.tcp import parse_address
from photonest.readers.formats import Input, get_input_paths
from photonest.readers.keywords import ControlKeywords, parse_read_keywords
from photonest.support.errors import BadDataError, PhotonestError, prefix_data_errors

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CONNECT_TIMEOUT_S = 5.0


class ForwardResult(NamedTuple):
    photons: int
    lost: int
    records: tuple[str, ...]
    """As in `RunResult`."""


def forward(
    source: Input | LiveSource,
    address: str,
    *,
    follow: bool = False,
    keep_channels: bool = False,
    stop: Event | None = None,
    capacity: int = CAPACITY,
    **read_keywords: "Unpack[ControlKeywords]",
) -> ForwardResult:
    """Send a source's time tags to a listener.

    Args:
        source: A file, the files of a split recording in time order, arrays, "-", "swabian" or a
            `LiveSource`.
        address: The listener's "HOST:PORT".
        follow: Keep reading a single file as it grows.
        keep_channels: Send each photon's channel, for a model that distinguishes its detectors.
        stop: Ends the transfer when it is set.
        capacity: The maximum number of photons in the queue.
        **read_keywords: The reading options of `estimate_file`, `reference_channel` and `gate_channel`.

    Returns:
        The numbers of photons sent and lost, and the reader's report.
    """
    # Without the channels, the listener cannot detect a silent detector itself.
    options = parse_read_keywords(read_keywords, ControlKeywords)
    options = replace(options, require_all_channels=not keep_channels)
    host, port = parse_address(address)
    live_source = _open_live_source(source, follow)
    with closing(BatchQueue(live_source, options, wait=False, capacity=capacity)) as queue:
        try:
            with prefix_data_errors(live_source.name):
                photons = _send_batches(queue, host, port, stop or Event(), keep_channels)
        except (ConnectionError, TimeoutError) as error:
            raise PhotonestError(
                f"the listener at {address} did not receive all tags: it has "
                "stopped, or it has another sender. "
                "See the listener's error message"
            ) from error
    records = queue.source.statistics.format_summary() if queue.source else ()
    return ForwardResult(photons, queue.lost, tuple(records))


def _open_live_source(source: Input | LiveSource, follow: bool) -> LiveSource:
    if isinstance(source, LiveSource):
        return source
    names = [source] if isinstance(source, str) else get_input_paths(source)
    if len(names) == 1:
        return open_source(names[0], None, follow=follow)
    if follow:
        raise PhotonestError(f"--follow takes one file, got {len(names)}")
    return StaticFile(source)


def _send_batches(queue: BatchQueue, host: str, port: int, stop: Event, keep_channels: bool) -> int:
    """Return the photon count. Connects on the first batch, so an unreadable source does not end the
    listener's run.
    """
    connection, photons, reported_lost, has_reported_unplaced_loss = None, 0, 0, False
    has_reported_shift = False

    def report_unplaced_loss() -> None:
        nonlocal has_reported_unplaced_loss
        has_loss = queue.source is not None and queue.source.statistics.unplaced_losses
        if connection is not None and has_loss and not has_reported_unplaced_loss:
            connection.sendall(protocol.encode_notice(protocol.UNPLACED_LOSS))
            has_reported_unplaced_loss = True

    try:
        while True:
            if stop.is_set():
                queue.end()
            try:
                batch = queue.take(STOP_CHECK_S)
            except EOFError:
                break
            if batch is None or (source := queue.source) is None:
                report_unplaced_loss()
                continue
            if source.holds != "tags":
                raise BadDataError("only time tags can be forwarded, and these are delays")
            has_blocks = keep_channels or bool(source.control_roles)
            if connection is None:
                connection = _connect_to_listener(host, port)
                connection.sendall(protocol.MAGIC + protocol.UNIT.pack(source.unit_s or 0.0))
                if has_blocks:
                    connection.sendall(protocol.Layout(source.control_roles, keep_channels).encode())
                if channel_count := source.channel_count or int(has_blocks):
                    connection.sendall(protocol.encode_notice(protocol.CHANNEL_COUNT + channel_count))
            report_unplaced_loss()
            if source.statistics.has_shifted_origin and not has_reported_shift:
                connection.sendall(protocol.encode_notice(protocol.SHIFTED_ORIGIN))
                has_reported_shift = True
            if batch.gap_before:
                previous_lost, reported_lost = reported_lost, queue.lost
                connection.sendall(protocol.encode_notice(protocol.GAP + reported_lost - previous_lost))
            if has_blocks:
                connection.sendall(b"".join(protocol.encode_blocks(batch)))
            else:
                connection.sendall(batch.values.astype("<i8", copy=False).data)
            photons += batch.photon_count
        if connection is not None:
            queue.join()
            report_unplaced_loss()
            connection.sendall(protocol.encode_notice(protocol.END))
            connection.recv(1)  # Returns when the listener closes, and fails if it did not use all tags.
    finally:
        if connection is not None:
            connection.close()
    return photons


def _connect_to_listener(host: str, port: int) -> socket.socket:
    try:
        connection = socket.create_connection((host, port), _CONNECT_TIMEOUT_S)
    except OSError as error:
        problem = f"cannot reach {host}, port {port}: {error.strerror or error}"
        raise PhotonestError(f"{problem}. Start `photonest live` there first") from error
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection
