"""Draw the README's picture: the network, a lock-in and a rate meter on the same simulated photons.

python benchmarks/draw_overview.py BUILD, for a build of the example `dithered_atom`.
"""

import argparse
from pathlib import Path

import numpy as np
import tracking_atom
from tracking_tasks import compute_rmse

from photonest import Estimator, load_bundle
from photonest.baselines.count_rate import estimate_from_counts
from photonest.engine.software import Engine
from photonest.experiment.load import parse_experiment
from photonest.reports.figures import COLORS, DOTS_PER_INCH, add_legend, create_panels

FIGURE = Path(__file__).parents[1] / "docs/figures/overview.png"
DURATION_S = 10


class RecordingBackend:
    """Keeps the delay words of each window, for the lock-in."""

    def __init__(self, backend):
        self._backend, self.words = backend, []

    def run(self, words, window, stride):
        self.words.append(words[: len(words) // window * window].reshape(-1, window).copy())
        return self._backend.run(words, window, stride)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a bundle or build directory")
    parser.add_argument("--seed", type=int, default=1000)
    arguments = parser.parse_args()
    bundle, rng = load_bundle(arguments.model), np.random.default_rng(arguments.seed)
    recording = tracking_atom.simulate_recording(bundle, DURATION_S, rng)
    backend = RecordingBackend(Engine(bundle.network))
    rows = Estimator(bundle, unit="ps", backend=backend).feed_tags(recording.tags_ps)
    truth = tracking_atom.get_true_values(recording.detunings, rows)
    # The lock-in's calibration curve is fitted to this run's true values, with cross-validation.
    apparatus, groups = parse_experiment(bundle.experiment).apparatus, np.arange(len(rows))
    lock_in = estimate_from_counts(apparatus, np.vstack(backend.words), truth[:, None], groups, rng)[
        "lock_in"
    ]
    estimates = {
        "photonest": rows["delta"],
        "lock-in": lock_in[:, 0],
        "rate meter, given the sign": tracking_atom.estimate_by_rate(bundle, rows, np.sign(truth)),
    }
    mhz = bundle.parameters[0].get_display_unit(bundle.lifetime_s).per_model_unit
    figure, panels = create_panels(len(estimates))
    for panel, (name, values) in zip(panels, estimates.items(), strict=True):
        title = f"{name}: {mhz * compute_rmse(values, truth):.2f} MHz rms"
        print(title)
        panel.plot(rows.time, mhz * values, ".", color=COLORS[0], markersize=1.5, label="one window")
        panel.plot(rows.time, mhz * truth, color=COLORS[1], linewidth=0.9, label="true detuning")
        panel.set(xlabel="time (s)", xlim=(0, DURATION_S), ylim=(-8.5, 8.5))
        panel.set_title(title, fontsize=10)
    panels[0].set_ylabel("detuning (MHz)")
    add_legend(figure).savefig(FIGURE, dpi=DOTS_PER_INCH)


if __name__ == "__main__":
    main()
