"""Accuracy of `--track` and of a tracked coupling. docs/measurements.md explains the tasks."""

import argparse

import numpy as np
import tracking_atom
import tracking_tasks
from timing import format_markdown_table
from tracking_tasks import compute_rmse

from photonest import Estimator, Status, load_bundle
from photonest.engine.software import Engine


def format_coverage(estimates, sigmas, truths):
    return f"{np.mean(np.abs(estimates - truths) < 1.96 * sigmas):.1%}"


def measure_filter(arguments):
    tasks = {"wander": tracking_tasks.simulate_wander, "jumps": tracking_tasks.simulate_jumps}
    for index, (name, simulate) in enumerate(tasks.items()):
        task = simulate(arguments.windows, np.random.default_rng([arguments.seed, index]))
        rows = Estimator("tls", track=True).feed(task.delays)
        rmse = compute_rmse(rows["delta_tracked"], task.detunings)
        exact = compute_rmse(tracking_tasks.run_exact_filter(task), task.detunings)
        average = tracking_tasks.tune_exponential_average(rows["delta"], task.detunings)
        yield {
            "task": name,
            "RMSE": f"{rmse:.4f}",
            "exact filter": f"{exact:.4f} ({rmse / exact:.2f})",
            "best exponential average": f"{average:.4f} ({rmse / average:.2f})",
            "95% intervals cover": format_coverage(
                rows["delta_tracked"], rows["delta_tracked_sigma"], task.detunings
            ),
        }


def measure_coupling(arguments):
    bundle = load_bundle(arguments.model)
    scale = bundle.parameters[0].get_display_unit(bundle.lifetime_s).per_model_unit
    for run in range(arguments.runs):
        recording = tracking_atom.simulate_recording(bundle, 30, np.random.default_rng([arguments.seed, run]))
        rows = Estimator(bundle, unit="ps").feed_tags(recording.tags_ps)
        detunings, efficiencies = (tracking_atom.get_true_values(values, rows) for values in recording[1:])
        backend = tracking_atom.KnownCouplingBackend(Engine(bundle.network), bundle, efficiencies)
        known_rows = Estimator(bundle, unit="ps", backend=backend).feed_tags(recording.tags_ps)
        rate_meter = tracking_atom.estimate_by_rate(bundle, rows, np.where(detunings < 0, -1, 1))
        rmse, known, rate = (
            scale * compute_rmse(x, detunings) for x in (rows["delta"], known_rows["delta"], rate_meter)
        )
        yield {
            "rows ok or edge": f"{np.mean(np.asarray(rows.status) <= Status.EDGE):.1%}",
            "ok": f"{np.mean(rows.status == 'ok'):.1%}",
            "RMSE (MHz)": f"{rmse:.3f}",
            "coupling known": f"{known:.3f} ({rmse / known:.2f})",
            "rate meter": f"{rate:.3f} ({rmse / rate:.2f})",
            "intervals cover": format_coverage(rows["delta"], rows["delta_sigma"], detunings),
            "coupling's rms error": f"{compute_rmse(rows['efficiency'] / efficiencies, 1):.1%}",
            "its intervals cover": format_coverage(
                rows["efficiency"], rows["efficiency_sigma"], efficiencies
            ),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("filter", help="`--track` on tls, beside the exact filter")
    command.add_argument("--windows", type=int, default=60_000)
    command.set_defaults(measure=measure_filter)
    command = commands.add_parser("coupling", help="an atom that loses 35%% of its coupling in 30 s")
    command.add_argument("model", help="a build of an atom with a tracked efficiency")
    command.add_argument("--runs", type=int, default=3)
    command.set_defaults(measure=measure_coupling)
    arguments = parser.parse_args()
    rows = list(arguments.measure(arguments))
    print(format_markdown_table(list(rows[0]), [list(row.values()) for row in rows]))


if __name__ == "__main__":
    main()
