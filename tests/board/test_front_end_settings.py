"""The settings of the lock's pins. firmware_tests/rtl/test_lock_inputs.py checks their effect."""

from dataclasses import replace

import pytest

from photonest.board.lock.front_end import SETTING_BITS, compute_front_end_settings
from photonest.model.marking import Marking, Modulation
from photonest.support.errors import PhotonestError
from random_models import make_random_bundle

BUNDLE = make_random_bundle(0, 1e-8, Marking(Modulation("delta", 0.5, 20_000.0), 2), windows=(512, 512))
ARGUMENTS = {"bundle": BUNDLE, "clock_mhz": 87.5, "step_s": 2e-6, "peak_rate": 3e5}


def test_durations_become_clocks_and_the_dac_stays_below_its_limit():
    settings = compute_front_end_settings(**ARGUMENTS, modulator_delay_s=102e-6)
    assert list(settings) == list(SETTING_BITS)
    expected = {"dither_half_period_clocks": 8750, "dither_delay_clocks": 175, "dither_inverted": 1}
    assert (expected | {"step_clocks": 175, "dac_half_period_clocks": 1}).items() <= settings.items()
    assert compute_front_end_settings(**ARGUMENTS | {"clock_mhz": 100})["dac_half_period_clocks"] == 2


@pytest.mark.parametrize(("channel_count", "peak_rate", "expected"), [(2, 3e5, 1), (2, 1e7, 0), (1, 3e5, 0)])
def test_coincidences_are_gaps_where_they_are_ambiguous_and_rare(channel_count, peak_rate, expected):
    bundle = replace(BUNDLE, marking=replace(BUNDLE.marking, channel_count=channel_count))
    assert compute_front_end_settings(bundle, 87.5, 2e-6, peak_rate)["coincidence_is_gap"] == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bundle": replace(BUNDLE, marking=Marking(channel_count=3))}, "at most 2 marked channels"),
        ({"bundle": replace(BUNDLE, lifetime_s=None)}, "a lifetime in seconds"),
        ({"bundle": replace(BUNDLE, lifetime_s=1e-4)}, "half the dither's period must be from"),
        ({"step_s": 1e-8}, "the time step must be from"),
        ({"modulator_delay_s": -1e-6}, "finite and at least 0"),
        ({"dac_clock_mhz": 50}, "from 2.92 to 45 MHz"),
    ],
)
def test_what_the_fabric_cannot_do_is_refused(changes, message):
    with pytest.raises(PhotonestError, match=message):
        compute_front_end_settings(**ARGUMENTS | changes)
