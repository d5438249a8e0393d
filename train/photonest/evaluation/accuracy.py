"""RMSE and coverage on simulated records, with exact Bayes where the single-delay reduction is accurate."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.baselines.bayes import GridBayes
from photonest.baselines.count_rate import estimate_from_counts
from photonest.datasets.records import simulate_records
from photonest.engine.software import Engine
from photonest.evaluation.conditions import KNOWN_STD, UNKNOWN_PREFIX, read_measurement, reset_tracked_fields
from photonest.likelihood.reduction import is_reduction_accurate, measure_reduction_error
from photonest.model.bundle import Decoder, Parameter
from photonest.model.delay_code import Ticks
from photonest.model.network import IntegerNetwork
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.support.arrays import Float64Array, Int64Array

SIGMAS_FOR_95_PERCENT = 1.959964
_GRID_POINT_COUNT = 40
_RANDOM_POINT_COUNT = 1000


@dataclass(frozen=True, eq=False)
class Predictions:
    """True values and an estimator's means and standard deviations, each records x parameters."""

    truth: Float64Array
    means: Float64Array
    sigmas: Float64Array
    ranks: Float64Array | None = None
    """The posterior probability below each true value. If given, coverage is that of central intervals."""

    @property
    def rmse(self) -> Float64Array:
        return np.sqrt(np.mean((self.means - self.truth) ** 2, axis=0))

    @property
    def gaussian_nll(self) -> Float64Array:
        sigmas = np.maximum(self.sigmas, 1e-12)  # 0 where a coarse quadrature has one point in the posterior
        deviations = (self.means - self.truth) / sigmas
        return np.mean(np.log(sigmas * np.sqrt(2 * np.pi)) + deviations**2 / 2, axis=0)

    def compute_coverage(self, sigmas: float = SIGMAS_FOR_95_PERCENT) -> Float64Array:
        return np.mean(self.find_covered(sigmas), axis=0)

    def find_covered(self, sigmas: float = SIGMAS_FOR_95_PERCENT) -> NDArray[np.bool_]:
        """Return whether each true value is in the interval with the Gaussian probability of +-`sigmas`."""
        if self.ranks is not None:
            return np.abs(2 * self.ranks - 1) <= math.erf(sigmas / math.sqrt(2))
        return np.abs(self.means - self.truth) <= sigmas * self.sigmas


def choose_evaluation_settings(apparatus: Apparatus, rng: np.random.Generator) -> list[ParameterValues]:
    """Return a grid, ends included, if one quantity varies, as in the literature; else prior samples."""
    if len(apparatus.varied) == 1:
        return [apparatus.get_values_at(row) for row in np.linspace(0, 1, _GRID_POINT_COUNT)[:, None]]
    return apparatus.draw_values(_RANDOM_POINT_COUNT, rng)


def predict_with_network(
    network: IntegerNetwork, parameters: tuple[Parameter, ...], records: Ticks, truth: Float64Array
) -> Predictions:
    words = Engine(network).run(records.ravel(), records.shape[1], records.shape[1])
    return Predictions(truth, *Decoder(parameters, network)(words)[:2])


def collect_predictions(
    network: IntegerNetwork,
    apparatus: Apparatus,
    bayes: GridBayes | None,
    records: Ticks,
    truth: Float64Array,
    groups: Int64Array,
    rng: np.random.Generator,
) -> dict[str, Predictions]:
    """Return predictions by estimator: "network", "bayes", "count_rate" and "lock_in", where they apply.

    With a tracked quantity, the first two are repeated under `UNKNOWN_PREFIX`. The last two have NaN sigmas.

    Args:
        network: the integer network.
        apparatus: the source of `records`.
        bayes: exact Bayes, if it is to run.
        records: delay words, one record a row, with any tracked quantity known to `KNOWN_STD`.
        truth: the true values (records x parameters).
        groups: an index per record, equal for duplicates and for records with the same parameter values.
        rng: assigns `groups` to the folds of the counting baselines.
    """
    predictions = {"network": predict_with_network(network, apparatus.estimated, records, truth)}
    unknown, measurements = {}, [read_measurement(network.code, records)]
    if apparatus.tracked:
        unknown_records = reset_tracked_fields(network.code, records)
        unknown["network"] = predict_with_network(network, apparatus.estimated, unknown_records, truth)
        measurements.append(None)
    if bayes:
        for condition, moments in zip(
            (predictions, unknown), bayes.estimate_given(records, measurements), strict=False
        ):
            condition["bayes"] = Predictions(truth, *moments)
    for name, means in estimate_from_counts(apparatus, records, truth, groups, rng).items():
        predictions[name] = Predictions(truth, means, np.full(truth.shape, np.nan))
    return predictions | {UNKNOWN_PREFIX + name: prediction for name, prediction in unknown.items()}


def get_metric_key(estimator: str, metric: str) -> str:
    """Return the key in `Bundle.quality`, which omits "network": rmse, bayes_rmse, unknown_rmse."""
    return f"{estimator}_".removesuffix("network_") + metric


def summarize_accuracy(
    network: IntegerNetwork,
    apparatus: Apparatus,
    bayes: GridBayes | None,
    records: Ticks,
    truth: Float64Array,
    groups: Int64Array,
) -> dict[str, Any]:
    """Return the metrics of `Bundle.quality` by parameter name. Arguments: see `collect_predictions`."""
    rng, metrics = np.random.default_rng(0), {}
    for name, prediction in collect_predictions(
        network, apparatus, bayes, records, truth, groups, rng
    ).items():
        metrics[get_metric_key(name, "rmse")] = prediction.rmse
        if name.endswith(("network", "bayes")):
            metrics[get_metric_key(name, "gaussian_nll")] = prediction.gaussian_nll
            metrics[get_metric_key(name, "coverage_95")] = prediction.compute_coverage()
    return {
        parameter.name: {name: float(values[index]) for name, values in metrics.items()}
        for index, parameter in enumerate(apparatus.estimated)
    }


def measure_accuracy(
    network: IntegerNetwork,
    apparatus: Apparatus,
    tick: float,
    records: int,
    window: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Evaluate `network` on simulated records, and return `Bundle.quality`.

    Args:
        network: the integer network.
        apparatus: the emitter and detectors to simulate.
        tick: the network's time unit, in lifetimes.
        records: the minimum number of records.
        window: the number of delays in a record.
        rng: the source of randomness.
    """
    points = choose_evaluation_settings(apparatus, rng)
    repeat_count = -(-records // len(points))
    ticks = simulate_records(apparatus, points, repeat_count, window, tick, rng, KNOWN_STD)
    truth = np.repeat(apparatus.get_labels(points), repeat_count, axis=0)
    bayes = None
    if is_reduction_accurate(measure_reduction_error(apparatus, window)):
        bayes = GridBayes(apparatus, tick, network.code)
    groups = np.arange(len(ticks)) // repeat_count
    metrics = summarize_accuracy(network, apparatus, bayes, ticks, truth, groups)
    return {"records": len(ticks), "window": window, "parameters": metrics}
