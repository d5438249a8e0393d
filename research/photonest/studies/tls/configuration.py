"""The paper's set-up, and the sizes of the full and the quick study."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from photonest.experiment.source import ExperimentSource
from photonest.studies.step_cache import Config

WINDOW = 48
PRIOR = (0.0, 5.0)
DETUNINGS = np.linspace(0, 2.1, 40)
"""The paper tests on these, but its data set trains on all of the prior."""
JITTER, LABEL_NOISE = 0.76, 0.52
ADVERSARIAL_STEP = 1.0
"""1% of the histogram's range."""
OMEGAS = (0.25, 0.5, 0.75, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0)
JITTERS = (0.0, 0.1, 0.25, 0.5, 0.76, 1.0)
PUBLISHED_RMSE = {0.0: 0.27, 0.25: 0.13, 0.65: 0.19, 2.1: 0.18}
"""By detuning: the curve that Bayes and the networks share in the published figure."""
FIRST_TRIAL: Config = {"network": {"kind": "histogram", "bins": 700, "dropout": 0.02}}
"""The search starts with fine bins, because the density of delays has sharp zeros."""
WIDER: Config = {"network": {"columns": 16, "hidden": [32, 16]}, "bits": {"weights": 8}}
"""The default widths were chosen for the narrow prior, and are too small for the wide one."""
NARROW_PRIOR: Config = {"system": {"delta": {"estimate": [0.0, 2.1]}}}
"""That of the paper's Appendix A, and of the shipped model."""

_BASE: Config = {
    "seed": 6,
    "system": {"emitter": "two-level", "delta": {"estimate": list(PRIOR)}, "omega": 1.0},
    "window": {"length": WINDOW},
    "training": {"distill": False},  # Like the other networks here, the default one sees only simulations.
}


def build_content(*changes: Config) -> Config:
    """Return the paper's experiment with the keys of `changes` overridden."""
    return reduce(ExperimentSource.override_keys, changes, ExperimentSource(_BASE)).content


@dataclass(frozen=True)
class TlsSizes:
    paper_records: int
    trials: int
    ensemble: Config
    """Overrides the tuned settings."""
    default: Config
    default_on_paper_records: Config
    default_with_noise: Config
    sbi_steps: int
    sbi_steps_on_paper_records: int
    test_records: int
    """The number of records on the paper's detunings, and also of records from the full prior."""
    shifted_records: int
    abc_records: int
    nuts_records: int
    nuts_draws: int
    firmware_windows: int


FULL = TlsSizes(
    paper_records=40_000,
    trials=20,
    ensemble={},
    default={"training": {"records": 1_000_000}},
    default_on_paper_records={"training": {"steps": 4000}},
    default_with_noise={"training": {"records": 200_000, "steps": 3000}},
    sbi_steps=14_000,
    sbi_steps_on_paper_records=4000,
    test_records=100_000,
    shifted_records=4000,
    abc_records=1000,
    nuts_records=10,
    nuts_draws=1000,
    firmware_windows=2000,
)
_QUICK_TRAINING = {"steps": 100, "quantized_steps": 10, "batch": 256}
QUICK = TlsSizes(
    paper_records=1000,
    trials=2,
    ensemble={"network": {"members": 2}, "training": {"epochs": 4, "quantized_steps": 10}},
    default={"training": _QUICK_TRAINING | {"records": 2000, "drift_steps": 100}},
    default_on_paper_records={"training": _QUICK_TRAINING},
    default_with_noise={"training": _QUICK_TRAINING | {"records": 1000}},
    sbi_steps=100,
    sbi_steps_on_paper_records=100,
    test_records=2000,
    shifted_records=400,
    abc_records=100,
    nuts_records=2,
    nuts_draws=100,
    firmware_windows=20,
)
