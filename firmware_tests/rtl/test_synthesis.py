"""The size and speed of the shipped model's core, by Yosys."""

from photonest.board.interface import CLOCK_MHZ
from photonest.model.serialization import find_bundle, load_bundle
from photonest.platforms.catalog import find_board
from photonest.rtl.generate import write_rtl
from photonest.rtl.synthesis import synthesize_compact_core, synthesize_core


def test_the_shipped_model_takes_half_a_pynq_z2_at_100_mhz(tmp_path):
    write_rtl(load_bundle(find_bundle("tls")).network, tmp_path)
    actual = synthesize_core(tmp_path)
    print(actual)
    for fraction in actual.resources.compute_fractions_of(find_board("PYNQ-Z2").resources).values():
        assert 0 < fraction <= 0.5
    assert 1 < actual.longest_path_ns <= 1000 / CLOCK_MHZ


def test_the_compact_core_takes_at_most_3500_luts_and_half_a_pynq_z2_at_100_mhz():
    actual = synthesize_compact_core()
    print(actual)
    assert actual.resources.luts <= 3500
    for fraction in actual.resources.compute_fractions_of(find_board("PYNQ-Z2").resources).values():
        assert 0 < fraction <= 0.5
    assert 1 < actual.longest_path_ns <= 1000 / CLOCK_MHZ
