import numpy as np
import pytest
from scipy.optimize import brentq

from photonest.drift.bin_distributions import Binning
from photonest.drift.exposure import ExposureBound
from photonest.model.delay_code import DelayCode
from photonest.model.marking import Marking, Modulation
from photonest.model.monitor_model import PHASE_SWING_NATS

CODE = DelayCode(shift=0, mantissa_bits=3, octaves=8, mark_bits=1)
RATES = np.array([[1.0, 0.4], [0.7, 0.9], [0.5, 1.3]])
"""Settings x phases, of Poisson streams."""


def make_binning(period):
    return Binning(CODE, 2**-6, np.arange(CODE.size), Marking(Modulation("delta", 1.0, period)))


def integrate_bins(edges, rate, growth=0.0):
    """The integral of an exponential density times exp(-growth * delay) over each bin."""
    return -np.diff(np.exp(-(rate + growth) * edges), append=0) * rate / (rate + growth)


def solve_growths(edges, table):
    """Settings x phases: the rate at which the mean of exp(sum of `table`) grows with the exposure."""

    def solve(rate, part):
        return brentq(lambda growth: integrate_bins(edges, rate, growth) @ np.exp(part) - 1, -0.3, 1)

    return np.array([list(map(solve, rates, table.reshape(2, -1))) for rates in RATES])


@pytest.mark.parametrize(("period", "is_swing_limited"), [(10.0, False), (1000.0, True)])
def test_the_offset_is_a_tight_bound_for_poisson_streams(period, is_swing_limited):
    binning = make_binning(period)
    edges = binning.edges
    rows = np.array([np.concatenate([integrate_bins(edges, rate) for rate in rates]) for rates in RATES])
    table = np.concatenate([0.06 - 0.02 * edges + 0.2 * np.exp(-4 * edges), -0.05 + 0.01 * edges])
    growths = solve_growths(edges, table - ExposureBound(binning, rows, 0.0).compute_offset(table))
    margins = growths.sum(axis=1).max(), growths.max() - PHASE_SWING_NATS / (period / 2)
    assert -1e-4 < margins[is_swing_limited] < 1e-6
    assert margins[not is_swing_limited] < -1e-3


def test_phases_are_weighted_by_their_rates():
    binning = make_binning(10.0)
    row = np.concatenate([integrate_bins(binning.edges, rate) for rate in RATES[0]])
    np.testing.assert_allclose(binning.compute_rates(row), RATES[0], rtol=1e-4)
    ticks, marks, _ = CODE.unpack(binning.make_words(row, np.random.default_rng(0).permutation(14_000)))
    assert np.bincount(marks).tolist() == [10_000, 4000]
    np.testing.assert_allclose(np.bincount(marks, ticks * binning.tick), 10_000, rtol=0.01)
