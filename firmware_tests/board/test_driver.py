import importlib.util
import shutil
import sys

import numpy as np
import pytest
from pynq.pl_server import global_state
from zynq import SHUTDOWN_ADDRESS

import photonest.board
from photonest.board.core import CoreBackend
from photonest.board.driver import Board, open_board
from photonest.board.faults import WrongDesignError
from photonest.board.interface import Register
from photonest.model.serialization import load_bundle
from photonest.streaming.estimator import Estimator
from photonest.support.errors import PhotonestError

hls_core_only = pytest.mark.parametrize("core", ["hls"])


def test_environment_matches_pynq():
    assert sys.version_info[:2] == (3, 10)
    assert np.__version__.startswith("1.21.")
    assert photonest.board.__file__.startswith(sys.prefix)
    for package in ("numba", "typer", "rich", "scipy", "torch", "h5py", "matplotlib", "ptufile"):
        assert importlib.util.find_spec(package) is None


def test_rows_equal_the_reference_over_repeated_calls(zynq, directory, reference, ticks):
    with Board(directory, reloads=0) as board:
        for count, window, stride in [
            (12_000, 48, 48),
            (47, 48, 1),
            (48, 48, 5),
            (999, 24, 1),
            (5000, 31, 7),
        ]:
            actual = board.run(ticks[:count], np.int64(window), np.int64(stride))
            assert np.array_equal(actual, reference.run(ticks[:count], window, stride))
    assert (zynq.downloads, zynq.dram) == (1, {})


@pytest.mark.parametrize("stride", [1, 2, 48])
def test_packets_are_split_at_the_transfer_limit(zynq, directory, short_transfers, reference, ticks, stride):
    board = Board(directory, reloads=0)
    zynq.packets.clear()
    assert np.array_equal(board.run(ticks, 48, stride), reference.run(ticks, 48, stride))
    assert len(zynq.packets) >= 3
    assert 4 * max(zynq.packets) < 2**14


@pytest.mark.parametrize("core", ["posterior"])
def test_a_posterior_head_fills_the_widest_beat(zynq, directory, short_transfers, reference, ticks):
    with Board(directory, reloads=0) as board:
        assert np.array_equal(board.run(ticks[:600], 48, 1), reference.run(ticks[:600], 48, 1))
        rows = Estimator(board.bundle, backend=board).feed(ticks[:480] * board.bundle.tick)
    grid, density = rows.compute_posterior()
    assert rows["delta"] == pytest.approx(np.trapz(grid * density, grid), abs=1e-3)
    assert rows["delta_mode"] == pytest.approx(grid[density.argmax(axis=1)], abs=grid[1] - grid[0])


def test_a_run_longer_than_the_buffers(zynq, directory, reference, ticks):
    ticks = np.resize(ticks, 150_001)
    assert np.array_equal(Board(directory, reloads=0).run(ticks, 48, 48), reference.run(ticks, 48, 48))
    assert zynq.packets[-3:] == [2**16, 2**16, 150_000 - 2**17]


@hls_core_only
def test_the_next_packet_is_in_the_core_while_a_response_is_checked(zynq, directory, short_transfers, ticks):
    core = Board(directory)._backend.core
    core.write(Register.STRIDE, 48)
    states = [(zynq.dma.send.busy, zynq.dma.send.address) for _ in core.iterate_responses(np.split(ticks, 4))]
    busy, addresses = zip(*states, strict=True)
    assert busy == (True, True, True, False)
    assert addresses[0] == addresses[2] != addresses[1]


def test_the_board_has_the_ports_of_a_simulated_core(zynq, directory, reference, ticks):
    backend = CoreBackend(Board(directory)._backend.core, reference.network.word_count, packet_delays=17)
    assert np.array_equal(backend.run(ticks[:300], 30, 11), reference.run(ticks[:300], 30, 11))


def test_the_backend_named_pynq_gives_the_same_estimates(zynq, directory, reference, ticks):
    delays = ticks / 1024
    actual, expected = (Estimator(directory, backend=b, stride=5).feed(delays) for b in ("pynq", reference))
    assert zynq.downloads == 1
    for field in ("means", "sigmas", "drift_score", "status"):
        assert np.array_equal(getattr(actual, field), getattr(expected, field))


@hls_core_only
def test_a_build_directory_resolves_to_its_deployment_directory(zynq, directory, other_directory, tmp_path):
    directory.rename(tmp_path / "board")
    assert Board(tmp_path).directory.bitstream == tmp_path / "board" / "photonest.bit"
    shutil.copy(other_directory / "model.photonest", tmp_path)
    with pytest.raises(WrongDesignError, match="built for another model"):
        Estimator(tmp_path, backend="pynq")
    with pytest.raises(PhotonestError, match="give the model's path"):
        open_board(load_bundle(tmp_path), None)


@hls_core_only
@pytest.mark.parametrize(("fraction", "expected_count"), [(0, 0), (0.001, 16), (0.1, 25), (1, 250)])
def test_cross_check_fraction(zynq, directory, ticks, fraction, expected_count):
    board = Board(directory, cross_check=fraction)
    board.run(ticks, 48, 48)
    assert board.windows_cross_checked == expected_count


@hls_core_only
def test_invalid_options_cause_no_reload(zynq, directory, ticks):
    for options in ({"cross_check": 2}, {"cross_check": np.nan}, {"timeout_s": np.inf}, {"reloads": -1}):
        with pytest.raises(PhotonestError, match="must be"):
            Board(directory, **options)
    with pytest.raises(PhotonestError, match="windows of 24 to 48"):
        Board(directory).run(ticks, 49, 1)
    assert zynq.downloads == 1


@hls_core_only
@pytest.mark.parametrize("name", ["photonest.bit", "photonest.hwh", "model.photonest", "vectors.npz"])
def test_missing_and_damaged_files_are_reported(zynq, directory, name):
    path = directory / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(PhotonestError, match=f"{path.stem}.*(damaged|PYNQ board)"):
        Board(directory)
    path.unlink()
    with pytest.raises(PhotonestError, match=f"lacks {name}; copy the complete output directory"):
        Board(directory)


@hls_core_only
@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("words", "differ from the reference"),
        ("design_id", "made for design"),
        ("ticks", "must be a non-empty"),
    ],
)
def test_invalid_vectors_are_rejected_before_programming_the_fpga(zynq, directory, field, message):
    vectors = dict(np.load(directory / "vectors.npz"))
    vectors[field] = vectors[field][:0] if field == "ticks" else vectors[field] ^ 1
    np.savez(directory / "vectors.npz", **vectors)
    with pytest.raises(PhotonestError, match=message):
        Board(directory)
    assert zynq.downloads == 0


@hls_core_only
def test_no_memory_for_buffers(zynq, directory, monkeypatch):
    def fail_allocation(shape, dtype):
        raise RuntimeError("Allocate failed")

    monkeypatch.setattr(zynq, "allocate", fail_allocation)
    with pytest.raises(PhotonestError, match="cannot allocate DMA buffers"):
        Board(directory)


@hls_core_only
def test_buffers_above_4_gb_are_rejected(zynq, directory):
    zynq.next_address = 2**32 - 3 * 2**24  # Only the last buffer is out of reach.
    with pytest.raises(PhotonestError, match=r"ends at address 0x1000\w+, .* first 4 GB"):
        Board(directory)
    assert (zynq.packets, zynq.dram) == ([], {})


@hls_core_only
def test_a_clock_above_the_timed_frequency_is_rejected(zynq, directory, edit_handoff):
    edit_handoff('"100000000"', '"99999001"')
    Board(directory).close()
    edit_handoff('"99999001"', '"96968727"')
    with pytest.raises(PhotonestError, match=r"clock is 100 MHz, but .* timed at 96\.9687 MHz"):
        Board(directory)
    edit_handoff('CLKFREQUENCY="96968727"', "")
    edit_handoff('DIVISOR0" VALUE="5"', 'DIVISOR0" VALUE="4"')
    with pytest.raises(PhotonestError, match=r"clock is 125 MHz, but .* timed at 100 MHz"):
        Board(directory)
    assert zynq.packets == []


@hls_core_only
@pytest.mark.filterwarnings("ignore:Timeout for shutdown manager")
def test_the_previous_overlay_is_shut_down_and_its_state_is_cleared(zynq, directory, tmp_path):
    previous_bitstream = tmp_path / "previous.bit"
    previous_bitstream.touch()
    state = global_state.GlobalState(bitfile_name=str(previous_bitstream), active_name="", timestamp="")
    state.add("shutdown_manager", SHUTDOWN_ADDRESS)
    global_state.save_global_state(state)
    Board(directory).close()
    assert zynq.shutdown_register[0] == 1
    assert zynq.had_state_file is False

    global_state.save_global_state(state)
    previous_bitstream.unlink()
    Board(directory).close()
    assert zynq.downloads == 2


@hls_core_only
def test_without_pynq(directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynq", None)
    with pytest.raises(PhotonestError, match="runs on a PYNQ board"):
        Board(directory)
