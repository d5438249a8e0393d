"""Reads and validates the modulation, the ports and the tracked quantity of an experiment."""

from contextlib import suppress

from photonest.experiment.experiment import Experiment
from photonest.experiment.messages import suggest_nearest
from photonest.experiment.quantities import Range, Rule, read_value
from photonest.experiment.rules import PORT_RULES
from photonest.experiment.schema import DetectorSection, ExperimentFile
from photonest.model.marking import Marking, Modulation
from photonest.physics.apparatus import DETECTOR_QUANTITIES, Apparatus, find_integer_parameters
from photonest.physics.clicks import ClickProcess
from photonest.physics.emitters import EmitterFunction
from photonest.support.errors import PhotonestError
from photonest.support.units import select_display_unit

MIN_HALF_PERIOD_RATIO = 100
"""Half a period over the longest memory of the emitter or the detector. The model neglects the transient
after each switch, which is about the reciprocal of this ratio.
"""
MIN_TRACKED_ACTIVATION_BITS = 8


def read_marking(
    file: ExperimentFile, ranges: dict[str, Range], emitter: EmitterFunction, lifetime_s: float | None
) -> Marking:
    """Return the marking of `file`, whose quantities have `ranges`."""
    _check_port_keys(file.detector, ranges)
    if not (section := file.modulation):
        return Marking(None, file.detector.ports)
    name, counts = section.parameter, find_integer_parameters(emitter)
    choices = ranges.keys() - DETECTOR_QUANTITIES - counts - {"lifetime"}
    if name not in choices:
        advice = suggest_nearest(name, choices) if choices else "[system] gives none"
        raise PhotonestError(
            f"modulation.parameter = {name!r} must name a continuous quantity of the emitter that has a "
            f"value under [system]; {advice}"
        )

    def read_positive_value(key: str, rule: Rule) -> float:
        raw_value = getattr(section, key)
        if (value := read_value(f"modulation.{key}", raw_value, rule, lifetime_s)[0]) <= 0:
            raise PhotonestError(f"modulation.{key} = {raw_value!r} is not valid; it must be positive")
        return value

    amplitude = read_positive_value("amplitude", Rule(ranges[name].dimension))
    period = read_positive_value("period", Rule("time"))
    return Marking(Modulation(name, amplitude, period), file.detector.ports)


def _check_port_keys(section: DetectorSection, ranges: dict[str, Range]) -> None:
    if section.ports == 1 and (names := sorted(ranges.keys() & PORT_RULES)):
        raise PhotonestError(f"detector.{names[0]} describes the second port, so it needs detector.ports = 2")
    if section.ports > section.detectors:
        raise PhotonestError("detector.ports = 2 needs two detectors; remove detector.detectors = 1")
    if ratio := ranges.get("efficiency_ratio"):
        if "efficiency_2" in ranges:
            raise PhotonestError("give only one of detector.efficiency_2 and detector.efficiency_ratio")
        if ratio.high * (max_efficiency := ranges["efficiency"].high) > 1 + 1e-9:
            raise PhotonestError(
                f"detector.efficiency_ratio reaches {ratio.high:g}, which makes the second port's efficiency "
                f"exceed 1; the nearest valid value is {1 / max_efficiency:g}"
            )


def check_marking(apparatus: Apparatus, lifetime_s: float | None) -> None:
    """Raise a `PhotonestError` unless the marks and the tracked quantity of `apparatus` can be modeled."""
    if apparatus.tracked_count > 1:
        names = " and ".join(parameter.name for parameter in apparatus.tracked)
        raise PhotonestError(
            f"at most one quantity can be tracked, not {names}; give the others {{ nuisance = [low, high] }}"
        )
    if apparatus.marking.channel_count == 1 and apparatus.create_emitter_at(apparatus.midpoint).ports:
        raise PhotonestError("the emitter lists the decays of two ports, so it needs detector.ports = 2")
    if apparatus.start == "ground" and (feature := _get_feature_name(apparatus)):
        raise PhotonestError(
            f'system.start = "ground" restarts each record, but {feature} needs a continuous stream; '
            "remove one of the two"
        )
    if modulation := apparatus.marking.modulation:
        memory_time, cause = max(_list_memory_times(apparatus))
        if modulation.period < (min_period := 2 * MIN_HALF_PERIOD_RATIO * memory_time) * (1 - 1e-9):
            # The factor keeps the rounded value valid.
            period, memory, limit = (
                _format_time(time, lifetime_s)
                for time in (modulation.period, memory_time, 1.005 * min_period)
            )
            raise PhotonestError(
                f"modulation.period = {period} is too short: half a period must last {MIN_HALF_PERIOD_RATIO} "
                f"times {cause} ({memory}); the nearest valid value is {limit}"
            )


def check_marked_training(experiment: Experiment) -> None:
    """Raise a `PhotonestError` for a way of training that supports neither marks nor a tracked quantity."""
    file, apparatus = experiment.file, experiment.apparatus
    if not (feature := _get_feature_name(apparatus)):
        return
    conflicts = {
        'network.kind = "histogram"': file.network.kind == "histogram",
        "training.fixed_set": file.training.fixed_set,
        "training.adversarial": experiment.get_duration("training.adversarial") > 0,
        "[[recordings]]": bool(experiment.recordings),
    }
    for key, is_used in conflicts.items():
        if is_used:
            raise PhotonestError(f"{key} cannot be combined with {feature}; remove one of the two")
    if apparatus.tracked and experiment.activation_bits < MIN_TRACKED_ACTIVATION_BITS:
        advice = (
            f"the nearest valid value is {MIN_TRACKED_ACTIVATION_BITS}"
            if experiment.max_activation_bits >= MIN_TRACKED_ACTIVATION_BITS
            else f"lower bits.weights or narrow the layers, to allow {MIN_TRACKED_ACTIVATION_BITS}"
        )
        raise PhotonestError(
            f"bits.activations = {experiment.activation_bits} cannot hold the inputs of the tracked "
            f"quantity {apparatus.tracked[0].name}; {advice}"
        )


def _get_feature_name(apparatus: Apparatus) -> str | None:
    """Return the first feature of `apparatus` that adds an input to the network."""
    if apparatus.marking.modulation:
        return "[modulation]"
    if apparatus.marking.channel_count > 1:
        return "detector.ports = 2"
    return f"the tracked quantity {apparatus.tracked[0].name}" if apparatus.tracked else None


def _list_memory_times(apparatus: Apparatus) -> list[tuple[float, str]]:
    """Return the times over which the apparatus depends on its past, each with a description."""
    midpoint = apparatus.midpoint
    processes = [apparatus.get_process(values) for values in apparatus.get_phase_values(midpoint)]
    ends = [midpoint | {p.name: end} for p in apparatus.varied for end in (p.low, p.high)]
    if isinstance(processes[0], ClickProcess):  # A large emitter takes too long at each end.
        for values in (values for end in ends for values in apparatus.get_phase_values(end)):
            with suppress(PhotonestError):  # An emitter may be dark at the very end of a range.
                processes.append(apparatus.get_process(values))
    times = [(process.relaxation_time, "the emitter's slowest relaxation time") for process in processes]
    for detector in map(apparatus.get_detector, [midpoint, *ends]):
        trap_time = detector.afterpulse_time if detector.afterpulsing else 0.0
        times.append((max(detector.dead_times) + trap_time, "the dead time plus the afterpulse time"))
        names = ("jitter", "delay_jitter", "tick", "cable_offset")
        times += [(abs(getattr(detector, name)), f"detector.{name}") for name in names]
    return times


def _format_time(time: float, lifetime_s: float | None) -> str:
    unit = select_display_unit("time", time, lifetime_s)
    return unit.append_to(f"{float(f'{time * unit.per_model_unit:.3g}'):g}")
