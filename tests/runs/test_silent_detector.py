"""A two-detector model gets no window from the photons of one detector."""

from dataclasses import replace

import numpy as np
import pytest

from live_runs import run_in_background, wait_until
from photonest.live.forward import forward
from photonest.live.tcp import TcpListener
from photonest.readers.formats import read_source
from photonest.readers.options import ReadOptions
from photonest.runs.batch import estimate_file
from photonest.streaming.estimates import Estimates
from photonest.streaming.status import Status
from ptu_files import draw_random_tags, encode_t2, write_ptu
from random_models import make_random_bundle
from read_files import iter_values, open_bytes

ONE_DETECTOR = make_random_bundle(lifetime_s=26e-9)
TWO_DETECTORS = replace(ONE_DETECTOR, experiment={"detector": {"detectors": 2}})
TAGS = np.unique(draw_random_tags(0, 3000))
INDICES = np.arange(len(TAGS))


@pytest.fixture
def path(tmp_path):
    """Channel 1 is blocked from tag 1000 to tag 2000, apart from a dark count at tag 1500."""
    channels = np.where((INDICES < 1000) | (INDICES > 2000), INDICES % 2, INDICES == 1500)
    return write_ptu(tmp_path / "run.ptu", encode_t2(TAGS, channels))


def check_no_window_in_silence(estimates):
    end_indices = np.searchsorted(TAGS, estimates.time * 1e12 - 0.5)
    assert end_indices.tolist() == [*range(48, 1031, 48), *range(2001 + 48, len(TAGS), 48)]
    assert end_indices[estimates.status == Status.GAP].tolist() == [2001 + 48]


@pytest.mark.parametrize("step", [None, 4, 404])
def test_the_dropped_tags_do_not_depend_on_the_block_size(path, step):
    options = ReadOptions(channels=(0, 1), require_all_channels=True)
    values = list(iter_values(read_source(open_bytes(path.read_bytes(), step), options)))
    assert values == [*TAGS[:1031], "gap", *TAGS[1500:1532], "gap", *TAGS[2001:]]


def test_estimate_skips_and_reports_the_silence(path):
    result = estimate_file(TWO_DETECTORS, path, channel="0,1")
    check_no_window_in_silence(result.estimates)
    assert "938 while channel 1 was silent" in result.format_summary()


def test_a_one_detector_model_keeps_every_tag(path):
    assert estimate_file(ONE_DETECTOR, path, channel="0,1").photons == len(TAGS)


def test_forward_sends_a_gap_for_the_silence(path):
    listener = TcpListener(0)
    with run_in_background(TWO_DETECTORS, listener) as (_, batches, future):
        forward(path, str(listener.port), channel="0,1")
        future.result(60)
    check_no_window_in_silence(Estimates.concatenate(batches))


def test_live_reports_silence_if_a_channel_has_no_photons(tmp_path):
    path = write_ptu(tmp_path / "run.ptu", encode_t2(TAGS * 100))
    with run_in_background(TWO_DETECTORS, path, channel="0,1", timeout=0.1) as (run, batches, future):
        wait_until(lambda: batches and run.delay_count)
        run.stop()
        assert "while channel 1 was silent" in future.result(60).format_summary()
    assert Estimates.concatenate(batches).status.tolist() == [Status.SILENT]
