"""Mixtures of Gaussians in closed form, and a back end that returns them as the posterior head's words."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp
from scipy.stats import norm

from photonest.model.word_format import FLAG_OUT_OF_RANGE


class Mixture:
    """Each component is (weight, mean, sigma). The moments and quantiles ignore the range's ends."""

    def __init__(self, *components):
        self.weights, self.means, self.sigmas = np.transpose(components)
        self.mean = self.weights @ self.means
        self.sigma = np.sqrt(self.weights @ (self.sigmas**2 + self.means**2) - self.mean**2)

    def compute_log_density(self, values):
        return logsumexp(norm.logpdf(np.asarray(values)[:, None], self.means, self.sigmas), 1, self.weights)

    def compute_quantile(self, probability):
        return brentq(lambda x: self.weights @ norm.cdf(x, self.means, self.sigmas) - probability, -99, 99)

    def compute_knots(self, low, high, knot_count=56):
        log_density = self.compute_log_density(np.linspace(low, high, knot_count))
        return np.rint(32 * (log_density - log_density.max()) + 2000).clip(-2048).astype(np.int16)


class KnotBackend:
    """Returns `knots` (windows x an even count) in a cycle, with a nominal drift score."""

    def __init__(self, knots, out_of_range_windows=()):
        self._knots, self._out_of_range_windows, self._window_count = knots, out_of_range_windows, 0

    def run(self, ticks, window, stride):
        indices = self._window_count + np.arange((len(ticks) - window) // stride + 1)
        self._window_count += len(indices)
        pairs = self._knots[indices % len(self._knots)].astype("<i2").view("<i4")
        flags = FLAG_OUT_OF_RANGE * np.isin(indices, self._out_of_range_windows)
        return np.column_stack([np.tile([0, 1, -200], (len(indices), 1)), pairs, flags]).astype(np.int64)
