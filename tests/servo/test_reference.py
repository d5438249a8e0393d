"""The servo's settings, and its arithmetic against floating-point oracles."""

from dataclasses import replace

import numpy as np
import pytest

from photonest import PhotonestError
from photonest.model.serialization import load_bundle
from photonest.servo.reference import Event, Servo
from photonest.servo.settings import FIELDS, NO_PROBES, WORD_COUNT, ServoSettings, ServoState
from photonest.streaming.status import Status, WindowClassifier, compute_alarm_constants

CENTER = 32768
# An error unit is one code. The count rate tests and the alarm never fire.
SETTINGS = replace(
    ServoSettings(**dict.fromkeys(FIELDS, 0)),
    safe_code=CENTER,
    high_code=65535,
    scale_mantissa=256,
    lock_variance=10**6,
    probe_error=NO_PROBES,
    window=1,
    phase_mask=1,
    near_allowance=1000,
    dark_allowance=1000,
    alarm_threshold=1,
)


def apply_window(servo, mean, sigma, drift=0, step_count=0):
    """Return the output's offset from `CENTER` and the state, after two photons and a result."""
    photon = [Event.PHOTON, 0, 0, 0, 0]
    events = [[Event.WAIT, step_count, 0, 0, 0], photon, photon, [Event.RESULT, mean, sigma**2, drift, 0]]
    code, state, _ = servo.apply_events(events)[-1]
    return code - CENTER, ServoState(state)


def test_settings_survive_their_register_words():
    rng = np.random.default_rng(0)
    for _ in range(20):
        values = {
            name: int(rng.integers(2**bits)) - is_signed * 2 ** (bits - 1)
            for name, (_, bits, is_signed) in FIELDS.items()
        }
        words = ServoSettings(**values).to_words()
        assert len(words) == WORD_COUNT and ServoSettings.from_words(words) == ServoSettings(**values)


def test_a_value_beyond_its_field_is_refused():
    with pytest.raises(PhotonestError, match="setpoint must be from -32768 to 32767, got 32768"):
        replace(SETTINGS, setpoint=32768)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_output_follows_a_floating_point_kalman_filter(sign):
    rng, servo = (
        np.random.default_rng(0),
        Servo(replace(SETTINGS, step_variance=40, is_inverted=int(sign < 0))),
    )
    output, line, variance = 0, 0.0, 2.0**30
    for _ in range(300):
        sigma, step_count = int(rng.integers(300, 900)), int(rng.integers(50))
        reading = 700 + round(rng.uniform(-150, 150))
        output, state = apply_window(servo, reading + sign * output, sigma, step_count=step_count)
        variance += 40 * step_count
        gain = variance / (variance + sigma**2)
        line, variance = line + gain * (reading - line), (1 - gain) * variance
        assert abs(line + sign * output) < 2 and state == ServoState.LOCKED


def test_a_posterior_mean_is_expanded_to_the_likelihoods_peak():
    prior_variance, peak, sigma = 3e7, 4000, 2000
    weight = prior_variance / (prior_variance + sigma**2)
    servo = Servo(replace(SETTINGS, shrinkage=int(2**41 / prior_variance)))
    output, _ = apply_window(servo, round(weight * peak), round(sigma * weight**0.5))
    assert weight < 0.9 and output == pytest.approx(-peak, rel=0.02)


@pytest.mark.parametrize(("size", "max_window_count"), [(7000, 1), (1500, 6)])
def test_a_jump_is_followed_at_once_if_large_and_by_the_cusum_if_small(size, max_window_count):
    servo, output = Servo(SETTINGS), 0
    for _ in range(200):
        apply_window(servo, 0, 1000)
    for _ in range(max_window_count):
        output, _ = apply_window(servo, size + output, 1000)
    assert -size <= output <= -size / 2


def test_the_alarm_fires_and_clears_with_the_hosts():
    bundle = replace(load_bundle("tls"), monitor=None)
    alarm, (_, offset, threshold) = bundle.alarm, compute_alarm_constants(bundle)
    nats = {"slope": alarm.slope / 64, "cap": alarm.cap, "offset": offset, "threshold": threshold}
    servo = Servo(
        replace(SETTINGS, alarm_spacing=2, **{f"alarm_{k}": round(v * 4096) for k, v in nats.items()})
    )
    rng = np.random.default_rng(0)
    drifts = np.rint(np.tile([-100, 150], 5).repeat(90) + rng.normal(0, 80, 900)).astype(int)
    actual = [apply_window(servo, 0, 1000, drift)[1] == ServoState.DRIFT for drift in drifts]
    rows = None, None, np.ones((900, 1)), np.full((900, 1), 0.1), drifts / 64
    expected, _ = WindowClassifier(bundle, 48, 16).classify_windows(
        np.zeros((900, 4), np.int64), rows, np.empty(0, np.uint32), np.empty(0), 48, None
    )
    assert actual == (expected == Status.DRIFT).tolist() and np.count_nonzero(np.diff(actual)) > 6


def test_the_alarm_undoes_what_its_windows_did():
    servo = Servo(replace(SETTINGS, alarm_slope=1, alarm_cap=100, alarm_offset=10, alarm_threshold=250))
    locked_output, _ = apply_window(servo, 300, 100)
    outputs, states = zip(*(apply_window(servo, 5000, 100, 100) for _ in range(5)), strict=True)
    assert outputs[1] < -10000 and outputs[2:] == (locked_output,) * 3 and states[2] == ServoState.DRIFT


def test_the_hold_input_freezes_the_output_and_new_settings_do_not_move_it():
    servo = Servo(SETTINGS)
    output, _ = apply_window(servo, 300, 100)
    servo.change_settings(replace(SETTINGS, safe_code=0, scale_mantissa=512))
    servo.apply_events([Event.HOLD, 1, 0, 0, 0])
    assert apply_window(servo, 5000, 100, step_count=9000) == (output, ServoState.HELD)
    servo.apply_events([[Event.HOLD, 0, 0, 0, 0], *[[Event.PHOTON, 0, 0, 0, 0]] * 4])
    assert apply_window(servo, 1000, 100)[0] == pytest.approx(output - 2000, abs=2)
