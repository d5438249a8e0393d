"""Small experiments for tests."""

import copy

from photonest.experiment.load import parse_experiment

TWO_LEVEL = {"system": {"emitter": "two-level", "delta": {"estimate": [0.0, 2.1]}, "omega": 1.0}}
TINY_TOML = """
seed = 3
[system]
delta = { estimate = [0.0, 2.1] }
omega = 1.0
[network]
members = 2
columns = 4
hidden = [8]
rows = 256
[drift]
columns = 2
hidden = [8]
[training]
records = 1000
steps = 60
drift_steps = 40
quantized_steps = 10
batch = 128
"""


def make_experiment(directory=None, **sections):
    """The two-level experiment with these keys added, replaced or, if None, removed."""
    content = copy.deepcopy(TWO_LEVEL)
    for name, keys in sections.items():
        if isinstance(keys, dict):
            keys = {key: value for key, value in (content.get(name, {}) | keys).items() if value is not None}
        content[name] = keys
    return parse_experiment(content, directory)


def make_dithered_experiment(detector=None, amplitude=0.8, **sections):
    """A signed detuning under a dither, with a tracked efficiency and an otherwise ideal detector."""
    return make_experiment(
        system={"delta": {"estimate": [-1.0, 1.0]}, "omega": 0.5},
        modulation={"parameter": "delta", "amplitude": amplitude, "period": 500.0},
        detector={"efficiency": {"tracked": [0.1, 0.3]}} | (detector or {}),
        **sections,
    )


def compute_dithered_rates(delta, efficiency, amplitude=0.8):
    """The steady-state click rate of `make_dithered_experiment` in each phase, from the Bloch equations."""
    return [efficiency / (3 + 4 * (delta + sign * amplitude) ** 2) for sign in (1, -1)]
