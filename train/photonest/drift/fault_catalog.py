"""The faults that the slow monitor can name, for an apparatus whose delay distribution can be computed."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from photonest.drift.bin_distributions import Binning
from photonest.drift.fault_model import (
    SIZE_RATIO,
    ComputeFault,
    FaultModel,
    list_step_sizes,
    make_laser_faults,
    make_time_scale_fault,
    scale_sizes,
    shift_sizes,
)
from photonest.drift.faults import list_fixed_quantities
from photonest.experiment.experiment import Experiment
from photonest.experiment.quantities import Rule
from photonest.experiment.rules import get_rules
from photonest.likelihood.distribution import DelayDistribution, make_click_process
from photonest.model.bundle import Parameter
from photonest.physics.apparatus import DETECTOR_QUANTITIES, Apparatus, ParameterValues
from photonest.physics.clicks import ClickProcess
from photonest.physics.emitters import create_two_level_emitter
from photonest.support.arrays import Float64Array
from photonest.support.units import Dimension

_MAX_PAIRED_STATE_SIZE = 4
_MAX_OFFSET_CLICKS = 0.2
"""The largest cable offset, in mean delays, for which the delay distribution is close enough to name it."""
_CACHED_DISTRIBUTIONS = 256
_MakeProcess = Callable[[ParameterValues, float], ClickProcess]
"""From the values of one phase and a fault's size to the light that replaces the emitter's."""


def list_computed_faults(experiment: Experiment, binning: Binning) -> list[FaultModel]:
    """Return the faults of the emitter, the detectors and the light source."""
    builder = _ComputedFaults(experiment, binning)
    faults = [*builder.iterate_emitter_faults(), *builder.iterate_detector_faults(), *builder.list_sources()]
    estimated_names = {parameter.name for parameter in experiment.apparatus.estimated}
    return [fault for fault in faults if fault.name not in estimated_names and len(fault.sizes)]


class _ComputedFaults:
    def __init__(self, experiment: Experiment, binning: Binning) -> None:
        self._apparatus = apparatus = replace(experiment.apparatus, check_cutoffs=False)
        self._edges, self._has_lifetime = binning.edges, experiment.lifetime_s is not None
        self._midpoint, self._detector = apparatus.midpoint, apparatus.get_detector(apparatus.midpoint)
        self._process, self._rules = (
            make_click_process(apparatus, self._midpoint),
            get_rules(apparatus),
        )
        is_plain_atom = apparatus.emitter is create_two_level_emitter and "lo_amplitude" not in self._midpoint
        self._is_even = is_plain_atom and apparatus.marking.phase_count > 1
        self._compute_phase = lru_cache(_CACHED_DISTRIBUTIONS)(self._compute_uncached_phase)

    def iterate_emitter_faults(self) -> Iterator[FaultModel]:
        apparatus, midpoint = self._apparatus, self._midpoint
        has_oscillator = apparatus.emitter is create_two_level_emitter and "lo_amplitude" in midpoint
        for name in list_fixed_quantities(apparatus):
            if not (has_oscillator and name == "lo_phase"):
                yield self._vary(name, scale_sizes(midpoint[name], 1 / 3, 3))
        if has_oscillator:  # A phase shifts from any value, including 0.
            steps = list_step_sizes(0.02, math.pi / 2)
            yield self._vary("lo_phase", midpoint.get("lo_phase", 0.0) + np.append(-steps[::-1], steps))
        if (
            self._has_lifetime
            and "gamma" in inspect.signature(apparatus.emitter).parameters.keys() - midpoint
        ):
            quantity = Parameter("lifetime", 1, 1, "time")
            yield FaultModel("lifetime", scale_sizes(1, 1 / 3, 3), self._set_lifetime, quantity)
        else:
            yield make_time_scale_fault(self._replace_process(self._scale_time))
        if apparatus.emitter is not create_two_level_emitter:
            quantity = Parameter("extra dephasing rate", 0, 0, "frequency")
            add_dephasing = self._replace_process(self._add_dephasing)
            yield FaultModel("dephasing", list_step_sizes(0.005, 4), add_dephasing, quantity, True)
        elif not {"t2", "dephasing_rate"} & {parameter.name for parameter in apparatus.estimated} and not (
            apparatus.marking.modulation and apparatus.marking.modulation.parameter == "t2"
        ):
            yield self._make_two_level_dephasing()

    def iterate_detector_faults(self) -> Iterator[FaultModel]:
        detector, rate = self._detector, self._process.rate
        max_factor = min(4, 1 / detector.efficiency)
        efficiency = self._vary("efficiency", scale_sizes(detector.efficiency, 0.05, max_factor))
        yield from self._list_port_faults(efficiency) if detector.ports == 2 else [efficiency]
        yield self._vary("background", shift_sizes(detector.background, 0.003 * rate, 2 * rate))
        jitters = np.hypot(detector.jitter, list_step_sizes(0.03, 2))
        yield self._vary("jitter", jitters)
        if detector.only_loses_photons or detector.delay_jitter:
            yield replace(self._vary("delay_jitter", np.hypot(detector.delay_jitter, jitters)), name="jitter")
        dead_times = shift_sizes(detector.dead_time, max(0.02 * detector.dead_time, 0.05), 2 / rate)
        if detector.detectors == 2:  # The cost grows with the dead time.
            dead_times = dead_times[dead_times < 3 * detector.dead_time + 5]
        yield self._vary("dead_time", dead_times)
        size_ratio = SIZE_RATIO ** (1 if detector.afterpulsing else 1.5)
        for time in [detector.afterpulse_time] if detector.afterpulsing else [0.2, 2.0]:
            sizes = shift_sizes(detector.afterpulsing, 0.002, 0.4, size_ratio)
            yield self._vary("afterpulsing", sizes, afterpulse_time=time)
        if detector.detectors == 2 and not detector.cable_offset:
            offsets = np.append(list_step_sizes(0.05, 2.5, 1.25), np.linspace(3, 7, 5))
            yield self._vary("cable_offset", offsets[offsets * rate < _MAX_OFFSET_CLICKS])

    def list_sources(self) -> list[FaultModel]:
        def replace_by_laser(setting: ParameterValues, factor: float) -> Float64Array:
            phases = self._apparatus.get_phase_values(setting)
            rate = np.mean([make_click_process(self._apparatus, values).rate for values in phases])
            return self._compute(setting, self._make_laser, factor * float(rate))

        faults = make_laser_faults(replace_by_laser)
        if len(self._process.click) <= _MAX_PAIRED_STATE_SIZE:
            add_emitter = self._replace_process(self._add_emitter)
            faults.append(FaultModel("second_emitter", np.array([0.5, 0.7, 1.0]), add_emitter))
        return faults

    def _list_port_faults(self, efficiency: FaultModel) -> list[FaultModel]:
        """The fault `efficiency` with both ports in proportion, then a factor on each port alone."""

        def scale_ports(setting: ParameterValues, factors: Float64Array) -> Float64Array:
            first, second = np.minimum(
                factors * self._apparatus.get_detector(setting).efficiencies, 1
            ).tolist()
            return self._compute(setting | {"efficiency": first, "efficiency_2": second})

        def make_port_fault(port: int) -> FaultModel:
            quantity = Parameter(f"port {port + 1} efficiency factor", math.nan, math.nan, "number")
            sizes = scale_sizes(1, 0.05, min(2, 1 / self._detector.efficiencies[port]))
            exponents = np.eye(2)[port]
            return FaultModel(
                f"port_{port + 1}_efficiency",
                sizes,
                lambda setting, size: scale_ports(setting, size**exponents),
                quantity,
                True,
            )

        def scale_both(setting: ParameterValues, size: float) -> Float64Array:
            return scale_ports(setting, np.array(size / setting["efficiency"]))

        return [replace(efficiency, compute=scale_both), make_port_fault(0), make_port_fault(1)]

    def _compute(
        self, setting: ParameterValues, make_process: _MakeProcess | None = None, size: float = 0.0
    ) -> Float64Array:
        rows = []
        for values in self._apparatus.get_phase_values(setting):
            # Many settings share a phase, more so where the sign of the detuning has no effect within one.
            delta = {"delta": round(abs(values["delta"]), 12)} if self._is_even else {}
            rows.append(self._compute_phase(tuple((values | delta).items()), make_process, size))
        return np.ravel(rows) / len(rows)

    def _compute_uncached_phase(
        self, items: tuple[tuple[str, float], ...], make_process: _MakeProcess | None, size: float
    ) -> Float64Array:
        apparatus, values = self._apparatus, dict(items)
        process = make_process(values, size) if make_process else make_click_process(apparatus, values)
        distribution = DelayDistribution(process, apparatus.get_detector(values))
        return distribution.compute_channel_probabilities(self._edges)

    def _replace_process(self, make_process: _MakeProcess) -> ComputeFault:
        return lambda setting, size: self._compute(setting, make_process, size)

    def _get_range(self, name: str, value: float, dimension: Dimension) -> Parameter:
        nuisances = {parameter.name: parameter for parameter in self._apparatus.nuisances}
        return nuisances.get(name, Parameter(name, value, value, dimension))

    def _vary(self, name: str, sizes: Float64Array, **constants: float) -> FaultModel:
        rule = self._rules.get(name, Rule())
        sizes = sizes[(sizes >= rule.min_value) & (sizes <= rule.max_value)]
        quantity = self._get_range(name, self._midpoint.get(name, 0.0), rule.dimension or "number")
        return FaultModel(
            name, sizes, lambda setting, size: self._compute(setting | constants | {name: size}), quantity
        )

    def _make_two_level_dephasing(self) -> FaultModel:
        """Sizes are values of T2, unless the file gives a rate."""
        half_gamma = self._midpoint.get("gamma", 1.0) / 2
        if "dephasing_rate" in self._midpoint:
            sizes = shift_sizes(self._midpoint["dephasing_rate"], 0.005, 4)
            return replace(self._vary("dephasing_rate", sizes), name="dephasing")
        t2 = self._midpoint.get("t2", 1 / half_gamma)

        def compute_distribution(setting: ParameterValues, size: float) -> Float64Array:
            other_values = {name: value for name, value in setting.items() if name != "t2"}
            return self._compute(other_values | {"dephasing_rate": max(1 / size - half_gamma, 0)})

        sizes = 1 / (half_gamma + shift_sizes(max(1 / t2 - half_gamma, 0), 0.005, 4))
        quantity = replace(self._get_range("t2", t2, "time"), name="dephasing with T2")
        return FaultModel("dephasing", sizes, compute_distribution, quantity)

    def _set_lifetime(self, setting: ParameterValues, lifetime: float) -> Float64Array:
        return self._compute(setting | {"gamma": 1 / lifetime})

    def _scale_time(self, setting: ParameterValues, factor: float) -> ClickProcess:
        process = make_click_process(self._apparatus, setting)
        port_clicks = None if process.port_clicks is None else process.port_clicks / factor
        return replace(
            process, no_click=process.no_click / factor, click=process.click / factor, port_clicks=port_clicks
        )

    def _make_laser(self, setting: ParameterValues, rate: float) -> ClickProcess:
        click, efficiencies = np.array([[rate]]), np.array(self._apparatus.get_detector(setting).efficiencies)
        port_clicks = (
            efficiencies[:, None, None] / efficiencies.sum() * click if len(efficiencies) > 1 else None
        )
        return ClickProcess(-click, click, np.ones(1), rate, np.ones(1), port_clicks)

    def _add_dephasing(self, setting: ParameterValues, rate: float) -> ClickProcess:
        """Add dephasing at `rate` between the states that emit the detected photons and all other states."""
        emitter = self._apparatus.create_emitter_at(setting)
        _, collapse = emitter.get_matrices()
        excited = sum(collapse[index].conj().T @ collapse[index] for index in emitter.detected)
        operator = math.sqrt(2 * rate) * excited / np.abs(excited).max()
        dephased = replace(emitter, collapse=[*collapse, operator])
        apparatus = Apparatus(
            lambda **_: dephased, {}, (), check_cutoffs=False, marking=self._apparatus.marking
        )
        return make_click_process(
            apparatus, {name: setting[name] for name in DETECTOR_QUANTITIES & setting.keys()}
        )

    def _add_emitter(self, setting: ParameterValues, brightness: float) -> ClickProcess:
        """An identical, independent emitter that is collected with `brightness` times the efficiency."""
        first = make_click_process(self._apparatus, setting)
        identity, second_click = np.eye(len(first.click)), brightness * first.click
        second_no_click = first.no_click + first.click - second_click
        no_click = np.kron(first.no_click, identity) + np.kron(identity, second_no_click)

        def combine_clicks(click: Float64Array) -> Float64Array:
            return np.kron(click, identity) + np.kron(identity, brightness * click)

        port_clicks = (
            None if first.port_clicks is None else np.array(list(map(combine_clicks, first.port_clicks)))
        )
        return replace(first, no_click=no_click, click=combine_clicks(first.click), port_clicks=port_clicks)
