"""The packet logic, on a core written in Python. firmware_tests runs it on the real ones."""

import sys

import numpy as np
import pytest

from photonest.board.core import CoreBackend
from photonest.board.interface import FLAG_GAP, GAP_FLAG, PacketError, compute_trailer
from photonest.board.simulated import PipedCore
from photonest.support.errors import PhotonestError


class EchoCore:
    """Windows of one delay, whose mean is that delay."""

    def __init__(self, gap_bit=FLAG_GAP):
        self.gap_bit = gap_bit

    def write(self, offset, value):
        pass

    def exchange(self, words):
        results = np.zeros((len(words), 4), np.uint32)
        results[:, 0], results[:, 3] = words % GAP_FLAG, (words >= GAP_FLAG) * self.gap_bit
        return np.append(results, compute_trailer(words, results, 4))


@pytest.mark.parametrize("packet_delays", [1, 3, 100])
def test_rows_do_not_depend_on_packets_and_carry_no_gap_flag(packet_delays):
    ticks = np.arange(10, dtype=np.uint32)
    rows = CoreBackend(EchoCore(), 4, packet_delays).run(ticks, 1, 1)
    assert rows.tolist() == [[tick, 0, 0, 0] for tick in range(10)]
    assert ticks[0] == 0


def test_a_core_that_ignores_the_gap_flag_or_the_window_is_detected():
    ticks = np.arange(10, dtype=np.uint32)
    with pytest.raises(PacketError, match="did not start a new window"):
        CoreBackend(EchoCore(gap_bit=0), 4).run(ticks, 1, 1)
    with pytest.raises(PacketError, match="10 results, expected 5"):
        CoreBackend(EchoCore(), 4).run(ticks, 2, 2)
    with pytest.raises(PhotonestError, match="stride must be"):
        CoreBackend(EchoCore(), 4).run(ticks, 2, 0)


def test_a_simulation_exit_is_reported():
    core = PipedCore([sys.executable, "-c", "raise SystemExit(3)"])
    for _ in range(2):  # The first request may still find the pipe open, and the second never does.
        with pytest.raises(PhotonestError, match="exited with status 3"):
            core.read(0)
    core.close()
