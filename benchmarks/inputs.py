"""Nominal input for the shipped model `tls`. Any other distribution would time the slow monitor's alarm."""

import numpy as np

WINDOW = 48
LIFETIME_PS = 26_000
LIFETIME = f"{LIFETIME_PS}ps"


def draw_delays(count, seed=0):
    """Return `count` simulated delays in lifetimes, at the midpoint of the model's range."""
    # Imported here, so that subprocesses whose peak memory is measured do not load the simulator.
    from photonest.experiment.examples import EXAMPLES
    from photonest.experiment.load import load_experiment

    apparatus = load_experiment(EXAMPLES["tls"]).apparatus
    return apparatus.simulate(apparatus.midpoint, 1, count, np.random.default_rng(seed))[0]


def to_tags(delays):
    """Convert `delays` in lifetimes to time tags in picoseconds."""
    return np.rint(delays * LIFETIME_PS).astype(np.int64).cumsum()
