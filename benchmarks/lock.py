"""The lock against a tuned lock-in on the simulated plant, and the latency of a correction.

python benchmarks/lock.py [--servo bayes|fixed|board] [--task-model BUILD] [--intervals 500000] [--seed 0 1]

The servo `board` is the fixed-point one with no host, so a tracked quantity keeps its prior.
A model that is not given is built in build/, which takes several minutes the first time.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from timing import describe_machine, format_markdown_table

import photonest
from photonest.experiment.examples import EXAMPLES
from photonest.experiment.load import load_experiment
from photonest.plant.comparison import (
    BATCH_DELAY,
    STARTUP_INTERVALS,
    LockSimulation,
    Residual,
    SimulatedActuator,
)
from photonest.plant.disturbances import Disturbances
from photonest.servo.design import design_servo
from photonest.servo.lock_model import open_lock_model
from photonest.servo.loop import ServoLoop

EXPERIMENTS = {"task": Path(__file__).with_name("dither_lock.toml"), "atom": EXAMPLES["dithered_atom"]}
SHORT_WINDOWS = {"task": [8, 16], "atom": 96}
"""For the fixed-point servo, which acts on windows."""
# In the model's units, and per period. For the atom, 1 is 6.07 MHz.
CASES = {
    "diffusion": Disturbances(0.02, coupling_drift=0.15),
    "jumps": Disturbances(0.01, jump_std=1.5, jump_spacing=500, coupling_drift=0.15),
}
ACTUATOR = SimulatedActuator(gain=1.0, limits=(-256.0, 256.0))
LATENCY_INTERVALS = 10_000


def build_model(name, servo):
    """Train the model `name`, briefly and with a short window unless `servo` is bayes."""
    experiment, path = EXPERIMENTS[name], Path("build", f"lock-{name}{'-short' * (servo != 'bayes')}")
    if servo != "bayes":
        task, experiment = (load_experiment(file).get_content() for file in (EXPERIMENTS["task"], experiment))
        experiment |= {"window": {"length": SHORT_WINDOWS[name]}, "training": task["training"]}
    photonest.run_stages(experiment, path, "quantize")
    return path


def measure_residuals(simulation, baseline, servo, interval_count, seed):
    """Return the errors of `servo` and of `baseline`."""
    if servo != "board":
        return simulation.compare_locks(baseline, interval_count, seed, servo=servo)[:2]
    model, plant = simulation.model, simulation.create_plant(interval_count, seed)
    delay_s = BATCH_DELAY * model.get_default_interval_s()
    loop = ServoLoop(
        model, design_servo(model, gain=ACTUATOR.gain, limits=ACTUATOR.limits, safe=0, delay_s=delay_s)
    )
    for _ in range(interval_count):
        loop.feed_tags(*plant.advance())
        plant.set_output(loop.design.to_output(loop.code))
    baseline_errors = baseline.run(simulation.create_plant(interval_count, seed), 0.0, ACTUATOR.limits)
    return Residual.from_errors(plant.values), Residual.from_errors(baseline_errors)


def measure_latencies(simulation, seed, servo="bayes"):
    """Return the seconds from each call of `feed_tags` to the actuator call, and to its own end."""
    plant, latencies, durations = simulation.create_plant(LATENCY_INTERVALS, seed), [], []
    set_output, start_time = plant.set_output, time.perf_counter()

    def record_latency(output):
        latencies.append(time.perf_counter() - start_time)
        set_output(output)

    plant.set_output = record_latency
    with simulation.create_controller(plant, servo=servo) as controller:
        for _ in range(LATENCY_INTERVALS):
            photons = plant.advance()
            start_time = time.perf_counter()
            controller.feed_tags(*photons)
            durations.append(time.perf_counter() - start_time)
    return latencies[STARTUP_INTERVALS:-1], durations[STARTUP_INTERVALS:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in EXPERIMENTS:
        parser.add_argument(f"--{name}-model", help="a bundle or build directory")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "latency"], default=[*CASES, "latency"])
    parser.add_argument("--intervals", type=int, default=500_000, help="with jumps; a fifth without")
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    parser.add_argument("--servo", choices=["bayes", "fixed", "board"], default="bayes")
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    error_rows, latency_rows = [], []
    for name in options.only:
        model = open_lock_model(getattr(options, f"{name}_model") or build_model(name, options.servo))
        for case in filter(CASES.__contains__, options.cases):
            simulation = LockSimulation(model, CASES[case], ACTUATOR)
            interval_count = options.intervals // (1 if CASES[case].jump_std else 5)
            baseline = simulation.tune_baseline(interval_count, options.seed[0])
            tuning = f"{baseline.loop_gain:.2f}{', normalized' * baseline.is_normalized}"
            for seed in options.seed:
                residuals = measure_residuals(simulation, baseline, options.servo, interval_count, seed)
                ratios = np.divide(*residuals)
                cells = [f"{rms:.3f} / {median:.3f}" for rms, median in (*residuals, ratios)]
                error_rows.append([name, case, str(seed), *cells, tuning])
        if "latency" in options.cases and options.servo == "bayes":
            simulation = LockSimulation(model, CASES["diffusion"], ACTUATOR)
            latencies, durations = measure_latencies(simulation, options.seed[0])
            values = (*np.percentile(latencies, [50, 99]), np.median(durations))
            latency_rows.append([name, *(f"{value * 1e6:.0f}" for value in values)])
    header = ["model", "case", "seed", "photonest: rms / median", "lock-in", "ratio", "its loop gain"]
    print(format_markdown_table(header, error_rows), end="\n\n")
    header = ["model", "latency: median (µs)", "99th percentile", "whole interval: median"]
    print(format_markdown_table(header, latency_rows))


if __name__ == "__main__":
    main()
