"""Firmware that is fitted to a board, and the bitstream command, with mocks for the vendor's programs."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

from edge_case_models import make_edge_case_network
from photonest.board.deployment import read_directory
from photonest.cli.main import main
from photonest.firmware.convert import write_firmware
from photonest.firmware.csim import CSimulation
from photonest.model.reference import Reference, evaluate_windows
from photonest.model.serialization import load_bundle
from photonest.pipeline.bitstream import bitstream
from photonest.platforms.catalog import BOARDS, Resources
from photonest.platforms.fit import USABLE_FRACTION, estimate_fit, plan_fit
from photonest.platforms.sizes import compute_network_size
from photonest.rtl.generate import SOURCE_NAMES, write_rtl
from photonest.support.errors import PhotonestError
from photonest.verification.constants import find_altered_constants
from random_models import draw_random_ticks, make_random_network
from vendor_mocks import HEADER, install_tool, make_hls_files, make_timing_report, make_vivado_files

pytestmark = pytest.mark.slow

NETWORK = make_edge_case_network()


@pytest.fixture
def tools(build, tmp_path, monkeypatch):
    (build / "firmware/board.txt").write_text("PYNQ-Z2\n")
    directory = tmp_path / "tools"
    directory.mkdir()
    install_tool(directory, "vitis_hls", make_hls_files())
    install_tool(directory, "vivado", make_vivado_files())
    monkeypatch.setattr(import_module("photonest.pipeline.bitstream"), "locate_program", lambda name: None)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    return directory


def test_heads_that_share_multipliers_are_exact_and_their_weights_are_checked(build):
    size = compute_network_size(NETWORK)
    luts = estimate_fit(size, BOARDS[0], 16).total.luts / USABLE_FRACTION + 1
    small = replace(BOARDS[0], resources=Resources(luts, 1000, 1000))
    factors = [reuse for head in plan_fit(size, small).reuse_factors for reuse in head]
    write_firmware(build / "model.onnx", build / "firmware", small)
    actual_factors = re.findall(
        r"dense_config \{.*?reuse_factor = (\d+)", (build / "firmware/heads/parameters.h").read_text(), re.S
    )
    assert sorted(map(int, actual_factors)) == sorted(factors) and max(factors) > 1
    assert f"set part {small.part}\n" in (build / "firmware/build_prj.tcl").read_text()
    simulation, ticks = CSimulation(build / "firmware"), draw_random_ticks(0, 2000)
    assert np.array_equal(simulation.run(ticks, 9, 1), Reference(NETWORK).run(ticks, 9, 1))
    assert find_altered_constants(NETWORK, simulation) == (0, None)
    assert (build / "firmware/board.txt").read_text() == "PYNQ-Z2\n"


def test_the_command_writes_a_complete_deployment_directory(build, tools, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["photonest", "bitstream", str(build)])
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    assert re.search(r"7\.25 ns.*0\.412 ns.*26,600 LUTs \(50%\)", capsys.readouterr().out, re.S)
    board = build / "board"
    assert read_directory(board).bitstream.read_text() == make_vivado_files()["photonest.bit"]
    with np.load(board / "vectors.npz") as vectors:
        assert vectors["design_id"] == load_bundle(board).network.design_id == NETWORK.design_id
        assert (vectors["ticks"].dtype, vectors["words"].dtype) == (np.uint32, np.int64)
        assert np.array_equal(vectors["words"], evaluate_windows(NETWORK, vectors["ticks"]))
        assert len(np.unique(NETWORK.code.encode(vectors["ticks"]))) == NETWORK.code.size

    [wheel], site = board.glob("*.whl"), build / "site"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", site, wheel], check=True)
    assert (site / "photonest/board/interface.py").is_file()
    assert json.loads((board / "example.ipynb").read_text())["cells"]


def test_the_verilog_core_needs_no_hls_and_paths_stay_out_of_the_scripts(build, tools):
    (tools / "vitis_hls").unlink()
    write_rtl(NETWORK, build / "rtl")
    (build / "rtl/unchecked.v").write_text("module photonest_top; endmodule")
    result = bitstream(build, "rtl", board_files=build)
    assert {path.name for path in (result.work_directory / "core").iterdir()} == set(SOURCE_NAMES)
    assert "did not run, because Verilator is missing" in result.format_summary()
    assert f"board files: {build}\n" in (result.work_directory / "vivado-output.log").read_text()
    assert "my build" not in (result.work_directory / "system.tcl").read_text()


def test_an_edit_of_any_verilog_file_is_rejected(build, tools):
    write_rtl(NETWORK, build / "rtl")
    for name in SOURCE_NAMES:
        text = (build / "rtl" / name).read_text()
        (build / "rtl" / name).write_text(text.replace("posedge", "negedge", 1))
        with pytest.raises(PhotonestError, match=f"not this model's: {name}, line"):
            bitstream(build, "rtl")
        (build / "rtl" / name).write_text(text)


def test_vitis_run_replaces_a_missing_vitis_hls(build, tools):
    (tools / "vitis_hls").rename(tools / "vitis-run")
    log_path = bitstream(build).work_directory / "core/vitis-run-output.log"
    assert "arguments: --mode hls --tcl build_prj.tcl\n" in log_path.read_text()


@pytest.mark.parametrize(
    ("tool", "files", "error", "message"),
    [
        (
            "vivado",
            make_vivado_files() | {"timing.rpt": make_timing_report("-0.842")},
            None,
            r"misses timing.*-0\.842",
        ),
        ("vivado", {}, None, r"did not write .*timing\.rpt"),
        ("vivado", dict(list(make_vivado_files().items())[:3]), None, r"did not write photonest\.hwh"),
        ("vivado", {}, "ERROR: [Place 30-640] too many LUTs", r"too many LUTs .*vivado-output\.log"),
        ("vitis_hls", {}, "ERROR: [HLS 200-70] no part", "vitis_hls failed with status 1: ERROR"),
        ("vitis_hls", {HEADER: make_hls_files()[HEADER].replace("0x20", "0x68")}, None, "window at 0x68"),
    ],
)
def test_a_failure_is_reported_and_leaves_no_directory_to_copy(build, tools, tool, files, error, message):
    install_tool(tools, tool, files, error)
    before = set(build.iterdir())
    with pytest.raises(PhotonestError, match=message):
        bitstream(build)
    assert {path for path in build.iterdir() if path.suffix != ".lock"} == before


def test_a_second_run_preserves_the_notebook_and_ignores_stale_reports(build, tools):
    notebook = bitstream(build).directory / "example.ipynb"
    notebook.write_text("mine")
    bitstream(build)
    install_tool(tools, "vivado", {})
    with pytest.raises(PhotonestError, match="did not write"):
        bitstream(build)
    assert notebook.read_text() == "mine" and (build / "board/photonest.bit").is_file()


def test_missing_tools_are_reported(build, tools, monkeypatch):
    monkeypatch.setenv("PATH", str(tools))
    (tools / "vitis_hls").unlink()
    with pytest.raises(PhotonestError, match=r"needs vitis_hls or vitis-run, not found.*--core rtl"):
        bitstream(build)
    (tools / "vivado").unlink()
    with pytest.raises(
        PhotonestError, match=r"needs vitis_hls or vitis-run, and vivado, not found.*settings64"
    ):
        bitstream(build)


def test_invalid_arguments_are_rejected_before_any_tool_runs(build, tools, monkeypatch):
    def assert_rejected(message, *arguments):
        with pytest.raises(PhotonestError, match=message):
            bitstream(build, *arguments)

    assert_rejected("no core 'vhdl'", "vhdl")
    assert_rejected("--board-files must be a directory", "hls", build / "nowhere")
    write_rtl(make_random_network(members=1, columns=2, hidden=(2,)), build / "rtl")
    assert_rejected("rtl is not this model's", "rtl")
    constants = build / "firmware/constants.h"
    constants.write_text(constants.read_text().replace("FLAG_OUT_OF_RANGE = 1", "FLAG_OUT_OF_RANGE = 0"))
    assert_rejected("differs from the model")
    (build / "firmware/board.txt").unlink()
    assert_rejected("not built for a board.*--board")


def test_a_cache_path_that_would_break_vivado_is_rejected(build, tools, session_cache, monkeypatch):
    (build / "csim cache").mkdir()
    (build / "csim cache/photonest").mkdir()
    CSimulation(build / "firmware")
    (build / "csim cache/photonest/csim").symlink_to(session_cache / "photonest/csim")
    monkeypatch.setenv("XDG_CACHE_HOME", str(build / "csim cache"))
    with pytest.raises(PhotonestError, match="Set XDG_CACHE_HOME"):
        bitstream(build)
