import numpy as np
import pytest

from experiments import make_experiment
from photonest.api import load_bundle
from photonest.datasets.records import adapt_code
from photonest.datasets.simulation import simulate_training_streams
from photonest.datasets.windows import WindowSampler
from photonest.evaluation.accuracy import measure_accuracy
from photonest.model.delay_code import to_ticks


@pytest.mark.parametrize("efficiency", [1, 0.1, 1e-3, 1e-6])
def test_the_code_spans_the_experiments_delays(efficiency):
    experiment = make_experiment(detector={"efficiency": efficiency})
    tick, code = adapt_code(experiment)
    for fraction in (0.0, 1.0):
        delays = experiment.apparatus.simulate(
            experiment.apparatus.get_values_at([fraction]), 1, 100_000, np.random.default_rng(0)
        )
        codes = code.encode(to_ticks(delays, 1 / tick))
        assert code.size // 2 < codes.max() < code.size - 1 < 1024
        assert np.mean(codes == 0) < 1e-3


def test_windows_stay_inside_their_streams_and_cover_the_range_of_lengths():
    streams = simulate_training_streams(
        make_experiment(window={"length": [4, 64]}, training={"records": 200})
    )
    windows = WindowSampler(streams, 4, 64).draw(5000, np.random.default_rng(0))
    offsets = windows.starts - streams.starts[windows.streams]
    assert offsets.min() == 0
    assert (streams.lengths[windows.streams] - offsets - windows.lengths).min() == 0
    assert (windows.lengths.min(), windows.lengths.max()) == (4, 64)

    table = np.random.default_rng(1).integers(-9, 9, (streams.code.size, 3)).astype(np.float32)
    first_window = streams.ticks[windows.starts[0] :][: windows.lengths[0]]
    sums = windows.sum_rows(table)
    assert np.array_equal(sums[0], table[streams.code.encode(first_window)].sum(axis=0))
    assert (windows.scatter_rows(sums, len(table)) * table).sum(dtype=float) == (sums**2).sum(dtype=float)


def test_the_shipped_model_is_close_to_bayes_with_calibrated_error_bars():
    bundle = load_bundle("tls")
    result = measure_accuracy(
        bundle.network, make_experiment().apparatus, bundle.tick, 80_000, 48, np.random.default_rng(0)
    )
    metrics = result["parameters"]["delta"]
    assert metrics["rmse"] <= 1.005 * metrics["bayes_rmse"]
    assert metrics["gaussian_nll"] <= metrics["bayes_gaussian_nll"] + 0.01
    assert 0.94 <= metrics["coverage_95"] <= 0.96
