"""Accuracy and drift detection on fresh records: python benchmarks/tls_quality.py [MODEL] [SEED]

benchmarks/accuracy.py trains and compares models of other experiments.
"""

import sys

import numpy as np
from scipy.stats import mannwhitneyu
from timing import format_markdown_table

from photonest.api import Estimator, Status, load_bundle
from photonest.drift.data import create_fault_sources
from photonest.drift.faults import HELD_OUT, inject_blocked_beam, inject_laser_light
from photonest.evaluation.accuracy import choose_evaluation_settings, measure_accuracy
from photonest.experiment.load import parse_experiment
from photonest.physics.detector import jitter_delays

WINDOW = 48
bundle = load_bundle(sys.argv[1] if len(sys.argv) > 1 else "tls")
rng = np.random.default_rng(int(sys.argv[2]) if len(sys.argv) > 2 else 20270102)
apparatus = parse_experiment(bundle.experiment).apparatus
settings = choose_evaluation_settings(apparatus, rng)


def simulate_nominal_records(count, **changes):
    """Settings x records x delays, over the 40 detunings."""
    return np.array([apparatus.simulate(setting | changes, count, WINDOW, rng) for setting in settings])


def simulate_anomalous_records(fault, count):
    return np.array([source(count, WINDOW) for source in create_fault_sources(apparatus, [fault] * 40, rng)])


def run_estimator(records):
    return Estimator(bundle).feed(records.reshape(-1, WINDOW))


def report_accuracy():
    result = measure_accuracy(bundle.network, apparatus, bundle.tick, 400_000, WINDOW, rng)
    metrics = result["parameters"]["delta"]
    print(
        f"{result['records']:,} records: RMSE {metrics['rmse']:.5f}, Bayes {metrics['bayes_rmse']:.5f}, "
        f"ratio {metrics['rmse'] / metrics['bayes_rmse']:.4f}; NLL minus Bayes's "
        f"{metrics['gaussian_nll'] - metrics['bayes_gaussian_nll']:.4f}; "
        f"coverage {metrics['coverage_95']:.4f}\n"
    )


def measure_drift():
    """Each run is 20 nominal windows and then 100 anomalous ones; a second run has only the latter."""
    nominal = simulate_nominal_records(500)
    nominal_scores, count = run_estimator(nominal).drift_score, 500
    cases = {f"Omega {omega}": simulate_nominal_records(count, omega=omega) for omega in (0.5, 0.8, 1.2, 1.5)}
    cases["jitter 0.76"] = jitter_delays(simulate_nominal_records(count), 0.76, rng)
    for factor in (0.5, 0.8, 1.25, 2):
        cases[f"lifetime x {factor}"] = simulate_nominal_records(count) * factor
    for fault in (inject_laser_light, inject_blocked_beam, *HELD_OUT):
        name = fault.__name__.removeprefix("inject_") + " (never trained on)" * (fault in HELD_OUT)
        cases[name] = simulate_anomalous_records(fault, count)
    rows = []
    for name, records in cases.items():
        scores = run_estimator(records).drift_score
        auroc = mannwhitneyu(scores, nominal_scores).statistic / (len(scores) * len(nominal_scores))
        runs = records.reshape(-1, 100, WINDOW)
        pairs = zip(nominal.reshape(runs.shape)[:, :20], runs, strict=True)
        is_alarmed = np.array([run_estimator(np.vstack(pair)).status[20:] for pair in pairs]) >= Status.DRIFT
        lags = np.where(is_alarmed.any(axis=1), is_alarmed.argmax(axis=1) + 1, np.inf)
        is_ok = np.array([run_estimator(records).status for records in runs]) == Status.OK
        rows.append([name.replace("_", " "), f"{auroc:.4f}", f"{np.median(lags):g}", f"{is_ok.mean():.2%}"])
    header = ["fault", "AUROC", "median windows to alarm", "ok rows, if faulty from the start"]
    print(format_markdown_table(header, rows))


def measure_false_alarms():
    counts, alarm_count = np.zeros(len(Status), dtype=int), 0
    for setting in settings:
        status = run_estimator(apparatus.simulate(setting, 125_000, WINDOW, rng)).status
        counts += np.bincount(status, minlength=len(Status))
        alarm_count += np.count_nonzero(
            np.diff(status == Status.DRIFT, prepend=False) & (status == Status.DRIFT)
        )
    fractions = ", ".join(f"{status.label} {counts[status] / counts.sum():.4%}" for status in Status)
    print(f"\n{counts.sum():,} nominal windows: {alarm_count} alarms; {fractions}")


report_accuracy()
measure_drift()
measure_false_alarms()
