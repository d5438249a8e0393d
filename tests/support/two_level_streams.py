"""Streams of delays from the shipped two-level model's apparatus, with any quantity changed."""

import numpy as np

from experiments import make_experiment

APPARATUS, WINDOW = make_experiment().apparatus, 48


def simulate_windows(window_count, seed=0, **changes):
    return APPARATUS.simulate(
        APPARATUS.midpoint | changes, 1, window_count * WINDOW, np.random.default_rng(seed)
    )[0]
