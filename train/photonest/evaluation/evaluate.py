"""A model's report: the integer network on simulated records, compared with baselines and bounds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from photonest.evaluation.baselines import RECORD_COUNTS, check_baselines, compare_baseline
from photonest.evaluation.bayes_plan import plan_bayes
from photonest.evaluation.bounds import compute_parameter_bounds
from photonest.evaluation.conditions import KNOWN_STD
from photonest.evaluation.curves import compute_error_by_length, compute_parameter_curves
from photonest.evaluation.detection import measure_detection
from photonest.evaluation.diagnostics import find_warnings
from photonest.evaluation.evaluation_set import EvaluationSet
from photonest.evaluation.page import build_report_page
from photonest.evaluation.posterior import measure_posterior
from photonest.experiment.experiment import Experiment
from photonest.experiment.load import ExperimentInput, load_experiment, parse_experiment
from photonest.experiment.timestamper import apply_timestamper, get_lock_obstacle
from photonest.jobs.pool import IN_PROCESS, Pool
from photonest.model.bundle import Bundle
from photonest.model.serialization import Model, open_model
from photonest.reports.output import check_output_paths, to_json_value, write_json, write_page
from photonest.support.errors import PhotonestError
from photonest.support.progress import Progress, ignore_progress

JSON_NAME, PAGE_NAME = "report.json", "report.html"
FORMAT = "photonest evaluation"
MIN_RECORDS, MAX_RECORDS, MAX_DELAYS = 500, 2_000_000, 200_000_000
_DEFAULT_RECORDS, _DEFAULT_DELAYS = 30_000, 12_000_000
_SECTIONS = ("system", "modulation", "detector")
"""The sections of an experiment file that determine the photons."""


def evaluate(
    model: Model,
    output: str | Path | None = None,
    *,
    experiment: ExperimentInput | None = None,
    window: int | None = None,
    records: int | None = None,
    seed: int = 0,
    baselines: Sequence[str] = (),
    baseline_records: int | None = None,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Evaluate a model on simulated records.

    Args:
        model: a bundle, its path, or the name of a shipped model.
        output: the directory for report.json and report.html. None writes no file.
        experiment: the model's experiment file. Needed only if its emitter is the user's Python code.
        window: the number of delays in a window. The default is the model's longest window.
        records: the number of nominal test windows. The default grows with the training data.
        seed: selects the random stream, together with the experiment's seed.
        baselines: other methods to run on the same windows: bayes, nuts, abc or sbi.
        baseline_records: the number of windows for each baseline. The default depends on its cost.
        progress: receives a label and the completed fraction.

    Returns:
        The content of report.json.
    """
    bundle, _ = open_model(model)
    if output is not None:
        check_output_paths(Path(output, JSON_NAME), FORMAT, Path(output, PAGE_NAME))
    resolved = _resolve_experiment(bundle, experiment)
    report = compute_report(bundle, resolved, window, records, seed, progress, baselines, baseline_records)
    if output is not None:
        write_report(report, Path(output))
    return report


def compute_report(
    bundle: Bundle,
    experiment: Experiment,
    window: int | None = None,
    records: int | None = None,
    seed: int = 0,
    progress: Progress = ignore_progress,
    baselines: Sequence[str] = (),
    baseline_records: int | None = None,
    *,
    pool: Pool = IN_PROCESS,
) -> dict[str, Any]:
    """Return the content of report.json for `bundle` on `experiment`. The options are those of `evaluate`.

    The report does not depend on `pool`, which runs the faults.
    """
    apparatus, max_window = experiment.apparatus, bundle.network.longest_window
    window = max_window if window is None else window
    bundle.network.check_windows(window, window)
    full_record_count = min(_DEFAULT_RECORDS, _DEFAULT_DELAYS // max_window)
    if records is None:
        records = max(MIN_RECORDS, min(experiment.records // 10, full_record_count))
    max_records = min(MAX_RECORDS, MAX_DELAYS // max_window)
    if not MIN_RECORDS <= records <= max_records:
        raise PhotonestError(f"records must be {MIN_RECORDS} to {max_records:,}, got {records:,}")
    if seed < 0:
        raise PhotonestError(f"seed must not be negative, got {seed}")
    check_baselines(baselines, experiment, baseline_records)
    rng = experiment.create_rng("evaluation", seed)

    progress("Evaluating", 0)
    full_set = EvaluationSet.simulate(bundle, apparatus, records, rng)
    test_set = full_set.truncate_windows(window)
    progress("Evaluating", 0.3)
    plan = plan_bayes(full_set, min(records / full_record_count, 1))
    bayes = plan.grid
    record_counts = {name: baseline_records or RECORD_COUNTS[name] for name in baselines}
    if plan.filter_record_count and not (baseline_records and "bayes" in baselines):
        record_counts["bayes"] = plan.filter_record_count
    predictions = test_set.collect_predictions(bayes, rng)
    progress("Evaluating", 0.6)
    parameters, posterior = {}, None
    if bundle.network.posterior:
        posterior, ranks = measure_posterior(test_set)
        predictions["network"] = replace(predictions["network"], ranks=ranks)
    for index, parameter in enumerate(apparatus.estimated):
        curves = compute_parameter_curves(test_set, predictions, index, bins=16 if records >= 2000 else 8)
        values, bias = curves["values"], curves["estimators"]["network"]["bias_by_value"]
        bounds = compute_parameter_bounds(test_set, index, values, bias, rng, is_reduced=bool(bayes))
        unit = parameter.get_display_unit(bundle.lifetime_s)._asdict()
        parameters[parameter.name] = {"unit": unit} | curves | bounds
    by_length = compute_error_by_length(full_set, bayes, rng)
    progress("Evaluating", 1)

    sections = [key for key in _SECTIONS if key != "modulation" or apparatus.marking.modulation]
    report = {
        "format": FORMAT,
        "format_version": 1,
        "design_id": f"{bundle.network.design_id:08x}",
        "records": len(test_set.ticks),
        "window": window,
        "seed": seed,
        "lifetime_s": bundle.lifetime_s,
        "trained_on_recordings": bool(bundle.experiment.get("recordings")),
        "experiment": {key: bundle.experiment.get(key, {}) for key in sections},
        "tracked": {
            p.name: {
                "known_std": KNOWN_STD * (p.high - p.low),
                "unit": p.get_display_unit(bundle.lifetime_s)._asdict(),
            }
            for p in apparatus.tracked
        },
        "bayes": plan.summary,
        "parameters": parameters,
        "posterior": posterior,
        "by_length": by_length,
        "drift": measure_detection(test_set, rng, progress, pool),
        "baselines": {
            name: compare_baseline(name, experiment, test_set, predictions, count, seed, progress)
            for name, count in record_counts.items()
        },
    }
    report = to_json_value(report)
    return report | {"warnings": find_warnings(report)}


def write_report(report: dict[str, Any], directory: Path) -> None:
    write_page(build_report_page(report), directory / PAGE_NAME)
    write_json(report, directory / JSON_NAME)


def _resolve_experiment(bundle: Bundle, experiment: ExperimentInput | None) -> Experiment:
    if experiment is None:
        excluded = ("recordings", "tuning")
        return parse_experiment({k: v for k, v in bundle.experiment.items() if k not in excluded})
    experiment = load_experiment(experiment)
    is_for_board = bundle.experiment.get("detector", {}).get("timestamper") == "board"
    if is_for_board and bundle.lifetime_s and not get_lock_obstacle(experiment):
        experiment = apply_timestamper(experiment, bundle.tick * bundle.lifetime_s)
    content = experiment.get_content(exclude_none=True)
    for section in _SECTIONS:
        file_keys, model_keys = content.get(section, {}), bundle.experiment.get(section, {})
        for key in file_keys | model_keys:
            if file_keys.get(key) != model_keys.get(key):
                raise PhotonestError(
                    f"{experiment.source.path or 'this'} is not this model's experiment: "
                    f"{section}.{key} is {file_keys.get(key)!r} there and "
                    f"{model_keys.get(key)!r} in the model; name the file that the model was built from"
                )
    return experiment
