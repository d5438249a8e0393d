"""The fixed-point servo in closed loop, with exact posteriors in place of a trained network."""

from dataclasses import replace

import numpy as np
import pytest

from photonest import Controller, PhotonestError
from photonest.servo.design import design_servo
from photonest.servo.lock_model import LockModel
from photonest.servo.loop import ServoLoop
from photonest.servo.settings import NO_PROBES
from servo_models import PERIOD_S, GridBackend

pytestmark = pytest.mark.slow

OPTIONS = {"gain": 1.0, "limits": (-20, 20), "safe": 0.0}


@pytest.fixture(scope="module")
def model(lock_bundle):
    return LockModel(lock_bundle, lock_bundle.lifetime_s)


@pytest.fixture(scope="module")
def create_fixed_loop(create_loop, lock_bundle):
    backend = GridBackend(lock_bundle)

    def create(delay=0, **options):
        # The plant takes a new output only at the end of a period, which adds to the stated delay.
        loop = create_loop(delay=delay + 0.8, servo="fixed", backend=backend, **options)
        loop.plant.state = loop.plant.state._replace(delay=delay * loop.plant.state.interval)
        loop.advance(40 + 4 * delay)
        assert loop.states[-1] == "locked"
        return loop

    return create


@pytest.mark.parametrize(("gain", "delay"), [(1, 0), (0.8, 3), (1.25, 12)])
@pytest.mark.parametrize("offset", [0.9, -2.4])
def test_a_jump_is_corrected_despite_the_delay_and_the_gain_error(create_fixed_loop, gain, delay, offset):
    loop = create_fixed_loop(delay, gain=gain)
    errors, _ = loop.advance(100 + 6 * delay, offset=offset)
    assert np.abs(errors[-60:]).max() < 0.2 and loop.states[-1] == "locked"


def test_corrections_in_flight_are_not_repeated(create_fixed_loop):
    errors, _ = create_fixed_loop(20, expected_diffusion=0.05).advance(300, offset=0.25)
    assert errors[60:].std() < 0.12


def test_the_setpoint_and_a_negative_gain_take_units(create_loop, lock_bundle):
    loop = create_loop(
        delay=0.8, servo="fixed", backend=GridBackend(lock_bundle), gain="-15.9 MHz", setpoint="5 MHz"
    )
    loop.plant.state = loop.plant.state._replace(gain=-1.0)
    assert loop.advance(150)[0][50:].mean() == pytest.approx(0.314, abs=0.04)


@pytest.mark.parametrize("period_count", [1, 2, 5, 300])
def test_neither_a_block_nor_the_window_that_spans_it_moves_the_output(create_fixed_loop, period_count):
    loop = create_fixed_loop()
    for _ in range(1 + 20 // period_count):
        output = loop.controller.output
        assert (loop.advance(period_count, coupling=0)[1] == output).all()
        assert np.abs(loop.advance(12, coupling=1)[1] - output).max() < 0.15


def test_the_lock_returns_soon_after_a_block_in_which_the_line_moved(create_fixed_loop):
    loop = create_fixed_loop()
    loop.advance(1000, coupling=0, offset=0.3)
    assert loop.states[-1] == "holding"
    assert np.abs(loop.advance(20, coupling=1)[0][8:]).max() < 0.15 and loop.states[-1] == "locked"


def test_no_window_spans_a_gap(create_fixed_loop):
    loop = create_fixed_loop()
    output = loop.controller.output
    for _ in range(30):
        loop.controller.mark_gap()
        loop.advance(1, offset=0.5)
    assert loop.controller.output == output
    assert abs(loop.advance(20)[0][-1]) < 0.15


def test_nothing_winds_up_at_a_limit(create_fixed_loop):
    loop = create_fixed_loop(limits=(-0.5, 0.5))
    assert loop.advance(300, offset=1.2)[1].min() == -0.5 and loop.states[-1] == "saturated"
    assert np.abs(loop.advance(30, offset=0.0)[0][10:]).max() < 0.2
    loop.controller.close()
    assert loop.commands[-1] == -0.125 and loop.controller.summary.seconds_by_state["saturated"] > 0.04


def test_the_codes_do_not_depend_on_the_batches(create_loop, model, lock_bundle):
    plant = create_loop().plant
    plant.state.offsets[30:60], plant.state.couplings[90:100] = 1.0, 0
    tags = np.concatenate([plant.advance()[0] for _ in range(150)])
    design, results = design_servo(model, **OPTIONS, delay_s=PERIOD_S), []
    for batch_count in (1, 7, 300):
        loop = ServoLoop(model, design, backend=GridBackend(lock_bundle))
        codes = np.concatenate([loop.feed_tags(batch).codes for batch in np.array_split(tags, batch_count)])
        results.append(codes[np.diff(codes, prepend=0) != 0].tolist())
    assert results[0] == results[1] == results[2] and len(results[0]) > 100


def test_probes_need_a_centered_setpoint_and_start_within_a_narrow_range(model, lock_bundle):
    narrow = replace(lock_bundle, parameters=(replace(lock_bundle.parameters[0], low=-1.1, high=1.1),))
    narrow_model = LockModel(narrow, narrow.lifetime_s)
    assert design_servo(narrow_model, **OPTIONS, window=192).settings.probe_error < 2**13
    assert design_servo(model, **OPTIONS).settings.probe_error < 2**14
    assert design_servo(model, **OPTIONS, setpoint=0.5).settings.probe_error == NO_PROBES


def test_the_limits_round_inward_on_an_inverted_output(model):
    design = design_servo(model, gain=2, limits=(0.3, 1.1), safe=1.1, output_range=(2.5, 0), clock_hz=87.5e6)
    settings, step = design.settings, 2.5 / 65535
    assert 1.1 - step < design.to_output(settings.low_code) <= 1.1 and settings.safe_code == settings.low_code
    assert 0.3 <= design.to_output(settings.high_code) < 0.3 + step and settings.is_inverted
    assert design.step_s * 87.5e6 == pytest.approx(round(design.step_s * 87.5e6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limits": (-1e4, 1e4)}, "one step of the 16-bit output is 4.86 MHz"),
        ({"gain": 1e-6}, "the gain is too small"),
        ({"output_range": (0, 2.5)}, "exceed the output's range, 0 to 2.5"),
        ({"safe": 21}, "safe=21 is outside the limits"),
        ({"dark_rate": 1e5}, "cannot tell a blocked beam"),
        ({"window": 10}, "window"),
    ],
)
def test_an_impossible_design_is_refused(model, options, message):
    with pytest.raises(PhotonestError, match=message):
        design_servo(model, **OPTIONS | options)


def test_a_model_that_failed_its_quality_check_is_refused(lock_bundle):
    with pytest.raises(PhotonestError, match=r"failed its quality check \(too wide\)"):
        Controller(replace(lock_bundle, rejection_reason="too wide"), print, servo="fixed", **OPTIONS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"servo": "pid"}, "servo must be one of bayes, fixed"),
        ({"servo": "fixed", "interval": "1 ms"}, "interval cannot be used with the servo 'fixed'"),
        ({"expected_diffusion": 0.1}, "expected_diffusion cannot be used with the servo 'bayes'"),
        ({"servo": "fixed", "expected_diffusion": 0}, "expected_diffusion must be above 0"),
        ({"servo": "fixed", "gate_period": "1 ms", "gate_length": "0.4 ms"}, "takes no gates"),
    ],
)
def test_an_option_of_the_other_servo_is_refused(lock_bundle, options, message):
    with pytest.raises(PhotonestError, match=message):
        Controller(lock_bundle, print, unit="ps", **OPTIONS | options).feed_tags([1])
