"""The trainings behind each figure. Each step has its own seeds, so no result reuses a scan's seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution

from photonest.qgan.lower_bound import compute_kl_lower_bounds
from photonest.qgan.settings import read_settings
from photonest.qgan.targets import create_shower_target
from photonest.qgan.training import TrainedQgan, train_many
from photonest.search.storage import open_study
from photonest.studies.step_cache import Config, Results
from photonest.support.progress import Progress

PAPER: Config = {"depth": 2, "shots": 3000, "calibration_shots": 3000, "discriminator_steps": 1}
SCANNED_ERRORS = (0.01, 0.05, 0.1)
SWEPT_ERRORS = tuple(step / 100 for step in range(1, 11))
MITIGATIONS = ("none", "bf", "ibf")
_READOUT: Config = {"readout_error": 0.025}
GATE_CASES: dict[str, Config] = {
    "no noise": {},
    "readout": _READOUT,
    "readout and gates": _READOUT | {"gate_error": 0.015},
    "readout and gates, BF": _READOUT | {"gate_error": 0.015, "mitigation": "bf"},
}
SPACE: dict[str, BaseDistribution] = {
    "generator_rate": FloatDistribution(1e-3, 1e-1, log=True),
    "discriminator_rate": FloatDistribution(1e-3, 1e-1, log=True),
    "decay": FloatDistribution(0.99, 1),
}


@dataclass(frozen=True)
class QganSizes:
    epochs: int = 500
    gate_epochs: int = 300
    trials: int = 96
    gate_trials: int = 32
    trial_repetitions: int = 5
    few: int = 20
    many: int = 100
    floor_steps: int = 1500


QUICK = QganSizes(30, 20, 6, 4, 2, 3, 6, 40)


def _train_cases(cases: Sequence[Config], progress: Progress) -> list[TrainedQgan]:
    target = create_shower_target()
    return train_many([(target, read_settings(PAPER | case)) for case in cases], progress=progress)


def compare_cases(cases: list[Config], common: Config, floor_steps: int, progress: Progress) -> Results:
    """Return arrays of cases x repetitions (x epochs). A case's lower bound includes unmitigated noise."""
    runs = _train_cases([common | case for case in cases], progress)
    names = ("kl_history", "kl", "raw_kl", "noiseless_kl", "probabilities")
    arrays = {name: np.stack([getattr(run, name) for run in runs]) for name in names}
    return arrays | {"floor": compute_kl_lower_bounds(runs, noisy=True, starts=32, steps=floor_steps)}


def scan_hyperparameters(
    cases: list[Config], common: Config, trials: int, workspace: Path, progress: Progress
) -> Results:
    """The same random hyperparameters under each case, all trained together and scored by mean final KL."""
    studies = [open_study(workspace, f"case {number}")[0] for number in range(len(cases))]
    # Before the first `tell` the sampler draws uniformly, as fANOVA needs, and from the same seed.
    trial_lists = [[study.ask(SPACE) for _ in range(trials)] for study in studies]
    pairs = zip(cases, trial_lists, strict=True)
    configs = [common | case | trial.params for case, case_trials in pairs for trial in case_trials]
    runs = _train_cases(configs, progress)
    curves = np.array([run.kl_history.mean(0) for run in runs]).reshape(len(cases), trials, -1)
    for study, case_trials, scores in zip(studies, trial_lists, curves[..., -1], strict=True):
        for trial, score in zip(case_trials, scores, strict=True):
            study.tell(trial, score)
    settings = [trial.params for trial in trial_lists[0]]
    return {
        "settings": settings,
        "mean_kl_history": curves,
        "best": [study.best_params for study in studies],
        "best_for_all": settings[int(np.log(curves[..., -1]).mean(0).argmin())],
        "importances": [_compute_importances(study) for study in studies],
    }


def _compute_importances(study: optuna.Study) -> dict[str, float]:
    evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
