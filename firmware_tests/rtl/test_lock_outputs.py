"""The DAC's pins against a model of the AD5541A, and the sigma-delta pin."""

import numpy as np
import pytest

from ad5541a import Ad5541a
from vector_simulation import VectorSimulation

PINS = ("cs_n", "din", "ldac_n", "sclk")


@pytest.fixture(scope="module")
def dac(tmp_path_factory):
    inputs = {"reset": 1, "code": 16, "strobe": 1, "half_period_clocks": 4}
    outputs = dict.fromkeys([*PINS, "sigma_delta"], 1)
    return VectorSimulation(tmp_path_factory.mktemp("dac"), "photonest_dac", inputs, outputs)


def decode_updates(response, clock_mhz):
    """Return the clock and the code of each update."""
    model = Ad5541a()
    for clock, levels in enumerate(zip(*(getattr(response, pin).tolist() for pin in PINS), strict=True)):
        model.apply_levels(clock * 1e3 / clock_mhz, **dict(zip(PINS, levels, strict=True)))
    return [(round(time_ns * clock_mhz / 1e3), code) for time_ns, code in model.updates]


@pytest.mark.parametrize(("clock_mhz", "half_period_clocks"), [(87.5, 1), (100, 2), (100, 15), (100, 0)])
def test_each_code_reaches_the_dac_within_its_timing(dac, clock_mhz, half_period_clocks):
    codes = [0, 0xFFFF, 0x8000, 1, 0xAAAA, *np.random.default_rng(0).integers(2**16, size=10).tolist()]
    clocks = np.arange(700 * len(codes))
    response = dac.run(
        len(clocks), reset=clocks < 4, code=np.repeat(codes, 700), half_period_clocks=half_period_clocks
    )
    updates = decode_updates(response, clock_mhz)
    assert [code for _, code in updates] == codes
    assert {clock % 700 for clock, _ in updates[1:]} == {1 + 36 * (half_period_clocks or 16)}


def test_the_model_refuses_a_clock_above_50_mhz(dac):
    with pytest.raises(AssertionError, match="ns after"):
        decode_updates(dac.run(100, code=0x1234, half_period_clocks=1), 105)


def test_resets_and_changes_during_a_frame_send_only_whole_codes_and_end_with_the_last(dac):
    rng = np.random.default_rng(1)
    codes = rng.integers(2**16, size=400).repeat(rng.integers(1, 60, 400))
    resets = rng.random(len(codes)) < 0.02
    codes, resets = np.pad(codes, (0, 100), "edge"), np.pad(resets, (0, 100))
    updates = decode_updates(dac.run(len(codes), reset=resets, code=codes, half_period_clocks=1), 87.5)
    assert len(updates) > 200 and all(code == codes[clock - 36] for clock, code in updates)
    assert updates[-1][1] == codes[-1]


def test_the_pins_are_idle_during_the_reset_and_a_strobe_repeats_the_code(dac):
    clocks = np.arange(400)
    response = dac.run(400, reset=clocks < 100, strobe=clocks == 300, code=0x8000, half_period_clocks=1)
    assert decode_updates(response, 87.5) == [(136, 0x8000), (337, 0x8000)]


@pytest.mark.parametrize("code", [0, 1, 12345, 0x8000, 0xFFFF])
def test_the_sigma_delta_pin_is_within_one_pulse_of_the_code_over_any_interval(dac, code):
    pin = dac.run(2**16 + 10, code=code, half_period_clocks=1).sigma_delta[10:]
    assert pin.sum() == code
    assert np.ptp(np.cumsum(pin - code / 2**16)) < 1
