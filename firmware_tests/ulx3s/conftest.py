import os
from functools import partial
from pathlib import Path

import pytest

from command_line import run_photonest
from photonest.rtl.tools import require_program
from photonest.ulx3s.flow import YOSYS_VARIABLE
from simulated_ulx3s import compile_rtl


@pytest.fixture(scope="session", autouse=True)
def shared_cache(session_cache):
    """One empty cache for the session. Only the tools' own compiled code is kept."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("YOWASP_CACHE_DIR", os.environ.get("YOWASP_CACHE_DIR", str(user_cache / "YoWASP")))
        monkeypatch.setenv("XDG_CACHE_HOME", str(session_cache))
        # `PHOTONEST_YOSYS= make test-ulx3s` tests the pip package's Yosys instead.
        monkeypatch.setenv(YOSYS_VARIABLE, os.environ.get(YOSYS_VARIABLE, str(require_program("yosys"))))
        yield


@pytest.fixture(scope="session")
def rtl_program(tmp_path_factory):
    return compile_rtl(tmp_path_factory.mktemp("rtl"))


@pytest.fixture
def photonest(monkeypatch, capsys):
    return partial(run_photonest, monkeypatch, capsys)
