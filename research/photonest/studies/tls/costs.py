"""The steps that measure inference times and simulate the paper's ensemble as firmware."""

from contextlib import closing
from pathlib import Path

import numpy as np

from photonest.baselines.library import Delays, Library
from photonest.baselines.rejection import Abc
from photonest.experiment.load import parse_experiment
from photonest.firmware.convert import write_firmware
from photonest.firmware.csim import FIRMWARE_NAME, CSimulation
from photonest.model.delay_code import to_ticks
from photonest.model.reference import Reference
from photonest.quantization.export import export_model
from photonest.quantization.layers import QuantizedNetwork
from photonest.quantization.qonnx_file import QONNX_NAME
from photonest.studies.prediction import Predictor, time_call
from photonest.studies.step_cache import Config, Results, StepResult
from photonest.studies.tls.configuration import WINDOW
from photonest.studies.tls.data import to_streams
from photonest.studies.tls.estimators import create_integer_estimator, load_network

_ABC_LIBRARY, _ABC_TUNING_RECORDS = 100_000, 400


def time_network(quantized: StepResult, test_set: StepResult) -> Results:
    return _time_batches(create_integer_estimator(quantized), test_set["delays"]["prior"][:10_000])


def time_nuts(content: Config, test_set: StepResult, records: int, draws: int) -> Results:
    from photonest.baselines import nuts

    experiment = parse_experiment(content)
    sampler = nuts.Nuts(experiment.apparatus, experiment.create_rng("nuts"), draws=draws, tuning_draws=draws)
    return _time_batches(sampler.estimate, test_set["delays"]["prior"][:records])


def time_abc(content: Config, data_set: StepResult, test_set: StepResult, records: int) -> Results:
    """Time ABC with the published threshold, then predict with a tuned threshold."""
    library = Library.from_streams(to_streams(data_set), WINDOW)
    rng = parse_experiment(content).create_rng("abc")
    tuning_rows, library_rows = np.split(rng.permutation(len(library)), [_ABC_TUNING_RECORDS])
    sampler, delays = Abc(library[library_rows[:_ABC_LIBRARY]], rng), test_set["delays"]["prior"][:records]
    published = _time_batches(sampler.estimate, delays)
    threshold = sampler.tune(library[tuning_rows])
    tuned = {"tuned_threshold": threshold, "tuned_means": sampler.estimate(delays)[0][:, 0]}
    return published | tuned | {"library": min(len(library_rows), _ABC_LIBRARY)}


def simulate_firmware(quantized: StepResult, test_set: StepResult, windows: int, workspace: Path) -> Results:
    """Through QONNX and hls4ml to C simulation, whose words must equal the integer reference's."""
    network = load_network(quantized)
    export_model(QuantizedNetwork(network), workspace / QONNX_NAME)
    write_firmware(workspace / QONNX_NAME, workspace / FIRMWARE_NAME)
    ticks = to_ticks(test_set["delays"]["prior"][:windows], 1 / quantized["tick"]).ravel()
    with closing(CSimulation(workspace / FIRMWARE_NAME)) as simulation:
        words = simulation.run(ticks, WINDOW, WINDOW)
    is_mismatch = (words != Reference(network).run(ticks, WINDOW, WINDOW)).any(axis=1)
    return {"windows": len(words), "mismatches": is_mismatch.sum()}


def _time_batches(estimate: Predictor, delays: Delays) -> Results:
    """CPU seconds for 1, 10, 100, ... records in one call."""
    counts = [count for power in range(9) if (count := 10**power) < len(delays)] + [len(delays)]
    predictions, cpu_s = zip(*(time_call(estimate, delays[:count]) for count in counts), strict=True)
    return {"records": counts, "cpu_s": cpu_s, "means": predictions[-1][0][:, 0]}
