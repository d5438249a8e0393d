"""The compact core against the reference: its targets, the edges of its capacity, and loading."""

import os
from dataclasses import replace

import numpy as np
import pytest

from edge_case_models import make_bundle, write_build_directory
from photonest.board.compact.format import FORMAT_ID, LAYOUT, ModelRegister
from photonest.board.compact.image import build_image
from photonest.board.compact.loading import load_model
from photonest.board.faults import WrongDesignError
from photonest.board.interface import Register, read_response
from photonest.model.delay_code import DelayCode
from photonest.model.reference import Reference
from photonest.model.serialization import find_bundle, load_bundle
from photonest.pipeline.bitstream import bitstream
from photonest.rtl.generate import COMPACT_SOURCE_NAMES
from photonest.rtl.lock import render_lock_rtl
from photonest.rtl.simulation import CompactSimulation
from photonest.support.errors import PhotonestError
from photonest.verification.inputs import CaseGenerator
from random_models import draw_random_words, make_random_head, make_random_network, simulate_random_words
from rtl_models import SMALL_CODE, make_small_compact_network
from vendor_mocks import install_tool, make_vivado_files

TLS = load_bundle(find_bundle("tls"))
SMALL = make_small_compact_network()


def count_equal_windows(core, bundle, window_count):
    """Load `bundle` into `core`, and assert equality on the inputs of the equivalence check."""
    core.load(bundle.network)
    reference, total = Reference(bundle.network), 0
    for case in CaseGenerator(bundle, window_count, 1000, 0, simulate_random_words):
        arguments = case.ticks, case.window, case.stride
        assert np.array_equal(core.run(*arguments), reference.run(*arguments)), case.kind
        total += case.rows
    return total


def make_tracking_network():
    """The shape of `dithered_atom`, with shorter windows."""
    code = DelayCode(2, 6, 11, mark_bits=1, tracked_count=1)
    return make_random_network(1, windows=(64, 64), code=code, activation_bits=10)


def make_wide_network():
    """The most columns and the widest words, with neurons that read several rows or none."""
    shape = {"parameters": 3, "members": 2, "columns": 64, "hidden": (33, 17), "windows": (1, 9)}
    network = make_random_network(2, **shape, code=SMALL_CODE, weight_bits=8, activation_bits=12)
    network.members[0][0].weights[:2], network.members[1][1].weights[:, 16:32] = 0, 0
    return network


def make_mixed_network():
    """Sixteen members of unequal depth, rectified and biased features, ranges, four marks and tracking."""
    code = DelayCode(0, 2, 16, mark_bits=2, tracked_count=1)
    base = make_random_network(
        3, windows=(2, 11), members=16, columns=17, member_columns=1, hidden=(), code=code
    )
    deep_head = make_random_head(np.random.default_rng(0), (4, 1, 2, 1, 2), 8, 9, 3)
    unshifted_head = (replace(base.members[1][0], shift=0),)
    return replace(base, members=(deep_head, unshifted_head, *base.members[2:]))


def test_100_000_windows_of_tls_are_equal_under_stalls_and_across_reloads():
    core = CompactSimulation(stall_seed=1)
    for other_network in (make_tracking_network(), SMALL):
        assert count_equal_windows(core, make_bundle(other_network), 1000) >= 1000
        assert count_equal_windows(core, TLS, 50_000) >= 50_000


def test_tls_meets_its_throughput_and_latency():
    core, ticks = CompactSimulation(TLS.network), draw_random_words(TLS.network.code, 0, 48 * 1000)
    core.run(ticks, 48, 48)
    clocks = core.read_packet_clocks()
    assert clocks.trailer <= 384 * 1000  # 10 million photons a second at 80 MHz
    core.run(ticks[:48], 48, 48)
    first = core.read_packet_clocks()
    latencies = first.last_result - first.last_delay, clocks.last_result - clocks.last_delay
    print(f"measured: {clocks.trailer / 1000} clocks a window, latencies of {latencies}")
    assert max(latencies) <= 300


@pytest.mark.parametrize("make_network", [make_wide_network, make_mixed_network])
def test_extreme_models_equal_the_reference_under_stalls(make_network):
    assert count_equal_windows(CompactSimulation(stall_seed=2), make_bundle(make_network()), 1000) >= 1000


@pytest.mark.parametrize(
    ("code", "columns"),
    [(DelayCode(3, 8, 2, mark_bits=2), 32), (DelayCode(19, 11, 0), 1), (DelayCode(0, 0, 30), 3)],
)
def test_every_row_of_extreme_delay_codes(code, columns):
    network = make_random_network(4, windows=(1, 1), members=1, columns=columns, hidden=(), code=code)
    words = code.draw_boundary_words(np.random.default_rng(0))
    assert np.array_equal(CompactSimulation(network).run(words, 1, 1), Reference(network).run(words, 1, 1))


def test_the_longest_window_with_the_largest_sums():
    code = DelayCode(12, 0, 0)
    base = make_random_network(5, windows=(4090, 4096), members=1, columns=2, hidden=(), code=code)
    table = np.array([[-128, 127], [127, -128]])
    network = replace(
        base, table=table, length_gains=base.length_gains * 15, feature_shifts=np.array([24, 25])
    )
    ticks = np.repeat(np.uint32([0, 2**20, 0]), 4100)
    core = CompactSimulation(network)
    for window, stride in ((4096, 97), (4096, 4096), (4090, 500)):
        assert np.array_equal(core.run(ticks, window, stride), Reference(network).run(ticks, window, stride))


def test_the_largest_variance_word():
    base = make_random_network(6, windows=(1, 1), members=16, columns=1, hidden=(), code=SMALL_CODE)
    layer = replace(base.members[0][0], weights=np.zeros((2, 1), np.int64), shift=0)
    members = tuple((replace(layer, bias=np.array([4096 * sign, 4096])),) for sign in (1, -1) * 8)
    network, ticks = replace(base, members=members), np.uint32([0, 5000])
    rows = CompactSimulation(network).run(ticks, 1, 1)
    assert np.array_equal(rows, Reference(network).run(ticks, 1, 1)) and rows[0, 1] > 2**31 - 2**20


def flip_bit(image, rng):
    words = image[rng.integers(len(image))][1]
    words[rng.integers(len(words))] ^= np.uint32(1 << rng.integers(32))


def drop_word(image, rng):
    index = rng.integers(len(image))
    image[index] = image[index][0], np.delete(image[index][1], rng.integers(len(image[index][1])))


def repeat_word(image, rng):
    index = rng.integers(1, len(image))
    image[index] = image[index][0], np.append(image[index][1], image[index][1][-1])


def truncate(image, rng):
    del image[rng.integers(1, len(image)) :]


def write_address_as_data(image, rng):
    index = rng.choice([index for index, burst in enumerate(image) if burst[0] == ModelRegister.ADDRESS])
    image[index] = ModelRegister.DATA, image[index][1]


def assert_is_empty(core):
    words = draw_random_words(SMALL.code, 0, 40)
    core.write(Register.WINDOW, 4)
    core.write(Register.STRIDE, 1)
    assert core.read(Register.DESIGN_ID) == 0
    assert len(read_response(words, core.exchange(words), LAYOUT.word_count)) == 0


@pytest.fixture(scope="module")
def core(session_cache):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CACHE_HOME", str(session_cache))
        return CompactSimulation()


def test_a_new_core_gives_no_result():
    assert_is_empty(CompactSimulation())


@pytest.mark.parametrize("damage", [flip_bit, drop_word, repeat_word, truncate, write_address_as_data])
def test_a_damaged_image_gives_no_result_until_a_complete_one_is_loaded(core, damage):
    rng, ticks = np.random.default_rng(0), draw_random_words(SMALL.code, 1, 30)
    for _ in range(30):
        core.load(SMALL)
        assert np.array_equal(core.run(ticks, 4, 3), Reference(SMALL).run(ticks, 4, 3))
        image = [(register, words.copy()) for register, words in build_image(SMALL)]
        damage(image, rng)
        for burst in image:
            core.write_burst(*burst)
        assert_is_empty(core)


@pytest.mark.parametrize("register", ModelRegister)
def test_any_stray_write_to_a_model_register_unloads_the_model(core, register):
    core.load(SMALL)
    core.write(register, 0)
    assert_is_empty(core)


def test_loading_reports_a_corrupt_transfer_and_another_format(core, monkeypatch):
    monkeypatch.setattr(
        core, "write_burst", lambda *burst: type(core).write_burst(core, burst[0], burst[1][:200])
    )
    with pytest.raises(WrongDesignError, match=f"design 00000000 after loading {SMALL.design_id:08x}"):
        load_model(core, SMALL)
    monkeypatch.setattr(core, "read", lambda offset: FORMAT_ID ^ 1)
    with pytest.raises(WrongDesignError, match=f"format {FORMAT_ID ^ 1:08x}"):
        load_model(core, SMALL)


def test_bitstream_builds_the_compact_core_and_refuses_a_model_beyond_it(build, tmp_path, monkeypatch):
    install_tool(tmp_path, "vivado", make_vivado_files())
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    network = make_random_network(members=1, columns=2, hidden=(), code=SMALL_CODE)
    small_build = write_build_directory(network, tmp_path / "small")
    for directory in (build, small_build):
        (directory / "firmware/board.txt").write_text("PYNQ-Z2\n")
    result = bitstream(small_build, "compact")
    assert result.is_simulated
    source_names = {path.name for path in (result.work_directory / "core").iterdir()}
    assert source_names == set(render_lock_rtl()) > set(COMPACT_SOURCE_NAMES)
    assert "set result_bits 256\n" in (result.work_directory / "system.tcl").read_text()
    with pytest.raises(PhotonestError, match="at most 8 bits in a table entry, but this model has 10"):
        bitstream(build, "compact")
