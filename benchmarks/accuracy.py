"""The integer model's excess RMSE over exact Bayes, trained with default settings.

    python benchmarks/accuracy.py [CASE ...] [--seeds 1000 1001 1002] [--no-drift]

Both estimators see the same fresh records, of the longest window and at settings drawn from the ranges.
"""

import argparse
import time
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from timing import format_markdown_table

from photonest.baselines.bayes import GridBayes
from photonest.datasets.records import simulate_records
from photonest.evaluation.accuracy import Predictions, predict_with_network
from photonest.evaluation.conditions import KNOWN_STD, read_measurement
from photonest.experiment.examples import EXAMPLES
from photonest.experiment.experiment import Experiment
from photonest.experiment.load import parse_source, read_experiment_source
from photonest.experiment.source import ExperimentSource
from photonest.model.network import IntegerNetwork
from photonest.quantization.finetune import integer_network
from photonest.training.fit import fit, training_data

DEFAULT_CASES = ("tls", "tls_wide", "two_parameters", "trapped_ion", "single_atom", "quantum_dot")
SETTING_COUNT = 1000
MAX_RECORDS, MAX_DELAYS = 40_000, 2**23


class Excess(NamedTuple):
    """Relative excess RMSEs over exact Bayes, for each parameter."""

    paired: np.ndarray
    """From both estimators' errors against the true values."""
    standard_error: np.ndarray
    """Of `paired`. Records of one setting count as one sample."""
    distance: np.ndarray
    """From the distance to the posterior mean. It is far less noisy, but assumes that Bayes is exact."""


def compute_excess(model: Predictions, bayes: Predictions, setting_count: int) -> Excess:
    """Compare predictions on records that come in `setting_count` equal consecutive groups."""
    model_mse, bayes_mse = (
        ((p.means - p.truth) ** 2).reshape(setting_count, -1, p.means.shape[1]).mean(axis=1)
        for p in (model, bayes)
    )
    ratio = model_mse.mean(axis=0) / bayes_mse.mean(axis=0)
    ratio_error = (
        (model_mse - ratio * bayes_mse).std(axis=0, ddof=1) / np.sqrt(setting_count) / bayes_mse.mean(axis=0)
    )
    distance = ((model.means - bayes.means) ** 2).mean(axis=0) / bayes_mse.mean(axis=0)
    return Excess(np.sqrt(ratio) - 1, ratio_error / (2 * np.sqrt(ratio)), np.sqrt(1 + distance) - 1)


def load_case(name: str, seed: int) -> Experiment:
    """Return an example with `seed`. The case tls_wide is tls with the detuning in [0, 5]."""
    source = read_experiment_source(EXAMPLES[name.removesuffix("_wide")])
    if name == "tls_wide":
        source = source.override_keys({"system": {"delta": {"estimate": [0.0, 5.0]}}})
    return parse_source(ExperimentSource(source.content | {"seed": seed}, source.directory))


@lru_cache(maxsize=1)
def create_bayes(name, tick, code):
    return GridBayes(load_case(name, 0).apparatus, tick, code)


def predict_fresh_records(name: str, experiment: Experiment, network: IntegerNetwork, tick: float):
    """Return the predictions of `network` and of exact Bayes."""
    apparatus, window, rng = (
        experiment.apparatus,
        experiment.longest_window,
        experiment.create_rng("benchmark"),
    )
    settings = apparatus.draw_values(SETTING_COUNT, rng)
    repeat_count = min(MAX_RECORDS, MAX_DELAYS // window) // SETTING_COUNT
    records = simulate_records(apparatus, settings, repeat_count, window, tick, rng, KNOWN_STD)
    truth = apparatus.get_labels(settings).repeat(repeat_count, axis=0)
    bayes = create_bayes(name, tick, network.code)
    [moments] = bayes.estimate_given(records, [read_measurement(network.code, records)])
    return predict_with_network(network, apparatus.estimated, records, truth), Predictions(truth, *moments)


def measure_case(name: str, seed: int, has_drift: bool) -> list[list[str]]:
    """Train and quantize one model, and return a table row for each parameter."""
    experiment = load_case(name, seed)
    data = training_data(experiment, drift=has_drift)
    start_time = time.process_time()
    model = fit(experiment, data)
    network = integer_network(model, data)
    duration_s, sizes = time.process_time() - start_time, model.experiment.file.network
    predictions, bayes = predict_fresh_records(name, experiment, network, model.tick)
    excess, coverage = compute_excess(predictions, bayes, SETTING_COUNT), predictions.compute_coverage()
    return [
        [
            f"{name}: {parameter.name}",
            str(seed),
            f"{sizes.members} x {sizes.hidden} on {sizes.columns}",
            f"{duration_s:.0f}",
            f"{len(bayes.truth):,}",
            f"{excess.paired[index]:.2%} ± {excess.standard_error[index]:.2%}",
            f"{excess.distance[index]:.2%}",
            f"{coverage[index]:.1%}",
        ]
        for index, parameter in enumerate(experiment.apparatus.estimated)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES, help="examples, or tls_wide")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000, 1001, 1002])
    parser.add_argument("--no-drift", action="store_true", help="train no drift head, which halves the time")
    options = parser.parse_args()
    header = ["case", "seed", "network", "CPU s", "records", "excess RMSE", "by distance", "95% coverage"]
    print(format_markdown_table(header, []))
    for name in options.cases:
        for seed in options.seeds:
            for row in measure_case(name, seed, not options.no_drift):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
