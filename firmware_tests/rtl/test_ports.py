"""Runs the cocotb tests in axi_bench.py and compact_bench.py on Verilator."""

import os
import sys
from pathlib import Path

import pytest
from cocotb_tools.runner import get_results, get_runner

from edge_case_models import make_bundle
from photonest.model.serialization import find_bundle, load_bundle, save_bundle
from photonest.rtl import tools
from photonest.rtl.generate import COMPACT_SOURCE_NAMES, SOURCE_NAMES, TOP, write_compact_rtl, write_rtl
from rtl_models import make_convolving_network, make_small_compact_network

# With every signal of the heads visible, the build would take minutes.
ONLY_THE_TOP_IS_VISIBLE = f'`verilator_config\npublic_flat_rw -module "{TOP}" -var "*"\n'


@pytest.mark.parametrize("model", ["convolving", "tls"])
def test_the_ports(model, tmp_path, monkeypatch):
    bundle = (
        make_bundle(make_convolving_network()) if model == "convolving" else load_bundle(find_bundle(model))
    )
    write_rtl(bundle.network, tmp_path)
    run_bench("axi_bench.py", bundle, SOURCE_NAMES, tmp_path, monkeypatch)


def test_the_ports_of_the_compact_core(tmp_path, monkeypatch):
    write_compact_rtl(tmp_path)
    bundle = make_bundle(make_small_compact_network())
    run_bench("compact_bench.py", bundle, COMPACT_SOURCE_NAMES, tmp_path, monkeypatch)


def run_bench(bench_name, bundle, source_names, tmp_path, monkeypatch):
    bench = Path(__file__).with_name(bench_name)
    save_bundle(bundle, tmp_path / "model.photonest")
    (tmp_path / "visible.vlt").write_text(ONLY_THE_TOP_IS_VISIBLE)
    monkeypatch.setenv("PATH", str(tools.require_program("verilator").parent), prepend=os.pathsep)
    # cocotb hands on this Python's library path, which would break conda's own Python.
    monkeypatch.setenv(
        "MAKEFLAGS", f"OPT_FAST=-O0 OPT_GLOBAL=-O0 VM_PARALLEL_BUILDS=0 PYTHON3={sys.executable}"
    )
    monkeypatch.syspath_prepend(bench.parent)
    runner = get_runner("verilator")
    runner.build(
        sources=[tmp_path / name for name in source_names],
        hdl_toplevel=TOP,
        # Verilator's lint warnings are fatal here.
        build_args=["--no-public-flat-rw", str(tmp_path / "visible.vlt"), "--default-language", "1364-2005"],
        build_dir=tmp_path / "build",
        timescale=("1ns", "1ps"),
    )
    results = runner.test(
        bench.stem,
        TOP,
        seed=0,
        plusargs=["+verilator+rand+reset+2", "+verilator+seed+1"],
        extra_env={"PHOTONEST_BUNDLE": str(tmp_path / "model.photonest"), "COCOTB_LOG_LEVEL": "WARNING"},
    )
    assert get_results(results) == (bench.read_text().count("@bench_test"), 0)
