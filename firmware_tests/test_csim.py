"""The generated project, its streaming top function and its C simulation."""

import re
import shutil

import numpy as np
import pytest

from edge_case_models import make_bundle, make_edge_case_network
from photonest.board.interface import FLAG_GAP, GAP_FLAG, START, Register, read_response
from photonest.firmware.convert import write_firmware
from photonest.firmware.csim import CSimulation, open_csim
from photonest.model.reference import Reference, compute_head_inputs
from photonest.model.word_format import FLAGS_INDEX
from photonest.support.errors import PhotonestError
from random_models import draw_random_ticks, make_random_bundle

pytestmark = pytest.mark.slow

NETWORK = make_edge_case_network()
REFERENCE = Reference(NETWORK)


def read_contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def feed_packets(core, words, window, stride, packet=4096):
    """The rows of every response, each checked against its trailer."""
    core.write(Register.WINDOW, window)
    core.write(Register.STRIDE, stride)
    packets = [words[index : index + packet] for index in range(0, len(words), packet)]
    return np.vstack([read_response(sent, core.exchange(sent), NETWORK.word_count) for sent in packets])


def compute_expected_rows(ticks, window, stride):
    rows = REFERENCE.run(ticks, window, stride)
    rows[:1, FLAGS_INDEX] |= FLAG_GAP
    return rows


@pytest.mark.parametrize(("window", "stride", "packet"), [(37, 37, 4096), (10, 3, 1), (1, 1, 7), (36, 1, 35)])
def test_a_gap_restarts_the_window_and_a_packet_boundary_does_not(build, window, stride, packet):
    runs = [draw_random_ticks(seed, length) for seed, length in enumerate([100, 5, 1, 37, 36, 200])]
    runs[0][-1] = 2**31 - 1  # its flag must not outlive the gap
    words = np.concatenate([np.concatenate([run[:1] | GAP_FLAG, run[1:]]) for run in runs])
    expected = np.vstack([compute_expected_rows(run, window, stride) for run in runs])
    assert np.array_equal(
        feed_packets(CSimulation(build / "firmware"), words, window, stride, packet), expected
    )


def test_a_packet_that_completes_no_window_gets_just_a_trailer(build):
    core = CSimulation(build / "firmware")
    core.write(Register.WINDOW, 10)
    core.write(Register.STRIDE, 10)
    response = core.exchange(np.array([2**31 + 5, 2**31 + 6], dtype=np.uint32))
    assert response.tolist() == [0, 11, 0, 0, 0, 0, 0, 2**31]


def test_registers_count_and_a_reset_or_another_stride_starts_a_new_window(build):
    core, ticks = CSimulation(build / "firmware"), draw_random_ticks(0, 27)
    for reset, stride, counts in [(0, 5, [27, 4]), (0, 4, [54, 9]), (7, 4, [27, 5])]:
        core.write(Register.RESET, reset)
        assert np.array_equal(feed_packets(core, ticks, 10, stride), compute_expected_rows(ticks, 10, stride))
        assert [core.read(Register.DELAY_COUNT), core.read(Register.RESULT_COUNT)] == counts
    assert core.read(Register.DESIGN_ID) == NETWORK.design_id


def test_each_packet_needs_a_start(build):
    core = CSimulation(build / "firmware")
    core.write(Register.CONTROL, START)
    assert core.read(Register.CONTROL) == START
    core.transfer(draw_random_ticks(0, 5))
    assert core.read(Register.CONTROL) == 0
    with pytest.raises(PhotonestError, match="before replying"):
        core.transfer(draw_random_ticks(0, 5))


def test_every_corner_of_the_features_is_exact(build):
    ticks = np.repeat(np.arange(8, dtype=np.uint32), 37)
    corners = compute_head_inputs(NETWORK, 37 * NETWORK.table[:8], 37)[:, :3]
    assert len(np.unique(corners, axis=0)) == 8 and set(corners.ravel()) == {-256, 255}
    assert np.array_equal(CSimulation(build / "firmware").run(ticks, 37, 1), REFERENCE.run(ticks, 37, 1))


@pytest.mark.parametrize(("window", "stride"), [(0, 1), (38, 1), (64 + 5, 1), (5, 0), (5, 6)])
def test_a_window_out_of_range_is_rejected_and_gives_no_result_in_hardware(build, window, stride):
    simulation = CSimulation(build / "firmware")
    assert feed_packets(simulation, draw_random_ticks(0, 500), window, stride).size == 0
    with pytest.raises(PhotonestError, match="windows of 1 to 37 delays"):
        simulation.run(draw_random_ticks(0, 500), window, stride)


def test_too_few_delays_give_no_rows(build):
    for count in (0, 36):
        assert CSimulation(build / "firmware").run(draw_random_ticks(0, count), 37, 37).shape == (0, 8)


def test_weights_exist_once_and_synthesis_sees_the_same_code(build):
    firmware = build / "firmware"
    assert not list(firmware.rglob("*.txt"))
    for path in [*firmware.glob("*.*"), *firmware.glob("heads/*.*"), *firmware.glob("heads/weights/*")]:
        assert not re.search("__SYNTHESIS__|load_weights_from_txt", path.read_text()), path
    script = (firmware / "build_prj.tcl").read_text()
    assert "set_top photonest_top\n" in script
    simulated = re.findall(r'#include "(.*\.cpp)"', (firmware / "csim.cpp").read_text())
    assert sorted(re.findall(r"add_files (\S+)", script)) == sorted(simulated)


def test_no_type_is_left_at_the_hls4ml_default(build):
    defines = (build / "firmware/heads/defines.h").read_text()
    assert "typedef ap_fixed<9,1> input_t;" in defines
    assert "model_default_t" not in defines


def test_writing_again_elsewhere_gives_the_same_files_and_preserves_user_files(build, original_build):
    firmware = build / "firmware"
    (firmware / "notes.md").write_text("mine")
    (firmware / "heads/weights/stale.h").touch()
    write_firmware(build / "model.onnx", firmware)
    assert (firmware / "notes.md").read_text() == "mine"
    (firmware / "notes.md").unlink()
    assert read_contents(build) == read_contents(original_build)


def test_another_program_replacing_the_bench_is_reported(build):
    (build / "firmware/csim.cpp").write_text("int main() {}")
    with pytest.raises(PhotonestError, match="is not photonest's"):
        CSimulation(build / "firmware")


def test_a_directory_of_other_files_is_not_modified(build):
    before = read_contents(build)
    with pytest.raises(PhotonestError, match="not photonest firmware"):
        write_firmware(build / "model.onnx", build)
    assert read_contents(build) == before


def test_the_program_is_cached_and_the_directory_is_unmodified(build, original_build, session_cache):
    assert CSimulation(build / "firmware").program.is_relative_to(session_cache.resolve())
    assert read_contents(build) == read_contents(original_build)


def test_firmware_beside_the_bundle_is_used_if_it_is_the_same_design(build):
    assert open_csim(make_bundle(NETWORK), build / "model.photonest").directory == build / "firmware"
    with pytest.raises(PhotonestError, match=f"design ID {NETWORK.design_id:08x}, but the model has"):
        open_csim(make_random_bundle(), build / "model.photonest")


def test_a_bundle_alone_gets_firmware_in_the_cache(tmp_path):
    ticks = draw_random_ticks(0, 500)
    backend = open_csim(make_bundle(NETWORK), tmp_path / "alone.photonest")
    assert np.array_equal(backend.run(ticks, 20, 7), REFERENCE.run(ticks, 20, 7))
    assert not list(tmp_path.iterdir())


def test_missing_compiler_sources_or_header_are_reported(build, monkeypatch):
    shutil.rmtree(build / "firmware/heads/weights")
    with pytest.raises(PhotonestError, match=r"does not compile: .*weights/w\d+\.h"):
        CSimulation(build / "firmware")
    with pytest.raises(PhotonestError, match="holds no photonest firmware"):
        CSimulation(build)
    monkeypatch.setenv("PATH", str(build))
    with pytest.raises(PhotonestError, match=r"needs g\+\+.*apt install"):
        CSimulation(build / "firmware")
