"""The posterior head through every stage of the equivalence check, the transport and the fit."""

from dataclasses import replace

import numpy as np
import pytest

from edge_case_models import write_build_directory
from photonest.board.core import CoreBackend
from photonest.firmware.csim import CSimulation
from photonest.model.reference import Reference
from photonest.platforms.catalog import find_board
from photonest.platforms.fit import plan_fit
from photonest.platforms.sizes import compute_network_size
from photonest.platforms.vendor import write_system_script
from photonest.rtl.generate import write_rtl
from photonest.verification.constants import find_altered_constants
from photonest.verification.verify import verify
from random_models import draw_random_ticks, make_random_network, simulate_random_words
from rtl_models import SMALL_CODE

pytestmark = pytest.mark.slow

# An odd knot count leaves one output unpaired, and 55 fill the widest beat.
NETWORK = make_random_network(
    2, windows=(6, 9), members=1, columns=3, hidden=(2,), code=SMALL_CODE, weight_bits=4, knots=55
)


def test_every_stage_is_equal_and_the_compact_core_is_skipped(tmp_path):
    write_rtl(NETWORK, write_build_directory(NETWORK, tmp_path) / "rtl")
    report = verify(tmp_path, 500, simulate=simulate_random_words, rtl=True)
    assert (report.mismatches, report.failure, report.stages[-1].name) == (0, None, "RTL simulation")
    assert "posterior head" in report.compact_skip_reason

    core, ticks = CSimulation(tmp_path / "firmware"), draw_random_ticks(0, 200)
    expected = Reference(NETWORK).run(ticks, 7, 1)
    knots = NETWORK.layout.unpack_outputs(expected, "posterior")
    assert knots.min() < 0 < knots.max() and len(np.unique(knots, axis=0)) > 20
    assert np.array_equal(CoreBackend(core, NETWORK.word_count, packet_delays=17).run(ticks, 7, 1), expected)
    hidden, last = NETWORK.posterior
    altered = replace(NETWORK, posterior=(hidden, replace(last, bias=last.bias + 1)))
    assert find_altered_constants(altered, core)[1].startswith("posterior layer 1 bias")


def test_the_fit_counts_the_head_and_the_dma_has_the_widest_stream(tmp_path):
    board = find_board("KV260")
    fit, fit_without_head = (
        plan_fit(compute_network_size(n), board) for n in (NETWORK, replace(NETWORK, posterior=()))
    )
    added_parts = {"posterior head layer 0", "posterior head layer 1", "wide result stream"}
    assert fit.parts.keys() - fit_without_head.parts.keys() == added_parts
    assert fit.parts["mixture"] == fit_without_head.parts["mixture"]
    write_system_script(tmp_path, board, "hls", NETWORK.word_count)
    assert "set result_bits 1024\n" in (tmp_path / "system.tcl").read_text()
