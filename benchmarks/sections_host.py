"""Sections that turn files and arrays into estimates."""

import json
from dataclasses import replace
from functools import partial

import files
import h5py
import numpy as np
from inputs import LIFETIME, WINDOW, draw_delays
from measure import BATCH, CHUNKS, COMMAND, Job, measure_best, measure_command, measure_once
from tables import format_duration
from timing import time_calls

from photonest.api import Estimator, Status, estimate_file, load_bundle, sample
from photonest.experiment.examples import EXAMPLES
from photonest.model.delay_code import to_ticks
from photonest.model.reference import Reference
from photonest.model.serialization import find_bundle
from photonest.readers.options import ReadOptions
from photonest.streaming.backends import open_backend
from photonest.streaming.columns import OutputTable
from photonest.writers.output import open_output

SMALL_COUNT, BASE_COUNT = 100 * WINDOW, 2000 * WINDOW
"""In photons."""
CHUNK_SIZE = 4096
SLIDING_STRIDE = 4
BACKEND_WINDOWS = {"software": 100, "csim": 100, "rtl": 50}
"""The base window count of each back end."""


def compute_histogram(values):
    return np.histogram(values, 700, (0, 100))


def feed_batch(bundle, values, **options):
    return Estimator(bundle, **options).feed(values)


def feed_chunks(bundle, values, **options):
    estimator = Estimator(bundle, **options)
    for start in range(0, len(values), CHUNK_SIZE):
        estimator.feed(values[start : start + CHUNK_SIZE])


def _make_feed_calls(bundle, values, **options):
    feeders = (BATCH, feed_batch), (CHUNKS, feed_chunks)
    return {interface: partial(feed, bundle, values, **options) for interface, feed in feeders}


def _save_delays(log, name, count):
    np.save(path := log.directory / f"{name}.npy", values := draw_delays(count))
    return path, values


def measure_estimate(log):
    bundle, output = load_bundle("tls"), ("-o", log.directory / "run.csv", "--force")
    inputs = {size: _save_delays(log, size, count) for size, count in log.get_sizes(SMALL_COUNT, BASE_COUNT)}
    strides = {"separate windows": WINDOW, f"sliding, stride {SLIDING_STRIDE}": SLIDING_STRIDE}
    for feature, stride in strides.items():
        jobs = {
            size: Job(
                len(values),
                partial(compute_histogram, values),
                _make_feed_calls(bundle, values, stride=stride),
                ("estimate", "tls", path, "--stride", stride, *output),
            )
            for size, (path, values) in inputs.items()
        }
        with log.catch_failure(feature):
            log.time_interleaved(feature, "delays", "`np.histogram`", jobs)
    estimates = {size: (path, feed_batch(bundle, values)) for size, (path, values) in inputs.items()}
    _measure_writers(log, bundle, estimates)


def measure_monitor(log):
    """Time estimation with and without the bundle's slow monitor, on nominal and on anomalous streams."""
    bundle, path, output = load_bundle("tls"), log.directory / "delays.npy", log.directory / "run.csv"
    models = {"with the monitor": bundle, "without": replace(bundle, monitor=None)}
    nominal = draw_delays(count := max(round(50 * BASE_COUNT * log.scale), BASE_COUNT))
    laser = np.random.default_rng(0).exponential(nominal.mean(), count)
    for name, delays in {"nominal": nominal, "lifetime x 0.9": 0.9 * nominal, "laser light": laser}.items():
        alarm_fraction = np.mean(feed_batch(bundle, delays).status == Status.DRIFT)
        if not (alarm_fraction < 0.01 if name == "nominal" else alarm_fraction > 0.9):
            log.add_failure(f"{alarm_fraction:.1%} of the rows of the stream {name!r} have the status drift")
        np.save(path, delays)
        runners = {
            BATCH: partial(feed_batch, values=delays),
            CHUNKS: partial(feed_chunks, values=delays),
            "Python, .npy to CSV": lambda model: estimate_file(model, path, output, overwrite=True),
        }
        for interface, run in runners.items():
            seconds = time_calls({label: partial(run, model) for label, model in models.items()})
            cells = {"stream": f"{name}, {count:,} delays", "`drift` rows": f"{alarm_fraction:.1%}"}
            cells |= {"interface": interface} | {label: format_duration(seconds[label]) for label in models}
            log.add_row(cells | {"ratio": f"{seconds['with the monitor'] / seconds['without']:.2f}"})


def measure_tracking(log):
    bundle, output = load_bundle("tls"), ("-o", log.directory / "run.csv", "--force")
    inputs = {size: _save_delays(log, size, count) for size, count in log.get_sizes(SMALL_COUNT, BASE_COUNT)}
    features = {
        "`--track`": ({"track": True}, ["--track"]),
        "`--interval`, about 300 photons": ({"interval": 1000}, ["--interval", 1000]),
    }
    for feature, (options, arguments) in features.items():
        jobs = {
            size: Job(
                len(values),
                partial(feed_batch, bundle, values),
                _make_feed_calls(bundle, values, **options),
                ("estimate", "tls", path, *arguments, *output),
            )
            for size, (path, values) in inputs.items()
        }
        with log.catch_failure(feature):
            log.time_interleaved(feature, "delays", "a batch without it", jobs)


def measure_pooled(log):
    bundle, jobs = load_bundle("tls"), {}
    output = "-o", log.directory / "run.csv", "--summary", log.directory / "run.json", "--force"

    def estimate_pooled(path):
        return estimate_file(bundle, path).format_summary()

    for size, count in log.get_sizes(SMALL_COUNT, BASE_COUNT):
        path, _ = _save_delays(log, size, count)
        baseline = partial(estimate_file, replace(bundle, monitor=None), path)
        calls = {BATCH: partial(estimate_pooled, path)}
        jobs[size] = Job(count, baseline, calls, ("estimate", "tls", path, *output))
    log.time_interleaved("`--summary`", "delays", "a model without the slow monitor", jobs)


def measure_posterior(log):
    bundle, jobs = load_bundle("optomech"), {}
    backend, window = open_backend("software", bundle, None), bundle.network.longest_window
    record = sample(EXAMPLES["optomech"], 100_000, values={"delta": -4.0})
    for size, count in log.get_sizes(100 * window, 200 * window):
        np.save(path := log.directory / f"{size}.npy", values := np.resize(record, count))
        calls = _make_feed_calls(bundle, values)
        calls["`compute_posterior`"] = feed_batch(bundle, values).compute_posterior
        run_engine = partial(backend.run, to_ticks(values, 1 / bundle.tick), window, window)
        arguments = "estimate", "optomech", path, "-o", log.directory / "run.csv", "--force"
        jobs[size] = Job(count, run_engine, calls, arguments)
    log.time_interleaved("`optomech`", "delays", "the engine alone", jobs)


def _measure_writers(log, bundle, inputs):
    table, baseline_path = OutputTable(bundle, None), log.directory / "baseline"

    def write_output(output, estimates):
        with open_output(output, table, inputs=[], overwrite=True, repeatable=True) as write_rows:
            write_rows(estimates)
        output.unlink()

    def write_numbers(baseline, numbers):
        baseline(numbers)
        baseline_path.unlink()

    def write_with_json(numbers):
        rows = (dict(zip(table.names, row, strict=False)) for row in numbers.tolist())
        baseline_path.write_text("\n".join(map(json.dumps, rows)))

    def write_with_h5py(numbers):
        with h5py.File(baseline_path, "w") as file:
            file["estimates"] = numbers

    for suffix, name, baseline in (
        ("csv", "`np.savetxt`", partial(np.savetxt, baseline_path, fmt="%.6f", delimiter=",")),
        ("jsonl", "`json.dumps`", write_with_json),
        ("h5", "h5py, one array", write_with_h5py),
    ):
        output, jobs = log.directory / f"output.{suffix}", {}
        for size, (source, estimates) in inputs.items():
            numbers = np.column_stack([*map(estimates.get_values, table.columns)])
            calls = {"Python, writing alone": partial(write_output, output, estimates)}
            arguments = "estimate", "tls", source, "-o", source.with_suffix(f".{suffix}")
            jobs[size] = Job(len(estimates), partial(write_numbers, baseline, numbers), calls, arguments)
        with log.catch_failure(suffix):
            log.time_interleaved(f"write .{suffix}", "rows", name, jobs, f"{COMMAND}, from .npy")


def measure_readers(log):
    output, sources = ("-o", log.directory / "estimates.csv", "--force"), {}
    for size, count in log.get_sizes(SMALL_COUNT, BASE_COUNT):
        (log.directory / size).mkdir()
        sources[size] = files.write_reader_inputs(log.directory / size, count)

    def make_job(path, options, baseline):
        read = partial(files.read_tags, path, ReadOptions.parse(**options))
        flags = [word for option, value in options.items() for word in (f"--{option}", value)]
        arguments = "estimate", "tls", path, "--lifetime", LIFETIME, *flags, *output
        return Job(read(), baseline, {"Python, reading alone": read}, arguments)

    for cases in zip(*sources.values(), strict=True):
        names, paths, options, baseline_names, baselines = zip(*cases, strict=True)
        with log.catch_failure(names[0]):
            jobs = dict(zip(sources, map(make_job, paths, options, baselines), strict=True))
            log.time_interleaved(names[0], "photons", baseline_names[0], jobs, f"{COMMAND}, to CSV")


def measure_long_ptu(log):
    for row in files.measure_end_to_end(log.directory, round(1e8 * log.scale)):
        log.add_row(dict(zip(files.END_TO_END_HEADER, row, strict=True)))


def measure_inspect(log):
    from photonest.inspection.report import inspect_file

    for size, count in log.get_sizes(SMALL_COUNT, BASE_COUNT):
        path = files.write_ptu(log.directory / "run.ptu", count, files.T2)
        warm_up = count == SMALL_COUNT
        decode_s = measure_best(partial(files.decode_with_ptufile, path), warm_up).seconds
        baseline, batch_cost = ("ptufile", decode_s), measure_best(partial(inspect_file, path), warm_up)
        for interface, cost in (BATCH, batch_cost), (COMMAND, measure_command("inspect", path)):
            log.add_timing("inspect a PTU file", interface, size, count, "photons", cost, baseline)


def measure_backends(log):
    log.add_note("`pynq` needs a board, and is not timed.")
    for name, base_count in BACKEND_WINDOWS.items():
        with log.catch_failure(name):
            _measure_backend(log, name, base_count)


def _measure_backend(log, name, base_count):
    bundle, backends, jobs = load_bundle("tls"), [], {}
    open_cost = measure_once(lambda: backends.append(open_backend(name, bundle, find_bundle("tls"))))
    log.add_note(f"Opening `{name}`, with any compilation, took {open_cost.seconds:.1f} s.")
    for size, count in log.get_sizes(10, base_count):
        path, values = _save_delays(log, size, count * WINDOW)
        reference = partial(Reference(bundle.network).run, to_ticks(values, 1 / bundle.tick), WINDOW, WINDOW)
        arguments = "estimate", "tls", path, "--backend", name
        jobs[size] = Job(count, reference, _make_feed_calls(bundle, values, backend=backends[0]), arguments)
    log.time_interleaved(f"`{name}`", "windows", "NumPy reference", jobs)
