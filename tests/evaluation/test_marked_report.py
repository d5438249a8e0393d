"""The report of a model with a modulation and a tracked quantity."""

from dataclasses import replace

import numpy as np
import pytest

from experiments import make_experiment
from photonest.datasets.records import simulate_records
from photonest.datasets.word_source import WordSource
from photonest.evaluation.baselines import baseline
from photonest.evaluation.conditions import KNOWN_STD, reset_tracked_fields
from photonest.evaluation.detectability import NominalDistribution
from photonest.evaluation.diagnostics import find_warnings
from photonest.evaluation.evaluate import evaluate
from photonest.evaluation.evaluation_set import EvaluationSet
from photonest.evaluation.summary import format_summary_lines
from photonest.model.delay_code import DelayCode
from photonest.model.tracked_input import PRIOR_STD
from photonest.support.errors import PhotonestError
from random_models import make_random_bundle

pytestmark = pytest.mark.slow

SECTIONS = {
    "system": {"delta": {"estimate": [-1.3, 1.3]}, "omega": 0.8},
    "modulation": {"parameter": "delta", "amplitude": 0.6, "period": 1000.0},
    "detector": {"efficiency": {"tracked": [0.02, 0.04]}},
}
CODE = DelayCode(shift=3, mantissa_bits=2, octaves=12, mark_bits=1, tracked_count=1)


@pytest.fixture(scope="module")
def experiment():
    return make_experiment(**SECTIONS)


@pytest.fixture(scope="module")
def bundle(experiment):
    apparatus = experiment.apparatus
    return replace(
        make_random_bundle(marking=apparatus.marking, code=CODE, tracked_count=1, windows=(128, 128)),
        parameters=apparatus.estimated,
        tracked=apparatus.tracked,
        tick=2**-6,
        experiment=experiment.get_content(exclude_none=True),
    )


@pytest.fixture(scope="module")
def evaluation(bundle, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    return evaluate(bundle, directory, records=800), (directory / "report.html").read_text(encoding="utf-8")


def test_the_report_has_both_conditions_and_the_lock_in(evaluation):
    report, html = evaluation
    delta = report["parameters"]["delta"]
    rmse = {name: metrics["rmse"] for name, metrics in delta["estimators"].items()}
    assert rmse["bayes"] < 0.9 * rmse["unknown_bayes"] < rmse["lock_in"] < 0.7 * rmse["count_rate"]
    assert rmse["network"] != rmse["unknown_network"]
    for name in ("bayes", "unknown_bayes"):
        assert delta["estimators"][name]["coverage_95"] == pytest.approx(0.95, abs=0.025)
    # Without the measurement of the efficiency, the bound off resonance would be several times larger.
    assert np.max(delta["cramer_rao"]["unbiased_by_value"]) < 2 * rmse["bayes"]
    assert report["drift"]["faults"]["wrong_modulation_amplitude"]["trained_on"]
    known, unknown = format_summary_lines(report)[1:3]
    assert f"efficiency known ({rmse['network'] / rmse['bayes']:.3f} x exact Bayes" in known
    assert f"efficiency unknown ({rmse['unknown_network'] / rmse['unknown_bayes']:.3f} x exact" in unknown
    for text in ("lock-in", "network, unknown", "efficiency is tracked", "modulation.amplitude"):
        assert text in html


@pytest.mark.parametrize(
    ("estimator", "changes", "expected"),
    [
        ("network", {}, None),
        ("unknown_network", {"coverage_by_level": [0.5] * 11}, "while efficiency is unknown, are too small"),
        ("unknown_network", {"rmse": 1.0}, "exact Bayes while the tracked quantity is unknown"),
        ("lock_in", None, "1.00 times a lock-in's"),
    ],
)
def test_warnings_cover_the_unknown_condition_and_the_lock_in(evaluation, estimator, changes, expected):
    report, _ = evaluation
    delta = report["parameters"]["delta"]
    estimators = dict(delta["estimators"])
    estimators |= {"network": estimators["bayes"], "unknown_network": estimators["unknown_bayes"]}
    estimators[estimator] = estimators["bayes"] if changes is None else estimators[estimator] | changes
    warnings = find_warnings(report | {"parameters": {"delta": delta | {"estimators": estimators}}})
    messages = [warning["message"] for warning in warnings if warning["kind"] != "no_slow_monitor"]
    assert [expected in message for message in messages] == ([True] if expected else [])


def test_the_unknown_condition_is_that_of_a_streams_start(experiment):
    apparatus = experiment.apparatus
    known, unknown = (
        simulate_records(
            apparatus, [apparatus.get_values_at([0.3, 0.9])], 3, 8, 0.1, np.random.default_rng(0), std
        )
        for std in (KNOWN_STD, PRIOR_STD)
    )
    assert (known != unknown).all() and (reset_tracked_fields(CODE, known) == unknown).all()


def test_evidence_depends_on_the_marks(experiment, bundle):
    apparatus, rng = experiment.apparatus, np.random.default_rng(0)
    distribution = NominalDistribution(EvaluationSet.simulate(bundle, apparatus, 500, rng), 32, rng)
    source = WordSource.create_nominal(apparatus, apparatus.get_values_at([0.9, 0.5]), rng)
    ticks, marks, _ = CODE.unpack(source.draw_streams(32, 128, bundle.tick))
    assert abs(distribution.compute_evidence(CODE.pack(ticks, marks))) < 0.4
    assert distribution.compute_evidence(CODE.pack(ticks, ticks > np.median(ticks))) > 10


@pytest.mark.parametrize("name", ["nuts", "abc", "sbi"])
def test_baselines_without_marks_are_refused(experiment, bundle, name):
    for call in (lambda: baseline(name, experiment), lambda: evaluate(bundle, baselines=[name])):
        with pytest.raises(PhotonestError, match=f"baseline {name} takes delays without marks"):
            call()


def test_an_experiment_with_another_modulation_is_refused(bundle):
    other = make_experiment(**SECTIONS | {"modulation": SECTIONS["modulation"] | {"amplitude": 0.5}})
    with pytest.raises(PhotonestError, match=r"modulation\.amplitude is 0\.5 there and 0\.6"):
        evaluate(bundle, experiment=other)
