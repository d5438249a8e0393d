"""Converts the options of `photonest lock MODEL simulate` into a simulation, with defaults for each."""

from collections.abc import Mapping

from photonest.experiment.load import ExperimentInput
from photonest.model.serialization import Model
from photonest.plant.comparison import STARTUP_INTERVALS, LockSimulation, SimulatedActuator
from photonest.plant.disturbances import Disturbances
from photonest.servo.lock_model import Quantity, open_lock_model
from photonest.support.errors import PhotonestError
from photonest.support.timebase import Duration, parse_seconds
from photonest.support.units import parse_quantity

_DEFAULT_INTERVAL_COUNT, _MAX_INTERVAL_COUNT = 20_000, 10**8
_CORRELATION_INTERVALS = 5000
_RANGES_PER_LIMIT = 4


def create_simulation(
    model: Model,
    *,
    duration: Duration | None = None,
    diffusion: Quantity | None = None,
    jumps: Quantity | None = None,
    jump_spacing: Duration | None = None,
    coupling_drift: Quantity = 0.15,
    gain: Quantity | None = None,
    gain_error: Quantity = 0.1,
    limits: tuple[float, float] | None = None,
    delay: Duration | None = None,
    setpoint: Quantity = 0.0,
    lifetime: Duration | None = None,
    experiment: ExperimentInput | None = None,
    values: Mapping[str, float | str] | None = None,
) -> tuple[LockSimulation, int]:
    """Return the simulation and its number of intervals. docs/lock.md lists the options."""
    lock_model = open_lock_model(model, lifetime)
    parameter, interval_s = lock_model.parameter, lock_model.get_default_interval_s()
    width = parameter.high - parameter.low

    def parse_size(value: Quantity | None, label: str, default: float) -> float:
        if (size := default if value is None else lock_model.parse_value(value, label)) < 0:
            raise PhotonestError(f"{label} must not be negative, got {value}")
        return size

    interval_count = _DEFAULT_INTERVAL_COUNT
    if duration is not None:
        interval_count = round(parse_seconds(duration, "duration") / interval_s)
    if not 2 * STARTUP_INTERVALS <= interval_count <= _MAX_INTERVAL_COUNT:
        raise PhotonestError(
            f"--duration must be from {2 * STARTUP_INTERVALS * interval_s:g} to "
            f"{_MAX_INTERVAL_COUNT * interval_s:g} s of simulated time, got {duration}"
        )
    disturbances = Disturbances(
        diffusion=parse_size(diffusion, "--diffusion", lock_model.step_size / 40),
        jump_std=parse_size(jumps, "--jumps", min(3 * lock_model.step_size, width / 4)),
        jump_spacing=500
        if jump_spacing is None
        else parse_seconds(jump_spacing, "jump spacing") / interval_s,
        correlation_time=_CORRELATION_INTERVALS,
        coupling_drift=_parse_fraction(coupling_drift, "--coupling-drift", 0),
    )
    display_unit = parameter.get_display_unit(lock_model.bundle.lifetime_s)
    gain = 1 / display_unit.per_model_unit if gain is None else lock_model.parse_value(gain, "--gain")
    if gain == 0:
        raise PhotonestError("--gain must not be 0")
    max_output = _RANGES_PER_LIMIT * width / abs(gain)
    limits = limits or (-max_output, max_output)
    if not limits[0] <= 0 <= limits[1] or limits[0] == limits[1]:
        raise PhotonestError(f"the simulated actuator starts at 0, so --limits must span 0; got {limits}")
    delay_s = interval_s if delay is None else lock_model.parse_delay(delay)
    actuator = SimulatedActuator(gain, limits, delay_s, _parse_fraction(gain_error, "--gain-error", -0.99))
    setpoint = lock_model.parse_setpoint(setpoint)
    simulation = LockSimulation(
        lock_model, disturbances, actuator, setpoint=setpoint, experiment=experiment, values=values
    )
    return simulation, interval_count


def _parse_fraction(value: Quantity, label: str, min_value: float) -> float:
    try:
        fraction = float(value)
    except ValueError:
        fraction = parse_quantity(str(value), "number")
    if not min_value <= fraction < 1:
        raise PhotonestError(f"{label} must be at least {min_value:.0%} and below 100%, as 15%; got {value}")
    return fraction
