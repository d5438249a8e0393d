"""The lock's host on a PYNQ board, with NumPy alone. The simulated detector sees far too much light."""

import csv

import numpy as np
import pynq
import pytest

from photonest import BoardLock, Gains, PhotonestError
from photonest.board import __main__ as command_line
from photonest.board import mmio
from photonest.board.driver import Board
from photonest.board.lock import session
from photonest.board.lock.registers import LockRegister
from photonest.board.lock_guard import LockRunningError

GAINS = Gains("20 MHz", (0.5, 2.0), 1.25, "5 us")
UNUSED_OFFSET = 0xFC


@pytest.fixture
def core():
    return "compact"


@pytest.fixture
def model(directory):
    return directory / "lock.photonest"


@pytest.fixture
def clocked_zynq(zynq, monkeypatch):
    """The simulation advances only with bus transfers, so each poll is preceded by many."""

    def advance_and_read(offset):
        if offset == LockRegister.TELEMETRY_LEVEL:
            zynq.core.write_burst(UNUSED_OFFSET, np.zeros(3000, np.uint32))
        return type(zynq.core).read(zynq.core, offset)

    monkeypatch.setattr(session, "STATUS_INTERVAL_S", 0)
    zynq.on_download = lambda: setattr(zynq.core, "read", advance_and_read)
    return zynq


def test_the_command_starts_supervises_and_stops_the_loop(clocked_zynq, directory, model, capsys):
    def run_lock(*arguments):
        status = command_line.main(["lock", str(directory), "--model", str(model), *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    assert "holds no lock" in run_lock("--stop")[1]
    gains = ("--gain=20MHz", "--limits", "0.5,2", "--safe", "1.25", "--delay", "5us")
    assert run_lock(*gains, "--detach")[0] == 0
    status, text = run_lock("--duration", "1ms", "-o", directory / "rows.csv")
    assert status == 0 and "Attached" in text and "held by the slow monitor's alarm" in text
    rows = list(csv.DictReader((directory / "rows.csv").read_text().splitlines()))
    assert len(rows) > 10 and "ok" not in {row["status"] for row in rows} and rows[-1]["cause"]
    assert "stopped, at 1.2500 V" in run_lock("--stop")[1]
    assert run_lock(*gains, "--detach")[0] == 0
    assert clocked_zynq.downloads == 1


def test_no_other_program_reprograms_a_running_lock(zynq, directory, other_directory, model):
    with BoardLock(model, "pynq") as lock:
        lock.start(GAINS)
        with pytest.raises(PhotonestError, match="another process is attached"):
            BoardLock(model, "pynq")
    for path in (directory, other_directory):
        with pytest.raises(LockRunningError):
            Board(path)
    assert command_line.main(["verify", str(directory)]) == 1
    with BoardLock(model, "pynq") as lock:
        assert lock.is_running and zynq.downloads == 1
        lock.stop()
    Board(other_directory).close()
    assert zynq.downloads == 2 and mmio.find_loaded_lock(pynq) is None


def test_a_slow_clock_is_refused(zynq, model, edit_handoff):
    edit_handoff('FCLK0_PERIPHERAL_DIVISOR0" VALUE="5"', 'FCLK0_PERIPHERAL_DIVISOR0" VALUE="6"')
    with BoardLock(model, "pynq") as lock, pytest.raises(PhotonestError, match="timestamper needs 100 MHz"):
        lock.start(GAINS)
