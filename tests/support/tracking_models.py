"""Bundles with an experiment's true likelihood tables and a random network, which need no training."""

from dataclasses import replace

import numpy as np

from photonest.datasets.records import adapt_code
from photonest.drift.nominal_model import make_nominal_model
from photonest.model.monitor_model import CusumBank
from photonest.model.serialization import load_bundle
from random_models import make_network_bundle, make_random_network


def make_likelihood_bundle(experiment, window=192):
    """Its alarms never fire."""
    apparatus, (tick, code) = experiment.apparatus, adapt_code(experiment)
    nominal = make_nominal_model(experiment, code, tick, None)
    bin_of_code, no_tables = nominal.binning.bin_of_code, np.zeros(0, np.int64)
    bank = CusumBank(np.zeros(((bin_of_code[-1] + 2) // 2, 0, 2), np.int16), *[no_tables] * 3)
    monitor = replace(
        load_bundle("tls").monitor,
        bin_of_code=bin_of_code,
        block_length=window,
        reference_count=nominal.reference_count,
        nominal=nominal.make_grid(len(apparatus.estimated)),
        strict_bank=bank,
        tolerant_banks=(bank, bank),
        phase_count=apparatus.marking.phase_count,
        tracked_count=apparatus.tracked_count,
    )
    shape = {
        "parameters": len(apparatus.estimated),
        "mark_bits": code.mark_bits,
        "tracked_count": code.tracked_count,
    }
    network = make_random_network(windows=(window, window), code=code, **shape)
    bundle = make_network_bundle(network, marking=apparatus.marking)
    alarm = replace(bundle.alarm, slope=0.0, offset=2.0, suspect_score=1e9)
    return replace(
        bundle,
        parameters=apparatus.estimated,
        tracked=apparatus.tracked,
        tick=tick,
        alarm=alarm,
        monitor=monitor,
    )


def simulate_segments(apparatus, settings, duration, seed=0):
    """Tags in 0.001 lifetimes, with each of `settings` for `duration`: a whole number of periods."""
    rng, tags = np.random.default_rng(seed), []
    start_time = modulation.period if (modulation := apparatus.marking.modulation) else 0
    for index, setting in enumerate(settings):
        values = apparatus.midpoint | setting
        rate = max(apparatus.get_process(v).rate for v in apparatus.get_phase_values(values))
        times = apparatus.simulate_marked(
            values, 1, int(1.5 * rate * (duration + start_time)) + 50, rng
        ).times[0]
        assert times[-1] > start_time + duration
        tags.append(
            times[(times > start_time) & (times < start_time + duration)] - start_time + index * duration
        )
    return np.rint(1000 * np.concatenate(tags)).astype(np.int64)
