import socket
import struct
import time
from contextlib import ExitStack

import numpy as np
import pytest

from live_runs import run_in_background, wait_until
from photonest.live import connections, queue
from photonest.live.forward import forward
from photonest.live.tcp import TcpListener
from photonest.streaming.estimates import Estimates
from photonest.streaming.status import Status
from photonest.support.errors import PhotonestError
from ptu_files import draw_random_tags, encode_t2, write_ptu
from random_models import make_random_bundle

BUNDLE = make_random_bundle(lifetime_s=26e-9)
TAGS = draw_random_tags(0, 2 * 97)
INT64_OPTIONS = {"input_format": "int64", "unit": "ps"}
HEADER = b"photnst1" + struct.pack("<d", 1e-12)
END = struct.pack("<q", -(2**63))


@pytest.fixture
def listener():
    return TcpListener(0)


@pytest.fixture
def connect(listener):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(socket.create_connection(("127.0.0.1", listener.port), 30))


@pytest.mark.parametrize("idle_count", [1, 70])
def test_idle_clients_do_not_block_the_sender(listener, connect, idle_count):
    with run_in_background(BUNDLE, listener) as (_, _, future):
        for _ in range(idle_count):
            connect()
        connect().close()
        connect().sendall(HEADER + TAGS.tobytes() + END)
        result = future.result(10)
    assert (result.photons, result.warnings) == (len(TAGS), ())


@pytest.mark.parametrize("ending", ["close", "reset", "partial word"])
@pytest.mark.parametrize("header", [b"", HEADER], ids=["bare", "header"])
def test_sender_that_reconnects_continues_after_a_gap(listener, connect, header, ending):
    with run_in_background(BUNDLE, listener, **INT64_OPTIONS) as (run, batches, future):
        with connect() as sender:
            sender.sendall(header + TAGS[:97].tobytes() + b"abc" * (ending == "partial word"))
            wait_until(lambda: run.counts.sum() == 2)
            if ending == "reset":
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connect().sendall(header + TAGS[97:].tobytes() + END)
        result = future.result(10)
    estimates = Estimates.concatenate(batches)
    np.testing.assert_allclose(estimates.time, TAGS[[48, 96, 145, 193]] * 1e-12)
    assert np.flatnonzero(estimates.status == Status.GAP).tolist() == [2]
    assert result.warnings == ("a sender reconnected 1 time(s), each time with a gap",)


def test_text_sender_repeats_its_header_when_it_reconnects(listener, connect):
    for _ in range(2):
        with connect() as sender:
            sender.sendall(b"delay\n" + b"2.5\n" * 50)
    with run_in_background(BUNDLE, listener, reconnect="10ms") as (_, _, future):
        result = future.result(60)
    assert (result.windows, result.windows_by_status["gap"], result.delays_left_over) == (2, 1, 4)


def test_sender_that_reconnects_with_another_tick_is_an_error(listener, connect):
    with connect() as sender:
        sender.sendall(HEADER + TAGS.tobytes())
    connect().sendall(b"photnst1" + struct.pack("<d", 4e-12) + TAGS.tobytes() + END)
    with run_in_background(BUNDLE, listener) as (_, _, future):
        assert "unit_s=4e-12" in str(future.exception(30))
    assert future.exception().result.photons == len(TAGS)


def test_stop_after_a_dropped_connection_reports_it(listener, connect):
    with run_in_background(BUNDLE, listener, reconnect="60s") as (_, _, future):
        sender = connect()
        sender.sendall(HEADER + TAGS.tobytes())
        sender.shutdown(socket.SHUT_WR)
        assert sender.recv(1) == b""
    assert "did not finish: the connection was lost after 194 records" in future.result().format_summary()


def test_second_sender_gets_an_error_and_is_reported(listener, connect, tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "HANDOVER_TIMEOUT_S", 0.05)
    TAGS.tofile(tmp_path / "tags")
    with run_in_background(BUNDLE, listener) as (run, _, future):
        first = connect()
        first.sendall(HEADER + TAGS[:97].tobytes())
        wait_until(lambda: run.counts.sum() == 2)
        with pytest.raises(PhotonestError, match="another sender"):
            forward(tmp_path / "tags", str(listener.port), **INT64_OPTIONS)
        first.sendall(TAGS[97:].tobytes() + END)
        result = future.result(10)
    assert (result.photons, result.windows_by_status["gap"]) == (len(TAGS), 0)
    assert "refused 1 connection(s) from 127.0.0.1" in result.format_summary()


def test_sender_that_is_still_waiting_when_the_run_ends_is_reported(listener, connect):
    senders = [connect(), connect()]
    for sender in senders:
        sender.sendall(HEADER + TAGS.tobytes() + END)
    with run_in_background(BUNDLE, listener) as (_, _, future):
        assert "refused 1 connection(s)" in future.result(30).format_summary()
    assert senders[0].recv(1) == b""
    with pytest.raises(ConnectionResetError):
        senders[1].recv(1)


def test_ptu_stream_with_a_record_count_of_zero_ends_without_an_error(listener, connect, tmp_path):
    data = write_ptu(tmp_path / "run.ptu", encode_t2(TAGS), TTResult_NumberOfRecords=0).read_bytes()
    with run_in_background(BUNDLE, listener, reconnect=0.05) as (_, _, future):
        with connect() as sender:
            sender.sendall(data)
        result = future.result(60)
    assert (result.photons, result.warnings) == (len(TAGS), ())


def test_int64_stream_has_no_loss_under_backpressure(listener, connect, monkeypatch):
    monkeypatch.setattr(queue, "FULL_QUEUE_TIMEOUT_S", 0)
    tags = draw_random_tags(0, 600_000)
    options = INT64_OPTIONS | {"capacity": 1, "callback": lambda rows: time.sleep(0.02)}
    with run_in_background(BUNDLE, listener, **options) as (_, _, future):
        connect().sendall(tags.tobytes() + END)
        result = future.result(60)
    assert (result.photons, result.lost) == (len(tags), 0)
