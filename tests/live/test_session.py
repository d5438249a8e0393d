import io
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import astuple
from itertools import pairwise
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from live_runs import run_in_background, wait_until
from photonest.datasets.simulated_source import WINDOWS_PER_STEP, SimulatedEmitter
from photonest.live import protocol, queue
from photonest.live.forward import forward
from photonest.live.session import LiveRun, compute_default_timeout_s
from photonest.live.source import LiveSource, decode_stream
from photonest.live.swabian import SwabianStream
from photonest.live.tcp import TcpListener, parse_address
from photonest.live.view import TerminalView
from photonest.model.serialization import load_bundle, save_bundle
from photonest.readers.source import PhotonBatch, Source
from photonest.readers.statistics import ReadStatistics
from photonest.runs.batch import estimate_file
from photonest.streaming.estimates import Estimates
from photonest.streaming.estimator import Estimator
from photonest.streaming.status import Status
from photonest.support.errors import PhotonestError
from ptu_files import encode_t2, write_ptu
from random_models import make_random_bundle

BUNDLE = make_random_bundle(lifetime_s=26e-9)
TAGS = np.random.default_rng(0).integers(1, 100_000, 1 + 10 * 48).cumsum()
INT64_OPTIONS = {"input_format": "int64", "unit": "ps"}


def compute_expected(*segments):
    stream, parts = Estimator(BUNDLE, unit="ps"), []
    for tags in segments:
        parts.append(stream.feed_tags(tags))
        stream.mark_gap()
    return parts


def assert_estimates_equal(left, right):
    for left_array, right_array in zip(
        *(astuple(Estimates.concatenate(side))[:7] for side in (left, right)), strict=True
    ):
        np.testing.assert_array_equal(left_array, right_array)


@pytest.fixture
def start_run():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            run_in_background(BUNDLE, *arguments, **options)
        )


class ChunkedInput(LiveSource):
    def __init__(self, data, split_offsets):
        edges = sorted({0, len(data), *(offset % len(data) for offset in split_offsets)})
        self.parts = (data[start:end] for start, end in pairwise(edges))

    def read(self, size):
        return next(self.parts, b"")

    def open(self, options, stop):
        if options.format == "int64":
            return Source(
                "tags", protocol.read_words(self.read, b"", ReadStatistics(), needs_end=False), 1e-12
            )
        return decode_stream(self.read, options)


class BatchSource(LiveSource):
    def __init__(self, batches, real_time=False, statistics=None):
        self.batches, self.real_time, self.statistics, self.read = (
            batches,
            real_time,
            statistics or ReadStatistics(),
            Event(),
        )

    def open(self, options, stop):
        def generate_batches():
            yield from self.batches
            self.read.set()

        return Source("tags", generate_batches(), 1e-12, statistics=self.statistics)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(0, 10**4), max_size=30), st.integers(0, 400), st.booleans())
def test_results_are_independent_of_read_sizes(split_offsets, gap_index, as_text):
    if as_text:
        data = ("timestamp_ps\n" + "".join(f"{tag}\n" for tag in TAGS)).encode()
        options, segments = {}, [TAGS]
    else:
        options, segments = INT64_OPTIONS, np.split(TAGS, [gap_index])
        data = protocol.encode_notice(protocol.GAP).join(tags.tobytes() for tags in segments)
    estimates = []
    LiveRun(BUNDLE, ChunkedInput(data, split_offsets), callback=estimates.append, timeout=60, **options).run()
    assert_estimates_equal(estimates, compute_expected(*segments))


def test_tcp_reports_silence_once_and_resumes(start_run, tmp_path):
    listener = TcpListener(0)
    assert listener.name.startswith("tcp://127.0.0.1:")
    run, estimates, future = start_run(
        listener, tmp_path / "o.csv", timeout="0.3s", reconnect="10ms", **INT64_OPTIONS
    )
    wait_until(lambda: estimates)
    socket.create_connection(("127.0.0.1", listener.port)).close()
    with socket.create_connection(("127.0.0.1", listener.port)) as sender:
        sender.sendall(TAGS[:100].tobytes())
        wait_until(lambda: run.counts[Status.SILENT] == 2)
        sender.sendall(TAGS[100:].tobytes())
    assert (future.result(30).photons, run.lost) == (len(TAGS), 0)
    assert_estimates_equal(
        [part for part in estimates if part.status[0] != Status.SILENT], compute_expected(TAGS)
    )
    lines = (tmp_path / "o.csv").read_text().splitlines()
    assert [line.split(",")[:3] for line in lines if ",silent," in line][:2] == [
        ["0", "0.000000000000", "nan"],
        ["2", f"{TAGS[96] * 1e-12:.12f}", "nan"],
    ]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TAGS.tobytes()[:-3], INT64_OPTIONS, "was lost after 480 records.*keeps its 9 rows"),
        (protocol.MAGIC + protocol.UNIT.pack(1e-12) + TAGS[:9].tobytes(), {}, "was lost after 9 records"),
        (protocol.MAGIC + b"1", {}, "in its header"),
        (protocol.MAGIC + protocol.UNIT.pack(4e-12), INT64_OPTIONS, "its own tick"),
        (TAGS.tobytes(), {"input_format": "int64"}, "--unit"),
        (TAGS.tobytes(), {}, "--input-format"),
        (TAGS[::-1].tobytes(), INT64_OPTIONS, "backwards"),
    ],
    ids=range(7),
)
def test_invalid_stream_raises_and_keeps_only_complete_windows(start_run, tmp_path, data, options, message):
    listener = TcpListener(0)
    with socket.create_connection(("127.0.0.1", listener.port)) as sender:
        sender.sendall(data)
    with pytest.raises(PhotonestError, match=message):
        start_run(listener, tmp_path / "o.csv", reconnect="10ms", **options)[2].result(30)
    assert (tmp_path / "o.csv").exists() == ("keeps" in message)


def test_address_parsing_and_connection_errors():
    assert {parse_address(text) for text in ("tcp:5", "tcp://:5", "5", "127.0.0.1:5")} == {("127.0.0.1", 5)}
    for text in ("tcp:", "tcp:99999", "tcp://board"):
        with pytest.raises(PhotonestError, match="not an address"):
            parse_address(text)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(PhotonestError, match="cannot listen"):
            TcpListener(bound_socket.getsockname()[1])
        with pytest.raises(PhotonestError, match="cannot reach"):
            forward(BatchSource([PhotonBatch(TAGS, 0)]), f"127.0.0.1:{bound_socket.getsockname()[1]}")


def test_queue_overflow_drops_the_oldest_photons_and_marks_a_gap(start_run, monkeypatch):
    monkeypatch.setattr(queue, "FULL_QUEUE_TIMEOUT_S", 0)
    first, *rest = np.split(TAGS, [100, 200, 300])
    estimates = []

    def generate_batches():
        yield PhotonBatch(first, 0)
        wait_until(lambda: estimates)
        yield from (PhotonBatch(tags, 0) for tags in rest)

    source = BatchSource(generate_batches(), real_time=True)
    future = start_run(
        source, capacity=1, callback=lambda rows: (estimates.append(rows), source.read.wait(30))
    )[2]
    assert future.result(30).lost == 200
    assert_estimates_equal(estimates, compute_expected(first, rest[-1]))
    assert estimates[1].status[0] == Status.GAP


def test_dropped_delays_still_advance_the_time_column(start_run, monkeypatch):
    monkeypatch.setattr(queue, "FULL_QUEUE_TIMEOUT_S", 0)
    batches, is_read = [], Event()

    def generate_batches():
        yield PhotonBatch(np.ones(48), 0)
        wait_until(lambda: batches)
        yield from (PhotonBatch(np.ones(48), 0) for _ in range(3))
        is_read.set()

    source = BatchSource([], real_time=True)
    source.open = lambda options, stop: Source("delays", generate_batches())
    future = start_run(source, capacity=1, callback=lambda rows: (batches.append(rows), is_read.wait(30)))[2]
    assert future.result(30).lost == 96
    np.testing.assert_allclose(Estimates.concatenate(batches).time, np.array([48, 192]) * 26e-9)


@pytest.mark.parametrize(("real_time", "wait"), [(False, False), (True, True)])
def test_backpressure_blocks_the_source_without_loss(start_run, monkeypatch, real_time, wait):
    monkeypatch.setattr(queue, "FULL_QUEUE_TIMEOUT_S", 0)
    source, estimates, was_blocked = (
        BatchSource([PhotonBatch(tags, 0) for tags in np.array_split(TAGS, 9)], real_time),
        [],
        [],
    )

    def block_callback(rows):
        estimates.append(rows)
        was_blocked.append(not source.read.wait(0.01))

    assert start_run(source, capacity=1, wait=wait, callback=block_callback)[2].result(30).lost == 0
    assert was_blocked[0]
    assert_estimates_equal(estimates, compute_expected(TAGS))


@pytest.mark.parametrize("is_truncated", [False, True])
def test_growing_file_is_followed(start_run, tmp_path, is_truncated):
    data = write_ptu(tmp_path / "complete.ptu", encode_t2(TAGS)).read_bytes()
    path = tmp_path / "run.ptu"
    path.write_bytes(data[:30])
    run, estimates, future = start_run(path)
    with path.open("ab", buffering=0) as file:
        file.write(data[30:-1001])
        wait_until(lambda: estimates)
        file.write(data[-1001:] + b"\0")
    wait_until(lambda: run.counts.sum() == 10)
    assert_estimates_equal(estimates, compute_expected(TAGS))
    if is_truncated:
        path.write_bytes(b"")
        with pytest.raises(PhotonestError, match="truncated"):
            future.result(30)
    else:
        run.stop()
        assert future.result(30).windows == 10


def test_forwarding_keeps_the_tick_and_the_gaps(start_run):
    listener = TcpListener(0)
    _, estimates, future = start_run(listener)
    sent = forward(
        BatchSource([PhotonBatch(TAGS[:200], 0), PhotonBatch(TAGS[250:], 0, True)]), str(listener.port)
    )
    assert sent.photons == future.result(30).photons == len(TAGS) - 50
    assert_estimates_equal(estimates, compute_expected(TAGS[:200], TAGS[250:]))
    assert "a gap in the sender's stream, at record 200" in future.result().records[0]


def test_loss_at_an_unknown_position_marks_every_window(start_run):
    listener = TcpListener(0)
    future = start_run(listener)[2]
    forward(
        BatchSource([PhotonBatch(TAGS, 0)], statistics=ReadStatistics(unplaced_losses=["overrun"])),
        str(listener.port),
    )
    assert future.result(30).windows_by_status["gap"] == 10


BOARD = """
import sys
sys.modules.update(dict.fromkeys(["numba", "typer", "rich", "ptufile", "h5py", "matplotlib", "scipy"]))
from photonest.live.session import LiveRun
from photonest.live.tcp import TcpListener
from photonest.model.reference import Reference
from photonest.model.serialization import load_bundle
bundle, listener = load_bundle("model.photonest"), TcpListener(0)
print(listener.port, flush=True)
LiveRun(bundle, listener, "board.csv", backend=Reference(bundle.network), timeout=60).run("60s")
"""


def test_numpy_only_run_matches_the_software_backend(tmp_path):
    save_bundle(BUNDLE, tmp_path / "model.photonest")
    path = write_ptu(tmp_path / "run.ptu", encode_t2(TAGS, np.arange(len(TAGS)) % 2))
    with subprocess.Popen([sys.executable, "-c", BOARD], cwd=tmp_path, stdout=subprocess.PIPE) as board:
        forward(path, board.stdout.readline().decode().strip(), channel="0,1")
    assert board.returncode == 0
    assert estimate_file(BUNDLE, path, tmp_path / "pc.csv", channel="0,1").windows == 10
    assert (tmp_path / "board.csv").read_text() == (tmp_path / "pc.csv").read_text()


def test_swabian_stream_with_a_mock_library(start_run, monkeypatch):
    def make_buffer(tags, types=None):
        zeros = np.zeros(len(tags), np.uint8)
        return SimpleNamespace(
            size=len(tags),
            getTimestamps=lambda: tags,
            getChannels=lambda: 1 + np.arange(len(tags)) % 2,
            getEventTypes=lambda: zeros if types is None else types,
            getMissedEvents=lambda: zeros,
        )

    full, before, overflow, after = np.split(TAGS, [200, 300, 303])
    buffers, calls = (
        [make_buffer(full), make_buffer(before), make_buffer(overflow, [2, 4, 3]), make_buffer(after)],
        [],
    )
    idle_polls = []
    stream = SimpleNamespace(
        getCounts=lambda: buffers[0].size if buffers else idle_polls.append(1) or 0,
        getData=lambda: buffers.pop(0),  # A call while idle raises IndexError and fails the run.
        stop=lambda: calls.append("stop"),
    )
    library = SimpleNamespace(
        createTimeTagger=lambda serial: serial,
        TimeTagStream=lambda *arguments: calls.append(arguments) or stream,
        freeTimeTagger=calls.append,
    )
    monkeypatch.setitem(sys.modules, "Swabian.TimeTagger", library)
    run, estimates, future = start_run(SwabianStream(serial="X1", buffer_events=200), channel=[1, 2])
    wait_until(lambda: (run.counts.sum() == 9 and len(idle_polls) > 3) or future.done())
    run.stop()
    future.result(30)
    assert_estimates_equal(estimates, compute_expected(full, before, after))
    assert calls == [("X1", 200, [1, 2]), "stop", "X1"]
    with pytest.raises(PhotonestError, match="--channel"):
        start_run("swabian")[2].result(30)
    for name in ("Swabian.TimeTagger", "TimeTagger"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(PhotonestError, match="pip install"):
        SwabianStream()


def test_estimates_follow_a_simulated_emitter():
    estimates = []

    def handle_rows(rows):
        estimates.append(rows)
        if rows.window[-1] >= 2000:
            run.stop()

    emitter = SimulatedEmitter(load_bundle("tls"), windows_per_s=1e6)
    run = LiveRun("tls", emitter, callback=handle_rows, timeout=60)
    run.run()
    true_values = np.array(
        [emitter.get_values_at(window // WINDOWS_PER_STEP)["delta"] for window in range(2000)]
    )
    assert np.ptp(true_values) > 1.4
    assert np.sqrt(np.mean((Estimates.concatenate(estimates).means[:2000, 0] - true_values) ** 2)) < 0.22


def test_default_timeout_grows_with_a_slow_emitter():
    bundle = load_bundle("tls")
    assert compute_default_timeout_s(bundle, 48, 26e-9) == 1
    # At a detuning of 2.1, the mean delay is 2 + 2.1**2 + 1/4 lifetimes.
    assert 2 < compute_default_timeout_s(bundle, 48, 1.0) / (48 * 6.66) < 20


def test_view_never_shows_a_stale_estimate_as_ok():
    view = TerminalView(LiveRun(BUNDLE, BatchSource([])), "o.csv")

    def render_screen():
        console = Console(file=io.StringIO(), width=80, height=24)
        console.print(view)
        return console.file.getvalue()

    assert "WAITING" in render_screen()
    ones = np.ones((1, 1))
    view(Estimates(ones[0], ones[0], ones, ones / 10, ones[0], np.array([Status.DRIFT], np.uint8)))
    assert "ALARM" in render_screen() and "delta = 6.12 ± 0.61 MHz" in render_screen()
    view(Estimates.create_silence(Estimator("tls").table, 1, 1.0))
    assert "SILENT" in render_screen() and "delta = ?" in render_screen()


def test_missing_file_names_the_other_sources(tmp_path):
    with pytest.raises(PhotonestError, match=r"no file .*tcp:PORT, simulate"):
        LiveRun(BUNDLE, tmp_path / "absent")
