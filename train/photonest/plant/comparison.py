"""Closes the loop on the simulated plant, with the controller and with a tuned conventional lock."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from photonest.control.controller import Controller
from photonest.control.state import LockSummary
from photonest.experiment.load import ExperimentInput, load_experiment, parse_experiment
from photonest.plant.conventional_lock import ConventionalLock, tune_conventional_lock
from photonest.plant.disturbances import Disturbances
from photonest.plant.hazard_table import tabulate_hazards
from photonest.plant.plant import TAG_UNIT_S, Plant
from photonest.servo.lock_model import LockModel
from photonest.streaming.columns import OutputTable
from photonest.streaming.estimates import Callback
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

STARTUP_INTERVALS = 500
"""Left out of both locks' errors. They include the controller's test steps."""
BATCH_DELAY = 0.8
"""Added to the fixed-point servo's delay, in intervals. Its settling time extends that to a whole one."""
_TUNING, _COMPARISON = range(2)


class Residual(NamedTuple):
    """The true error of a lock, in the model's units."""

    rms: float
    median: float

    @classmethod
    def from_errors(cls, errors: Float64Array) -> "Residual":
        errors = errors[STARTUP_INTERVALS:]
        return cls(float(np.sqrt(np.mean(errors**2))), float(np.median(np.abs(errors))))


class Comparison(NamedTuple):
    """The residual errors on one trajectory of the disturbances."""

    controller: Residual
    conventional: Residual
    unlocked: Residual
    conventional_lock: ConventionalLock
    summary: LockSummary

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `--summary` writes it."""
        residuals = {name: getattr(self, name)._asdict() for name in self._fields[:3]}
        return residuals | {
            "conventional_lock": self.conventional_lock._asdict(),
            "lock": self.summary.to_dict(),
        }

    def format_summary(self, model: LockModel) -> str:
        """Return a table of the errors in laboratory units."""
        rows = [(f"error of {model.parameter.name}", "rms", "median")]
        for label, residual in zip(("photonest lock", "conventional lock", "no lock"), self[:3], strict=True):
            rows.append((label, model.format_value(residual.rms), model.format_value(residual.median)))
        loop_gain, is_normalized = self.conventional_lock
        signal = "a lock-in" if model.bundle.marking.modulation else "the count signal"
        description = (
            f"The conventional lock integrates {signal}{', divided by the total count' * is_normalized}. "
            f"Its loop gain, {loop_gain:.2g}, was tuned for the lowest rms error."
        )
        table = [f"{label:<20}{rms:>18}{median:>18}" for label, rms, median in rows]
        return "\n".join([*table, description, self.summary.format_summary()])


@dataclass(frozen=True)
class SimulatedActuator:
    gain: float
    """The stated change of the parameter per unit of output, in the model's units."""
    limits: tuple[float, float]
    delay_s: float = 0.0
    gain_error: float = 0.0
    """The true gain is `gain * (1 + gain_error)`."""


class LockSimulation:
    """One case of the plant. The same seed gives both locks the same disturbances.

    Args:
        model: The controller's model.
        disturbances: In the model's units, and in intervals of `model.get_default_interval_s()`.
        actuator: Its output starts at 0.
        setpoint: In the model's units.
        experiment: The experiment file to simulate. By default, the model's.
        values: Quantities that differ from the middle of their range.
    """

    def __init__(
        self,
        model: LockModel,
        disturbances: Disturbances,
        actuator: SimulatedActuator,
        *,
        setpoint: float = 0.0,
        experiment: ExperimentInput | None = None,
        values: Mapping[str, float | str] | None = None,
    ) -> None:
        bundle, name = model.bundle, model.parameter.name
        definition = (
            parse_experiment(bundle.experiment) if experiment is None else load_experiment(experiment)
        )
        apparatus = definition.apparatus
        if apparatus.marking != bundle.marking or name not in [p.name for p in apparatus.estimated]:
            raise PhotonestError(
                f"the experiment must estimate {name}, with the model's modulation and ports"
            )
        if name in (values or {}):
            raise PhotonestError(f"{name} is the locked parameter, so it cannot be set; use --setpoint")
        setting = definition.make_setting(values or {})
        self.table = tabulate_hazards(apparatus, setting, name, disturbances.coupling_range)
        self.model, self._disturbances, self._actuator, self._setpoint = (
            model,
            disturbances,
            actuator,
            setpoint,
        )

    def describe_case(self, interval_count: int) -> str:
        """Return the disturbances and the actuator in laboratory units."""
        model, disturbances, actuator = self.model, self._disturbances, self._actuator
        interval_s = model.get_default_interval_s()
        jump_size, spacing_s = (
            model.format_value(disturbances.jump_std),
            disturbances.jump_spacing * interval_s,
        )
        jumps = f"jumps of {jump_size} rms every {spacing_s:.3g} s" if disturbances.jump_std else "no jumps"
        return (
            f"Simulating {interval_count * interval_s:g} s in intervals of {interval_s * 1e6:g} us.\n"
            f"Diffusion of {model.format_value(disturbances.diffusion)} rms per interval, {jumps}, "
            f"coupling drift of {disturbances.coupling_drift:.0%}.\n"
            f"The actuator has a delay of {actuator.delay_s * 1e6:g} us "
            f"and a gain error of {actuator.gain_error:.0%}."
        )

    def create_table(self, servo: str = "bayes") -> OutputTable:
        """Return the columns of the controller's rows."""
        table = OutputTable(self.model.bundle, self.model.lifetime_s, track=servo == "bayes")
        self.create_controller(self.create_plant(1, 0), servo=servo).add_columns(table)
        return table

    def create_plant(self, interval_count: int, seed: int, purpose: int = _COMPARISON) -> Plant:
        """Return a new plant. Each `purpose` has independent random numbers."""
        rng, actuator, lifetime_s = (
            np.random.default_rng([seed, purpose]),
            self._actuator,
            self.model.lifetime_s,
        )
        return Plant(
            self.table,
            self._disturbances.draw_trajectory(interval_count, rng),
            self.model.get_default_interval_s() / lifetime_s,
            lifetime_s,
            rng,
            gain=actuator.gain * (1 + actuator.gain_error),
            delay=actuator.delay_s / lifetime_s,
        )

    def create_controller(self, plant: Plant, **options: Any) -> Controller:
        """Return a controller of `plant`, which knows the stated gain only."""
        actuator = self._actuator
        settings: dict[str, Any] = {
            "gain": actuator.gain,
            "limits": actuator.limits,
            "delay": actuator.delay_s,
            "safe": 0.0,
        }
        if options.get("servo") == "fixed":
            # It acts at any photon, but the plant takes a new output only at the end of an interval.
            settings["delay"] += BATCH_DELAY * self.model.get_default_interval_s()
        settings |= {"setpoint": self._setpoint, "unit": TAG_UNIT_S, "lifetime": self.model.lifetime_s}
        return Controller(self.model.bundle, plant.set_output, **settings | options)

    def tune_baseline(self, interval_count: int, seed: int) -> ConventionalLock:
        """Tune the conventional lock on a trajectory that `compare_locks` never uses."""
        return tune_conventional_lock(
            lambda: self.create_plant(interval_count, seed, _TUNING), self._setpoint, self._actuator.limits
        )

    def compare_locks(
        self,
        baseline: ConventionalLock,
        interval_count: int,
        seed: int,
        write: Callback | None = None,
        **options: Any,
    ) -> Comparison:
        """Run both locks for `interval_count` intervals.

        Args:
            write: Receives the controller's rows.
            options: Further keywords of `Controller`.
        """
        plant = self.create_plant(interval_count, seed)
        with self.create_controller(plant, **options) as controller:
            for _ in range(interval_count):
                rows = controller.feed_tags(*plant.advance())
                if write and len(rows):
                    write(rows)
        errors = baseline.run(self.create_plant(interval_count, seed), self._setpoint, self._actuator.limits)
        return Comparison(
            controller=Residual.from_errors(plant.values - self._setpoint),
            conventional=Residual.from_errors(errors),
            unlocked=Residual.from_errors(plant.state.offsets - self._setpoint),
            conventional_lock=baseline,
            summary=controller.summary,
        )
