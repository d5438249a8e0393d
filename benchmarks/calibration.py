"""Accuracy and coverage of `calibrate` on the atom, with detuning, drive and efficiency unknown.

Simulated recordings go through the complete fit and through a least-squares g2 fit. Coverage needs more
repetitions, so it also uses multinomial histograms, fitted from the middle of the ranges.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.optimize import least_squares

from photonest import api
from photonest.calibration.fit import fit_measurement
from photonest.calibration.histogram import make_edges
from photonest.calibration.reading import Measurement
from photonest.experiment.examples import copy_example
from photonest.inspection.correlation import Correlator
from photonest.likelihood.distribution import DelayDistribution, make_click_process
from photonest.physics.detector import record_clicks

PHOTON_COUNT = 2_000_000
NAMES = ("delta", "rabi", "efficiency")
TRUE_VALUES = [
    {"delta": "5 MHz", "rabi": "10 MHz", "efficiency": "2 %"},
    {"delta": "8 MHz", "rabi": "14 MHz", "efficiency": "1.5 %"},
    {"delta": "3 MHz", "rabi": "8 MHz", "efficiency": "3 %"},
]
TICK_PS = 80
G2_BIN_TICKS = 25


def write_experiment(path):
    copy_example("single_atom", path)
    text = path.read_text().replace('rabi = "10 MHz"', 'rabi = { nuisance = ["4 MHz", "20 MHz"] }')
    path.write_text(text.replace('["1.9 %", "2.1 %"]', '["0.5 %", "5 %"]'))
    return api.load_experiment(path)


def write_recording(path, apparatus, setting, count, rng):
    """Simulate `count` clicks into the .npz file `path`, and return their ticks and channels."""
    photons = apparatus.get_process(setting).sample(1, int(1.01 * count), rng)[0]
    times, channels = record_clicks(photons, apparatus.get_detector(setting), count, rng)
    ticks = np.rint(times / apparatus.fixed["tick"]).astype(np.int64)
    np.savez(path, timestamp_ps=ticks * TICK_PS, channel=channels)
    return ticks, channels


def compute_probabilities(apparatus, values, edges):
    setting = apparatus.fixed | dict(zip(NAMES, values, strict=True))
    return DelayDistribution.from_setting(apparatus, setting).compute_pair_probabilities(edges)


def compute_bound(apparatus, values):
    """The Cramer-Rao bound of the delays with their detector pairs, from bins finer than the fit's."""
    edges = np.append(np.arange(0, 20, 0.01), np.geomspace(20, 3000, 500))
    probabilities = compute_probabilities(apparatus, values, edges).ravel()
    steps = values * 1e-5
    shifted = [compute_probabilities(apparatus, values + row, edges).ravel() for row in np.diag(steps)]
    slopes = (shifted - probabilities) / steps[:, None]
    return np.sqrt(np.linalg.inv(PHOTON_COUNT * slopes / (probabilities + 1e-12) @ slopes.T).diagonal())


def fit_g2(apparatus, ticks, channels, start):
    """Weighted least squares on the cross-correlation of all pairs and on the count rate.

    It has the true background, dead time and afterpulses, and starts at the true values.
    """
    detector = apparatus.get_detector(apparatus.midpoint)
    correlator = Correlator(G2_BIN_TICKS, one_channel=False)
    correlator.add(ticks[channels == 0], ticks[channels == 1])
    lags = np.abs(correlator.lag_ticks) * detector.tick
    is_used = lags < 15
    counts, lags = correlator.counts[is_used], lags[is_used]
    duration = np.ptp(ticks) * detector.tick
    accidental_count = np.prod(np.bincount(channels)) * G2_BIN_TICKS * detector.tick / duration

    def compute_model(values):
        process = make_click_process(apparatus, apparatus.fixed | dict(zip(NAMES, values, strict=True)))
        rates, vectors = np.linalg.eig(process.no_click + process.click)
        amplitudes = process.click[0] @ vectors * np.linalg.solve(vectors, process.after_click)
        g2 = (np.exp(np.outer(lags, rates)) @ amplitudes).real / process.rate
        incident_rate = process.rate + detector.noise_rate
        signal_fraction = process.rate / incident_rate * (1 - detector.afterpulsing)
        rate = incident_rate / (1 - detector.afterpulsing)
        rate /= 1 + rate * detector.dead_time / 2
        return np.append(accidental_count * (1 + signal_fraction**2 * (g2 - 1)), rate * duration)

    observed, stds = np.append(counts, len(ticks)), np.sqrt(compute_model(start))
    return least_squares(
        lambda values: (compute_model(values) - observed) / stds, start, bounds=(0, np.inf), x_scale=start
    ).x


def summarize_fit(result, values):
    fits = [result.parameters[name] for name in NAMES]
    is_covered = [fit.interval_95[0] <= v <= fit.interval_95[1] for fit, v in zip(fits, values, strict=True)]
    return np.array([fit.value for fit in fits]) - values, is_covered


def print_summary(label, errors, is_covered=None):
    coverage = "" if is_covered is None else f", 95% coverage {np.mean(is_covered, axis=0).round(3)}"
    rms = np.sqrt(np.mean(np.square(errors), axis=0)).round(2)
    print(f"{label}, {len(errors)} fits: RMS error / bound {rms}{coverage}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=int, default=150, help="the number of simulated recordings")
    parser.add_argument("--histograms", type=int, default=900, help="the number of multinomial histograms")
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        path, recording_path = Path(directory, "atom.toml"), Path(directory, "run.npz")
        experiment = write_experiment(path)
        apparatus, tick = experiment.apparatus, experiment.apparatus.fixed["tick"]
        settings = list(map(experiment.make_setting, TRUE_VALUES))
        truths = [np.array([setting[name] for name in NAMES]) for setting in settings]
        bounds = [compute_bound(apparatus, values) for values in truths]
        print("columns:", *NAMES)

        rows, rng = [], np.random.default_rng([arguments.seed, 0])
        for index in range(arguments.recordings):
            setting, values, bound = (items[index % len(settings)] for items in (settings, truths, bounds))
            ticks, channels = write_recording(recording_path, apparatus, setting, PHOTON_COUNT, rng)
            result = api.calibrate(path, recording_path, channel="0,1")
            errors, is_covered = summarize_fit(result, values)
            g2_errors = fit_g2(apparatus, ticks, channels, values) - values
            rows.append((errors / bound, is_covered, g2_errors / bound, result.is_valid))
        if rows:
            errors, is_covered, g2_errors, is_valid = zip(*rows, strict=True)
            print_summary(f"recordings ({sum(is_valid)} valid)", errors, is_covered)
            print_summary("least-squares g2", g2_errors)

        rows, rng = [], np.random.default_rng([arguments.seed, 1])
        edges, start = make_edges(apparatus, tick), np.array([apparatus.midpoint[name] for name in NAMES])
        for index in range(arguments.histograms):
            values, bound = truths[index % len(truths)], bounds[index % len(truths)]
            probabilities = compute_probabilities(apparatus, values, edges).ravel()
            counts = rng.multinomial(PHOTON_COUNT // 128, probabilities / probabilities.sum(), 128)
            measurement = Measurement(edges, counts.reshape(128, 3, -1), tick)
            result = fit_measurement(apparatus, measurement, None, start)
            errors, is_covered = summarize_fit(result, values)
            rows.append((errors / bound, is_covered))
            if len(rows) % 30 == 0 or len(rows) == arguments.histograms:
                print_summary("histograms", *zip(*rows, strict=True))


if __name__ == "__main__":
    main()
