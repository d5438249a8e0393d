from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from photonest.live.forward import forward
from photonest.live.session import LiveRun
from photonest.live.tcp import TcpListener
from photonest.runs.batch import estimate_file
from photonest.support.errors import PhotonestError
from ptu_files import draw_random_tags, encode_t2, write_ptu
from random_models import make_random_bundle


def create_bundle(**detector):
    return replace(make_random_bundle(lifetime_s=26e-9), experiment={"detector": detector})


@pytest.fixture
def path(tmp_path):
    return write_ptu(tmp_path / "run.ptu", encode_t2(draw_random_tags(0, 300), np.arange(300) % 3))


@pytest.mark.parametrize(
    ("detector", "channel", "message"),
    [
        ({"detectors": 2}, "0", "for 2 detectors, but the input has 1 channel.*--detectors 2"),
        ({"detectors": 2}, "0,1,2", "for 2 detectors, but the input has 3"),
        ({"detectors": 1, "dead_time": "20 ns"}, "0,1", "1 detector with dead time"),
        ({"detectors": 1, "dead_time": {"nuisance": [0, 0.5]}}, "0,1", "1 detector with dead time"),
    ],
)
def test_a_mismatched_channel_count_is_refused(path, detector, channel, message):
    output = path.with_suffix(".csv")
    with pytest.raises(PhotonestError, match=message):
        estimate_file(create_bundle(**detector), path, output, channel=channel)
    with pytest.raises(PhotonestError, match=message):
        LiveRun(create_bundle(**detector), path, output, channel=channel).run("20s")
    assert not output.exists()


@pytest.mark.parametrize(
    ("detector", "options", "photon_count"),
    [
        ({"detectors": 2, "dead_time": 1}, {"channel": "0,1"}, 200),
        ({"detectors": 2, "dead_time": 1}, {"channel": "0", "detectors": 2}, 100),
        ({"detectors": 1, "dead_time": "0.0 ns"}, {"channel": "0,1,2"}, 300),
    ],
)
def test_a_matching_detector_count_is_accepted(path, detector, options, photon_count):
    assert estimate_file(create_bundle(**detector), path, **options).photons == photon_count


def test_forward_sends_its_channel_count(path):
    def run_receiver(**options):
        listener = TcpListener(0)
        with ThreadPoolExecutor(1) as pool:
            run = LiveRun(create_bundle(detectors=2), listener, timeout=60, **options)
            sent = pool.submit(forward, path, str(listener.port), channel=0)
            try:
                return run.run("30s"), sent
            except PhotonestError as error:
                return error, sent

    error, sent = run_receiver()
    assert "the input has 1 channel" in str(error)
    assert "did not receive all tags" in str(sent.exception())
    result, sent = run_receiver(detectors=2)
    assert result.photons == sent.result().photons == 100


def test_a_selected_channel_without_photons_leaves_no_rows(tmp_path):
    path = write_ptu(tmp_path / "run.ptu", encode_t2(draw_random_tags(0, 50_000)))
    with pytest.raises(PhotonestError, match="channel 1 holds no photons"):
        estimate_file(create_bundle(detectors=2), path, tmp_path / "run.csv", channel="0,1")
    assert list(tmp_path.iterdir()) == [path]
