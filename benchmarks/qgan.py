"""The quantum GAN's default quality on targets that it was not tuned on, and its speed against Aer.

    python benchmarks/qgan.py [quality] [speed]

Aer comes with the extra `dev`. Times are CPU seconds on one thread.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats
from timing import describe_machine, format_markdown_table

from photonest.qgan.settings import Settings
from photonest.qgan.targets import create_histogram_target, create_shower_target
from photonest.qgan.training import train_many

BINS = np.arange(8)
# The defaults were chosen on ten other targets, with seeds 0 to 5.
TARGETS = {
    "log-normal": np.diff(stats.lognorm(1, scale=np.e).cdf(np.arange(9))),
    "binomial (7, 0.6)": stats.binom(7, 0.6).pmf(BINS),
    "U shape": (BINS - 3.2) ** 2 + 0.5,
    "falling power law": (BINS + 1.0) ** -2,
    "three peaks": [9, 1, 2, 12, 2, 1, 7, 3],
    "one spike": [1, 1, 1, 1, 1, 40, 1, 1],
    "four empty bins": [3, 0, 0, 5, 0, 1, 6, 0],
    "random": np.random.default_rng(2024).dirichlet(np.ones(8)),
}
FIRST_SEED, SEED_COUNT = 100, 20
QUALITY_CASES = {
    "no noise": {},
    "8%, none": {"readout_error": 0.08},
    "8%, BF": {"readout_error": 0.08, "mitigation": "bf"},
    "8%, IBF": {"readout_error": 0.08, "mitigation": "ibf"},
    "8%, BF from 3,000 shots": {"readout_error": 0.08, "mitigation": "bf", "calibration_shots": 3000},
    "no noise, depth 2": {"depth": 2},
}
SPEED_CASES = {
    "defaults": {},
    "2.5% readout, 1.5% gates, BF": {"readout_error": 0.025, "gate_error": 0.015, "mitigation": "bf"},
    "2.5% readout, 3,000 shots": {"readout_error": 0.025, "shots": 3000},
}
REPETITIONS, AER_EPOCHS = 100, 8


def measure_quality() -> None:
    base_settings = Settings(seed=FIRST_SEED, repetitions=SEED_COUNT)
    jobs = [
        (create_histogram_target(target), base_settings.with_changes(**case))
        for target in TARGETS.values()
        for case in QUALITY_CASES.values()
    ]
    kls = np.array([run.kl for run in train_many(jobs)]).reshape(len(TARGETS), len(QUALITY_CASES), SEED_COUNT)
    kl_rows = [*zip(TARGETS, np.median(kls, 2), strict=True), ("worst single run", kls.max((0, 2)))]
    rows = [(name, *(f"{kl:.1e}" for kl in row)) for name, row in kl_rows]
    print(f"Median final KL over {SEED_COUNT} seeds\n")
    print(format_markdown_table(["Target", *QUALITY_CASES], rows), end="\n\n")


def measure_speed() -> None:
    """Aer runs the same loop, with all repetitions in each call, for a few epochs. Its time is scaled up."""
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
    from aer_circuits import AerDevice

    rows = []
    for name, case in SPEED_CASES.items():
        settings = Settings(repetitions=REPETITIONS, **case)
        short_settings = settings.with_changes(epochs=AER_EPOCHS)
        devices = [
            partial(AerDevice, runtime_parameter_bind_enable=binds_late) for binds_late in (False, True)
        ]
        probe = short_settings.with_changes(epochs=1, repetitions=20)
        fastest = min(devices, key=lambda device: _time_training(probe, device=device)[0])
        aer_s, aer_run = _time_training(short_settings, device=fastest)
        native_s, native_run = _time_training(settings)
        scaled_s = aer_s * settings.epochs / AER_EPOCHS
        kl_error = np.abs(native_run.kl_history[:, : AER_EPOCHS + 1] - aer_run.kl_history).max()
        times = f"{native_s:.1f}", f"{aer_s:.1f}", f"{scaled_s:,.0f}"
        rows.append((name, *times, f"{scaled_s / native_s:.0f}", f"{kl_error:.0e}"))
    time_columns = f"photonest, {Settings().epochs} epochs", f"Aer, {AER_EPOCHS} epochs", "Aer, scaled"
    header = ["Training", *time_columns, "Ratio", "Largest gap in KL"]
    print(f"CPU seconds for {REPETITIONS} repetitions on {describe_machine()}\n")
    print(format_markdown_table(header, rows))


def _time_training(settings, **options):
    target = create_shower_target()
    train_many([(target, settings.with_changes(epochs=1, repetitions=1))], **options)
    started = time.process_time()
    (run,) = train_many([(target, settings)], **options)
    return time.process_time() - started, run


if __name__ == "__main__":
    for part in sys.argv[1:] or ("quality", "speed"):
        {"quality": measure_quality, "speed": measure_speed}[part]()
