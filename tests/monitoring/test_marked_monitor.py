"""The slow monitor and the pooled estimate on marked photons."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq

from experiments import make_dithered_experiment, make_experiment
from photonest.drift import fault_assessment, fault_tables, monitor_design, nominal_model
from photonest.drift.bin_distributions import Binning
from photonest.drift.edited_faults import list_edited_faults
from photonest.drift.fault_catalog import list_computed_faults
from photonest.likelihood.distribution import compute_marked_probabilities
from photonest.model.delay_code import DelayCode, to_ticks
from photonest.model.monitor_model import EVIDENCE_BITS
from photonest.model.serialization import load_bundle
from photonest.monitoring import compiled_kernels, history, kernels
from photonest.monitoring.pooled import _PooledFit, pool_delays
from photonest.monitoring.slow_monitor import SlowMonitor
from random_models import make_random_network

pytestmark = pytest.mark.slow

TICK = 2**-6
CODE = DelayCode(shift=1, mantissa_bits=4, octaves=11, mark_bits=1, tracked_count=1)
DITHERED = make_dithered_experiment()
PORTS = make_experiment(
    system={"delta": {"estimate": [-1.0, 1.0]}, "omega": 0.5, "lo_amplitude": 0.5},
    detector={"ports": 2, "efficiency": 0.2, "efficiency_ratio": 0.8},
)


def design_small_monitor(experiment, code, fault_names):
    list_faults = fault_tables._list_faults
    network = make_random_network(windows=(256, 256), members=1, columns=4, hidden=(4,), code=code)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            fault_tables,
            "_list_faults",
            lambda *arguments: [
                replace(fault, sizes=fault.sizes[::2])
                for fault in list_faults(*arguments)
                if fault.name in fault_names
            ],
        )
        patch.setattr(fault_assessment, "compute_harm", compute_harm)
        patch.setattr(fault_assessment, "_COMBINED_TIMING_ERRORS", {})
        patch.setattr(monitor_design, "_MAX_TRACKING_CASES", 200)
        patch.setattr(nominal_model, "_CHECK_SHAPE", (128, 512))
        model = monitor_design.design_monitor(experiment, network, TICK)
    model.validate(code, 1)
    return model


def compute_harm(responses, baseline):
    """Only the absence of a fault, which has a single size, is harmless."""
    return np.full(responses.shape[:2], float(len(responses) > 1))


@pytest.fixture(scope="module")
def model():
    return design_small_monitor(DITHERED, CODE, ("omega", "modulation_amplitude", "modulation_phase"))


def simulate_words(apparatus, code, count, rng, **changes):
    delays, marks, _ = apparatus.simulate_marked(apparatus.midpoint | changes, 1, count, rng)
    inputs = [rng.integers(2**bits, size=count) for _, bits in code.input_fields]
    return code.pack(to_ticks(delays[0], 1 / TICK), marks[0], inputs)


def run_monitor(model, code, parts):
    monitor, words = SlowMonitor(model, code, 1e-6 / 256, 1.0), np.concatenate(parts)
    monitor.update(words, np.arange(len(words)), None)
    return monitor


def simulate_drift(deltas, count, apparatus=DITHERED.apparatus):
    """The efficiency falls by half while the detuning takes each of `deltas`."""
    rng, efficiencies = np.random.default_rng(0), np.linspace(0.28, 0.14, len(deltas))
    return [
        simulate_words(apparatus, CODE, count, rng, delta=delta, efficiency=efficiency)
        for delta, efficiency in zip(deltas, efficiencies, strict=True)
    ]


def test_the_growth_rates_of_the_phases_have_no_positive_sum_at_any_setting(model):
    """This is the premise of the false-alarm rate. Here each tick has its own probability."""
    bank, apparatus, ticks = model.strict_bank, DITHERED.apparatus, np.arange(2**16)
    weights = np.concatenate(bank.weights.swapaxes(1, 2)).astype(np.int64)
    tables = ((weights << bank.shifts) - bank.offsets / model.block_length).T / 2**EVIDENCE_BITS
    bins = [model.bin_of_code[CODE.encode(CODE.pack(ticks, phase))] for phase in range(2)]

    def solve_growth(terms):
        return brentq(lambda growth: np.log(terms @ np.exp(-growth * TICK * ticks)), -0.3, 0.3, xtol=1e-9)

    growths = []
    for setting in apparatus.draw_values(6, np.random.default_rng(0)):
        rows = compute_marked_probabilities(apparatus, setting, np.maximum(ticks - 0.5, 0) * TICK)
        for table in tables[:32:4]:
            growths.append([solve_growth(row * np.exp(table)[b]) for row, b in zip(rows, bins, strict=True)])
    assert np.sum(growths, axis=1).max() < 1e-7
    assert np.max(growths) > 1e-4  # Some tables are valid only for both phases together.


def test_jumps_and_a_falling_efficiency_raise_no_alarm(model):
    monitor = run_monitor(model, CODE, simulate_drift(np.random.default_rng(1).uniform(-1, 1, 200), 2000))
    assert monitor.alarm_count == 0
    assert pool_delays(monitor, DITHERED.apparatus.estimated)["delta"].status == "not_constant"


def test_the_pooled_estimate_follows_a_falling_efficiency(model):
    monitor = run_monitor(model, CODE, simulate_drift([-0.6] * 50, 8000))
    pooled = pool_delays(monitor, DITHERED.apparatus.estimated)["delta"]
    assert (pooled.status, pooled.delay_count) == ("ok", 400_000)
    assert pooled.value == pytest.approx(-0.6, abs=3 * pooled.sigma)
    assert pooled.sigma < 0.005


def test_a_dither_that_is_off_is_named_although_each_phase_alone_is_nominal(model):
    marking = DITHERED.apparatus.marking
    undithered = replace(marking, modulation=replace(marking.modulation, amplitude=0.0))
    parts = simulate_drift([0.2] * 10, 8000, replace(DITHERED.apparatus, marking=undithered))
    alarms = run_monitor(model, CODE, parts).alarms
    # At a low efficiency this fault resembles a detuning of zero, so the alarm can lapse for a few blocks.
    assert sum((alarm.end_time or 80_000) - alarm.alarm_time for alarm in alarms) > 70_000
    assert {alarm.diagnosis.name for alarm in alarms} == {"modulation_amplitude"}
    assert alarms[0].diagnosis.size < 0.25


def test_a_wrong_drive_is_named_while_the_efficiency_falls(model):
    apparatus = replace(DITHERED.apparatus, fixed=DITHERED.apparatus.fixed | {"omega": 0.7})
    [alarm] = run_monitor(model, CODE, simulate_drift([-0.5, 0.5] * 3, 10_000, apparatus)).alarms
    assert (alarm.diagnosis.name, alarm.diagnosis.size) == ("omega", pytest.approx(0.7, rel=0.1))


def test_both_kernels_count_marks_and_ignore_the_input_fields(model, monkeypatch):
    words = CODE.draw_random_ticks(1001, np.random.default_rng(0))
    expected = np.bincount(model.bin_of_code[CODE.encode(words)], minlength=model.bin_count)
    for module in (kernels, compiled_kernels):
        monkeypatch.setattr(history, "load_kernels", lambda module=module: module)
        blocks = history.BlockHistory(model, CODE)
        blocks.append(words)
        np.testing.assert_array_equal(blocks.get_segments()[0].sum(axis=0), expected)


def test_a_loss_in_one_port_and_a_wrong_oscillator_phase_are_named():
    code, apparatus, rng = replace(CODE, tracked_count=0), PORTS.apparatus, np.random.default_rng(0)
    model = design_small_monitor(PORTS, code, ("port_1_efficiency", "port_2_efficiency", "lo_phase"))
    nominal = simulate_words(apparatus, code, 100_000, rng, delta=-0.4)
    pooled = pool_delays(run_monitor(model, code, [nominal]), apparatus.estimated)["delta"]
    assert (pooled.status, pooled.value) == ("ok", pytest.approx(-0.4, abs=3 * pooled.sigma))
    lossy = simulate_words(apparatus, code, 30_000, rng, delta=-0.4, efficiency_ratio=0.8 * 0.6)
    [alarm] = run_monitor(model, code, [nominal, lossy]).alarms
    assert alarm.alarm_time > len(nominal)
    assert (alarm.diagnosis.name, alarm.diagnosis.size) == ("port_2_efficiency", pytest.approx(0.6, rel=0.1))
    shifted = simulate_words(apparatus, code, 30_000, rng, delta=-0.4, lo_phase=0.45)
    assert run_monitor(model, code, [shifted]).alarms[-1].diagnosis.name == "lo_phase"


@pytest.mark.parametrize("experiment", [DITHERED, PORTS])
def test_every_fault_is_a_distribution_for_each_phase(experiment):
    apparatus = experiment.apparatus
    binning, setting = Binning(CODE, TICK, np.arange(CODE.size), apparatus.marking), apparatus.midpoint
    nominal = compute_marked_probabilities(apparatus, setting, binning.edges).ravel()
    for fault in [
        *list_computed_faults(experiment, binning),
        *list_edited_faults(binning, lambda _: nominal),
    ]:
        row = fault.compute(setting, fault.sizes[len(fault.sizes) // 2])
        sums = row.reshape(apparatus.marking.phase_count, -1).sum(axis=1)
        assert row.shape == nominal.shape, fault.name
        np.testing.assert_allclose(sums, 1 / len(sums), rtol=1e-4, err_msg=fault.name)


def test_a_measured_distribution_of_both_phases_gives_the_signed_value(monkeypatch):
    monkeypatch.setattr(nominal_model, "_MAX_STATE_SIZE", 0)
    experiment = make_dithered_experiment(training={"records": 20_000})
    nominal = nominal_model.make_nominal_model(experiment, CODE, TICK, None)
    assert nominal.is_measured
    model = replace(
        load_bundle("tls").monitor,
        bin_of_code=nominal.binning.bin_of_code,
        nominal=nominal.make_grid(1),
        reference_count=nominal.reference_count,
        phase_count=2,
        tracked_count=1,
    )
    for delta in (-0.56, 0.2):
        bins = [model.bin_of_code[CODE.encode(words)] for words in simulate_drift([delta] * 10, 8000)]
        segments = np.array([np.bincount(part, minlength=model.bin_count) for part in bins])
        value, _, _ = _PooledFit(model, segments).estimate_interval(0)
        assert value == pytest.approx(delta, abs=0.04)
