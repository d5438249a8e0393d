"""The slow monitor and the pooled estimate on fresh simulated streams.

python benchmarks/monitor.py faults tls      # windows to the alarm, beside the evidence bound
python benchmarks/monitor.py nominal tls --windows 5000000
python benchmarks/monitor.py pooled tls
python benchmarks/monitor.py faults dithered_atom/ --runs 5   # a model with marks, on time tags
"""

import argparse
import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from photon_stream import PhotonStream, Segment
from threadpoolctl import threadpool_limits

from photonest.api import Status, load_bundle
from photonest.drift.bin_distributions import (
    Binning,
    compute_bin_probabilities,
    make_grid_settings,
    to_log_probabilities,
)
from photonest.drift.cusum_design import find_nearest_mixture
from photonest.experiment.load import parse_experiment
from photonest.likelihood.distribution import DelayDistribution
from photonest.physics.clicks import ClickProcess
from photonest.streaming.status import get_severities

BOUND_NATS = 14
MAX_DELAYS_PER_RUN = 4_000_000
COUPLING_FALL = 0.35


@dataclass(frozen=True)
class Case:
    cause: str
    factor: float
    """Multiplies the quantity. For a quantity that is zero in the file, its value in the model's units."""
    fraction: float
    """The detuning, as a fraction of its range."""


# The detunings 0.3 and 1 of `tls` are the fractions 1/7 and 10/21, and 5 MHz of the atom is 5/12.
CASES = {
    "ideal": [
        Case("omega", 1.1, 1 / 7),
        Case("lifetime", 0.9, 1 / 7),
        Case("efficiency", 0.9, 1 / 7),
        Case("efficiency", 0.8, 10 / 21),
    ],
    "realistic": [
        Case("laser_light", 1, 5 / 12),
        Case("efficiency", 0.6, 5 / 12),
        Case("rabi", 0.8, 5 / 12),
        Case("efficiency", 0.8, 5 / 12),
        Case("dephasing", 0.5, 1 / 2),
    ],
}
MARKED_FAULTS = [
    ("laser_light", 1.0),
    ("blocked_beam", 0.01),
    ("rabi", 0.8),
    ("modulation_amplitude", 0.0),
    ("modulation_amplitude", 0.7),
    ("modulation_period", 1.1),
    ("port_2_efficiency", 0.7),
]
"""Each with its factor."""
MARKED_FRACTIONS = (0.5, 0.625, 0.875)
"""Of the detuning's range: 0, 2 and 6 MHz for the dithered atom."""
RANDOM_SIZES = {
    "efficiency": (0.4, 0.9),
    "lifetime": (0.7, 1.4),
    "dephasing": (0.1, 1.0),
    "background": (0.03, 0.5),
    "laser_light": (0.8, 1.25),
}


class MonitorBenchmark:
    def __init__(self, bundle, seed):
        self.bundle, self.rng = bundle, np.random.default_rng(seed)
        self.apparatus = parse_experiment(self.bundle.experiment).apparatus
        self.window = self.bundle.network.longest_window
        self.drive = "omega" if "omega" in self.apparatus.midpoint else "rabi"

    def create_segment(self, fractions, progress=None, **changes):
        """The first varied quantities are at `fractions` of their ranges, and the others at the middle.

        `progress` from 0 to 1 lowers a tracked quantity by `COUPLING_FALL` from near its maximum.
        """
        padding = [0.5] * (len(self.apparatus.varied) - len(fractions))
        setting = self.apparatus.get_values_at([*fractions, *padding]) | changes
        for parameter in self.apparatus.tracked * (progress is not None):
            setting[parameter.name] = (0.1 * parameter.low + 0.9 * parameter.high) * (
                1 - COUPLING_FALL * progress
            )
        return Segment(self.apparatus, setting)

    def apply_fault(self, case):
        """Return the faulty segment, or None if the fault does not apply to the model."""
        apparatus, setting, _ = self.create_segment([case.fraction])
        cause, factor, marking = case.cause, case.factor, apparatus.marking
        if cause in ("laser_light", "blocked_beam"):
            return Segment(apparatus, setting, factor)
        if cause.startswith("modulation"):
            if not marking.modulation:
                return None
            field = cause.removeprefix("modulation_")
            modulation = replace(marking.modulation, **{field: factor * getattr(marking.modulation, field)})
            return Segment(replace(apparatus, marking=replace(marking, modulation=modulation)), setting)
        if cause == "port_2_efficiency":
            if marking.channel_count == 1:
                return None
            changes = {"efficiency_2": factor * apparatus.get_detector(setting).efficiencies[1]}
        elif cause == "lifetime":
            # In a model with no lifetime of its own, a wrong lifetime scales every rate.
            scaled = () if self.bundle.lifetime_s else ("delta", self.drive)
            changes = {"gamma": 1 / factor} | {name: setting[name] / factor for name in scaled}
        elif cause == "dephasing":
            rate = 1 / setting.pop("t2") - 0.5 if "t2" in setting else setting.get("dephasing_rate", 0)
            changes = {"dephasing_rate": rate + factor}
        elif cause == "background":
            changes = {cause: setting[cause] + factor * apparatus.get_process(setting).rate}
        else:
            name = self.drive if cause == "rabi" else cause
            changes = {name: factor * (setting[name] or 1)}
        return Segment(apparatus, setting | changes)

    def measure_marked_faults(self, max_windows, run_count, causes=None):
        """These have no bound, so each run lasts `max_windows`, or to about twice the time of its alarm."""
        print("| fault | factor | detuning | bias / sigma | median windows | flagged after | named |")
        for (cause, factor), fraction in product(MARKED_FAULTS, MARKED_FRACTIONS):
            case = Case(cause, factor, fraction)
            if (not causes or cause in causes) and self.apply_fault(case):
                runs = [self._run_fault(case, 100, 50, max_windows) for _ in range(run_count)]
                biases, waits, flagged, names = zip(*runs, strict=True)
                print(
                    f"| {cause} | {factor:g} | {self.create_segment([fraction]).setting['delta']:.3g} "
                    f"| {np.mean(biases):.1f} | {np.median(waits):.0f} | {np.mean(flagged):.0%} "
                    f"| {dict(Counter(names))} |",
                    flush=True,
                )

    def measure_faults(self, random_count, run_count):
        code, apparatus = self.bundle.network.code, self.apparatus
        binning = Binning(code, self.bundle.tick, np.arange(code.size))
        axes = [np.linspace(p.low, p.high, 211 if i == 0 else 3) for i, p in enumerate(apparatus.varied)]
        rows = [compute_bin_probabilities(apparatus, binning, s) for s in make_grid_settings(apparatus, axes)]
        nominal = np.exp(to_log_probabilities(np.array(rows)))
        cases = list(CASES["realistic" if self.bundle.lifetime_s else "ideal"])
        sizes = RANDOM_SIZES | {self.drive: (0.6, 1.5)}
        for cause in self.rng.permutation(np.resize(list(sizes), random_count)).tolist():
            cases.append(Case(cause, math.exp(self.rng.uniform(*np.log(sizes[cause]))), self.rng.random()))
        print(
            "| fault | size | detuning | bias / sigma | bound: setting, mixture "
            "| median windows | flagged after | named |"
        )
        results = []
        for case in cases:
            fault = self._compute_fault_distribution(case, binning)
            nearest = (fault * np.log(fault)).sum() - (np.log(nominal) @ fault).max()
            mixture = fault @ np.log(fault / find_nearest_mixture(fault, nominal))
            bounds = [
                BOUND_NATS / (self.window * max(divergence, 1e-12)) for divergence in (nearest, mixture)
            ]
            window_count = int(min(max(12 * bounds[1], 100), MAX_DELAYS_PER_RUN / self.window))
            runs = [
                self._run_fault(case, lead_count, window_count, window_count)
                for lead_count in self.rng.integers(20, 40, run_count)
            ]
            bias, wait, flagged, named = (np.array(values) for values in zip(*runs, strict=True))
            truth = self.create_segment([case.fraction]).setting["delta"]
            print(
                f"| {case.cause} | {case.factor:.3g} | {truth:.3g} | {bias.mean():.1f} "
                f"| {bounds[0]:.0f}, {bounds[1]:.0f} "
                f"| {np.median(wait):.0f} | {np.mean(flagged):.1%} | {np.mean(named == case.cause):.0%} |",
                *Counter(named[named != case.cause].tolist()).most_common(2),
                flush=True,
            )
            # A fault that imitates a detuning beyond the trained range gives `edge`, as that detuning does.
            if abs(bias.mean()) >= 1 and np.mean(named == "edge") < 0.5 and 4 * bounds[1] < window_count:
                results.append(
                    (np.median(wait) / max(bounds[1], 1), np.mean(flagged), np.mean(named == case.cause))
                )
        ratios, flagged, named = np.array(results).T
        print(
            f"{len(results)} faults of one error bar or more: windows over "
            f"bound median {np.median(ratios):.1f}, "
            f"maximum {ratios.max():.1f}, above 4 in {(ratios > 4).sum()}; flagged "
            f"after the alarm {flagged.mean():.2%}; "
            f"named {named.mean():.1%}"
        )

    def _compute_fault_distribution(self, case, binning):
        setting = self.apply_fault(case).setting
        process = self.apparatus.get_process(setting)
        if case.cause == "laser_light":
            rate = np.array([[case.factor * process.rate]])
            process = ClickProcess(-rate, rate, np.ones(1), rate.item(), np.ones(1))
        distribution = DelayDistribution(process, self.apparatus.get_detector(setting))
        return np.exp(to_log_probabilities(distribution.compute_probabilities(binning.edges)))

    def _run_fault(self, case, lead_count, min_windows, max_windows):
        """The fault starts after `lead_count` nominal windows. An alarm can end it after `min_windows`."""
        stream, fault = PhotonStream(self.bundle, self.rng), self.apply_fault(case)
        nominal, is_flagged = (
            stream.feed_segment(self.create_segment([case.fraction]), lead_count),
            np.zeros(0, bool),
        )
        while len(is_flagged) < min(
            2 * is_flagged.argmax() + 50 if is_flagged.any() else math.inf, max_windows
        ):
            rows = stream.feed_segment(fault, max(len(is_flagged) // 3, min_windows))
            is_flagged = np.append(is_flagged, get_severities(rows.status) >= Status.DRIFT)
        bias = (rows.means[:, 0].mean() - nominal.means[:, 0].mean()) / rows.sigmas[:, 0].mean()
        if not is_flagged.any():
            return bias, math.inf, 0.0, "edge" if np.mean(rows.status == Status.OK) < 0.1 else "no alarm"
        alarms, first = stream.estimator.alarms, is_flagged.argmax()
        name = alarms[-1].diagnosis.name if alarms else rows.cause[-1] or "out of range"
        return bias, first + 1, is_flagged[first:].mean(), name

    def count_false_alarms(self, window_count, **changes):
        """The detuning is still, wanders or jumps, in a third of the windows each.

        Nuisances vary between runs, and a tracked quantity falls during each.
        """
        run_count = 12
        run_windows = window_count / 3 / run_count
        max_length = run_windows / 20 if self.apparatus.tracked else math.inf
        for motion in ("still", "wandering", "jumping"):
            counts, alarm_count, constant_count = np.zeros(len(Status), int), 0, 0
            for fractions in self.rng.random((run_count, len(self.apparatus.varied))):
                stream = PhotonStream(self.bundle, self.rng)
                estimator = stream.estimator
                while (progress := estimator.window_count / run_windows) < 1:
                    length = {"still": 2000, "wandering": 40, "jumping": self.rng.geometric(1 / 200)}[motion]
                    rows = stream.feed_segment(
                        self.create_segment(fractions, progress, **changes), min(length, max_length)
                    )
                    counts += np.bincount(rows.status, minlength=len(Status))
                    if motion != "still":
                        step = self.rng.normal(0, 0.05) if motion == "wandering" else self.rng.uniform(-1, 1)
                        fractions[0] = abs((fractions[0] + step + 1) % 2 - 1)
                alarm_count += estimator.alarm_count
                constant_count += all(pooled.is_constant for pooled in estimator.pool().values())
            statuses = ", ".join(f"{counts[s] / counts.sum():.3%} {s.label}" for s in Status if counts[s])
            print(
                f"{motion}: {alarm_count} alarms in {counts.sum():,} windows ({statuses}); "
                f"called constant in {constant_count} of {run_count} runs",
                estimator.mismatch or "",
                flush=True,
            )

    def measure_pooled(self, window_count, run_count):
        """A tracked quantity falls during each run, in 20 steps."""
        steps = np.linspace(0, 1, 20 if self.apparatus.tracked else 1)
        print("| detuning | bias | RMSE | largest error | 95% intervals cover | status ok |")
        covered = []
        for fraction in np.array([0, 0.05, 0.1, 0.2, 0.3, 0.65, 1.0, 1.5, 2.1]) / 2.1:
            setting, results = self.create_segment([fraction]).setting, []
            for _ in range(run_count):
                stream = PhotonStream(self.bundle, self.rng)
                for progress in steps:
                    stream.feed_segment(self.create_segment([fraction], progress), window_count / len(steps))
                results.append(stream.estimator.pool()["delta"])
            errors = np.array([result.value for result in results]) - setting["delta"]
            covered.append(
                np.mean([r.interval_95[0] <= setting["delta"] <= r.interval_95[1] for r in results])
            )
            print(
                f"| {setting['delta']:.3g} | {errors.mean():.4f} | {np.sqrt(np.mean(errors**2)):.4f} "
                f"| {np.abs(errors).max():.4f} "
                f"| {covered[-1]:.1%} | {np.mean([result.status == 'ok' for result in results]):.1%} |",
                flush=True,
            )
        print(f"Over all {len(covered) * run_count} runs, 95% intervals cover {np.mean(covered):.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("section", choices=["faults", "nominal", "pooled"])
    parser.add_argument("model", help="a model of a two-level emitter whose first parameter is delta")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--runs", type=int, help="for each fault or detuning")
    parser.add_argument("--windows", type=int, default=4000, help="nominal: in all; otherwise for each run")
    parser.add_argument("--random-faults", type=int, default=24)
    parser.add_argument("--causes", nargs="+", help="faults of a model with marks: only these")
    parser.add_argument("--cable-offset", type=float, default=0.0, help="nominal: a mismatch, in lifetimes")
    options = parser.parse_args()
    bundle = load_bundle(options.model)
    is_marked = bundle.marking.mark_count > 1
    bench = MonitorBenchmark(bundle, options.seed)
    with threadpool_limits(1):
        if options.section == "faults" and is_marked:
            bench.measure_marked_faults(options.windows, options.runs or 21, options.causes)
        elif options.section == "faults":
            bench.measure_faults(options.random_faults, options.runs or 21)
        elif options.section == "nominal":
            bench.count_false_alarms(options.windows, cable_offset=options.cable_offset)
        else:
            bench.measure_pooled(options.windows, options.runs or 400)


if __name__ == "__main__":
    main()
