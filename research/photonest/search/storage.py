"""A search's directory: its definition, its data, and the journal that all its processes share."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from photonest.support.errors import PhotonestError
from photonest.support.files import write_text

SEARCH, JOURNAL, DATA, HELD_OUT = "search.json", "journal.log", "data", "held_out.npz"
_RANDOM_TRIALS = 6
_TRIALS_BEFORE_PRUNING = 3
_VALIDATIONS_BEFORE_PRUNING = 5


@dataclass(frozen=True)
class Search:
    written: dict[str, Any]
    """The content of the experiment file. The field's name is a key of search.json."""
    level: str
    board: str
    data_recipe: dict[str, Any] | None = None
    """What the simulated data depends on, including a hash of the emitter's matrices."""


def open_search(directory: Path, search: Search) -> None:
    """Start `search` in `directory`, or check that the directory holds an equal search."""
    if (directory / SEARCH).exists():
        if read_search(directory) != search:
            raise PhotonestError(
                f"{directory} holds a search with another experiment, emitter, level, board "
                "or photonest version; choose another output directory"
            )
        _truncate_partial_line(directory / JOURNAL)
    elif directory.exists() and any(not path.name.startswith(".") for path in directory.iterdir()):
        raise PhotonestError(f"{directory} holds other files; choose a new or empty directory")
    else:
        write_text(directory / SEARCH, json.dumps(asdict(search), indent=1))


def _truncate_partial_line(journal: Path) -> None:
    """A full disk can leave half a line. Optuna would append to it, and never read the journal again."""
    if journal.is_file() and not (content := journal.read_bytes()).endswith(b"\n"):
        os.truncate(journal, content.rfind(b"\n") + 1)


def read_search(directory: Path) -> Search:
    return Search(**json.loads((directory / SEARCH).read_text(encoding="utf-8")))


def get_trial_directory(directory: Path, number: int) -> Path:
    return directory / "trials" / str(number)


def open_study(directory: Path, level: str, seed: int = 0) -> tuple[optuna.Study, JournalStorage]:
    """The journal is lines of JSON, appended under a lock."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = JournalStorage(JournalFileBackend(str(directory / JOURNAL)))
    study = optuna.create_study(
        storage=storage,
        study_name=level,
        directions=["minimize"] * (2 if level == "size" else 1),
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=False),
        pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _VALIDATIONS_BEFORE_PRUNING),
        load_if_exists=True,
    )
    return study, storage


def get_numbered_trials(study: optuna.Study) -> dict[int, optuna.trial.FrozenTrial]:
    """Return trials by the attribute `number`, which unlike Optuna's does not depend on process timing."""
    return {trial.user_attrs["number"]: trial for trial in study.trials if "number" in trial.user_attrs}
