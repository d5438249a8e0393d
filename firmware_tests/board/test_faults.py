"""Every fault ends in a named error or in the right rows, and in bounded time."""

import shutil

import injected
import numpy as np
import pytest
from axi_dma import Response
from injected import FAULTS, inject_permanently, inject_until_reload

from photonest.board import dma
from photonest.board.driver import Board
from photonest.board.faults import DeadlineError, DmaError, WrongDesignError, WrongResultError
from photonest.board.interface import START, PacketError, Register
from photonest.board.selftest import verify_board

TIMEOUT_S = 2.0
parametrize_faults = pytest.mark.parametrize(("fault", "error", "message"), FAULTS.values(), ids=FAULTS)
hls_core_only = pytest.mark.parametrize("core", ["hls"])


class Clock:
    """A mock of the driver's clock, so that its default timeouts expire immediately."""

    now = 0.0

    def monotonic(self):
        self.now += 1e-4
        return self.now

    def sleep(self, seconds):
        self.now += 100 * seconds


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(dma, "time", clock := Clock())
    return clock


@parametrize_faults
@pytest.mark.parametrize("after", [0, 2], ids=["first packet", "last packet"])
def test_a_transient_fault_loses_no_row(
    zynq, directory, short_transfers, reference, ticks, clock, caplog, fault, error, message, after
):
    board = Board(directory)
    inject_until_reload(zynq, fault, after)
    assert np.array_equal(board.run(ticks, 48, 48), reference.run(ticks, 48, 48))
    assert zynq.downloads == 2
    assert len(board.faults) == 1
    with pytest.raises(error, match=message):
        raise board.faults[0]
    assert "MM2S_DMASR" in caplog.text and "Reloading" in caplog.text
    assert clock.now < 1.1 * TIMEOUT_S
    assert len(zynq.dram) == 4


@parametrize_faults
def test_a_persistent_fault_is_reported(zynq, directory, reference, ticks, clock, fault, error, message):
    board = Board(directory)
    inject_permanently(zynq, fault)
    with pytest.raises(error, match=message) as raised:
        board.run(ticks, 48, 48)
    assert "S2MM_DMASR" in str(raised.value) and "did not help (2 tried)" in str(raised.value)
    assert (zynq.downloads, zynq.dram, zynq.dma.busy) == (3, {}, False)
    assert clock.now < 3.1 * TIMEOUT_S

    zynq.fault = None
    assert np.array_equal(board.run(ticks, 48, 48), reference.run(ticks, 48, 48))


@hls_core_only
@parametrize_faults
def test_a_faulty_board_neither_opens_nor_verifies(zynq, directory, fault, error, message):
    inject_permanently(zynq, fault)
    with pytest.raises(error, match=message):
        Board(directory, reloads=0)
    zynq.on_download = lambda: inject_until_reload(zynq, fault, after=4)
    report = verify_board(directory, 60)
    assert report.failure and report.rows
    assert zynq.downloads == 2


def test_every_flipped_bit_of_a_response_is_detected(zynq, directory, reference, ticks):
    backend = Board(directory)._backend
    rng = np.random.default_rng(0)
    words = 3 * (4 if reference.network.word_count == 4 else 8)
    for word in range(words):
        for bit in (0, 31, *rng.integers(1, 31, 3)):

            def flip_bit(zynq, packet, word=word, bit=bit):
                response = zynq.core.transfer(packet)
                assert len(response) == words
                response[word] ^= np.uint32(1 << bit)
                return Response(response)

            zynq.fault = flip_bit
            with pytest.raises(PacketError):
                backend.run(ticks[:96], 48, 48)


def test_a_stale_response_with_an_equal_checksum_is_rejected(zynq, directory, reference, ticks):
    board = Board(directory, cross_check=0)
    board.run(ticks[:480], 48, 48)
    inject_until_reload(zynq, injected.inject_stale_buffer)
    reversed_ticks = ticks[:480][::-1]
    assert np.array_equal(board.run(reversed_ticks, 48, 48), reference.run(reversed_ticks, 48, 48))
    assert zynq.downloads == 2


def test_a_desynchronized_core_is_reloaded(zynq, directory, reference, ticks):
    board = Board(directory, cross_check=0)

    def change_stride(zynq, words):
        zynq.core.write(Register.STRIDE, 47)
        return injected.respond_normally(zynq, words)

    inject_until_reload(zynq, change_stride)
    assert np.array_equal(board.run(ticks, 48, 48), reference.run(ticks, 48, 48))
    assert "it is desynchronized" in str(board.faults[0])


@hls_core_only
def test_a_core_that_never_clears_its_start_bit_is_reloaded(zynq, directory, reference, ticks):
    board = Board(directory, cross_check=0)
    zynq.core.write(Register.CONTROL, START)
    assert np.array_equal(board.run(ticks, 48, 48), reference.run(ticks, 48, 48))
    assert "has not finished the previous packet" in str(board.faults[0])


def test_a_mismatched_bitstream_is_reported(zynq, directory, other_directory):
    shutil.copy(other_directory / "photonest.bit", directory)
    with pytest.raises(
        WrongDesignError, match=r"holds design \w{8}, but the model is \w{8}.*Copy the complete"
    ):
        Board(directory)
    assert "holds design" in verify_board(directory).failure


def test_another_program_loads_its_bitstream(zynq, directory, other_directory, reference, ticks):
    board = Board(directory, cross_check=0)
    zynq.start_core(other_directory / "photonest.bit")
    assert np.array_equal(board.run(ticks, 48, 48), reference.run(ticks, 48, 48))
    assert zynq.downloads == 2


@hls_core_only
def test_another_design_with_well_formed_responses(zynq, directory, ticks, monkeypatch):
    board = Board(directory, cross_check=0)
    read = zynq.core.read
    monkeypatch.setattr(zynq.core, "read", lambda offset: read(offset) ^ (offset == Register.DESIGN_ID))
    board.run(ticks, 48, 48)
    assert [type(fault) for fault in board.faults] == [WrongDesignError]


@hls_core_only
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("photonest_0", "resizer_0", "no block named photonest_0"),
        ('include_sg" VALUE="0"', 'include_sg" VALUE="1"', "scatter-gather"),
    ],
)
def test_a_foreign_block_design(zynq, directory, edit_handoff, old, new, message):
    edit_handoff(old, new)
    with pytest.raises(WrongDesignError, match=message):
        Board(directory)


@hls_core_only
def test_a_dma_that_never_starts(zynq, directory, clock):
    zynq.on_download = lambda: setattr(zynq.dma, "starts", False)
    with pytest.raises(DeadlineError, match=r"did not start.*\(halted\)"):
        Board(directory)
    assert clock.now < 3.1 * TIMEOUT_S


@hls_core_only
def test_a_dma_that_never_stops_keeps_its_buffers_until_the_reload(zynq, directory, reference, ticks, clock):
    board = Board(directory)
    zynq.dma.resets = False
    inject_until_reload(zynq, injected.inject_hang)
    assert np.array_equal(board.run(ticks, 48, 48), reference.run(ticks, 48, 48))
    assert clock.now < 2.1 * TIMEOUT_S
    assert len(zynq.dram) == 4


@hls_core_only
def test_a_dma_that_was_halted_between_calls(zynq, directory, ticks):
    board = Board(directory, reloads=0)
    zynq.dma[0] = 0
    with pytest.raises(DmaError, match="refused a transfer"):
        board.run(ticks, 48, 48)


@hls_core_only
def test_ctrl_c_in_a_transfer_leaves_the_board_usable(zynq, directory, reference, ticks):
    def raise_interrupt(zynq, words):
        raise KeyboardInterrupt

    board = Board(directory, reloads=0)
    inject_until_reload(zynq, raise_interrupt)
    zynq.on_download = lambda: setattr(zynq, "fault", None)
    with pytest.raises(KeyboardInterrupt):
        board.run(ticks, 48, 48)
    assert not zynq.dma.busy
    assert np.array_equal(board.run(ticks, 48, 48), reference.run(ticks, 48, 48))


@hls_core_only
def test_after_incorrect_arithmetic_every_repeated_row_is_checked(zynq, directory, ticks):
    """This core passes its self-test, and after the reload it corrupts one window only."""

    def corrupt_response(zynq, words):
        rows = slice(None) if zynq.downloads == 1 else slice(100, 101)
        fault = injected.make_internal_fault(lambda results: np.bitwise_xor.at(results[:, 0], rows, 1))
        return fault(zynq, words)

    board = Board(directory)
    board.run(ticks, 48, 48)
    zynq.fault = corrupt_response
    with pytest.raises(WrongResultError, match=r"in window 100.*Of the 250 windows before this fault"):
        board.run(ticks, 48, 48)


@hls_core_only
def test_verify_finds_one_mismatched_window(zynq, directory):
    fault = injected.make_internal_fault(lambda results: np.bitwise_xor.at(results[:, 0], 5, 1))
    zynq.fault = lambda zynq, words: (fault if len(zynq.packets) == 7 else injected.respond_normally)(
        zynq, words
    )
    report = verify_board(directory, 600)
    assert report.mismatches == 1
    assert "in window 5, the mean word of parameter 0" in report.failure


@hls_core_only
@pytest.mark.parametrize(
    ("count", "fraction"), [(16, 0.01), (250, 1)], ids=["slow stream", "full cross-check"]
)
def test_one_mismatched_window_is_detected_when_all_are_checked(
    zynq, directory, reference, ticks, count, fraction
):
    board, ticks = Board(directory, cross_check=fraction), ticks[: 48 * count]
    inject_until_reload(
        zynq, injected.make_internal_fault(lambda results: np.bitwise_xor.at(results[:, 0], 5, 1))
    )
    assert np.array_equal(board.run(ticks, 48, 48), reference.run(ticks, 48, 48))
    assert "in window 5" in str(board.faults[0])
