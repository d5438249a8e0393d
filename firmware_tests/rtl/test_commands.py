"""`photonest verify`, `estimate --backend rtl` and `resources`, as a user meets them."""

import re
import shutil
import sys
from functools import partial

import numpy as np
import pytest

from command_line import run_photonest
from edge_case_models import make_bundle, make_edge_case_network
from photonest.board import selftest
from photonest.model.delay_code import DelayCode
from photonest.model.serialization import save_bundle
from photonest.rtl import tools
from photonest.rtl.generate import write_rtl
from photonest.rtl.simulation import RtlSimulation
from photonest.support.errors import PhotonestError
from photonest.verification.verify import verify
from random_models import draw_random_ticks, make_random_bundle, make_random_network


@pytest.fixture
def build(build):
    write_rtl(make_edge_case_network(), build / "rtl")
    return build


@pytest.fixture
def photonest(monkeypatch, capsys):
    return partial(run_photonest, monkeypatch, capsys)


@pytest.fixture
def no_tools(monkeypatch):
    monkeypatch.setattr(tools, "locate_program", lambda name: None)


def edit_file(path, pattern, replacement):
    text, edits = re.subn(pattern, replacement, path.read_text(), count=1)
    assert edits
    path.write_text(text)


def test_verify_includes_the_verilog_unless_told_not_to(build, photonest):
    status, output, _ = photonest("verify", build, "--windows", 300)
    assert status == 0 and re.search(r"RTL simulation +\d\d\d +0 +0 ", output)
    assert "The compact core did not run: the compact core takes at most 8 bits in a table entry" in output
    status, output, _ = photonest("verify", build, "--windows", 300, "--no-rtl")
    assert status == 0 and "RTL simulation did not run" in output


def test_verify_says_that_verilator_is_missing(build, photonest, no_tools):
    status, output, _ = photonest("verify", build, "--windows", 300)
    assert status == 0 and "RTL simulation did not run: this needs verilator" in output
    status, _, errors = photonest("verify", build, "--rtl")
    assert status == 1 and "conda-forge verilator" in errors


def test_verify_catches_an_altered_bias(build, photonest):
    RtlSimulation(build / "rtl", make_edge_case_network())  # so that a stale program would hide the change
    edit_file(build / "rtl/photonest_heads.v", r"'d8396800\b", "'d8380416")
    status, _, errors = photonest("verify", build, "--windows", 300)
    assert status == 1
    assert re.search(
        r"'RTL simulation'.* the drift word is .*photonest_heads.v, line \d+, is .*8380416", errors
    )


def test_a_corrupted_rtl_simulation_alone_fails_on_every_window(build, monkeypatch):
    original_run = RtlSimulation.run
    monkeypatch.setattr(RtlSimulation, "run", lambda *arguments: original_run(*arguments) ^ 1)
    report = verify(build, 100, rtl=True)
    mismatch_counts = {stage.name: stage.mismatches for stage in report.stages if stage.mismatches}
    assert mismatch_counts == {"RTL simulation": report.rows}


def test_a_core_that_never_responds_is_reported(build):
    edit_file(build / "rtl/photonest_packets.v", "assign output_last = .*", "assign output_last = 0;")
    with pytest.raises(PhotonestError, match="hangs or violates the hardware interface"):
        RtlSimulation(build / "rtl", make_edge_case_network()).run(draw_random_ticks(0, 50), 5, 1)


def test_verilog_that_is_foreign_broken_or_missing_is_rejected(build, photonest):
    with pytest.raises(PhotonestError, match=r"has design ID .* run `photonest build` again"):
        RtlSimulation(build / "rtl", make_random_network())
    edit_file(build / "rtl/photonest_features.v", "endfunction", "endfunktion")
    with pytest.raises(PhotonestError, match=r"does not compile: .*photonest_features\.v:\d+"):
        RtlSimulation(build / "rtl", make_edge_case_network())
    status, _, errors = photonest("resources", build)
    assert status == 1 and "photonest_features.v" in errors
    shutil.rmtree(build / "rtl")
    for command in (["verify", build, "--rtl"], ["resources", build]):
        status, _, errors = photonest(*command)
        assert status == 1 and "holds no photonest_top.v" in errors


def test_estimates_equal_the_software_engine_s(tmp_path, photonest):
    model, delays = tmp_path / "model.photonest", tmp_path / "delays.npy"
    save_bundle(make_bundle(make_edge_case_network()), model)
    np.save(delays, np.random.default_rng(0).exponential(4, (20, 37)))
    for backend in ("software", "rtl"):
        assert (
            photonest("estimate", model, delays, "-o", tmp_path / f"{backend}.csv", "--backend", backend)[0]
            == 0
        )
    rows = [
        [line for line in (tmp_path / name).read_text().splitlines() if not line.startswith("#")]
        for name in ("software.csv", "rtl.csv")
    ]
    assert rows[0] == rows[1] and len(rows[0]) == 21


def test_resources_names_a_missing_tool_or_board(build, photonest, no_tools):
    assert "conda-forge yosys" in photonest("resources", build)[2]
    assert "choose from PYNQ-Z2" in photonest("resources", build, "--board", "none")[2]
    assert "takes rtl or compact" in photonest("resources", build, "--core", "hls")[2]
    assert "8 bits in a table entry" in photonest("resources", build, "--core", "compact")[2]


def test_resources_reports_against_the_board(tmp_path, photonest):
    bundle = make_random_bundle(members=1, columns=1, hidden=(), code=DelayCode(5, 3, 2))
    write_rtl(bundle.network, tmp_path / "my $build; [a]" / "rtl")
    status, output, _ = photonest("resources", tmp_path / "my $build; [a]", "--board", "kv260")
    assert status == 0
    assert re.search(r"LUT +[\d,]{3,} +117,120", output) and re.search(r"DSP +2 +1,248", output)
    assert re.search(r"Longest path: \d\.\d+ ns", output)


def test_a_tool_that_is_too_old_is_skipped(tmp_path, monkeypatch):
    old = tmp_path / "verilator"
    old.write_text("#!/bin/sh\necho Verilator 5.006 2023-01-22\n")
    old.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert tools.locate_program("verilator") != old
    old.write_text("#!/bin/sh\necho Verilator 5.040 2025-08-30\n")
    assert tools.locate_program("verilator") == old


def test_verify_delegates_pynq_to_the_driver(tmp_path, photonest, monkeypatch):
    monkeypatch.setitem(sys.modules, "photonest.verification.verify", None)  # a board has no toolchain
    monkeypatch.setattr(
        selftest, "verify_board", lambda _, windows, seed, device: selftest.BoardReport(windows + seed)
    )
    arguments = "verify", tmp_path, "--windows", 1000, "--seed", 2, "--backend"
    assert photonest(*arguments, "pynq")[:2] == (0, "0 mismatches on 1,002 windows.\n")
    monkeypatch.setattr(
        selftest, "verify_board", lambda *_, device: selftest.BoardReport(5, 1, "a bit differs")
    )
    assert photonest(*arguments, "pynq") == (1, "", "photonest: a bit differs\n")
    assert "takes only pynq" in photonest(*arguments, "csim")[2]
