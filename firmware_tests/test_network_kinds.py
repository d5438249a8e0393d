"""Convolutions, feature ranges, marks and tracking, through hls4ml, the equivalence check and the fit."""

import re
import shutil
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from typer.testing import CliRunner

from edge_case_models import make_bundle, make_edge_case_convolutions, write_build_directory
from photonest.board.interface import Register
from photonest.cli.verify import app as verify_command
from photonest.firmware import convert
from photonest.firmware.csim import CSimulation
from photonest.model.reference import Reference
from photonest.platforms.catalog import Resources, find_board
from photonest.platforms.fit import DMA_AND_BUSES, USABLE_FRACTION, estimate_fit, plan_fit
from photonest.platforms.sizes import compute_network_size
from photonest.rtl.generate import SKIP_REASON_NAME, write_rtl, write_rtl_or_reason
from photonest.rtl.sources import check_sources
from photonest.support.errors import PhotonestError
from photonest.verification.constants import find_altered_constants
from photonest.verification.inputs import CaseGenerator
from photonest.verification.ties import find_sliding_ties
from photonest.verification.verify import verify
from random_models import (
    CONVOLUTION_SHAPE,
    PAPER_SHAPE,
    draw_random_ticks,
    draw_random_words,
    make_random_network,
    simulate_random_words,
)

pytestmark = pytest.mark.slow

NETWORK = make_edge_case_convolutions(mark_bits=2, tracked_count=1)
KV260 = find_board("KV260")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_build_directory(NETWORK, tmp_path_factory.mktemp("convolutions"))


def test_every_stage_is_equal(directory):
    report = verify(directory, 1000, simulate=simulate_random_words)
    assert (report.mismatches, report.failure) == (0, None)
    assert report.feature_ties > 0 < report.layer_ties
    assert {"every-bank", "input-bit"} < set(report.rows_by_kind)
    assert (report.mark_count, report.input_bits) == (4, 10)


def test_the_command_reports_marked_windows_and_fails_on_a_wrong_bank_or_input_bit(directory, monkeypatch):
    run = CSimulation.run
    for bit in (NETWORK.code.tick_bits, NETWORK.code.input_fields[0][0]):
        mask = ~np.uint32(1 << bit)
        monkeypatch.setattr(
            CSimulation, "run", lambda core, words, *sizes, mask=mask: run(core, words & mask, *sizes)
        )
        result = CliRunner().invoke(verify_command, [str(directory), "--windows", "100", "--no-rtl"])
        assert "first mismatch at the stage 'C simulation'" in str(result.exception)
        assert "The windows were marked, with all 4 marks." in result.output
        assert "all 10 bits of the tracked inputs" in result.output


def test_no_delay_before_a_gap_reaches_the_convolutions_after_it(directory):
    core, ticks = CSimulation(directory / "firmware"), draw_random_words(NETWORK.code, 0, 50)
    core.write(Register.WINDOW, 10)
    core.write(Register.STRIDE, 1)
    words = ticks.copy()
    words[23] |= 2**31
    actual = np.reshape(core.exchange(words), (-1, 4))[:-1, :3].astype(np.int32)
    expected = [Reference(NETWORK).run(run, 10, 1)[:, :3] for run in (ticks[:23], ticks[23:])]
    assert np.array_equal(actual, np.vstack(expected))


def test_shared_multipliers_are_exact_and_altered_constants_are_reported(directory, tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "plan_fit", lambda size, board: estimate_fit(size, board, 1, 16))
    firmware = shutil.copytree(directory / "firmware", tmp_path / "firmware")
    convert.write_firmware(directory / "model.onnx", firmware, KV260)
    assert re.search(r"reuse_factor = 10;", (firmware / "convolution2" / "parameters.h").read_text())
    core, ticks = CSimulation(firmware), draw_random_words(NETWORK.code, 1, 300)
    assert np.array_equal(core.run(ticks, 41, 3), Reference(NETWORK).run(ticks, 41, 3))
    assert find_altered_constants(NETWORK, core) == (0, None)

    *first_layers, last = NETWORK.convolutions
    other = replace(NETWORK, convolutions=(*first_layers, replace(last, weights=last.weights ^ 1)))
    count, first = find_altered_constants(other, core)
    assert count == last.weights.size + 1  # and the design ID
    assert first.startswith("convolution2 layer 0 weights (convolution2/weights/")
    count, first = find_altered_constants(replace(NETWORK, feature_bias=NETWORK.feature_bias + 1), core)
    assert (count, first.partition(",")[0]) == (18, "feature bias (constants.h)")
    for label in ("mark field", "input fields"):
        core.constants[label].values[0] += 1
    count, first = find_altered_constants(NETWORK, core)
    assert (count, first) == (2, "mark field (constants.h), entry 0, is 20, but the bundle has 19")


def test_a_window_has_a_convolution_tie_exactly_if_one_of_its_positions_does():
    network = make_random_network(columns=2, windows=(5, 5), convolutions=((3, 2),))
    [layer], ticks = network.convolutions, draw_random_ticks(0, 400)
    rows = network.table[network.code.encode(ticks)]
    sums = [layer.weights @ rows[index : index + 3].ravel() + layer.bias for index in range(398)]
    quotients = [[Fraction(int(total), 2**layer.shift) for total in totals] for totals in sums]
    has_tie = [any(value.denominator == 2 and 0 < value < 255 for value in values) for values in quotients]
    assert any(has_tie)
    assert find_sliding_ties(network, ticks, 5)[:, -1].tolist() == [
        any(has_tie[index : index + 3]) for index in range(396)
    ]


def test_the_first_convolution_is_driven_to_its_extremes():
    cases = CaseGenerator(make_bundle(NETWORK), 100, 100, 0, simulate_random_words)
    starts = np.vstack([case.windows[:, :3] for case in cases if case.kind == "saturating"])
    weights = NETWORK.convolutions[0].weights
    sums = NETWORK.table[NETWORK.code.encode(starts)].reshape(len(starts), -1) @ weights.T
    taps = [NETWORK.table @ tap.T for tap in np.split(weights, 3, axis=1)]
    assert np.array_equal(sums.max(axis=0), sum(tap.max(axis=0) for tap in taps))
    assert np.array_equal(sums.min(axis=0), sum(tap.min(axis=0) for tap in taps))


def test_small_convolutions_take_a_delay_every_clock_and_wide_ones_share_multipliers():
    small = plan_fit(compute_network_size(make_random_network(**CONVOLUTION_SHAPE)), KV260)
    wide = plan_fit(
        compute_network_size(make_random_network(columns=24, convolutions=((6, 64), (6, 64)))), KV260
    )
    assert small.clocks_per_delay == 1 < wide.clocks_per_delay
    assert max(small.utilization, wide.utilization) <= USABLE_FRACTION
    assert wide.parts["convolution 1"].luts > wide.parts["member 0 layer 0"].luts
    assert f"about {wide.clocks_per_delay} clocks a delay" in str(wide)


def test_convolutions_that_cannot_fit_are_reported():
    network = make_random_network(columns=8, convolutions=((2, 256), (8, 256), (1, 4)))
    tiny = replace(KV260, resources=DMA_AND_BUSES + Resources(luts=20_000, dsps=50, brams=20))
    with pytest.raises(PhotonestError, match="The convolutions dominate"):
        plan_fit(compute_network_size(network), tiny)


def test_the_verilog_core_skips_the_published_ensemble_with_a_reason(tmp_path):
    small, paper = make_random_network(members=1, columns=2, hidden=()), make_random_network(**PAPER_SHAPE)
    reason = r"at most 40,000, but this model has 5\d,\d\d\d; use the hls4ml core"
    with pytest.raises(PhotonestError, match=reason):
        write_rtl(paper, tmp_path)
    write_rtl(small, tmp_path)
    write_rtl_or_reason(paper, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [SKIP_REASON_NAME]
    with pytest.raises(PhotonestError, match=reason):
        check_sources(tmp_path)
    write_rtl_or_reason(small, tmp_path)
    check_sources(tmp_path)
