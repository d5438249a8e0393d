"""What the controller derives from a model: the locked parameter, its scales and its count rates."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from photonest.model.bundle import Bundle
from photonest.model.serialization import Model, open_model
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError
from photonest.support.timebase import Duration, parse_seconds, resolve_lifetime_seconds
from photonest.support.units import parse_quantity
from photonest.tracking.distributions import DelayDistributions

Quantity = str | float
"""Text with a unit, such as "2 MHz", or a number in the model's units."""

_MIN_ASYMMETRY_NATS = 1e-6
"""Per photon, between opposite values of the parameter. Below it, the photons do not give the sign."""
_PHOTONS_PER_INTERVAL = 100
_MIN_DEFAULT_INTERVAL_S = 2e-4
"""One core cannot keep up with much shorter intervals."""
_SIGNED_ADVICE = (
    "Add a [modulation] to the experiment file, give the parameter a range that crosses 0, and build again "
    "(the example dithered_atom shows how)"
)


class LockModel:
    """Values are in the model's units.

    Raises:
        PhotonestError: The model does not estimate exactly one parameter, with its sign.
    """

    def __init__(self, bundle: Bundle, lifetime_s: float | None, path: Path | None = None) -> None:
        if len(bundle.parameters) != 1:
            names = ", ".join(parameter.name for parameter in bundle.parameters)
            raise PhotonestError(f"a lock needs a model of one estimated parameter, not of {names}")
        self.parameter = parameter = bundle.parameters[0]
        if not parameter.low < 0 < parameter.high:
            raise PhotonestError(
                f"a lock needs a signed estimate, but this model has {parameter.format_range(lifetime_s)}. "
                + _SIGNED_ADVICE
            )
        if lifetime_s is None:
            raise PhotonestError("a lock needs the emitter's lifetime, such as --lifetime 26ns")
        self.bundle, self.lifetime_s, self._distributions = bundle, lifetime_s, DelayDistributions(bundle)
        self.path = path
        self._check_asymmetry()
        modulation = bundle.marking.modulation
        self.step_size = (parameter.high - parameter.low) / 8
        """The size of a test step, and the error below which the lock counts as acquired."""
        if modulation and modulation.parameter == parameter.name:
            self.step_size = min(self.step_size, abs(modulation.amplitude))

    def _check_asymmetry(self) -> None:
        values = min(-self.parameter.low, self.parameter.high) * np.linspace(-1, 1, 8)
        table = self._distributions.compute_log_probabilities([values, *self._distributions.get_midpoints()])
        if (np.exp(table) * (table - table[::-1])).sum(axis=1).max() < _MIN_ASYMMETRY_NATS:
            raise PhotonestError(
                f"a lock needs a signed estimate, but opposite values of {self.parameter.name} give this "
                f"model the same photons. {_SIGNED_ADVICE}"
            )

    def parse_value(self, value: Quantity, label: str) -> float:
        """Return `value`, which has the parameter's dimension. `label` names it in error messages."""
        dimension = self.parameter.dimension
        try:
            number = float(value)
        except ValueError:
            try:
                number = parse_quantity(str(value), dimension)
            except PhotonestError as error:
                raise PhotonestError(f"{label}: {error}") from error
            number *= {"number": 1.0, "time": 1 / self.lifetime_s}.get(dimension, self.lifetime_s)
        if not np.isfinite(number):
            raise PhotonestError(f"{label} must be finite, got {value}")
        return number

    def format_value(self, value: float) -> str:
        """Return `value` in the laboratory unit that suits the parameter's range."""
        unit = self.parameter.get_display_unit(self.bundle.lifetime_s)
        return unit.append_to(f"{value * unit.per_model_unit:.3g}")

    def compute_min_rates(self, values: Float64Array) -> Float64Array:
        """Return the counts per second at `values`, in the dimmer phase and with the dimmest nuisances."""
        return self.compute_phase_rates(values).min(axis=(1, 2))

    def compute_phase_rates(self, values: Float64Array) -> Float64Array:
        """Return the counts per second, as `values` x extremes of the nuisances x phases."""
        distributions = self._distributions
        nuisance_ends = [nodes[[0, -1]] for nodes in distributions.nodes[1:]]
        rates = distributions.compute_count_rates(
            distributions.compute_log_probabilities([values, *nuisance_ends])
        )
        phase_rates = distributions.monitor.split_phases(rates).sum(axis=-1) * distributions.phase_count
        shape = len(values), -1, distributions.phase_count
        return phase_rates.reshape(shape) / (self.bundle.tick * self.lifetime_s)

    def parse_setpoint(self, setpoint: Quantity) -> float:
        value = self.parse_value(setpoint, "setpoint")
        if not self.parameter.low < value < self.parameter.high:
            trained_range = self.parameter.format_range(self.bundle.lifetime_s)
            raise PhotonestError(f"setpoint {setpoint} is outside the trained range, {trained_range}")
        return value

    def parse_diffusion(self, diffusion: Quantity | None) -> float | None:
        value = None if diffusion is None else self.parse_value(diffusion, "expected_diffusion")
        if value is not None and not 0 < value <= self.step_size:
            raise PhotonestError(
                f"expected_diffusion must be above 0 and at most {self.format_value(self.step_size)}, "
                f"got {diffusion}"
            )
        return value

    def parse_delay(self, delay: Duration) -> float:
        """Return `delay` in seconds. It may be 0."""
        with suppress(PhotonestError):
            if delay in (0, "0") or (isinstance(delay, str) and parse_quantity(delay, "time") == 0):
                return 0.0
        return parse_seconds(delay, "delay")

    def parse_dark_rate(self, dark_rate: Quantity | None) -> float:
        """Return counts per second of all detectors. The default is the experiment file's highest value."""
        if dark_rate is not None:
            rate = parse_quantity(dark_rate, "rate") if isinstance(dark_rate, str) else float(dark_rate)
            if not 0 <= rate < np.inf:
                raise PhotonestError(f"dark_rate must be finite and not negative, got {dark_rate}")
            return rate
        detector_count = self.bundle.experiment.get("detector", {}).get("detectors") or 1
        return self.get_detector_rate("dark_counts") * max(detector_count, self.bundle.marking.channel_count)

    def get_detector_rate(self, key: str) -> float:
        """Return the highest value of a rate in the experiment file's [detector], per second."""
        value: Any = self.bundle.experiment.get("detector", {}).get(key) or 0
        if isinstance(value, dict):
            value = next(iter(value.values()))[-1]
        return float(parse_quantity(value, "rate") if isinstance(value, str) else value / self.lifetime_s)

    def get_default_interval_s(self) -> float:
        """Return the modulation's period or, without one, the time of `_PHOTONS_PER_INTERVAL` photons."""
        if modulation := self.bundle.marking.modulation:
            return modulation.period * self.lifetime_s
        interval_s = _PHOTONS_PER_INTERVAL / self.compute_min_rates(np.zeros(1))[0]
        return float(f"{max(interval_s, _MIN_DEFAULT_INTERVAL_S):.1g}")


def open_lock_model(model: Model, lifetime: Duration | None = None) -> LockModel:
    """Load `model`. `lifetime` is the emitter's, if the model has none."""
    bundle, path = open_model(model)
    return LockModel(bundle, resolve_lifetime_seconds(lifetime, bundle.lifetime_s), path)
