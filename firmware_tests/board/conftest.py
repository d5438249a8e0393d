import shutil
from pathlib import Path

import numpy as np
import pynq
import pytest
from pynq import Device
from pynq.pl_server import global_state
from zynq import Zynq

from photonest.board import mmio
from photonest.model.reference import Reference
from photonest.model.serialization import load_bundle

PREPARED = Path(__file__).parents[2] / "build" / "board-tests"


@pytest.fixture(params=["hls", "rtl"])
def core(request):
    return request.param


@pytest.fixture
def directory(core, tmp_path):
    return shutil.copytree(PREPARED / core, tmp_path / "my board")


@pytest.fixture
def other_directory(core):
    """Built from another model."""
    return PREPARED / {"hls": "rtl", "rtl": "hls", "compact": "rtl"}[core]


@pytest.fixture
def zynq(monkeypatch, tmp_path):
    monkeypatch.setattr(pynq.ps, "CPU_ARCH", Zynq.arch, raising=False)  # PYNQ 3.0.1 ignores the device's.
    monkeypatch.setattr(global_state, "STATE_DIR", str(tmp_path))
    monkeypatch.setattr(global_state, "initial_global_state_file_boot_check", lambda: None)  # It reads sysfs.
    monkeypatch.setattr(mmio, "RECORD_PATH", tmp_path / "lock.json")
    Device.active_device = zynq = Zynq()
    yield zynq
    if zynq.core:
        zynq.core.close()
    assert zynq.violations == []


@pytest.fixture
def reference(directory):
    return Reference(load_bundle(directory).network)


@pytest.fixture
def ticks():
    return np.random.default_rng(11).exponential(4000, 12_000).astype(np.uint32)


@pytest.fixture
def edit_handoff(directory):
    def edit_file(old, new):
        path = directory / "photonest.hwh"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return edit_file


@pytest.fixture
def short_transfers(edit_handoff):
    """Vivado's default limit, 16,383 bytes, so that a few thousand delays make several packets."""
    edit_handoff('length_width" VALUE="26"', 'length_width" VALUE="14"')
