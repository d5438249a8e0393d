"""The keys and defaults that depend on the kind of network and on the way that it is trained."""

from collections.abc import Callable
from typing import Any, NamedTuple

from photonest.experiment.schema import ExperimentFile
from photonest.model.limits import MIN_KNOTS
from photonest.support.errors import PhotonestError

Keys = dict[str, dict[str, Any]]
"""Values by section and key."""


class NetworkKind(NamedTuple):
    unused_keys: list[str]
    get_head_inputs: Callable[[ExperimentFile], int]
    """The number of sums, other than the drift columns and the window length, that enter a head."""
    defaults: Keys
    hidden_padding: int = 0
    """Added to the widest hidden layer when the size of its accumulator is bounded."""


_EPOCH_KEYS = ["training.epochs", "training.patience"]
_HISTOGRAM_KEYS = ["network.bins", "network.longest_delay", "network.bandwidth", *_EPOCH_KEYS]
_CONVOLUTION_KEYS = ["network.kernel", "network.channels", "network.opening_channels"]
_CONVOLUTION_KEYS += ["network.period", "network.knots", "network.posterior_hidden"]
_ADAM_DEFAULTS = {"batch": 256, "learning_rate": 0.001, "betas": [0.9, 0.999]}
KINDS = {
    "table": NetworkKind(_HISTOGRAM_KEYS + _CONVOLUTION_KEYS, lambda file: file.network.columns, {}),
    "convolution": NetworkKind(
        [*_HISTOGRAM_KEYS, "training.adversarial"],
        lambda file: file.network.opening_channels + file.network.channels,
        {"network": {"columns": 12, "hidden": [32, 16]}, "drift": {"columns": 8}},
    ),
    "histogram": NetworkKind(
        [*_CONVOLUTION_KEYS, "network.columns", "training.steps", "tuning.steps"],
        lambda file: 0,
        {
            "network": {"members": 10, "hidden": [100, 50, 30]},
            "drift": {"columns": 16},
            "bits": {"weights": 8},
            "training": {"fixed_set": True, "reshuffle": False, "quantized_steps": 200, **_ADAM_DEFAULTS},
        },
        hidden_padding=1,
    ),
}


def find_unused_keys(file: ExperimentFile) -> dict[str, str]:
    """Return the keys that would have no effect, each with the setting that disables it."""
    reasons = dict.fromkeys(KINDS[file.network.kind].unused_keys, f'network.kind = "{file.network.kind}"')
    if not file.network.knots:
        reasons.setdefault("network.posterior_hidden", "network.knots = 0")
    if not file.training.fixed_set:
        reasons |= dict.fromkeys(["training.held_out", "training.reshuffle"], "training.fixed_set = false")
    return reasons


def apply_defaults(file: ExperimentFile, parameter_count: int) -> ExperimentFile:
    """Fill in the defaults that follow from other keys, and reject keys that contradict each other."""
    network, original = file.network, file
    if isinstance(network.hidden[0], list):
        file = _fill_defaults(file, {"network": {"members": len(network.hidden)}})
    if file.training.loss != "nll":
        file = _fill_defaults(file, {"network": {"members": 1}})
    if network.knots:
        # No row reads the members of a model with a posterior head.
        file = _fill_defaults(file, {"network": {"members": 1, "hidden": [8]}, "bits": {"weights": 8}})
    if network.kind == "table" and parameter_count > 1:
        # Several parameters move the density's zeros in more ways, which takes more sums to follow.
        file = _fill_defaults(file, {"network": {"columns": 32, "hidden": [32, 16]}})
    file = _fill_defaults(file, KINDS[network.kind].defaults)

    for name, reason in find_unused_keys(file).items():
        section, key = name.split(".")
        if key in getattr(original, section).model_fields_set:
            raise PhotonestError(f"{name} has no effect with {reason}; remove one of the two")
    if network.kind == "histogram" and not file.training.fixed_set:
        raise PhotonestError('network.kind = "histogram" trains on a fixed set; remove training.fixed_set')
    if network.kind == "convolution" and network.kernel > min(file.window.length):
        raise PhotonestError(
            f"network.kernel = {network.kernel} is longer than a window of {min(file.window.length)} delays; "
            "shorten the kernel or raise window.length"
        )
    if network.opening_channels and (file.system.start != "ground" or len(set(file.window.length)) > 1):
        raise PhotonestError(
            "network.opening_channels is for records with identical initial states; "
            'it needs system.start = "ground" and one window.length'
        )
    if network.knots:
        _check_posterior_head(file, parameter_count)
    if isinstance(network.hidden[0], list) and file.network.members % len(network.hidden):
        raise PhotonestError(
            f"network.members = {file.network.members} cannot be divided evenly among the "
            f"{len(network.hidden)} shapes of network.hidden; give a multiple of {len(network.hidden)}"
        )
    return file


def _check_posterior_head(file: ExperimentFile, parameter_count: int) -> None:
    if file.network.knots < MIN_KNOTS:
        raise PhotonestError(
            f"network.knots = {file.network.knots} is too few to interpolate; give at least {MIN_KNOTS}, "
            "or 0 for no posterior head"
        )
    conflicts = {
        f"{parameter_count} estimated parameters": parameter_count > 1,
        f'training.loss = "{file.training.loss}"': file.training.loss != "nll",
        "training.fixed_set": file.training.fixed_set,
        "network.dropout": file.network.dropout,
        "[[recordings]]": file.recordings,
    }
    for name in filter(conflicts.get, conflicts):
        raise PhotonestError(f"the posterior head does not support {name}; remove network.knots")


def _fill_defaults(file: ExperimentFile, defaults: Keys) -> ExperimentFile:
    sections = {}
    for name, values in defaults.items():
        section = getattr(file, name)
        missing_values = {key: value for key, value in values.items() if key not in section.model_fields_set}
        sections[name] = section.model_copy(update=missing_values)
    return file.model_copy(update=sections)
