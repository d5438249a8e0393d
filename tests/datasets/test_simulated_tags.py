"""`sample` and the simulated live source, for experiments with marks."""

from dataclasses import replace
from itertools import islice
from threading import Event

import numpy as np
import pytest
from scipy import stats

from experiments import make_experiment
from photonest import api
from photonest.datasets.sample import sample, write_sample
from photonest.datasets.simulated_source import SimulatedEmitter
from photonest.datasets.simulated_tags import TagSimulator
from photonest.experiment.examples import EXAMPLES
from photonest.readers.formats import open_source
from photonest.readers.options import ReadOptions
from photonest.support.errors import PhotonestError
from physics_oracles import make_two_level_cdf
from random_models import make_random_bundle

DITHER = {"parameter": "delta", "amplitude": 0.6, "period": 500.0}


def test_each_half_period_holds_the_light_of_its_own_detuning_across_calls():
    experiment = make_experiment(modulation=DITHER, system={"omega": 0.5})
    simulator = TagSimulator(experiment.apparatus, 1e-9, np.random.default_rng(0))
    values = experiment.make_setting({"delta": -0.8})
    tags = np.concatenate([simulator.simulate_tags(values, count)[0] for count in [10_000] + [8] * 500])
    assert (np.diff(tags) >= 0).all()
    half_count, positions = np.divmod(tags / 1000, 250)
    clocks = half_count // 2 * 250 + positions
    for phase, delta in enumerate((0.2, 1.4)):
        for part in (slice(10_000), slice(10_000, None)):
            delays = np.diff(clocks[part][half_count[part] % 2 == phase])
            assert stats.kstest(delays, make_two_level_cdf(delta, 0.5)).pvalue > 0.003


@pytest.mark.parametrize("suffix", [".csv", ".npy"])
@pytest.mark.parametrize(("example", "port_count"), [("dithered_atom", 1), ("homodyne", 2)])
def test_the_written_tags_are_read_back_without_options(tmp_path, example, port_count, suffix):
    path = (tmp_path / "tags").with_suffix(suffix)
    message = write_sample(EXAMPLES[example], path, 500, {"delta": "-3 MHz"}, 1, overwrite=False)
    assert "time tags" in message and "--lifetime" not in message
    expected = sample(EXAMPLES[example], 500, {"delta": "-3 MHz"}, 1)
    with open_source(path, ReadOptions(default_channel_count=port_count)) as source:
        assert (source.holds, source.unit_s) == ("tags", 1e-12)
        assert source.channel_count == (2 if port_count == 2 else None)
        tags = np.concatenate([batch.values.copy() for batch in source.batches])
    assert tags.tolist() == expected["timestamp_ps"].tolist()


def test_tags_without_a_lifetime_state_the_one_that_they_assume(tmp_path):
    (path := tmp_path / "experiment.toml").write_text(make_experiment(modulation=DITHER).source.to_toml())
    assert "--lifetime 1us" in write_sample(path, tmp_path / "tags.npy", 5000, {}, 0, overwrite=False)
    assert 2e6 < np.diff(np.load(tmp_path / "tags.npy")["timestamp_ps"]).mean() < 5e6


def test_a_marked_model_reads_a_sample_and_the_live_source():
    experiment = make_experiment(modulation=DITHER, detector={"ports": 2})
    bundle = make_random_bundle(lifetime_s=1e-6, marking=experiment.apparatus.marking)
    window = bundle.network.longest_window
    result = api.estimate_file(bundle, sample(experiment, 10 * window))
    assert (result.windows, result.delays_left_over) == (10, 0)
    emitter = SimulatedEmitter(bundle, experiment=experiment, windows_per_s=1e6)
    source, estimator = (
        emitter.open(ReadOptions(default_channel_count=2), Event()),
        api.Estimator(bundle, unit="ps"),
    )
    for batch in islice(source.batches, 3):
        estimator.feed_tags(batch.values, batch.channels)
    assert (source.unit_s, source.channel_count, estimator.delay_count) == (1e-12, 2, 15 * window - 2)
    with pytest.raises(PhotonestError, match="--lifetime"):
        SimulatedEmitter(replace(bundle, lifetime_s=None), experiment=experiment)
    with pytest.raises(PhotonestError, match="the experiment has neither"):
        SimulatedEmitter(bundle, experiment=make_experiment())
