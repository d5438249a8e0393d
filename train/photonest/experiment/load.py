"""Loads and validates an experiment."""

import inspect
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import ValidationError

from photonest.experiment.emitter_source import find_emitter
from photonest.experiment.experiment import Experiment
from photonest.experiment.kinds import apply_defaults
from photonest.experiment.marking import check_marked_training, check_marking, read_marking
from photonest.experiment.messages import describe_unknown_key, format_validation_error
from photonest.experiment.quantities import Range, Role, Rule, read_lifetime, read_range
from photonest.experiment.recordings import read_recording
from photonest.experiment.rules import DETECTOR_RULES, PORT_RULES, get_emitter_rules, get_rules
from photonest.experiment.schema import ExperimentFile, SystemSection
from photonest.experiment.source import ExperimentSource
from photonest.model.bundle import Parameter
from photonest.model.limits import MAX_PARAMETERS
from photonest.model.word_format import EXACT_FLOAT_BITS
from photonest.physics.apparatus import DETECTOR_QUANTITIES, Apparatus, find_integer_parameters
from photonest.physics.emitters import EmitterFunction, create_two_level_emitter
from photonest.streaming.columns import get_column_units
from photonest.support.errors import PhotonestError

MAX_DELAYS = 10**9
T2_TOLERANCE = 1e-3
"""Relative: a T2 of twice the lifetime may be written with fewer digits."""
RESERVED_NAMES = {"window", "time", "time_s", "drift_score", "status", "cause", "model", *DETECTOR_QUANTITIES}


ExperimentInput = str | Path | Mapping[str, Any] | Experiment
"""The path of an experiment file, a dict of the same sections and keys, or a loaded experiment."""


def load_experiment(experiment: ExperimentInput) -> Experiment:
    """Read and validate an experiment.

    Args:
        experiment: The path of a TOML file, a dict of the same sections and keys, or an `Experiment`, which
            is returned unchanged. In a dict, `system.emitter` may be a function, and the paths of
            recordings are relative to the working directory.

    Returns:
        The experiment, with its quantities in the model's units, in which the lifetime is 1.
    """
    if isinstance(experiment, Experiment):
        return experiment
    source = read_experiment_source(experiment)
    with source.prefix_errors():
        return parse_source(source)


def read_experiment_source(experiment: ExperimentInput) -> ExperimentSource:
    if isinstance(experiment, Experiment):
        return experiment.source
    if isinstance(experiment, Mapping):
        return ExperimentSource.from_dict(experiment)
    return ExperimentSource.from_file(Path(experiment))


def parse_apparatus(source: ExperimentSource) -> tuple[ExperimentFile, Apparatus, float | None]:
    """Check the keys and the physics of an experiment file, but not that a model can be built from it.

    Returns:
        The file, its apparatus, and the model's unit of time in seconds if the file gives one.
    """
    try:
        file = ExperimentFile.model_validate(source.content)
    except ValidationError as error:
        raise PhotonestError(format_validation_error(error)) from None
    lifetime_s = read_lifetime(file.system.lifetime)
    emitter = find_emitter(file.system.emitter, source.directory, source.function)
    return file, _build_apparatus(file, lifetime_s, emitter), lifetime_s


def parse_experiment(content: dict[str, Any], directory: Path | None = None) -> Experiment:
    """Validate the content of an experiment file. The paths in it are relative to `directory`."""
    return parse_source(ExperimentSource(content, directory))


def parse_source(source: ExperimentSource) -> Experiment:
    file, apparatus, lifetime_s = parse_apparatus(source)
    if not 1 <= len(apparatus.estimated) <= MAX_PARAMETERS:
        raise PhotonestError(
            f"a model estimates 1 to {MAX_PARAMETERS} quantities, not {len(apparatus.estimated)}; "
            "mark each like this: delta = { estimate = [0, 2.1] }"
        )
    recordings = tuple(read_recording(entry, apparatus.estimated, lifetime_s) for entry in file.recordings)
    if "tuning" in file.model_fields_set and not recordings:
        raise PhotonestError("[tuning] requires recordings; add [[recordings]], or remove it")
    file = apply_defaults(file, len(apparatus.estimated))
    experiment = Experiment(file, apparatus, lifetime_s, source, recordings)
    _check_column_names(apparatus)
    _check_sizes(experiment)
    _check_training(experiment)
    check_marked_training(experiment)
    experiment.apparatus.get_process(experiment.apparatus.midpoint)
    return experiment


def _check_column_names(apparatus: Apparatus) -> None:
    """Optional columns count too: `estimate --lifetime` adds unit suffixes, and `--track` adds `_tracked`."""
    column_owners: dict[str, str] = {}
    for parameter in apparatus.estimated + apparatus.tracked:
        kinds = ("", "_tracked") if parameter in apparatus.estimated else ("",)
        for parts in product(kinds, ("", "_sigma"), get_column_units(parameter, lifetime_s=1.0)):
            column_name = parameter.name + "".join(parts)
            if column_name in column_owners:
                raise PhotonestError(
                    f"parameter {parameter.name!r} needs the output column {column_name!r}, which "
                    f"{column_owners[column_name]} also uses; rename the parameter"
                )
            column_owners[column_name] = f"parameter {parameter.name!r}"


def _check_training(experiment: Experiment) -> None:
    for name in ("network.longest_delay", "network.bandwidth", "network.period", "training.adversarial"):
        experiment.get_duration(name)
    if any(experiment.label_noise) and experiment.recordings:
        raise PhotonestError("training.label_noise is for simulations; remove it, or remove [[recordings]]")
    for parameter in experiment.apparatus.estimated:
        if experiment.file.training.loss == "msle" and parameter.low < 0:
            raise PhotonestError(
                f'training.loss = "msle" takes logarithms, but {parameter.name} can be negative; use "rmse"'
            )


def _build_apparatus(file: ExperimentFile, lifetime_s: float | None, emitter: EmitterFunction) -> Apparatus:
    ranges = _read_ranges(file, lifetime_s, emitter, get_emitter_rules(emitter))
    for name in sorted(find_integer_parameters(emitter) & ranges.keys()):
        if ranges[name].role != "fixed" or ranges[name].low % 1:
            raise PhotonestError(f"system.{name} is a count, so it takes one integer")
    if ranges["afterpulsing"].high and not ranges["afterpulse_time"].low:
        raise PhotonestError('detector.afterpulsing needs detector.afterpulse_time > 0, such as "50 ns"')
    if file.detector.timestamper == "board" and not ranges["tick"].low == ranges["tick"].high > 0:
        raise PhotonestError(
            'detector.timestamper = "board" needs one positive detector.tick. Remove the key: '
            "`photonest build --board` sets both"
        )
    offset = ranges["cable_offset"]
    if (offset.low or offset.high) and file.detector.detectors == 1:
        raise PhotonestError("detector.cable_offset delays detector 2, so it needs detector.detectors = 2")
    marking = read_marking(file, ranges, emitter, lifetime_s)
    start, check_cutoffs = file.system.start or "steady", file.system.check_cutoffs is not False

    def create_apparatus(rules: dict[str, Rule]) -> Apparatus:
        parameters: dict[str, list[Parameter]] = {role: [] for role in get_args(Role)}
        for name, (role, low, high, dimension) in ranges.items():
            is_natural = low == rules.get(name, Rule()).min_value
            parameters[role].append(Parameter(name, low, high, dimension, is_natural))
        fixed, tracked = {p.name: p.low for p in parameters["fixed"]}, parameters["tracked"]
        estimated, nuisances = tuple(parameters["estimate"]), (*tracked, *parameters["nuisance"])
        return Apparatus(emitter, fixed, estimated, nuisances, start, check_cutoffs, marking, len(tracked))

    # The rules depend on the modulation and the local oscillator, so the ranges are checked a second time.
    rules = get_rules(create_apparatus({}))
    _read_ranges(file, lifetime_s, emitter, rules)
    apparatus = create_apparatus(rules)
    has_t2 = emitter is create_two_level_emitter and "t2" in ranges
    if has_t2 and ranges["t2"].high > (limit := get_max_t2(apparatus)) * (1 + T2_TOLERANCE):
        limit_text = f"{limit * lifetime_s * 1e9:.4g} ns" if lifetime_s else f"{limit:.4g}"
        raise PhotonestError(
            f"system.t2 reaches {ranges['t2'].high:.4g} lifetimes, but T2 cannot exceed 2 / gamma; "
            f"the nearest valid value is {limit_text}"
        )
    if start == "ground" and not apparatus.get_detector(apparatus.midpoint).only_loses_photons:
        raise PhotonestError('system.start = "ground" is for ideal records; set only detector.efficiency')
    check_marking(apparatus, lifetime_s)
    return apparatus


def _read_ranges(
    file: ExperimentFile, lifetime_s: float | None, emitter: EmitterFunction, rules: dict[str, Rule]
) -> dict[str, Range]:
    port_names = [name for name in PORT_RULES if getattr(file.detector, name) is not None]
    sections = {
        "system": _read_emitter_arguments(file.system, emitter),
        "detector": {name: getattr(file.detector, name) for name in (*DETECTOR_RULES, *port_names)},
    }
    return {
        name: read_range(f"{section}.{name}", raw_value, rules.get(name, Rule()), lifetime_s)
        for section, raw_values in sections.items()
        for name, raw_value in raw_values.items()
    }


def get_max_t2(apparatus: Apparatus) -> float:
    """Return twice the longest decay time that a two-level `apparatus` allows, in the model's units."""
    lowest, highest = (apparatus.get_values_at(np.full(len(apparatus.varied), end)) for end in (0.0, 1.0))
    return 2 * highest.get("lifetime", 1.0) / lowest.get("gamma", 1.0)


def _check_lifetime_range(arguments: dict[str, Any], emitter: EmitterFunction) -> None:
    if emitter is not create_two_level_emitter:
        raise PhotonestError(
            "system.lifetime can have a range only for the two-level emitter; fix it, and give the range to "
            "the emitter's decay rate"
        )
    if "gamma" in arguments:
        raise PhotonestError("system.lifetime has a range, which sets the decay rate; remove system.gamma")
    # A bare number would change its meaning whenever the middle of the range moves.
    for name, value in arguments.items():
        if get_emitter_rules(emitter)[name].dimension == "number":
            continue
        endpoints = next(iter(value.values()), []) if isinstance(value, dict) else [value]
        if isinstance(endpoints, list) and any(end and isinstance(end, int | float) for end in endpoints):
            raise PhotonestError(f"system.{name} = {value!r} needs a unit, since system.lifetime has a range")


def _read_emitter_arguments(system: SystemSection, emitter: EmitterFunction) -> dict[str, Any]:
    """Return the emitter's arguments from [system], validated against its signature."""
    signature = dict(inspect.signature(emitter).parameters)
    if emitter is create_two_level_emitter:
        del signature["ports"]  # It is detector.ports.
    raw_values = system.model_extra or {}
    for name in raw_values:
        if name not in signature:
            choices = [*signature, *SystemSection.model_fields]
            raise PhotonestError(describe_unknown_key("system", name, choices))
    for name, declaration in signature.items():
        if emitter is not create_two_level_emitter and name in {*RESERVED_NAMES, *SystemSection.model_fields}:
            raise PhotonestError(f"the emitter's parameter {name!r} has a reserved name; rename it")
        if name not in raw_values and declaration.default is declaration.empty:
            raise PhotonestError(f"system.{name} is missing; the emitter {system.emitter!r} needs it")
    if isinstance(system.lifetime, dict):
        _check_lifetime_range(raw_values, emitter)
        raw_values = raw_values | {"lifetime": system.lifetime}
    return {name: raw_values[name] for name in signature if name in raw_values}


def _check_sizes(experiment: Experiment) -> None:
    length = experiment.file.window.length
    if length[0] > length[1]:
        raise PhotonestError(f"window.length = {length} must be increasing; write {length[::-1]}")
    if experiment.records * length[1] > MAX_DELAYS:
        raise PhotonestError(
            f"training.records = {experiment.records} makes more than {MAX_DELAYS:,} delays; "
            f"the nearest valid value is {MAX_DELAYS // length[1]}"
        )
    if experiment.activation_bits > experiment.max_activation_bits:
        raise PhotonestError(
            f"bits.activations = {experiment.activation_bits} lets sums exceed {EXACT_FLOAT_BITS} bits "
            f"with these weights and layers; the nearest valid value is {experiment.max_activation_bits}"
        )
