"""The controller in closed loop on the plant. The line's half width is 0.7, and the trained range is +-2."""

import numpy as np
import pytest

from photonest import ActuatorError, Estimator, Status
from photonest.control.sweep import iterate_sweep
from photonest.monitoring.slow_monitor import Alarm
from photonest.streaming.status import WindowClassifier

pytestmark = pytest.mark.slow

PERIOD_S, LOCKED_ERROR = 200e-6, 0.15


@pytest.fixture
def lock_loop(create_loop):
    """Return a loop that has acquired a line at 0.5."""

    def acquire_line(**options):
        loop = create_loop(**options)
        errors, _ = loop.advance(200, offset=0.5)
        assert np.abs(errors[-30:]).max() < LOCKED_ERROR and loop.states.count("locked") > 50
        return loop

    return acquire_line


@pytest.mark.parametrize(("gain", "delay"), [(1.0, 0), (0.8, 6.5), (1.25, 3)])
def test_a_jump_is_corrected_once_despite_the_delay_and_the_gain_error(lock_loop, gain, delay):
    errors, _ = lock_loop(gain=gain, delay=delay).advance(120, offset=2.0)
    # A loop that ignored the corrections in flight would overshoot by several times the jump.
    assert errors[0] > 1.3 and errors.min() > -0.8
    assert np.abs(errors[60:]).max() < LOCKED_ERROR


def test_an_overstated_delay_is_stable(create_loop):
    loop = create_loop(delay=8)
    loop.plant.state = loop.plant.state._replace(delay=0.0)
    loop.advance(200)
    assert np.abs(loop.advance(300, offset=1.5)[0][150:]).max() < 2 * LOCKED_ERROR


def test_the_setpoint_and_the_gain_take_units(create_loop):
    megahertz = 2 * np.pi * 1e6 * 10e-9
    loop = create_loop(setpoint="8 MHz", gain=f"{1 / megahertz} MHz")
    assert loop.advance(300)[0][200:].mean() == pytest.approx(8 * megahertz, abs=0.05)


def test_the_output_holds_while_the_sign_is_ambiguous(lock_loop):
    loop = lock_loop()
    output, end = loop.controller.output, loop.plant.advance()[2]
    # One photon in each half period: far from the line, on either side.
    rows = loop.controller.feed_tags([end - 110_000_000, end - 10_000_000], until=end)
    assert rows.tracked_sigmas[0, 0] > 2
    assert (loop.controller.state.label, loop.controller.output) == ("holding", output)


@pytest.mark.parametrize("lit_fraction", [0.0, 0.1, 0.25, 0.5, 0.75, 0.9])
def test_a_blocked_beam_leaves_the_output_where_it_was(lock_loop, lit_fraction):
    loop = lock_loop(search_timeout="20 ms")
    output, (tags, _, end) = loop.controller.output, loop.plant.advance()
    command_count = len(loop.commands)
    loop.controller.feed_tags(tags[tags < end - (1 - lit_fraction) * 200_000_000], until=end)
    _, outputs = loop.advance(500, coupling=0.0)
    assert np.abs(np.subtract([output, *loop.commands[command_count:]], output)).max() < 0.05
    assert np.ptp(outputs[50:]) == 0 and set(loop.states[-450:]) == {"holding"}
    errors, _ = loop.advance(100, coupling=1.0, offset=1.0)
    assert np.abs(errors[50:]).max() < LOCKED_ERROR


def test_the_output_holds_after_a_gap(lock_loop):
    loop = lock_loop()
    output = loop.controller.output
    loop.plant.advance()
    loop.controller.mark_gap()
    errors, outputs = loop.advance(100, offset=1.2)
    assert (outputs[:4] == output).all() and abs(errors[-1]) < LOCKED_ERROR


def test_drift_restores_the_output_from_before_its_onset(lock_loop, monkeypatch):
    loop = lock_loop(search_timeout="10 ms")
    output, classify_windows = loop.controller.output, WindowClassifier.classify_windows
    assert loop.advance(40, offset=1.2)[1][-1] < -1  # The fault has misled the lock.

    def classify_as_drift(*arguments):
        statuses, causes = classify_windows(*arguments)
        return np.full_like(statuses, Status.DRIFT), causes

    with monkeypatch.context() as patch:
        patch.setattr(WindowClassifier, "classify_windows", classify_as_drift)
        patch.setattr(Estimator, "alarms", (Alarm(200.5 * PERIOD_S, 240 * PERIOD_S, None, None),))
        assert (loop.advance(200)[1][15:] == output).all()
    assert abs(loop.advance(60)[0][-1]) < LOCKED_ERROR


def test_nothing_winds_up_at_a_limit(lock_loop):
    loop = lock_loop(limits=(-1, 1))
    _, outputs = loop.advance(300, offset=2.0)
    assert (outputs[20:] == -1).all() and loop.states[-280:].count("saturated") > 200
    errors, _ = loop.advance(30, offset=0.0)
    assert np.abs(errors[8:]).max() < 2 * LOCKED_ERROR and min(loop.commands) == -1


@pytest.mark.parametrize("delay", [0, 4])
def test_a_sweep_finds_a_lost_line_after_the_timeout(lock_loop, delay):
    loop = lock_loop(search_timeout="40 ms", delay=delay)
    errors, _ = loop.advance(900, offset=-14.0)
    assert 200 <= loop.states.index("searching") - 200 < 400
    assert np.abs(errors[-30:]).max() < LOCKED_ERROR and np.abs(loop.commands).max() <= 20
    assert (loop.controller.summary.search_count, loop.controller.summary.failed_search_count) == (1, 0)


def test_a_sweep_that_finds_nothing_covers_the_limits_and_returns(lock_loop):
    loop = lock_loop(search_timeout="40 ms", limits=(-3, 4))
    output = loop.controller.output
    _, outputs = loop.advance(600, offset=100.0)
    assert (outputs.min(), outputs.max()) == (-3, 4) and loop.controller.summary.failed_search_count == 1
    assert np.abs(outputs[-100:] - output).max() < 0.05 and loop.states[-1] == "holding"


def test_a_sweep_ends_when_the_light_goes_off(lock_loop):
    loop = lock_loop(search_timeout="40 ms")
    output = loop.controller.output
    loop.advance(280, offset=100.0)
    assert loop.states[-1] == "searching"
    assert np.abs(loop.advance(600, coupling=0.0)[1][200:] - output).max() < 0.05


@pytest.mark.parametrize("offset", [1.9, -3.5])
def test_a_lock_that_starts_far_from_the_line_acquires_it(create_loop, offset):
    assert np.abs(create_loop().advance(300, offset=offset)[0][250:]).max() < LOCKED_ERROR


@pytest.mark.parametrize("offset", [7.0, -7.0])
def test_a_jump_beyond_the_grid_is_followed_without_a_sweep(lock_loop, offset):
    loop = lock_loop()
    assert (
        abs(loop.advance(400, offset=0.5 + offset)[0][-1]) < LOCKED_ERROR and "searching" not in loop.states
    )


def test_a_sweep_alternates_outward():
    assert list(iterate_sweep(1.0, 2.0, -4.0, 4.0)) == [3, -1, 4, -3, -4]


@pytest.mark.parametrize(
    ("gain", "offset", "message"),
    [
        (-1.0, 0.0, "wrong sign"),
        (-1.0, 1.8, "wrong sign"),
        (1000.0, 0.0, "times the amount that the gain predicts"),
    ],
)
def test_a_wrong_gain_ends_in_the_safe_state_far_from_the_limits(create_loop, gain, offset, message):
    loop = create_loop(gain=gain)
    with pytest.raises(ActuatorError, match=f"{message}.*safe value, -0.125"):
        loop.advance(1500, offset=offset)
    assert loop.commands[-1] == -0.125 and np.abs(loop.commands).max() < 1 + 1.5 * offset
