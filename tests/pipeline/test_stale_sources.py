"""Consumers refuse generated sources that are stale or that mix two models."""

from pathlib import Path

import pytest

from photonest.cli.resources import resources
from photonest.firmware.convert import write_firmware
from photonest.firmware.csim import CSimulation
from photonest.model.serialization import save_bundle
from photonest.quantization.export import export_model
from photonest.quantization.layers import QuantizedNetwork
from photonest.rtl.generate import write_rtl
from photonest.rtl.sources import check_sources
from photonest.support.errors import PhotonestError
from random_models import make_random_bundle

pytestmark = pytest.mark.slow

OLD, NEW = (make_random_bundle(seed, members=1, hidden=(3,)) for seed in (1, 2))


def write_hls_sources(network, directory):
    export_model(QuantizedNetwork(network), directory.with_suffix(".onnx"))
    write_firmware(directory.with_suffix(".onnx"), directory)


def test_resources_rejects_the_core_of_another_model(tmp_path):
    write_rtl(OLD.network, tmp_path / "rtl")
    save_bundle(NEW, tmp_path / "model.photonest")
    with pytest.raises(PhotonestError, match="is not this model's"):
        resources(tmp_path)


@pytest.mark.parametrize(
    ("write_sources", "open_sources", "interrupted_entry"),
    [(write_rtl, check_sources, "photonest_window.v"), (write_hls_sources, CSimulation, "estimate.h")],
)
def test_interrupted_replacement_is_rejected_until_rewritten(
    tmp_path, monkeypatch, write_sources, open_sources, interrupted_entry
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    directory, replace_path = tmp_path / "sources", Path.replace
    write_sources(OLD.network, directory)

    def replace_until_interrupted(path, target):
        if target == directory / interrupted_entry:
            raise KeyboardInterrupt
        return replace_path(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_until_interrupted)
        write_sources(NEW.network, directory)
    with pytest.raises(PhotonestError, match="may mix the sources of two models"):
        open_sources(directory)
    write_sources(NEW.network, directory)
    open_sources(directory)


def test_c_simulation_accepts_a_string_path(tmp_path):
    with pytest.raises(PhotonestError, match="holds no photonest firmware"):
        CSimulation(str(tmp_path))
