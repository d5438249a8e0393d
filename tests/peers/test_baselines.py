import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor import function

from filter_oracle import compute_qutip_log_likelihood
from photonest.baselines.bayes import GridBayes
from photonest.baselines.library import Library
from photonest.baselines.npe import Npe, NpeSettings
from photonest.baselines.nuts import Nuts, build_log_likelihood
from photonest.datasets.records import adapt_code
from photonest.evaluation.baselines import baseline
from photonest.experiment.load import parse_experiment
from photonest.model.delay_code import to_ticks

SYSTEM = {"delta": {"estimate": [0, 5.0]}, "omega": 1.0}
LOSSY = {"efficiency": 0.5, "dead_time": 0.3}


def run_bayes(experiment, delays):
    tick, code = adapt_code(experiment)
    return GridBayes(experiment.apparatus, tick, code).estimate(to_ticks(delays, 1 / tick))


@pytest.mark.parametrize(
    ("system", "detector"),
    [({}, {}), ({}, LOSSY), ({"dephasing_rate": 0.4}, {}), ({"t2": 1.0}, {}), ({}, {"background": 0.2})],
    ids=["closed form", "lossy", "dephasing", "t2", "background"],
)
def test_likelihood_and_gradient_match_master_equation(system, detector):
    system = SYSTEM | system | {"omega": {"nuisance": [0.05, 2.0]}}
    apparatus = parse_experiment({"system": system, "detector": detector}).apparatus
    delays, fractions = np.array([0.5, 1.7, 6.0, 20.0]), pt.dvector()
    value = build_log_likelihood(apparatus, fractions, pt.as_tensor(delays))
    compiled = function([fractions], [value, pt.grad(value, fractions)], mode="FAST_COMPILE")

    def compute_expected(point):
        values = apparatus.get_values_at(point)
        return compute_qutip_log_likelihood(
            apparatus.create_emitter_at(values), apparatus.get_detector(values), delays
        )

    # The second point is overdamped.
    for point in np.array([[0.3, 0.6], [0.02, 0.03]]):
        gradient = [
            (compute_expected(point + step) - compute_expected(point - step)) / 2e-4
            for step in 1e-4 * np.eye(2)
        ]
        actual_value, actual_gradient = compiled(point)
        assert actual_value == pytest.approx(compute_expected(point), abs=1e-3)
        assert actual_gradient == pytest.approx(gradient, rel=0.01, abs=0.01)


@pytest.mark.parametrize("detector", [{}, LOSSY], ids=["closed form", "numerical"])
def test_nuts_finds_the_posterior_of_one_record_after_another(detector):
    experiment, rng = parse_experiment({"system": SYSTEM, "detector": detector}), np.random.default_rng(0)
    apparatus = experiment.apparatus
    delays = np.vstack(
        [apparatus.simulate(apparatus.midpoint | {"delta": d}, 1, 48, rng) for d in (1.5, 3.5)]
    )
    means, sigmas = Nuts(apparatus, rng, chains=2, draws=250, tuning_draws=100).estimate(delays)
    exact_means, exact_sigmas = run_bayes(experiment, delays)
    assert (np.abs(means - exact_means) < 0.3 * exact_sigmas).all()
    assert sigmas == pytest.approx(exact_sigmas, rel=0.25)


def test_sbi_comes_near_bayes_and_ignores_the_order_of_delays():
    experiment = parse_experiment({"system": SYSTEM, "training": {"records": 4000, "steps": 250}})
    test_set = Library.simulate(experiment.apparatus, 500, 48, np.random.default_rng(1))
    estimator = baseline("sbi", experiment)
    means, sigmas = estimator.estimate(test_set.delays)
    assert np.std(means - test_set.labels) < 1.4 * np.std(
        run_bayes(experiment, test_set.delays)[0] - test_set.labels
    )
    assert 0.9 < np.mean(np.abs(means - test_set.labels) < 1.96 * sigmas) < 0.995
    assert estimator.estimate(test_set.delays[:, ::-1])[0] == pytest.approx(means, abs=1e-4)


def test_sbis_moments_are_those_of_its_own_samples_and_follow_the_seed():
    rng = np.random.default_rng(0)
    library = Library(rng.exponential(size=(200, 8)), rng.uniform([0, 10], [1, 30], (200, 2)))
    first, second = (Npe(library, np.random.default_rng(1), NpeSettings(steps=40)) for _ in range(2))
    means, sigmas = first.estimate(library.delays[:1])
    assert np.array_equal(means, second.estimate(library.delays[:1])[0])
    samples = first.sample(library.delays[0], 100_000)
    assert (np.abs(samples.mean(axis=0) - means) < 0.03 * sigmas).all()
    assert samples.std(axis=0) == pytest.approx(sigmas[0], rel=0.03)
