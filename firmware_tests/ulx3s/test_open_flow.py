"""The real Yosys, nextpnr and ecppack. Each runs once, for all tests."""

import json
import os
import re
import shutil

import pytest

from photonest.model.serialization import load_bundle
from photonest.ulx3s import flow
from photonest.ulx3s.design import TOP
from photonest.ulx3s.placement import place_pin_flip_flops
from simulated_ulx3s import (
    make_example_bundles,
    write_ulx3s_build,
)


def test_the_command_builds_a_bitstream_that_meets_timing_and_serves_every_model(
    photonest, tmp_path, monkeypatch
):
    tls, single_atom, _ = make_example_bundles()
    build = write_ulx3s_build(tls, tmp_path / "my build $1 [a]")
    status, output, errors = photonest("bitstream", build, "--core", "compact")
    assert status == 0, errors
    assert re.search(r"ULX3S-85F, with the compact core.*met: up to.*photonest flash", output, re.S)
    timing = json.loads((build / "board/timing.json").read_text())
    assert timing["fmax_mhz"] >= timing["clock_mhz"] >= 80 and 2000 < timing["lut_count"] < 16_000
    content = (build / "board/photonest.bit").read_bytes()
    # The preamble, and the command that verifies the LFE5U-85F's IDCODE.
    assert bytes.fromhex("ffffbdb3") in content[:128] and bytes.fromhex("e2000000 41113043") in content[:256]

    monkeypatch.setattr(flow, "_run_tool", lambda *_: pytest.fail("the bitstream was not cached"))
    other_build = write_ulx3s_build(single_atom, tmp_path / "other")
    assert photonest("bitstream", other_build)[0] == 0
    assert (other_build / "board/photonest.bit").read_bytes() == content
    assert load_bundle(other_build / "board").network.design_id == single_atom.network.design_id

    (tmp_path / "openFPGALoader").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert photonest("flash", build)[0] == 0


def test_the_flip_flops_of_the_timed_pins_are_beside_the_pads_that_nextpnr_reports():
    log = (flow.build_bitstream()[0] / "nextpnr.log").read_text()
    pads = re.findall(r"pin '(\w+)(?:\[(\d)\])?\$tr_io' constrained to Bel 'X(\d+)/Y(\d+)/", log)
    netlist = json.loads((flow.synthesize_design() / "netlist.json").read_text())
    place_pin_flip_flops(netlist)
    module, distances = netlist["modules"][TOP], []
    for name, index, *pad in pads:
        net = [module["ports"][name]["bits"][int(index or 0)]]
        for cell in module["cells"].values():
            if "BEL" in cell["attributes"] and net in (cell["connections"]["DI"], cell["connections"]["Q"]):
                tile = re.findall(r"\d+", cell["attributes"]["BEL"])[:2]
                distances.append(sum(abs(int(a) - int(b)) for a, b in zip(tile, pad, strict=True)))
    assert len(distances) == 3 * 2 + 4 and max(distances) <= 3
