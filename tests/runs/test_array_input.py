"""Arrays in memory give the results and errors of the equivalent .npy or .npz file."""

import tracemalloc

import numpy as np
import pandas
import pytest

from live_runs import run_in_background
from photonest.inspection.report import inspect_file
from photonest.live.forward import forward
from photonest.live.tcp import TcpListener
from photonest.qgan.run import train_qgan
from photonest.readers.options import ReadOptions
from photonest.runs.batch import estimate_file
from photonest.support.errors import PhotonestError
from ptu_files import draw_random_tags
from random_models import make_random_bundle

BUNDLE = make_random_bundle(lifetime_s=26e-9)
TAGS = draw_random_tags(0, 1 + 20 * 48)
DELAYS = np.diff(TAGS) / 26_000
TAGS_WITH_CHANNELS = {"timestamp_ps": TAGS, "channel": np.arange(len(TAGS)) % 2}


def save_arrays(directory, data):
    if isinstance(data, dict | pandas.DataFrame):
        np.savez(path := directory / "a.npz", **data)
    else:
        np.save(path := directory / "a.npy", data)
    return path


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (DELAYS, {}),
        (DELAYS.tolist(), {}),
        (pandas.Series(DELAYS), {}),
        (DELAYS.astype(">f4")[::-1], {"unit": "20 ns"}),
        (DELAYS.reshape(48, 20).T, {}),
        (TAGS, {"unit": "ps", "holds": "timestamps"}),
        (TAGS_WITH_CHANNELS, {"channel": 1}),
        (pandas.DataFrame(TAGS_WITH_CHANNELS), {"channel": "0,1", "offset": "1=3ns"}),
        (
            np.column_stack(list(TAGS_WITH_CHANNELS.values())),
            {"columns": "timestamp_ps,channel", "channel": 0},
        ),
    ],
)
def test_estimates_equal_those_of_the_file(tmp_path, data, options):
    expected = estimate_file(BUNDLE, save_arrays(tmp_path, data), **options)
    actual = estimate_file(BUNDLE, data, **options)
    assert actual.windows >= 9 and actual.to_dict() == expected.to_dict()
    np.testing.assert_equal(actual.estimates.to_dict(), expected.estimates.to_dict())


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (TAGS, {"unit": "ps"}),
        (TAGS[::-1], {"unit": "ps", "holds": "timestamps"}),
        (-DELAYS, {}),
        (DELAYS + 0j, {}),
        (DELAYS[:0], {}),
        (DELAYS, {"channel": 1}),
        (TAGS_WITH_CHANNELS, {}),
        (TAGS_WITH_CHANNELS | {"channel": np.zeros(3)}, {}),
    ],
)
def test_errors_equal_those_of_the_file(tmp_path, data, options):
    with pytest.raises(PhotonestError) as expected:
        estimate_file(BUNDLE, path := save_arrays(tmp_path, data), **options)
    with pytest.raises(PhotonestError) as actual:
        estimate_file(BUNDLE, data, **options)
    assert str(actual.value) == str(expected.value).replace(str(path), "the input")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((TAGS, TAGS % 2), "name them"),
        (np.ma.masked_less(DELAYS, 1), "masked"),
        ([[1], [1, 2]], "one length"),
    ],
)
def test_ambiguous_arrays_are_rejected(data, message):
    with pytest.raises(PhotonestError, match=message):
        estimate_file(BUNDLE, data)


def test_a_large_array_is_not_copied(tmp_path):
    delays = np.resize(DELAYS, 8_000_000)
    estimate_file(BUNDLE, DELAYS, tmp_path / "warm_up.csv")
    tracemalloc.start()
    estimate_file(BUNDLE, delays, tmp_path / "run.csv")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < delays.nbytes / 4 and delays.flags.writeable


def test_inspect_file_accepts_arrays(tmp_path):
    expected, actual = map(inspect_file, (save_arrays(tmp_path, TAGS_WITH_CHANNELS), TAGS_WITH_CHANNELS))
    assert repr(actual.channels) == repr(expected.channels) and len(actual.channels) == 2


def test_train_qgan_accepts_arrays(tmp_path):
    options = {"options": ReadOptions.parse(holds="delays"), "epochs": 2}
    expected, actual = (train_qgan(data, **options) for data in (save_arrays(tmp_path, DELAYS), DELAYS))
    assert actual.trained.target.probabilities.tolist() == expected.trained.target.probabilities.tolist()


def test_forward_accepts_arrays():
    listener = TcpListener(0)
    with run_in_background(BUNDLE, listener) as (_, _, future):
        assert forward(TAGS_WITH_CHANNELS, str(listener.port), channel=1).photons == 480
        assert future.result(60).photons == 480
