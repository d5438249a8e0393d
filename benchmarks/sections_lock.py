"""Sections on the dithered atom of the closed-loop tests: its marked stream, and the lock."""

from functools import partial
from pathlib import Path

import numpy as np
from inputs import LIFETIME, draw_delays, to_tags
from lock import ACTUATOR, CASES, measure_latencies
from measure import BATCH, CHUNKS, Job
from sections_host import BASE_COUNT, CHUNK_SIZE, SMALL_COUNT, compute_histogram
from tables import format_duration

import photonest
from photonest.plant.comparison import LockSimulation
from photonest.servo.lock_model import open_lock_model

MODEL = Path(__file__).parents[1] / "firmware_tests/ulx3s/bright_atom.photonest"
SERVOS = ("bayes", "fixed")


def _feed_tags(bundle, tags, chunk_size, **options):
    estimator = photonest.Estimator(bundle, unit="ps", **options)
    for start in range(0, len(tags), chunk_size):
        estimator.feed_tags(tags[start : start + chunk_size])


def _time_tag_stream(log, feature, model, tags, **options):
    bundle, jobs = photonest.load_bundle(model), {}
    flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
    for size, count in log.get_sizes(SMALL_COUNT, BASE_COUNT // 2):
        np.savez(path := log.directory / f"{size}.npz", timestamp_ps=tags[:count])
        calls = {
            interface: partial(_feed_tags, bundle, tags[:count], chunk_size, **options)
            for interface, chunk_size in ((BATCH, count), (CHUNKS, CHUNK_SIZE))
        }
        arguments = "estimate", model, path, *flags, "-o", log.directory / "run.csv", "--force"
        jobs[size] = Job(count, partial(compute_histogram, np.diff(tags[:count]) / 1e6), calls, arguments)
    log.time_interleaved(feature, "tags", "`np.histogram`", jobs)


def measure_marked(log):
    _, count = log.get_sizes(SMALL_COUNT, BASE_COUNT // 2)[-1]
    experiment = photonest.load_bundle(MODEL).experiment
    tags = np.ascontiguousarray(photonest.sample(experiment, count, {"delta": "2 MHz"})["timestamp_ps"])
    _time_tag_stream(log, "a dithered atom", MODEL, tags)
    gates = {"gate_period": "20ms", "gate_length": "18ms"}
    _time_tag_stream(log, "`tls` with gates", "tls", to_tags(draw_delays(count)), lifetime=LIFETIME, **gates)


def measure_lock(log):
    simulation = LockSimulation(open_lock_model(MODEL), CASES["diffusion"], ACTUATOR)
    for servo in SERVOS:
        latencies, durations = measure_latencies(simulation, 0, servo=servo)
        median, tail = map(format_duration, np.percentile(latencies, [50, 99]))
        cells = {"`--servo`": servo, "photons to actuator call: median": median, "99th percentile": tail}
        log.add_row(cells | {"whole interval: median": format_duration(np.median(durations))})
