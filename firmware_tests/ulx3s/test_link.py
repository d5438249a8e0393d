"""The real driver, through a pseudo-terminal, on the Verilated top level."""

import time
import zlib
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from photonest.board import selftest, serial_board, serial_core
from photonest.board import serial_protocol as protocol
from photonest.board.compact.format import FORMAT_ID, ModelRegister
from photonest.board.compact.loading import load_model
from photonest.board.faults import DeadlineError, LinkError, WrongDesignError
from photonest.board.interface import PacketError, Register
from photonest.board.serial_board import SerialBoard
from photonest.board.serial_core import SerialCore
from photonest.live.session import LiveRun
from photonest.model.serialization import save_bundle
from photonest.support.errors import PhotonestError
from photonest.ulx3s.design import BIT_CLOCKS, CLOCK_MHZ
from random_models import make_random_bundle
from rtl_models import SMALL_CODE
from simulated_ulx3s import SLOW_TIMEOUT_S, SimulatedUlx3s, assert_equals_reference, make_example_bundles

SMALL = make_random_bundle(4, windows=(8, 24), members=2, columns=4, hidden=(4,), code=SMALL_CODE)
BYTES_PER_SECOND = protocol.BAUD_RATE / 10


@pytest.fixture
def ulx3s(rtl_program, monkeypatch):
    """Retransmission waits for the slow simulation, unless a test shortens the interval."""
    monkeypatch.setattr(serial_core, "FIRST_RETRANSMISSION_S", SLOW_TIMEOUT_S)
    with SimulatedUlx3s(rtl_program) as simulation:
        yield simulation


@pytest.fixture
def board(ulx3s):
    with SerialBoard(SMALL, ulx3s.device, cross_check=0, timeout_s=SLOW_TIMEOUT_S) as board:
        yield board


def test_the_example_shapes_load_in_under_a_second_and_run_on_one_design(ulx3s):
    for bundle in make_example_bundles():
        start_count = ulx3s.byte_count
        with SerialBoard(bundle, ulx3s.device, cross_check=0, timeout_s=SLOW_TIMEOUT_S, reloads=0) as board:
            assert ulx3s.byte_count - start_count < BYTES_PER_SECOND
            window = bundle.network.longest_window
            assert_equals_reference(board, 5000, window, window)
            assert_equals_reference(board, window + 600, window, 1)  # Three full response buffers.


def test_separate_windows_of_tls_take_under_five_bytes_a_photon(ulx3s):
    with SerialBoard("tls", ulx3s.device, timeout_s=SLOW_TIMEOUT_S) as board:
        start_count = ulx3s.byte_count
        assert_equals_reference(board, 48 * 400, 48, 48)
        assert 4 + 32 / 48 < (ulx3s.byte_count - start_count) / (48 * 400) < 4.8


@pytest.mark.parametrize("rate_error", [-0.02, 0, 0.02])
def test_the_real_divisor_tolerates_a_baud_rate_error(rtl_program, rate_error):
    host_bit_clocks = CLOCK_MHZ * 1e6 / (protocol.BAUD_RATE * (1 + rate_error))
    with (
        SimulatedUlx3s(rtl_program, BIT_CLOCKS, host_bit_clocks) as ulx3s,
        closing(SerialCore(ulx3s.device, SLOW_TIMEOUT_S)) as core,
    ):
        for value in (0, 0x7E7D5E5D, 0x7D7D7E7E, 0x55AA55AA, 0xFFFFFFFF):
            core.write(Register.WINDOW, value)
            assert core.read(Register.WINDOW) == value
        assert core.corrupt_frame_count == 0


# Each fault returns the bytes to deliver now, and those to withhold until the next chunk.
def drop_byte(chunk, index, rng):
    return chunk[:index] + chunk[index + 1 :], b""


def flip_bit(chunk, index, rng):
    return chunk[:index] + bytes([chunk[index] ^ 1 << rng.integers(8)]) + chunk[index + 1 :], b""


def insert_control_byte(chunk, index, rng):
    return chunk[:index] + bytes([rng.choice([protocol.DELIMITER, protocol.ESCAPE])]) + chunk[index:], b""


def delay_bytes(chunk, index, rng):
    return chunk[:index], chunk[index:]


@pytest.mark.parametrize("direction", ["requests", "responses"])
@pytest.mark.parametrize("fault", [drop_byte, flip_bit, insert_control_byte, delay_bytes])
def test_faulty_bytes_cost_only_retransmissions(ulx3s, direction, fault, monkeypatch):
    monkeypatch.setattr(serial_core, "FIRST_RETRANSMISSION_S", 0.02)
    rng, fault_indices, withheld_bytes = np.random.default_rng(0), [], b""

    def inject_fault(chunk):
        nonlocal withheld_bytes
        late_bytes, withheld_bytes = withheld_bytes, b""
        if len(fault_indices) < 20 and rng.random() < 0.3:
            fault_indices.append(rng.integers(len(chunk)))
            chunk, withheld_bytes = fault(chunk, fault_indices[-1], rng)
        return late_bytes + chunk

    getattr(ulx3s, direction).transform = inject_fault
    with SerialBoard(SMALL, ulx3s.device, cross_check=0, timeout_s=SLOW_TIMEOUT_S, reloads=0) as board:
        for seed in range(8):
            assert_equals_reference(board, 300, 24, 8, seed)
        assert len(fault_indices) >= 10 and board._backend.core.retransmission_count >= 5


def test_a_repeated_request_is_executed_once(ulx3s, board):
    core = board._backend.core
    start_count, words = core.read(Register.DELAY_COUNT), np.arange(5, dtype=np.uint32)
    frame = protocol.encode_request(core._sequence + 1 & 0xFFFF, protocol.Opcode.PACKET, 0, words)
    first_response = core.exchange(words)
    assert np.array_equal(core._transmit(frame)[:-1], first_response)
    assert core.read(Register.DELAY_COUNT) == start_count + 5


def test_the_response_to_an_earlier_request_is_ignored(ulx3s, board):
    core, chunks = board._backend.core, []
    ulx3s.responses.transform = lambda chunk: chunks.append(chunk) or chunk
    assert core.read(ModelRegister.FORMAT) == FORMAT_ID
    stale_frames = [b"".join(chunks)]
    ulx3s.responses.transform = lambda chunk: (stale_frames.pop() if stale_frames else b"") + chunk
    assert core.read(Register.DESIGN_ID) == SMALL.network.design_id


def test_the_shell_executes_no_invalid_frame(ulx3s, board):
    def encode_write(word_count):
        return protocol.encode_request(
            7, protocol.Opcode.WRITE, Register.RESET, np.ones(word_count, np.uint32)
        )

    content = bytes([protocol.Opcode.WRITE, Register.RESET, 0, 0, 1, 0, 0, 0, 0])
    unaligned_frame = b"\x7e" + content + zlib.crc32(content).to_bytes(4, "little") + b"\x7e"
    frames = [
        encode_write(1)[:-2] + b"\x7e",
        encode_write(1).replace(b"\x01", b"\x03", 1),
        encode_write(protocol.MAX_REQUEST_WORDS + 1),
        unaligned_frame,
        b"\x7e\0\0\0\0\x7e",  # the CRC of nothing
        np.random.default_rng(0).bytes(3000) + b"\x7d",
    ]
    core = board._backend.core
    for frame in frames:
        core._port.write(frame)
        assert core.read(Register.RESET) == 0
    assert core.read(Register.DESIGN_ID) == SMALL.network.design_id


@pytest.mark.parametrize(
    ("opcode", "word_count", "error", "message"),
    [
        (protocol.Opcode.PACKET, 0, DeadlineError, "did not finish PACKET"),
        (protocol.Opcode.PACKET, 400, PacketError, "exceeds 2040 words"),
    ],
)
def test_a_hang_or_overflow_resets_the_core_and_the_driver_reloads(board, opcode, word_count, error, message):
    core = board._backend.core  # The self-test has left a stride of 1.
    with pytest.raises(error, match=message):
        core._request(opcode, 0, np.ones(word_count, np.uint32))
    assert core.read(Register.DESIGN_ID) == 0
    assert_equals_reference(board, 500, 24, 3)
    assert len(board.faults) == 1


def test_an_upset_of_the_model_is_caught_by_the_cross_check(ulx3s):
    with SerialBoard(SMALL, ulx3s.device, timeout_s=SLOW_TIMEOUT_S) as board:
        # Another model under this model's ID stands for altered RAM.
        other = make_random_bundle(5, windows=(8, 24), members=2, columns=4, hidden=(4,), code=SMALL_CODE)
        vars(other.network)["design_id"] = SMALL.network.design_id
        load_model(board._backend.core, other.network)
        assert_equals_reference(board, 500, 24, 24)
        assert ["cross-check" in str(fault) for fault in board.faults] == [True]


@pytest.mark.parametrize("response", [b"", b"noise\x7e" * 100], ids=["silence", "noise"])
def test_a_dead_link_ends_in_an_error_and_a_later_call_recovers(ulx3s, board, response, monkeypatch):
    monkeypatch.setattr(serial_core, "FIRST_RETRANSMISSION_S", 0.02)
    ulx3s.responses.transform = lambda chunk: response
    board._timeout_s = board._backend.core._timeout_s = 0.2
    start_time = time.monotonic()
    with pytest.raises(DeadlineError, match=r"no valid response.*Reloading did not help \(2 tried\).*flash"):
        assert_equals_reference(board, 100, 24, 24)
    assert time.monotonic() - start_time < 5
    ulx3s.responses.transform, board._timeout_s = None, SLOW_TIMEOUT_S
    assert_equals_reference(board, 100, 24, 24)


def test_an_unplugged_board_is_an_error(rtl_program):
    with SimulatedUlx3s(rtl_program) as ulx3s:
        board = SerialBoard(SMALL, ulx3s.device, timeout_s=SLOW_TIMEOUT_S, reloads=0)
    with pytest.raises(LinkError, match=f"serial port {ulx3s.device} failed"):
        assert_equals_reference(board, 100, 24, 24)


def test_a_port_in_use_and_another_protocol_are_refused(ulx3s, board, monkeypatch):
    with pytest.raises(PhotonestError, match=r"cannot open the serial port.*other programs"):
        SerialBoard(SMALL, ulx3s.device)
    board.close()
    monkeypatch.setattr(protocol, "VERSION", 3)
    with pytest.raises(WrongDesignError, match="serial protocol 2, expected 3"):
        SerialBoard(SMALL, ulx3s.device, timeout_s=SLOW_TIMEOUT_S)


def test_estimate_live_and_verify_take_the_serial_backend(ulx3s, photonest, tmp_path, monkeypatch):
    monkeypatch.setattr(serial_board, "SerialBoard", partial(SerialBoard, timeout_s=SLOW_TIMEOUT_S))
    monkeypatch.setattr(selftest, "verify_board", partial(selftest.verify_board, timeout_s=SLOW_TIMEOUT_S))
    model, delays, backend = tmp_path / "model.photonest", tmp_path / "delays.csv", f"serial:{ulx3s.device}"
    save_bundle(SMALL, model)
    np.savetxt(delays, np.random.default_rng(0).exponential(3, 2400), header="delay", comments="")
    status, expected, _ = photonest("estimate", model, delays)
    assert status == 0 and len(expected.splitlines()) > 100
    assert photonest("estimate", model, delays, "--backend", backend)[:2] == (0, expected)
    assert ulx3s.requests.byte_count > 4 * 2400

    rows = []
    run = LiveRun(
        model,
        delays,
        backend=backend,
        callback=lambda new: rows.append(len(new)) or sum(rows) < 100 or run.stop(),
    )
    run.run(SLOW_TIMEOUT_S)
    assert sum(rows) == 100

    status, output, _ = photonest("verify", model, "--backend", backend, "--windows", 300)
    assert status == 0 and output.startswith("0 mismatches")
    assert "needs a port" in photonest("verify", model, "--backend", "serial")[2]
