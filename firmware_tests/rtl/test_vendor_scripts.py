"""The generated Tcl, run by tclsh with mocks that record each of the vendor's commands."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from photonest.platforms.catalog import BOARDS
from photonest.platforms.vendor import write_system_script
from photonest.rtl.generate import render_rtl
from photonest.rtl.lock import render_lock_modules
from photonest.rtl.tools import locate_program
from random_models import make_random_network

TCLSH = locate_program("tclsh") or "tclsh"
RECORDER = Path(__file__).with_name("vendor_recorder.tcl")
# Clock out, reset out, master, memory port, and the clock inputs of those two ports.
ZYNQ_7000 = "FCLK_CLK0 FCLK_RESET0_N M_AXI_GP0 S_AXI_HP0 M_AXI_GP0_ACLK S_AXI_HP0_ACLK"
ULTRASCALE = "pl_clk0 pl_resetn0 M_AXI_HPM0_FPD S_AXI_HP0_FPD maxihpm0_fpd_aclk saxihp0_fpd_aclk"
# Bits 0 to 3 of the first Pmod in base.xdc of each board's PYNQ base overlay.
FIRST_PMOD_ROWS = {
    "PYNQ-Z2": "Y18 Y19 Y16 Y17",
    "KV260": "H12 E10 D10 C11",
    "ZCU104": "G8 H8 G7 H7",
    "RFSoC4x2": "AF16 AG17 AJ16 AK17",
}


def record_calls(script, status=0, **variables):
    environment = os.environ | {"BOARD_VERSIONS": "1.10 1.4", "RUN_PROGRESS": "100%"} | variables
    process = subprocess.run([TCLSH, RECORDER, script], env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (status, "")
    return [line.split("\t") for line in process.stdout.splitlines()]


def get_arguments(calls, command):
    return [call[1:] for call in calls if call[0] == command]


def get_properties(calls, cell):
    actual = {}
    for first, words, target in get_arguments(calls, "set_property"):
        if (first, target) == ("-dict", cell):
            actual |= dict(re.findall(r"CONFIG\.(\S+) (\S+)", words))
    return actual


@pytest.fixture
def script(tmp_path):
    return tmp_path / "a $b [exit 3] {" / "system.tcl"


@pytest.mark.parametrize("core", ["hls", "rtl", "compact"])
@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board.name)
def test_every_bus_clock_and_reset_is_connected_once(script, board, core):
    write_system_script(script.parent, board, core, 4)
    calls = record_calls(script)
    is_zynq_7000 = board.name == "PYNQ-Z2"
    clock, reset, master, memory, *port_clocks = (
        f"ps/{p}" for p in (ZYNQ_7000 if is_zynq_7000 else ULTRASCALE).split()
    )
    assert sorted(get_arguments(calls, "connect_bd_intf_net")) == sorted(
        [
            [master, "control_bus/S00_AXI"],
            ["control_bus/M00_AXI", "dma/S_AXI_LITE"],
            ["control_bus/M01_AXI", "photonest_0/s_axi_control"],
            ["dma/M_AXI_MM2S", "memory_bus/S00_AXI"],
            ["dma/M_AXI_S2MM", "memory_bus/S01_AXI"],
            ["memory_bus/M00_AXI", memory],
            ["dma/M_AXIS_MM2S", "photonest_0/delays"],
            ["photonest_0/results", "dma/S_AXIS_S2MM"],
        ]
    )
    inputs = {
        "zynq_ultra_ps_e": {},
        "processing_system7": {},
        "smartconnect": {"aclk": clock, "aresetn": "resets/interconnect_aresetn"},
        "proc_sys_reset": {"slowest_sync_clk": clock, "ext_reset_in": reset},
        "photonest_top": {"ap_clk": clock, "ap_rst_n": "resets/peripheral_aresetn"},
        "photonest_lock": {
            "ap_clk": clock,
            "ap_rst_n": "resets/peripheral_aresetn",
            "core_reset": "zero/dout",
        },
        "xlconstant": {},
        "axi_dma": dict.fromkeys(["s_axi_lite_aclk", "m_axi_mm2s_aclk", "m_axi_s2mm_aclk"], clock)
        | {"axi_resetn": "resets/peripheral_aresetn"},
    }
    cells = {
        name: re.sub(r"^xilinx.com:\w+:|:1.0$", "", kind)
        for *_, kind, name in get_arguments(calls, "create_bd_cell")
    }
    wires = [
        [source, f"{name}/{pin}"] for name, kind in cells.items() for pin, source in inputs[kind].items()
    ]
    wires += [[port, f"photonest_0/{port}"] for *_, port in get_arguments(calls, "create_bd_port")]
    assert sorted(get_arguments(calls, "connect_bd_net")) == sorted(
        wires + [[clock, pin] for pin in port_clocks]
    )

    assert cells["ps"] == ("processing_system7" if is_zynq_7000 else "zynq_ultra_ps_e")
    ps = get_properties(calls, "ps")
    assert (
        ps["PCW_FPGA0_PERIPHERAL_FREQMHZ" if is_zynq_7000 else "PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ"] == "100"
    )
    ports = {
        name.split("USE_")[1].strip("_") for name, value in ps.items() if "USE_" in name and value == "1"
    }
    assert ports == {"M_AXI_GP0", "S_AXI_HP0" if is_zynq_7000 else "S_AXI_GP2"}
    assert get_properties(calls, "control_bus") == {"NUM_SI": "1", "NUM_MI": "2"}
    assert get_properties(calls, "memory_bus") == {"NUM_SI": "2", "NUM_MI": "1"}
    assert get_arguments(calls, "create_project")[0][-1] == board.part
    assert ["board_part", f"{board.vivado_board}:1.10", ""] in get_arguments(calls, "set_property")
    assert (["core"] in get_arguments(calls, "add_files")) == (core != "hls")
    assert script.with_name("pins.xdc").exists() == (cells["photonest_0"] == "photonest_lock")
    steps = ["assign_bd_address", "validate_bd_design", "launch_runs", "wait_on_run", "report_timing_summary"]
    assert [call[0] for call in calls if call[0] in steps] == steps
    assert script.with_name("photonest.bit").is_file() and script.with_name("photonest.hwh").is_file()


@pytest.mark.parametrize(("parameters", "bits"), [(1, 128), (3, 256), (8, 1024)])
def test_the_dma_has_the_widths_of_the_verilog_cores_ports(script, parameters, bits):
    network = make_random_network(parameters=parameters, members=1, columns=2, hidden=(2,))
    write_system_script(script.parent, BOARDS[0], "rtl", network.word_count)
    dma, top = get_properties(record_calls(script), "dma"), render_rtl(network)["photonest_top.v"]
    port_bits = {name: int(high) + 1 for high, name in re.findall(r"\[(\d+):0\]\s+(\w+)_TDATA", top, re.I)}
    assert int(dma["c_m_axis_mm2s_tdata_width"]) == port_bits["delays"] == 32
    assert int(dma["c_s_axis_s2mm_tdata_width"]) == port_bits["results"] == bits
    assert int(dma["c_m_axi_s2mm_data_width"]) >= bits and int(dma["c_m_axi_mm2s_data_width"]) >= 32
    assert int(dma["c_m_axi_s2mm_data_width"]) // 8 * int(dma["c_s2mm_burst_size"]) <= 4096
    assert (dma["c_include_sg"], dma["c_sg_length_width"]) == ("0", "26")


@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board.name)
def test_every_pin_of_the_lock_has_a_port_a_site_and_a_timing_constraint(script, board):
    header = render_lock_modules(["photonest_lock.v"])["photonest_lock.v"].split("core_reset")[0]
    directions = {
        f"{name}[{bit}]" if high else name: direction[0].upper()
        for direction, high, names in re.findall(r"(input|output) \w+ (?:\[(\d):0\] )?([\w, ]+)", header)
        for name in re.findall(r"\w+", names)
        for bit in range(int(high or 0) + 1)
    }
    if board.name == "KV260":  # It has one Pmod connector.
        del directions["sigma_delta"], directions["locked"]
    inputs = {port for port, direction in directions.items() if direction == "I"}
    assert inputs == {"detector[0]", "detector[1]", "gate"}

    write_system_script(script.parent, board, "compact", 8)
    calls, ports = record_calls(script), {}
    for _, direction, *bounds, name in get_arguments(calls, "create_bd_port"):
        names = [f"{name}[{bit}]" for bit in range(int(bounds[3]), int(bounds[1]) + 1)] if bounds else [name]
        ports |= dict.fromkeys(names, direction)
    assert ports == directions
    assert ["-fileset", "constrs_1", "-norecurse", "pins.xdc"] in get_arguments(calls, "add_files")
    assert get_properties(calls, "photonest_0") == {"CLOCK_KHZ": "100000"}
    assert get_properties(calls, "zero")["CONST_VAL"] == "0"

    calls, properties = record_calls(script.with_name("pins.xdc")), {}
    for _, words, port in get_arguments(calls, "set_property"):
        properties[port] = dict(zip(words.split()[::2], words.split()[1::2], strict=True))
    assert properties.keys() == directions.keys()
    assert len({values["PACKAGE_PIN"] for values in properties.values()}) == len(properties)
    assert {port for port, values in properties.items() if values.get("PULLTYPE") == "PULLDOWN"} == inputs
    dac_ports = ("dac_cs_n", "dac_din", "dac_ldac_n", "dac_sclk")
    assert [properties[port]["PACKAGE_PIN"] for port in dac_ports] == FIRST_PMOD_ROWS[board.name].split()
    expected_standard = "LVCMOS18" if board.name == "RFSoC4x2" else "LVCMOS33"
    assert {values["IOSTANDARD"] for values in properties.values()} == {expected_standard}
    limits = [
        (set(call[-2].split()), call[-3], float(call[-1])) for call in get_arguments(calls, "set_max_delay")
    ]
    assert limits == [(inputs, "-from", 5), (directions.keys() - inputs, "-to", 10)]


def test_a_path_is_not_evaluated(script):
    write_system_script(script.parent, BOARDS[0], "hls", 4)
    calls = record_calls(script, PHOTONEST_BOARD_FILES="/a b/[exit 3]/$c")
    assert get_arguments(calls, "set_param") == [["board.repoPaths", "{/a b/[exit 3]/$c}"]]


@pytest.mark.parametrize(
    ("variables", "message"),
    [({"BOARD_VERSIONS": ""}, "no board files .*--board-files"), ({"RUN_PROGRESS": "40%"}, "failed")],
)
def test_missing_board_files_or_a_failed_run_stop_the_script(script, variables, message):
    write_system_script(script.parent, BOARDS[0], "hls", 4)
    assert re.match(f"ERROR: .*{message}", record_calls(script, 1, **variables)[-1][0])
    assert not script.with_name("photonest.bit").exists()


def test_the_hls_script_synthesizes_files_that_exist_without_our_substitute_header(build):
    calls = record_calls(build / "firmware/build_prj.tcl")
    for name, _, flags in get_arguments(calls, "add_files"):
        assert (build / "firmware" / name).is_file() and "-I" not in flags
    assert get_arguments(calls, "create_clock") == [["-period", "10.0", "-name", "default"]]
    assert [call[0] for call in calls[-2:]] == ["csynth_design", "export_design"]
