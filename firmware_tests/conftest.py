import shutil

import pytest

from edge_case_models import make_edge_case_network, write_build_directory


@pytest.fixture(scope="session")
def session_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def private_cache(session_cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(session_cache))


@pytest.fixture(scope="session")
def original_build(tmp_path_factory):
    return write_build_directory(make_edge_case_network(), tmp_path_factory.mktemp("original"))


@pytest.fixture
def build(original_build, tmp_path):
    """A copy of the edge-case model's build directory, for a test to alter, with special characters in its
    name.
    """
    return shutil.copytree(original_build, tmp_path / "my build $1 [a]")
