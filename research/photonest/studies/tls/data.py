"""The steps that simulate training and test records."""

from dataclasses import asdict
from typing import Any

import numpy as np

from photonest.baselines.library import Library
from photonest.datasets.simulation import simulate_training_streams
from photonest.datasets.streams import Streams
from photonest.experiment.load import parse_experiment
from photonest.model.delay_code import DelayCode, to_ticks
from photonest.physics.detector import jitter_delays
from photonest.studies.step_cache import Config, Results, StepResult
from photonest.studies.tls.configuration import DETUNINGS, JITTER, JITTERS, OMEGAS, WINDOW
from photonest.support.progress import Progress


def simulate_training_set(content: Config, progress: Progress) -> Results:
    streams = simulate_training_streams(parse_experiment(content), progress)
    arrays = {name: getattr(streams, name) for name in ("ticks", "lengths", "labels")}
    return arrays | {"tick": streams.tick, "code": asdict(streams.code)}


def simulate_jittered_set(content: Config, data_set: StepResult) -> Results:
    """Add noise to each delay of the jitter-free `data_set`, as the paper does."""
    tick, rng = data_set["tick"], parse_experiment(content).create_rng("study jitter")
    delays = jitter_delays(data_set["ticks"] * tick, JITTER, rng)
    return data_set.values | {"ticks": to_ticks(delays, 1 / tick)}


def to_streams(data_set: StepResult) -> Streams:
    fields: Results = {**data_set.values, "code": DelayCode(**data_set["code"])}
    return Streams(**fields)


def simulate_prior_records(content: Config, records: int) -> Results:
    experiment = parse_experiment(content)
    rng = experiment.create_rng("study prior records")
    prior = Library.simulate(experiment.apparatus, records, WINDOW, rng)
    return {"delays": {"prior": prior.delays}, "prior_detunings": prior.labels[:, 0]}


def simulate_test_records(content: Config, records: int, shifted_records: int) -> Results:
    """Delays by the name of the set. All but `prior` are the paper's detunings x records x delays."""
    experiment = parse_experiment(content)
    apparatus, rng = experiment.apparatus, experiment.create_rng("study test records")

    def simulate_grid(count: int, **changes: float) -> Any:
        points = [apparatus.midpoint | changes | {"delta": delta} for delta in DETUNINGS]
        repeat_count = count // len(points)
        return np.array([apparatus.simulate(p, repeat_count, WINDOW, rng) for p in points], dtype="f4")

    prior = Library.simulate(apparatus, records, WINDOW, rng)
    clean, shifted = simulate_grid(records), simulate_grid(shifted_records)
    delays = {
        "clean": clean,
        "prior": prior.delays,
        "jitter": jitter_delays(clean, JITTER, rng),
        "omegas": np.array([simulate_grid(shifted_records, omega=omega) for omega in OMEGAS]),
        "jitters": np.array([jitter_delays(shifted, jitter, rng) for jitter in JITTERS]),
    }
    return {"delays": delays, "prior_detunings": prior.labels[:, 0]}
