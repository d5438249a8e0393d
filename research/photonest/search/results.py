"""The results of a search, as experiment files and a summary."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import optuna
import tomlkit

from photonest.experiment.kinds import Keys
from photonest.search.spaces import drop_single_network_keys
from photonest.search.storage import get_numbered_trials, get_trial_directory
from photonest.support.errors import PhotonestError
from photonest.support.files import write_text

BEST, BEST_ENSEMBLE = "best.toml", "best-ensemble.toml"
RESULTS, TRIAL_FILE = "results.json", "experiment.toml"
_TOLERATED_EXCESS = 1.01
"""On the front, the best is the smallest model within this factor of the lowest RMSE."""


@dataclass(frozen=True)
class TrialResult:
    number: int
    state: str
    """One of complete, pruned and fail."""
    changes: Keys
    figures: dict[str, float]
    curve: list[tuple[int, float]]
    failure: str | None


@dataclass(frozen=True)
class SearchResult:
    """The result of `tune`."""

    directory: Path
    """The output directory, which holds `best.toml` and `results.json`."""
    trials: list[TrialResult]
    """The settings, state and figures of each finished trial."""
    best: TrialResult
    """The trial whose settings `best.toml` holds."""
    front: list[TrialResult]
    """For the level "size": the trials that no other beats in both error and size, smallest first."""

    def format_summary(self) -> str:
        """Return the text summary of the command line."""
        states = [trial.state for trial in self.trials]
        complete, pruned, failed = map(states.count, ("complete", "pruned", "fail"))
        lines = [f"{len(states)} trials: {complete} complete, {pruned} pruned, {failed} failed"]
        listed_trials = {t.number: t for t in (*self.front, self.trials[0], self.best) if t.figures}
        for number, trial in listed_trials.items():
            metrics = trial.figures
            line = f"  trial {number:<4}RMSE {metrics['rmse']:.4g}, NLL {metrics['nll']:.3f}"
            if self.front:
                line += f", {metrics['fullness']:.0%} of the board, {metrics['stored_bits']:,.0f} bits"
            lines.append(line + " (your settings)" * (number == 0) + " (best)" * (trial is self.best))
        return "\n".join([*lines, f"Best  {self.directory / BEST}"])


def list_finished_trials(study: optuna.Study) -> list[TrialResult]:
    return [
        TrialResult(
            number,
            trial.state.name.lower(),
            trial.user_attrs["changes"],
            trial.user_attrs.get("figures", {}),
            sorted(trial.intermediate_values.items()),
            trial.user_attrs.get("failure"),
        )
        for number, trial in sorted(get_numbered_trials(study).items())
        if trial.state.is_finished()
    ]


def write_trial_files(trials: list[TrialResult], source_directory: Path, text: str, directory: Path) -> None:
    for trial in trials:
        if not (path := get_trial_directory(directory, trial.number) / TRIAL_FILE).exists():
            write_text(path, _apply_changes(text, trial.changes, source_directory, path.parent))


def write_results(study: optuna.Study, source_directory: Path, text: str, directory: Path) -> SearchResult:
    """Write the best settings and results.json. `text` is the content of `experiment` at the start of the
    search.
    """
    trials = list_finished_trials(study)
    numbers = {trial.user_attrs["number"] for trial in study.best_trials}
    if not (best_trials := [trial for trial in trials if trial.number in numbers]):
        raise PhotonestError(f"no trial succeeded; the first failed with: {trials[0].failure}")
    best, front = best_trials[0], []
    if study.study_name == "size":
        front = sorted(best_trials, key=lambda trial: trial.figures["fullness"])
        min_rmse = min(trial.figures["rmse"] for trial in front)
        best = next(trial for trial in front if trial.figures["rmse"] <= _TOLERATED_EXCESS * min_rmse)
    files = {directory / BEST: best.changes}
    if study.study_name == "network":
        files[directory / BEST_ENSEMBLE] = drop_single_network_keys(best.changes)
    for path, changes in files.items():
        write_text(path, _apply_changes(text, changes, source_directory, path.parent))
    selection = {"best": best.number, "front": [trial.number for trial in front]}
    write_text(directory / RESULTS, json.dumps(selection | {"trials": list(map(asdict, trials))}, indent=1))
    return SearchResult(directory, trials, best, front)


def _apply_changes(text: str, changes: Keys, source_directory: Path, target_directory: Path) -> str:
    """Return the TOML `text` with `changes`, its comments kept and its emitter path made relative to
    `target_directory`.
    """
    document: Any = tomlkit.parse(text)
    for section, keys in changes.items():
        document.setdefault(section, tomlkit.table())
        document[section].update(keys)
    file, _, function = document["system"].get("emitter", "").rpartition(":")
    if file:
        relative_path = os.path.relpath((source_directory / file).resolve(), target_directory.resolve())
        document["system"]["emitter"] = f"{relative_path}:{function}"
    return tomlkit.dumps(document)
