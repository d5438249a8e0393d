"""A bounded model check of packets_properties.sv, by Yosys and the ABC that comes with it."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from photonest.rtl import tools
from photonest.rtl.generate import render_compact_rtl

PROPERTIES = Path(__file__).with_name("packets_properties.sv")
MODULES = ("photonest_packets.v", "photonest_queue.v")
CLOCKS = 16
"""Enough to overflow the queue, which MIN_SPARE shrinks to 4 entries. The seeded overflows show that."""
SCRIPT = """
read_verilog -formal {sources}; chparam -set SERIAL {is_serial:d} packets_properties
chparam -set MIN_SPARE {is_serial:d} photonest_queue
prep -flatten -top packets_properties; memory_map; chformal -lower; opt -full; check -assert
techmap; opt -fast; dffunmap; aigmap; opt_clean -purge; write_aiger -zinit model.aig
"""


def find_failing_clock(directory, form, bug=None):
    """Return the first clock in which a property can fail, or None if all hold for `CLOCKS` clocks."""
    sources = {name: render_compact_rtl()[name] for name in MODULES}
    assert not bug or sum(text.count(bug[0]) for text in sources.values()) == 1
    for name, text in sources.items():
        (directory / name).write_text(text.replace(*bug) if bug else text)
    shutil.copy(PROPERTIES, directory)
    yosys = tools.require_program("yosys")
    script = SCRIPT.format(sources=" ".join([*MODULES, PROPERTIES.name]), is_serial=form == "compact")
    subprocess.run([yosys, "-q", "-p", script], cwd=directory, check=True)
    command = [
        yosys.with_name("yosys-abc"),
        "-c",
        f"read model.aig; scleanup; dc2; bmc3 -g -F {CLOCKS}",
    ]
    output = subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout
    if failure := re.search(r"was asserted in frame (\d+)", output):
        return int(failure[1])
    assert f"No output asserted in {CLOCKS} frames" in output
    return None


@pytest.mark.parametrize("form", ["unrolled", "compact"])
def test_the_properties_hold(form, tmp_path):
    assert find_failing_clock(tmp_path, form) is None


BUGS = {
    "overflow": ("unrolled", "(1 << ADDRESS_BITS) - RESERVED", "(1 << ADDRESS_BITS) - RESERVED + 1"),
    "overflow behind a slow estimator": (
        "compact",
        "(1 << ADDRESS_BITS) - RESERVED",
        "(1 << ADDRESS_BITS) - RESERVED + 1",
    ),
    "loss": ("unrolled", "wire pop = valid && ready;", "wire pop = valid;"),
    "duplication": ("unrolled", "if (pop) head <=", "if (pop && !push) head <="),
    "delay taken without a handshake": ("unrolled", "accepted <= accept;", "accepted <= input_valid;"),
    "early trailer": (
        "compact",
        "packet_done <= has_drained && estimator_idle",
        "packet_done <= has_drained",
    ),
    "missing trailer": ("compact", "awaits_idle <= has_drained && !estimator_idle", "awaits_idle <= 0"),
}


@pytest.mark.parametrize("name", BUGS)
def test_a_seeded_bug_is_found(name, tmp_path):
    form, *bug = BUGS[name]
    assert find_failing_clock(tmp_path, form, bug) is not None
