"""A listening socket that serves one sender at a time. A client becomes a sender with its first byte."""

import selectors
import socket
import struct
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

from photonest.live.source import SourceStoppedError

STOP_CHECK_S = 0.1
HANDOVER_TIMEOUT_S = 4.0
"""How long a second sender waits for the active connection to end, in case it is that sender reconnecting."""
MAX_PENDING_CLIENTS = 64
_KEEPALIVE_OPTIONS = {"TCP_KEEPIDLE": 1, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 2}
"""These detect a dead peer within `HANDOVER_TIMEOUT_S`."""
_ZERO_LINGER = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)


@dataclass
class _Client:
    connection: socket.socket
    host: str
    first_byte_time: float | None = None


class SenderConnections:
    """Owns `server` and its connections. Only one thread may use it at a time."""

    def __init__(self, server: socket.socket) -> None:
        server.setblocking(False)
        self.rejections_by_host: Counter[str] = Counter()
        self.reached_eof = False
        """Whether the active connection has been closed or reset by its sender."""
        self._server = server
        self._selector = selectors.DefaultSelector()
        self._selector.register(server, selectors.EVENT_READ)
        self._active: socket.socket | None = None
        self._pending: list[_Client] = []
        self._is_closed = False

    def accept_sender(self, stop: Event, timeout_s: float) -> bool:
        """Close the active connection and activate the next sender. Returns False after `timeout_s`."""
        self._close_active()
        deadline = time.monotonic() + timeout_s
        while not (senders := self._get_pending_senders()):
            if stop.is_set():
                raise SourceStoppedError
            if (remaining_s := deadline - time.monotonic()) <= 0:
                return False
            self._poll(min(remaining_s, STOP_CHECK_S))
        self._pending.remove(senders[0])
        self._active, self.reached_eof = senders[0].connection, False
        self._selector.register(self._active, selectors.EVENT_READ)
        return True

    def receive(self, size: int, stop: Event) -> bytes:
        """Wait for up to `size` bytes from the active sender. Returns no bytes at EOF."""
        while self._active is not None and not stop.is_set():
            is_readable = self._poll(STOP_CHECK_S)
            self._reject_expired_senders()
            if is_readable:
                try:
                    data = self._active.recv(size)
                except BlockingIOError:
                    continue
                except OSError as error:
                    self.reached_eof = True
                    raise ConnectionResetError(f"the connection was lost ({error.strerror})") from error
                self.reached_eof = not data
                return data
        raise SourceStoppedError

    def reset_active_on_close(self) -> None:
        """Make the active sender see an error, and not an orderly close."""
        if self._active is not None:
            _enable_reset_on_close(self._active)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._accept_clients()
        self._poll(0)
        for client in list(self._pending):
            self._reject(client)
        self._close_active()
        self._selector.close()
        self._server.close()

    def _get_pending_senders(self) -> list[_Client]:
        return [client for client in self._pending if client.first_byte_time is not None]

    def _poll(self, timeout_s: float) -> bool:
        """Handle new clients and their first bytes. Returns whether the active connection is readable."""
        events = [key for key, _ in self._selector.select(timeout_s)]
        for key in events:
            if key.data is not None:
                self._check_first_byte(key.data)
        if any(key.fileobj is self._server for key in events):
            self._accept_clients()
        return any(key.fileobj is self._active for key in events)

    def _accept_clients(self) -> None:
        while True:
            try:
                connection, address = self._server.accept()
            except (BlockingIOError, ConnectionError):
                return
            connection.setblocking(False)
            if len(self._pending) >= MAX_PENDING_CLIENTS:
                self._reject(min(self._pending, key=lambda client: client.first_byte_time is not None))
            self._pending.append(client := _Client(connection, address[0]))
            self._selector.register(connection, selectors.EVENT_READ, client)
            self._check_first_byte(client)

    def _check_first_byte(self, client: _Client) -> None:
        try:
            has_data = bool(client.connection.recv(1, socket.MSG_PEEK))
        except BlockingIOError:
            return
        except OSError:
            has_data = False
        self._selector.unregister(client.connection)
        if has_data:
            client.first_byte_time = time.monotonic()
            self._set_keepalive(True)
        else:
            self._pending.remove(client)
            client.connection.close()

    def _reject_expired_senders(self) -> None:
        now = time.monotonic()
        for client in list(self._pending):
            if client.first_byte_time is not None and now - client.first_byte_time > HANDOVER_TIMEOUT_S:
                self._reject(client)
                self._set_keepalive(bool(self._get_pending_senders()))

    def _reject(self, client: _Client) -> None:
        self._pending.remove(client)
        if client.first_byte_time is None:
            self._selector.unregister(client.connection)
        else:
            self.rejections_by_host[client.host] += 1
        _enable_reset_on_close(client.connection)
        client.connection.close()

    def _set_keepalive(self, enabled: bool) -> None:
        """Probe the active peer only while another sender waits, so that a network outage alone is safe."""
        if self._active is not None:
            with suppress(OSError):  # Some systems refuse options on a connection that was reset.
                self._active.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, enabled)
                for name, value in _KEEPALIVE_OPTIONS.items():
                    if hasattr(socket, name):
                        self._active.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def _close_active(self) -> None:
        if self._active is not None:
            self._selector.unregister(self._active)
            self._active.close()
            self._active = None


def _enable_reset_on_close(connection: socket.socket) -> None:
    with suppress(OSError):  # The peer may have reset it already.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _ZERO_LINGER)
