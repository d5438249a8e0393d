"""Baselines on the same records as the network: the quantum filter, NUTS, ABC and sbi."""

import time
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from photonest.baselines.bayes import FilterBayes
from photonest.baselines.library import Delays, Library, require_unmarked
from photonest.baselines.rejection import PUBLISHED_DRAWS, Abc
from photonest.datasets.word_source import get_word_layout
from photonest.evaluation.accuracy import Predictions
from photonest.evaluation.conditions import UNKNOWN_PREFIX, read_measurement
from photonest.evaluation.evaluation_set import EvaluationSet
from photonest.experiment.experiment import Experiment
from photonest.experiment.load import ExperimentInput, load_experiment
from photonest.likelihood.distribution import has_density_form
from photonest.physics.sampler import MAX_DENSITY_LEVELS
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError
from photonest.support.extras import require_extra
from photonest.support.progress import Progress, ignore_progress

RECORD_COUNTS = {"bayes": 8, "nuts": 20, "abc": 2000, "sbi": 30_000}
"""The default number of test records for each baseline."""
_TUNING_RECORDS, _MAX_ABC_DELAYS, _BATCH_COUNT = 400, 10_000_000, 20


class Baseline(Protocol):
    def estimate(self, delays: Delays) -> tuple[Float64Array, Float64Array]:
        """From records in lifetimes to means and standard deviations (records x parameters)."""


def check_baselines(names: Sequence[str], experiment: Experiment, records: int | None = None) -> None:
    """Raise `PhotonestError` for an unknown, uninstalled or unsuitable baseline, or for `records` below 1."""
    if records is not None and records < 1:
        raise PhotonestError(f"baseline_records must be at least 1, got {records}")
    for name in names:
        if name not in RECORD_COUNTS:
            raise PhotonestError(f"there is no baseline {name!r}; choose from: {', '.join(RECORD_COUNTS)}")
        if name != "bayes":
            require_unmarked(experiment.apparatus, f"the baseline {name}")
        if name == "nuts" and not has_density_form(experiment.apparatus):
            raise PhotonestError(
                f"the baseline nuts is too slow for an emitter with more than {MAX_DENSITY_LEVELS} levels; "
                "use the baseline bayes, abc or sbi"
            )
        with require_extra("peers"):
            if name == "nuts":
                import photonest.baselines.nuts
            elif name == "sbi":
                import photonest.baselines.npe  # noqa: F401


def baseline(
    name: str,
    experiment: ExperimentInput,
    *,
    window: int | None = None,
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> Baseline:
    """Create a baseline estimator, with library and training sizes from the experiment's [training].

    Args:
        name: "bayes", "nuts", "abc" or "sbi".
        experiment: the loaded experiment.
        window: the number of delays in a record. The default is the experiment's longest window.
        seed: selects the random stream, together with the experiment's seed.
        progress: receives a label and the completed fraction.

    Returns:
        An object whose `estimate(delays)` takes records x delays in lifetimes, and returns means and standard
            deviations. Only "bayes" supports marked photons, as `estimate(delays, marks)`. A tracked quantity
            is marginalized over its range.
    """
    experiment = load_experiment(experiment)
    check_baselines([name], experiment)
    apparatus, rng = experiment.apparatus, experiment.create_rng("baseline", name, seed)
    window = window or experiment.longest_window
    if name == "bayes":
        return FilterBayes(apparatus, window, progress)
    if name == "nuts":
        from photonest.baselines.nuts import Nuts

        return Nuts(apparatus, rng)
    if name == "abc":
        size = min(experiment.records, PUBLISHED_DRAWS, _MAX_ABC_DELAYS // window)
        sampler = Abc(Library.simulate(apparatus, size, window, rng), rng)
        sampler.tune(Library.simulate(apparatus, _TUNING_RECORDS, window, rng))
        return sampler
    from photonest.baselines import npe

    settings = npe.NpeSettings(steps=experiment.file.training.steps)
    return npe.Npe(Library.simulate(apparatus, experiment.records, window, rng), rng, settings, progress)


def _compute_ratio_standard_errors(numerator: Predictions, denominator: Predictions) -> Float64Array:
    """The standard error of the ratio of two RMSEs on the same records, by the delta method."""
    first, second = (((p.means - p.truth) / p.rmse) ** 2 for p in (numerator, denominator))
    relative_errors = np.std(first - second, axis=0) / (2 * np.sqrt(max(len(first) - 1, 1)))
    return relative_errors * numerator.rmse / denominator.rmse


def compare_baseline(
    name: str,
    experiment: Experiment,
    test_set: EvaluationSet,
    predictions: dict[str, Predictions],
    record_count: int,
    seed: int,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Compare baseline `name` with the network's `predictions` on `record_count` random records of
    `test_set`.

    Only "bayes" can use a measurement of a tracked quantity, so the others get the unknown condition.
    """
    rows = experiment.create_rng("baseline records", seed).permutation(len(test_set.ticks))[:record_count]
    progress(f"Running {name}", 0)
    start_time = time.process_time()
    method = baseline(name, experiment, window=test_set.window, seed=seed, progress=progress)
    ready_time, moments = time.process_time(), []
    # The filter has a large cost per call, and reports its own progress.
    batches = np.array_split(rows, 1 if name == "bayes" else min(_BATCH_COUNT, len(rows)))
    layout = get_word_layout(test_set.apparatus)
    for batch in batches:
        ticks, marks, _ = layout.unpack(test_set.ticks[batch])
        delays = ticks * test_set.bundle.tick
        if isinstance(method, FilterBayes):
            moments.append(method.estimate(delays, marks, read_measurement(layout, test_set.ticks[batch])))
        else:
            moments.append(method.estimate(delays))
        progress(f"Running {name}", len(moments) / len(batches))
    cpu_s = time.process_time() - ready_time
    is_unknown = bool(layout.tracked_count) and name != "bayes"
    paired = predictions[UNKNOWN_PREFIX * is_unknown + "network"]
    reference = Predictions(paired.truth[rows], *np.concatenate(moments, axis=1))
    network = Predictions(paired.truth[rows], paired.means[rows], paired.sigmas[rows])
    ratio_errors = _compute_ratio_standard_errors(network, reference)
    parameters = {
        parameter.name: {
            "rmse": reference.rmse[index],
            "coverage_95": reference.compute_coverage()[index],
            "network_rmse": network.rmse[index],
            "rmse_ratio_standard_error": ratio_errors[index] if len(rows) > 1 else None,
        }
        for index, parameter in enumerate(test_set.apparatus.estimated)
    }
    timing = {"set_up_cpu_s": ready_time - start_time, "cpu_s_per_record": cpu_s / len(rows)}
    condition = {"condition": "unknown" if is_unknown else "known"} if layout.tracked_count else {}
    return {"records": len(rows), **condition, **timing, "parameters": parameters}
