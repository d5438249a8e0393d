"""Public recordings, whose counts and ticks other readers have confirmed. None is resonance fluorescence."""

import shutil

import numpy as np
import pytest

from photonest.inspection.report import inspect_file
from photonest.inspection.wording import as_json
from photonest.readers.options import ReadOptions
from photonest.runs.batch import estimate_file
from ptu_files import get_recording_path
from read_files import read_input, read_until_error

pytestmark = pytest.mark.slow

T2, T3 = "libpicoquant/v30_t2.ptu", "eta/200213_HH400_T3_80MHz_HBT.timeres"
QUTAG = "eta/19_qutag_80MHz_HBT_sync_filtered.qutag"
HDF5, SPC = "smfbox/6A1.hdf5", "phconvert/test_noise.spc"
HT2, HT3, SPC_630 = "libpicoquant/v20.ht2", "libpicoquant/v20.ht3", "tttrlib/bh_spc630_256.spc"
DETECTORS = {T2: "0", T3: "0,1", QUTAG: "1,2", HDF5: "0,1", SPC: "0", HT3: "0,1,2,3", SPC_630: "0,2,4,6"}
PULSE_PERIODS_S = {T3: 12.5e-9, QUTAG: 12.5e-9, HT3: 1 / 998_898}


@pytest.mark.parametrize(
    ("name", "tick_s", "photons", "ticks"),
    [
        (T2, 1e-12, {"0": 305565}, [24433765, 42010976, 42303858, 4999964931763]),
        (T3, 1.2495520355952392e-08, {"0": 160953, "1": 235373}, [13049, 13291, 15723, 400137390]),
        (
            QUTAG,
            1e-12,
            {"1": 79314, "2": 94287, "5": 94200},
            [260182250071847301, 260182250079732072, 260182250095052720, 260187293909045892],
        ),
        (HDF5, 1e-8, {"0": 678751, "1": 298612}, [20734, 32894, 60406, 90194328266]),
        (SPC, 9.5e-9, {"0": 6114}, [44054, 72904, 364634, 1700018969]),
        (
            HT3,
            1.0011032157437495e-06,
            {"0": 7102, "1": 26648, "2": 3085, "3": 7306},
            [113, 653, 1376, 9988918],
        ),
        # tttrlib 0.26 ends at tick 283523, after 62 backward steps. The file has 61 overflows of 2^17 ticks.
        (SPC_630, 11.8e-9, {"0": 145772, "2": 145261, "4": 2066, "6": 1785}, [2, 6, 17, 8029059]),
    ],
)
def test_counts_and_ticks(name, tick_s, photons, ticks):
    report = as_json(inspect_file(get_recording_path(name), ReadOptions.parse(channel=DETECTORS[name])))
    assert report["tick_s"] == tick_s
    assert {number: channel["photons"] for number, channel in report["channels"].items()} == photons
    assert [*report["first_ticks"], report["last_tick"]] == ticks
    assert report["pulse_period_s"] == (
        pytest.approx(PULSE_PERIODS_S[name], rel=0.002) if name in PULSE_PERIODS_S else None
    )


def test_ht2_sync_pulses_match_the_rate_in_the_header():
    """The file is the first 25 records of a recording, whose header gives a sync rate of 998,880 Hz."""
    tags = read_until_error(
        get_recording_path(HT2), "ends at byte 900, after 25 of its 10431577 records", channel="sync"
    )
    assert len(tags) == 25
    assert np.diff(tags) * 1e-12 == pytest.approx(1 / 998_880, rel=1e-3)


@pytest.mark.parametrize("name", [SPC, SPC_630])
def test_spc_layout_is_identified_by_the_records_alone(name, tmp_path):
    copy_path = shutil.copy(get_recording_path(name), tmp_path)
    expected = read_input(
        get_recording_path(name), channel=0, format="spc" if name == SPC else "spc-6xx-256"
    )[1]
    assert read_input(copy_path, channel=0)[1] == expected


@pytest.mark.parametrize("name", DETECTORS)
def test_no_window_is_ok_even_at_a_lifetime_that_fits_the_rate(name):
    channels = as_json(inspect_file(get_recording_path(name)))["channels"]
    for selection in {DETECTORS[name], *DETECTORS[name].split(",")}:
        mean_delay_s = 1 / sum(channels[number]["rate_cps"] for number in selection.split(","))
        for lifetime_s in (26e-9, mean_delay_s / 2.3, mean_delay_s / 4, mean_delay_s / 6.5):
            result = estimate_file("tls", get_recording_path(name), lifetime=lifetime_s, channel=selection)
            assert result.photons == sum(channels[number]["photons"] for number in selection.split(","))
            assert result.windows_by_status["ok"] == 0, (selection, lifetime_s, result.windows_by_status)
