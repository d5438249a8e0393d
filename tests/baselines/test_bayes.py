from dataclasses import replace

import numpy as np
import pytest

from apparatuses import make_apparatus, make_shelving_emitter
from experiments import make_experiment
from photonest.baselines.bayes import FilterBayes, GridBayes
from photonest.baselines.library import Library
from photonest.baselines.rejection import Abc
from photonest.datasets.records import adapt_code, simulate_records
from photonest.likelihood.quantum_filter import compute_log_likelihood
from photonest.model.bundle import Parameter
from photonest.model.delay_code import DelayCode
from photonest.support.errors import PhotonestError
from physics_oracles import compute_two_level_density

pytestmark = pytest.mark.slow

TICK, CODE = 2**-10, DelayCode(shift=5, mantissa_bits=4, octaves=9)


def test_grid_bayes_equals_the_posterior_from_the_closed_form():
    experiment, rng = make_experiment(), np.random.default_rng(0)
    tick, code = adapt_code(experiment)
    records = simulate_records(
        experiment.apparatus, experiment.apparatus.draw_values(40, rng), 1, 48, tick, rng
    )
    means, sigmas = GridBayes(experiment.apparatus, tick, code).estimate(records)

    grid = (np.arange(2000) + 0.5) * 2.1 / 2000
    build_log_likelihood = np.log(compute_two_level_density(records[:, :, None] * tick, grid, 1.0)).sum(
        axis=1
    )
    posterior = np.exp(build_log_likelihood - build_log_likelihood.max(axis=1, keepdims=True))
    posterior /= posterior.sum(axis=1, keepdims=True)
    assert means[:, 0] == pytest.approx(posterior @ grid, abs=0.004)
    assert sigmas[:, 0] == pytest.approx(np.sqrt(posterior @ grid**2 - (posterior @ grid) ** 2), abs=0.002)


def test_a_narrow_range_keeps_its_standard_deviation():
    apparatus = replace(make_apparatus(), estimated=(Parameter("delta", 1.0, 1.0 + 1e-9, "frequency"),))
    records = simulate_records(apparatus, [apparatus.midpoint], 3, 48, TICK, np.random.default_rng(0))
    sigmas = GridBayes(apparatus, TICK, CODE).estimate(records)[1]
    assert sigmas == pytest.approx(np.full((3, 1), 1e-9 / np.sqrt(12)), rel=1e-3, abs=0)


def test_the_posterior_is_calibrated_with_five_varied_quantities():
    ranges = {"omega": (0.7, 1.3), "efficiency": (0.4, 0.9), "dephasing_rate": (0, 0.5), "gamma": (0.7, 1.3)}
    nuisances = tuple(Parameter(name, *limits, "number") for name, limits in ranges.items())
    apparatus, rng = replace(make_apparatus(), nuisances=nuisances), np.random.default_rng(0)
    points = apparatus.draw_values(600, rng)
    records = simulate_records(apparatus, points, 1, 48, TICK, rng)
    means, sigmas = GridBayes(apparatus, TICK, CODE).estimate(records)
    rmse = np.sqrt(np.mean((means - apparatus.get_labels(points)) ** 2))
    assert rmse == pytest.approx(np.sqrt(np.mean(sigmas**2)), rel=0.08)
    assert rmse < 0.8 * 2.1 / np.sqrt(12)


def test_filter_bayes_equals_the_posterior_on_a_fine_grid_without_pruning():
    apparatus = make_apparatus(make_shelving_emitter, background=0.01)
    records = Library.simulate(apparatus, 20, 32, np.random.default_rng(0)).delays.astype(float)
    means, sigmas = FilterBayes(apparatus, 32).estimate(records)

    grid = (np.arange(200) + 0.5) * 2.1 / 200
    log_likelihoods = np.array(
        [compute_log_likelihood(apparatus, apparatus.midpoint | {"delta": d}, records) for d in grid]
    )
    posterior = np.exp(log_likelihoods - log_likelihoods.max(axis=0))
    posterior /= posterior.sum(axis=0)
    assert means[:, 0] == pytest.approx(grid @ posterior, abs=0.003)
    assert sigmas[:, 0] == pytest.approx(np.sqrt(grid**2 @ posterior - (grid @ posterior) ** 2), abs=0.003)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([[1, -2]], "got -2"),
        ([1, 2], "records x delays"),
        ([[]], "non-empty"),
        ([[1, np.inf]], "float64|finite"),
    ],
)
def test_invalid_records_are_rejected(records, message):
    apparatus, rng = make_apparatus(), np.random.default_rng(0)
    abc = Abc(Library.simulate(apparatus, 20, 2, rng), rng)
    for method in (GridBayes(apparatus, TICK, CODE), FilterBayes(apparatus, 2), abc):
        with pytest.raises(PhotonestError, match=message):
            method.estimate(np.array(records))
