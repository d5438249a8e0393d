"""The search space of each level."""

from typing import Any

from optuna import Trial

from photonest.experiment.experiment import Experiment
from photonest.experiment.kinds import Keys
from photonest.training.teacher import can_distill

LEVELS = ("network", "ensemble", "size")
SINGLE_NETWORK_KEYS = (("network", "members"), ("network", "hidden"), ("training", "loss"))
"""What the level "network" changes only to make one network out of the ensemble."""


def get_initial_settings(experiment: Experiment, level: str) -> Keys:
    """The first trial is the user's own file, so that the best is never worse."""
    if level != "network":
        return {}
    loss = experiment.file.training.loss
    return {
        "network": {"members": 1, "hidden": experiment.member_layers[0]},
        "training": {"loss": "rmse" if loss == "nll" else loss},
    }


def drop_single_network_keys(changes: Keys) -> Keys:
    """Return `changes` without `SINGLE_NETWORK_KEYS`, which leaves the settings that suit an ensemble."""
    return {
        section: {key: value for key, value in keys.items() if (section, key) not in SINGLE_NETWORK_KEYS}
        for section, keys in changes.items()
    }


def suggest_settings(trial: Trial, experiment: Experiment, level: str) -> Keys:
    if level == "size":
        return _suggest_sizes(trial, experiment)
    # Dropout and members of different shapes would give up the exact posterior as a target.
    distills = level == "ensemble" and can_distill(experiment)
    keys = _suggest_learning(trial, experiment, has_dropout=not distills)
    hidden, members = experiment.member_layers[0], len(experiment.member_layers)
    if level == "network":
        losses = ["rmse", "msle"] if all(p.low >= 0 for p in experiment.apparatus.estimated) else ["rmse"]
        keys["network"] |= {"members": 1, "hidden": hidden}
        keys["training"]["loss"] = trial.suggest_categorical("loss", losses)
    elif not distills and members % 2 == 0 and trial.suggest_categorical("two_shapes", [False, True]):
        scale = trial.suggest_float("other_width", 0.5, 2, log=True)
        depth = trial.suggest_int("other_depth", 1, 4)
        other_widths = _scale_widths([*hidden, *hidden[-1:] * 3][:depth], scale)
        keys["network"] |= {"members": members, "hidden": [hidden, other_widths]}
    return keys


def _suggest_learning(trial: Trial, experiment: Experiment, *, has_dropout: bool) -> Keys:
    """The published space. The default network has columns for bins, no epochs, and takes higher rates."""
    is_histogram = experiment.file.network.kind == "histogram"
    rates = (1e-5, 5e-3) if is_histogram else (1e-3, 5e-2)
    network: dict[str, Any] = {"dropout": trial.suggest_float("dropout", 0, 0.2)} if has_dropout else {}
    training: dict[str, Any] = {
        "learning_rate": trial.suggest_float("learning_rate", *rates, log=True),
        "betas": [trial.suggest_float(name, 0.8, 0.999) for name in ("beta1", "beta2")],
        "batch": 2 ** trial.suggest_int("log2_batch", 6, 11),
    }
    if is_histogram:
        training["epochs"] = trial.suggest_int("epochs", 50, 500)
        training["patience"] = trial.suggest_int("patience", 4, 10)
        network["bins"] = trial.suggest_int("bins", 200, 710)
    else:
        network["columns"] = trial.suggest_int("columns", 4, 48, log=True)
    return {"network": network, "training": training}


def _suggest_sizes(trial: Trial, experiment: Experiment) -> Keys:
    """Suggest widths from 0.25 to 1.5 times those of `experiment`, and bit widths."""
    base, scale = experiment.file.network, trial.suggest_float("width", 0.25, 1.5, log=True)
    network: dict[str, Any] = {
        "members": trial.suggest_int("members", 1, base.members),
        "rows": 2 ** trial.suggest_int("log2_rows", 7, 11),
        "hidden": _scale_widths(experiment.member_layers[0], scale),
        "prune": round(trial.suggest_float("prune", 0, 0.8, step=0.1), 1),
    }
    if base.kind == "table":
        column_scale = trial.suggest_float("columns", 0.25, 1.5, log=True)
        [network["columns"]] = _scale_widths([base.columns], column_scale, 64)
    ranges = {"table": (4, 8), "weights": (3, 8), "activations": (4, experiment.activation_bits)}
    bits = {key: trial.suggest_int(f"{key}_bits", *limits) for key, limits in ranges.items()}
    return {"network": network, "bits": bits}


def _scale_widths(widths: list[int], scale: float, max_value: int = 256) -> list[int]:
    return [min(max_value, max(2, round(scale * width))) for width in widths]
