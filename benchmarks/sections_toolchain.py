"""Short runs of simulate, calibrate, train, build, verify, evaluate and the quantum GAN."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from measure import BATCH, COMMAND, SIZES, measure_best, measure_command, measure_once, measure_python
from tables import format_duration

from photonest import api
from photonest.experiment import examples
from photonest.model.reference import Reference

TLS = Path(examples.__file__).with_name("tls.toml")
OPTOMECH_DETUNINGS = (-1.5, -5.66, -7.5)
SMALL_STEPS, BASE_STEPS, RECORDS_PER_STEP, BATCH_RECORDS = 10, 4, 100, 1024
AER_EPOCHS = 20
MIDDLE_SIZE = SIZES[1]
"""Skipped for commands that take seconds to load PyTorch, to stay within the total timeout."""


def measure_simulate(log):
    import simulation
    from threadpoolctl import threadpool_limits

    from photonest.physics.emitters import create_optomechanical_emitter, create_two_level_emitter

    def measure_clicks(name, emitter, efficiency, *click_counts):
        counts = (count * log.scale for count in click_counts)
        with threadpool_limits(1):
            click_s, _, adams_s, diag_s = simulation.compare_samplers(emitter, efficiency, *counts)
        log.add_row(
            {
                "emitter": name,
                "CPU time a click": format_duration(click_s) if click_s > 1e-6 else f"{click_s * 1e9:.0f} ns",
                "`mcsolve`": f"{format_duration(adams_s)} ({adams_s / click_s:,.0f} x)",
                '`mcsolve` with "diag"': f"{format_duration(diag_s)} ({diag_s / click_s:,.0f} x)",
            }
        )
        return adams_s, diag_s

    emitter = create_two_level_emitter(1.0, 1.0)
    adams_s, diag_s = measure_clicks("two-level, detuning 1", emitter, 1.0, 1e7, 5000)
    for size, count in log.get_sizes(4800, 96_000):
        baseline = "`mcsolve`, scaled", min(adams_s, diag_s) * count
        costs = {
            BATCH: measure_best(partial(api.sample, TLS, count), warm_up=size == "small"),
            COMMAND: measure_command("sample", TLS, "--delays", count, "-o", log.directory / f"{count}.npy"),
        }
        for interface, cost in costs.items():
            log.add_timing("sample `tls`", interface, size, count, "delays", cost, baseline)
    for delta in OPTOMECH_DETUNINGS:
        emitter = create_optomechanical_emitter(delta, cavity_levels=4, phonon_levels=16)
        measure_clicks(f"optomechanical 4 x 16, detuning {delta}", emitter, 0.9, 1e5, 10)


def measure_calibrate(log):
    import calibration

    path, recording = log.directory / "atom.toml", log.directory / "run.npz"
    experiment = calibration.write_experiment(path)
    apparatus, setting = experiment.apparatus, experiment.make_setting(calibration.TRUE_VALUES[0])
    true_values = np.array([setting[name] for name in calibration.NAMES])
    for size, count in log.get_sizes(20_000, 20_000):
        clicks = calibration.write_recording(recording, apparatus, setting, count, np.random.default_rng(0))
        fit_g2 = partial(calibration.fit_g2, apparatus, *clicks, true_values)
        baseline = "a g2 fit from the true values", measure_best(fit_g2).seconds
        cost = measure_best(partial(api.calibrate, path, recording, channel="0,1"), warm_up=size == "small")
        log.add_timing("calibrate an atom", BATCH, size, count, "photons", cost, baseline)
        cost = measure_command("calibrate", path, recording, "--channel", "0,1")
        log.add_timing("calibrate an atom", COMMAND, size, count, "photons", cost, baseline)


def _make_short_experiment(log, steps):
    """The shipped model's experiment, with its data and each stage's training in proportion to `steps`."""
    lengths = dict.fromkeys(["steps", "drift_steps"], steps)
    lengths |= {"records": steps * RECORDS_PER_STEP, "quantized_steps": max(steps // 20, 10)}
    path = log.directory / f"steps-{steps}.toml"
    entries = "".join(f"{key} = {value}\n" for key, value in lengths.items())
    path.write_text(f"{TLS.read_text()}[training]\n{entries}")
    return path


def _run_plain_training(steps):
    """Train one dense network on precomputed inputs for 2 x `steps`, like `measure_train`'s two phases."""
    import torch
    from torch import nn

    network = nn.Sequential(nn.Linear(700, 100), nn.ReLU(), nn.Linear(100, 50), nn.ReLU(), nn.Linear(50, 1))
    inputs, optimizer = torch.rand(BATCH_RECORDS, 700), torch.optim.Adam(network.parameters())
    for _ in range(2 * steps):
        optimizer.zero_grad()
        (network(inputs) - inputs[:, :1]).square().mean().backward()
        optimizer.step()


def measure_train(log):
    api.run_stages(_make_short_experiment(log, SMALL_STEPS), log.directory / "warm", "train", workers=1)
    for size, steps in log.get_sizes(SMALL_STEPS, BASE_STEPS):
        experiment, records = _make_short_experiment(log, steps), steps * RECORDS_PER_STEP
        run_stage = partial(api.run_stages, experiment, log.directory / f"python-{steps}", workers=1)
        draw_exponential = partial(np.random.default_rng(0).exponential, 1, (records, 48))
        baseline = "NumPy's exponential delays", measure_best(draw_exponential).seconds
        cost = measure_once(partial(run_stage, "simulate"))
        log.add_timing("simulate", BATCH, size, records, "records", cost, baseline)
        baseline = "a plain PyTorch loop", measure_once(partial(_run_plain_training, steps)).seconds
        log.add_timing(
            "train", BATCH, size, steps, "steps", measure_once(partial(run_stage, "train")), baseline
        )
        if size == MIDDLE_SIZE:
            continue
        cost = measure_command("train", experiment, "-o", log.directory / f"command-{steps}", "--workers", 1)
        log.add_timing("simulate and train", COMMAND, size, steps, "steps", cost, baseline)


def _build_model(log, size, steps):
    experiment, directory = _make_short_experiment(log, steps), log.directory / f"build-{steps}"
    cost = measure_command("build", experiment, "-o", directory, "--allow-unusable", "--workers", 1)
    import_s = measure_python("import brevitas.nn, hls4ml, onnxruntime, torch").seconds
    log.add_timing("build", COMMAND, size, steps, "steps", cost, ("importing its libraries", import_s))
    stage_times = (directory / "summary.txt").read_text().partition("(")[2].partition(")")[0]
    log.add_note(f"With {steps} steps: {stage_times}.")
    return directory


def measure_longer_builds(log):
    for size, steps in log.get_sizes(SMALL_STEPS, BASE_STEPS):
        _build_model(log, size, steps)


def measure_build(log):
    directory = _build_model(log, "small", SMALL_STEPS)
    bundle = api.load_bundle(directory)

    def run_verify(windows):
        if failure := api.verify(directory, windows).failure:
            raise RuntimeError(failure)

    run_verify(1)
    for size, count in log.get_sizes(100, 100):
        ticks = np.resize(bundle.golden_ticks, count * 48)
        run_reference = partial(Reference(bundle.network).run, ticks, 48, 48)
        baseline = "NumPy reference alone", measure_best(run_reference).seconds
        cost = measure_once(partial(run_verify, count))
        log.add_timing("verify", BATCH, size, count, "windows", cost, baseline)
        if size == MIDDLE_SIZE:
            continue
        cost = measure_command("verify", directory, "--windows", count, "--no-rtl")
        log.add_timing("verify", COMMAND, size, count, "windows", cost, baseline)


def measure_evaluate(log):
    from photonest.baselines.bayes import GridBayes

    bundle, apparatus = api.load_bundle("tls"), api.load_experiment(TLS).apparatus
    api.evaluate(bundle, log.directory / "warm", records=500)

    def run_exact_bayes(records):
        GridBayes(apparatus, bundle.tick, bundle.network.code).estimate(records)

    for size, count in log.get_sizes(500, 100):
        records = np.resize(bundle.golden_ticks, (count, 48))
        baseline = "exact Bayes alone", measure_once(partial(run_exact_bayes, records)).seconds
        cost = measure_once(partial(api.evaluate, bundle, log.directory / f"python-{count}", records=count))
        log.add_timing("evaluate `tls`", BATCH, size, count, "records", cost, baseline)
        cost = measure_command("evaluate", "tls", "--records", count, "-o", log.directory / f"cli-{count}")
        log.add_timing("evaluate `tls`", COMMAND, size, count, "records", cost, baseline)


def measure_qgan(log):
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
    from aer_circuits import AerDevice
    from photonest.qgan.settings import Settings
    from photonest.qgan.targets import create_shower_target
    from photonest.qgan.training import train_many

    def measure_training(epochs, **options):
        jobs = [(create_shower_target(), Settings(epochs=epochs))]
        return measure_best(partial(train_many, jobs, **options), warm_up=epochs == AER_EPOCHS)

    devices = [partial(AerDevice, runtime_parameter_bind_enable=binds_late) for binds_late in (False, True)]
    epoch_s = min(measure_training(AER_EPOCHS, device=device) for device in devices).seconds / AER_EPOCHS
    for size, epochs in log.get_sizes(AER_EPOCHS, 20):
        costs = {
            BATCH: measure_best(partial(api.train_qgan, epochs=epochs), warm_up=size == "small"),
            "Python, training alone": measure_training(epochs),
            COMMAND: measure_command("qgan", "train", "--epochs", epochs),
        }
        baseline = "Aer, scaled", epoch_s * epochs
        for interface, cost in costs.items():
            log.add_timing("qgan train", interface, size, epochs, "epochs", cost, baseline)
