"""Independent delays from the tables of a model's slow monitor, with no simulation of the emitter."""

from pathlib import Path

import numpy as np

from photonest.tracking.distributions import DelayDistributions

LOCK_MODEL_PATH = Path(__file__).parents[2] / "firmware_tests/ulx3s/bright_atom.photonest"


def draw_phase_delays(bundle, phase, delta, efficiency, count, rng):
    """Return `count` delays of one dither phase, in ticks. They are uniform within each bin."""
    monitor, code = bundle.monitor, bundle.network.code
    log_probabilities = DelayDistributions(bundle).compute_log_probabilities(
        np.array([[delta], [efficiency]])
    )
    probabilities = monitor.split_phases(np.exp(log_probabilities[0]))[phase][:-1]
    edges = code.compute_first_ticks()[np.flatnonzero(np.diff(monitor.bin_of_code[: code.size], prepend=-1))]
    bins = rng.choice(len(probabilities), count, p=probabilities / probabilities.sum())
    return rng.integers(edges[bins], edges[bins + 1])


def count_blocks(bundle, words):
    """Return the monitor's histogram of each complete block of `words`."""
    monitor = bundle.monitor
    bins = monitor.bin_of_code[bundle.network.code.encode(words)]
    blocks = bins[: len(bins) // monitor.block_length * monitor.block_length].reshape(
        -1, monitor.block_length
    )
    return np.array([np.bincount(block, minlength=monitor.bin_count) for block in blocks])
