import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import injected
import numpy as np
import pytest

from photonest.board import __main__ as command_line
from photonest.board.driver import Board
from photonest.board.selftest import verify_board
from photonest.live import queue
from photonest.live.forward import forward
from photonest.live.session import LiveRun
from photonest.live.source import LiveSource
from photonest.live.tcp import TcpListener
from photonest.model.reference import Reference
from photonest.model.serialization import load_bundle
from photonest.readers.source import PhotonBatch, Source
from photonest.streaming.estimates import Estimates
from photonest.streaming.estimator import Estimator
from photonest.streaming.status import Status

PACKETS_BEFORE_TAGS = 4
"""One for the design ID, two of the self-test, and one with which a live run warms up."""
hls_core_only = pytest.mark.parametrize("core", ["hls"])


class Tags(LiveSource):
    def __init__(self, chunks):
        self.chunks = chunks

    def open(self, options, stop):
        return Source("tags", iter(self.chunks), 1e-12)


@pytest.fixture
def tags(ticks):
    return np.cumsum(25 * ticks.astype(np.int64))


@pytest.fixture
def serve(directory, monkeypatch):
    """Runs `serve` on a free port of this machine, while `send(port)` acts as the client."""

    def run_server(send, *options):
        with ThreadPoolExecutor(1) as pool:

            def create_listener(port, host):
                listener = TcpListener(port, host)
                pool.submit(send, listener.port)
                return listener

            monkeypatch.setattr(command_line, "TcpListener", create_listener)
            return command_line.main(["serve", str(directory), "127.0.0.1:0", "--duration", "30s", *options])

    return run_server


def make_sender(chunks):
    return lambda port: forward(Tags(chunks), f"127.0.0.1:{port}")


def compute_expected_csv(directory, reference, chunks, path):
    LiveRun(directory, Tags(chunks), path, backend=reference, stride=16, timeout="30s").run()
    return path.read_text()


@pytest.mark.parametrize("core", ["compact"])
def test_serve_loads_another_model(zynq, other_directory, serve, tags, tmp_path):
    chunks, output = [PhotonBatch(tags)], tmp_path / "run.csv"
    assert (
        serve(make_sender(chunks), "--model", str(other_directory), "--stride", "16", "-o", str(output)) == 0
    )
    reference = Reference(load_bundle(other_directory).network)
    expected = compute_expected_csv(other_directory, reference, chunks, tmp_path / "expected.csv")
    rows, expected_rows = (
        [line for line in text.splitlines() if line[0] != "#"] for text in (output.read_text(), expected)
    )
    assert rows == expected_rows and len(rows) > 100


def test_verify(zynq, directory, capsys):
    assert command_line.main(["verify", str(directory), "--windows", "3000"]) == 0
    report = verify_board(directory, 3000, 0)
    assert (report.failure, report.mismatches) == (None, 0)
    assert report.rows >= 3000
    assert capsys.readouterr().out == f"0 mismatches on {report.rows:,} windows.\n"


@hls_core_only
def test_verify_fails_with_one_message(zynq, directory, capsys):
    injected.inject_permanently(zynq, injected.inject_zeros)
    assert command_line.main(["verify", str(directory)]) == 1
    assert command_line.main(["verify", str(directory), "--seed", "-1"]) == 1
    fault, option = capsys.readouterr().err.splitlines()
    assert "trailer" in fault and "--seed" in option


@hls_core_only
def test_with_no_board_the_pynq_error_is_propagated(directory):
    process = subprocess.run(
        [sys.executable, "-m", "photonest.board", "verify", directory], capture_output=True, text=True
    )
    assert process.returncode == 1
    assert "No Devices Found. This needs a PYNQ board" in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize("fault", [None, injected.inject_flipped_output_bit, injected.inject_receive_error])
def test_served_rows_are_the_references(zynq, directory, reference, serve, tags, tmp_path, capsys, fault):
    chunks = [PhotonBatch(tags[:5000], None, False), PhotonBatch(tags[6000:], None, True)]
    if fault:
        zynq.on_download = lambda: (
            zynq.downloads == 1 and injected.inject_until_reload(zynq, fault, after=PACKETS_BEFORE_TAGS)
        )
    options = ["--stride", "16", "--timeout", "30s", "-o", str(tmp_path / "run.csv")]
    assert serve(make_sender(chunks), *options) == 0
    rows = (tmp_path / "run.csv").read_text()
    assert rows == compute_expected_csv(directory, reference, chunks, tmp_path / "expected.csv")
    assert rows.count(",gap,") == 1
    assert f"Reloads: {int(bool(fault))}." in capsys.readouterr().err


@hls_core_only
def test_a_permanent_fault_ends_the_run_and_preserves_valid_rows(
    zynq, directory, reference, serve, tags, tmp_path, capsys
):
    def fail_after_start(zynq, words):
        is_alive = zynq.downloads == 1 and len(zynq.packets) <= PACKETS_BEFORE_TAGS + 1
        return (injected.respond_normally if is_alive else injected.inject_zeros)(zynq, words)

    zynq.fault = fail_after_start
    chunks = [PhotonBatch(tags[:5000], None, False), PhotonBatch(tags[6000:], None, True)]
    assert (
        serve(make_sender(chunks), "--stride", "16", "--timeout", "30s", "-o", str(tmp_path / "run.csv")) == 1
    )
    rows = (tmp_path / "run.csv").read_text()
    assert rows.count("\n") > 1
    assert compute_expected_csv(directory, reference, chunks, tmp_path / "expected.csv").startswith(rows)
    assert "did not help" in capsys.readouterr().err


@hls_core_only
def test_photons_lost_during_a_reload_are_a_marked_gap(zynq, directory, reference, tags, monkeypatch):
    monkeypatch.setattr(queue, "FULL_QUEUE_TIMEOUT_S", 0.0)
    reloading, overflowed = threading.Event(), threading.Event()

    def generate_chunks():
        yield PhotonBatch(tags[:1000], None, False)
        reloading.wait(30)
        yield from (PhotonBatch(part, None, False) for part in np.split(tags[1000:], 11))
        overflowed.set()

    board, source, parts = Board(directory), Tags(generate_chunks()), []
    source.real_time = True
    run = LiveRun(directory, source, callback=parts.append, backend=board, capacity=2000, timeout="30s")
    injected.inject_until_reload(zynq, injected.inject_zeros)
    zynq.on_download = lambda: (reloading.set(), overflowed.wait(30))
    lost = run.run().lost
    assert lost and len(board.faults) == 1

    estimator = Estimator(directory, backend=reference, unit="ps")
    before = estimator.feed_tags(tags[:1000])
    estimator.mark_gap()
    actual = Estimates.concatenate(parts)
    expected = Estimates.concatenate([before, estimator.feed_tags(tags[1000 + lost :])])
    assert np.array_equal(actual.means, expected.means)
    assert np.flatnonzero(actual.status == Status.GAP).tolist() == [len(before)]


@hls_core_only
def test_a_format_with_missing_dependencies_is_rejected(zynq, serve, tmp_path, capsys):
    assert serve(lambda port: None, "-o", str(tmp_path / "run.h5")) == 1
    assert "'h5py', which the board lacks" in capsys.readouterr().err

    def send_file(port):
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"PQTTTR\0\0" + bytes(200))

    assert serve(send_file, "-o", str(tmp_path / "run.csv")) == 1
    assert "photonest forward" in capsys.readouterr().err
    assert not list(tmp_path.glob("run.*"))


def test_the_notebook_runs(zynq, directory, monkeypatch, capsys):
    monkeypatch.chdir(directory)
    namespace = {}
    for cell in json.loads((directory / "example.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    output = capsys.readouterr().out
    assert output.startswith("0 mismatches on ")
    assert output.count("delta = ") == 5
    assert zynq.dram == {}
