"""A dithered emitter for the tests of the locks, and exact posteriors in place of its trained network."""

from dataclasses import replace

import numpy as np

from experiments import make_experiment
from photonest.model.reference import Reference
from photonest.model.word_format import OUTPUT_ONE
from photonest.plant.disturbances import Trajectory
from photonest.plant.hazard_table import tabulate_hazards
from photonest.plant.plant import Plant
from photonest.tracking.distributions import DelayDistributions
from random_models import make_random_network
from tracking_models import make_likelihood_bundle

PERIOD_S = 200e-6
EXPERIMENT = make_experiment(
    system={"lifetime": "10 ns", "delta": {"estimate": [-2.0, 2.0]}, "omega": 0.35},
    modulation={"parameter": "delta", "amplitude": 0.45, "period": "200 us"},
    detector={"efficiency": 0.01, "background": "1 kcps", "dark_counts": "100 cps"},
)


def make_lock_bundle():
    """Its network is random, and takes windows of 64 to 192 delays."""
    bundle = make_likelihood_bundle(EXPERIMENT)
    monitor, code = bundle.monitor, bundle.network.code
    faults = tuple(
        replace(
            fault,
            log_probabilities=np.zeros((*fault.log_probabilities.shape[:2], monitor.bin_count), np.int16),
        )
        for fault in monitor.faults[:2]
    )
    network = make_random_network(windows=(64, 192), code=code, parameters=1, mark_bits=code.mark_bits)
    golden_words = Reference(network).run(bundle.golden_ticks.ravel(), 192, 192)
    return replace(
        bundle,
        network=network,
        golden_words=golden_words,
        lifetime_s=EXPERIMENT.lifetime_s,
        experiment=EXPERIMENT.get_content(exclude_none=True),
        monitor=replace(monitor, faults=faults),
    )


def tabulate_lock_hazards():
    return tabulate_hazards(EXPERIMENT.apparatus, EXPERIMENT.apparatus.midpoint, "delta", (1.0, 1.0))


def create_plant(table, interval_count=4000, delay_periods=0.0, seed=0):
    """Its offsets are 0 and its couplings 1, until a test changes them in `state`."""
    period = PERIOD_S / EXPERIMENT.lifetime_s
    trajectory, rng = (
        Trajectory(np.zeros(interval_count), np.ones(interval_count)),
        np.random.default_rng(seed),
    )
    return Plant(table, trajectory, period, EXPERIMENT.lifetime_s, rng, delay=delay_periods * period)


class GridBackend:
    """Gives each window's posterior mean and variance as result words, with a drift score of 0."""

    def __init__(self, bundle):
        self.network, self._bin_of_code = bundle.network, bundle.monitor.bin_of_code
        values = np.linspace(bundle.parameters[0].low, bundle.parameters[0].high, 129)
        self._log_probabilities = DelayDistributions(bundle).compute_log_probabilities([values]).T.copy()
        self._words = np.linspace(-0.5, 0.5, len(values)) * OUTPUT_ONE * len(bundle.network.members)

    def run(self, ticks, window, stride):
        sums = self._log_probabilities[self._bin_of_code[self.network.code.encode(ticks)]].cumsum(axis=0)
        sums = np.vstack([np.zeros(len(self._words)), sums])
        sums = (sums[window:] - sums[:-window])[::stride]
        weights = np.exp(sums - sums.max(axis=1, keepdims=True))
        means, squares = (weights @ self._words**power / weights.sum(axis=1) for power in (1, 2))
        return np.rint(np.column_stack([means, squares - means**2, 0 * means, 0 * means])).astype(np.int64)
