"""Rounds the members' and the drift head's convolved tables into one table and one convolution."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from scipy.linalg import block_diag

from photonest.datasets.convolved import count_summed_positions, sum_convolved
from photonest.datasets.windows import Windows
from photonest.experiment.experiment import Experiment
from photonest.model.limits import MAX_TABLE_BITS
from photonest.model.network import IntegerNetwork, Layer
from photonest.networks.convolution import ConvolutionEnsemble
from photonest.quantization.scales import GAIN_BITS, choose_hidden_steps, to_words
from photonest.support.arrays import Float32Array, Float64Array, Int64Array
from photonest.training.fit import FloatModel

_SAMPLE_POSITIONS = 2**16
_RIDGE_FACTOR = 1e-3


def make_sum_function(network: IntegerNetwork) -> Callable[[Windows], Int64Array]:
    """Return a fast function that computes the reference's window sums, for windows of any lengths."""
    if not network.convolutions:
        table = network.table.astype(np.float32)
        return lambda windows: windows.sum_rows(table).astype(np.int64)
    [layer] = network.convolutions
    taps, opening = _fold_convolution(network.table, layer), network.opening_features
    return lambda windows: sum_convolved(windows, taps, opening, layer.output_range[1]).astype(np.int64)


def round_convolution(
    model: FloatModel, nominal: Windows, anomalous: Windows, lengths: Int64Array, feature_step: float
) -> tuple[dict[str, Any], Float64Array]:
    """Return the network's fields from the table to the features, and each feature's step."""
    experiment, ensemble = model.experiment, cast(ConvolutionEnsemble, model.ensemble)
    parts, bits, kernel = (ensemble.table, ensemble.drift_table), experiment.file.bits, ensemble.table.kernel
    output_bits = min(experiment.activation_bits, MAX_TABLE_BITS - 1)
    values = np.hstack([part.compute_values().double().numpy() for part in parts])
    weights = np.stack([block_diag(*(p.weights[i].double().numpy() for p in parts)) for i in range(kernel)])
    bias, centers, stds = (
        np.concatenate([getattr(part, name).double().numpy() for part in parts])
        for name in ("bias", "centre", "spread")
    )
    opening = ensemble.table.opening
    segments = np.hstack([_gather_segments(batch, kernel, experiment) for batch in (nominal, anomalous)])
    outputs = np.maximum(_convolve_segments(values @ weights, segments, opening) + bias, 0)

    # Each column spans the table's word range. The convolution absorbs its offset and step.
    used_rows = values[np.unique(segments)]
    midpoints = (used_rows.max(axis=0) + used_rows.min(axis=0)) / 2
    table_steps = np.ptp(used_rows, axis=0) / (2**bits.table - 1) + 1e-30
    exact_table = (values - midpoints) / table_steps
    bias = bias + (midpoints @ weights).sum(axis=0)
    weights = weights * table_steps[:, None]

    # All features share one gain, so a channel's step is a power of two away from what its feature needs.
    positions = lengths - kernel + 1
    mean_length = math.sqrt(positions[0] * positions[-1])
    # The largest gain that keeps the feature bias in 32 bits, so that low-variance channels can be shifted.
    gain = 2 ** min(GAIN_BITS, 31 - output_bits - math.ceil(math.log2(mean_length)))
    min_steps, shift = choose_hidden_steps(np.vstack(list(weights)).T, outputs.T, output_bits, bits.weights)
    # Opening channels hold one position, and come with one window length.
    weighting = gain * np.where(np.arange(len(bias)) < opening, 1, mean_length)
    max_steps = weighting * stds * feature_step
    shifts = np.floor(np.log2(max_steps / min_steps)).clip(0, 48).astype(np.int64)
    steps = max_steps / 2.0**shifts

    exact = weights / steps * 2.0**shift
    integers = to_words(exact, bits.weights)
    table = to_words(_refit_table(exact_table, np.hstack(list(exact)), np.hstack(list(integers))), bits.table)
    # The bias compensates the mean rounding error.
    error = _convolve_segments(exact_table @ exact - table @ integers, segments, opening).mean(axis=0)
    int_bias = to_words(bias / steps * 2.0**shift + error, 32)
    layer = Layer(np.vstack(list(integers)).T, int_bias, bits.weights, shift, output_bits, signed=False)

    # The feature bias centers the features and compensates their mean rounding error.
    sums = sum_convolved(nominal, _fold_convolution(table, layer), opening, layer.output_range[1])
    position_counts = count_summed_positions(nominal.lengths, kernel, len(bias), opening)
    integer_means = (sums / position_counts).mean(axis=0)
    float_means = np.concatenate([p.compute_means(nominal)[0].double().mean(dim=0).numpy() for p in parts])
    feature_bias = weighting * ((float_means - centers) / steps - integer_means)
    fields = {
        "table": table,
        "convolutions": (layer,),
        "length_gains": np.rint(gain * mean_length / positions).astype(np.int64),
        "feature_shifts": shifts,
        "feature_bias": to_words(feature_bias, 32),
        "opening_features": opening,
    }
    return fields, np.full(len(shifts), feature_step)


def _gather_segments(windows: Windows, kernel: int, experiment: Experiment) -> Int64Array:
    """2 x positions x kernel: the codes that the convolution reads at windows' starts, and anywhere."""
    rng = experiment.create_rng("convolution calibration")
    indices = rng.integers(len(windows.starts), size=_SAMPLE_POSITIONS)
    starts = windows.starts[indices]
    offsets = np.stack([starts, starts + rng.integers(windows.lengths[indices] - kernel + 1)])
    return windows.codes[offsets[..., None] + np.arange(kernel)].astype(np.int64)


def _convolve_segments(taps: Float64Array, segments: Int64Array, opening: int) -> Float64Array:
    """Positions x channels, before the bias. Opening channels are taken at the windows' starts."""
    pairs = zip(np.split(taps, [opening], axis=2), segments, strict=True)
    return np.hstack(
        [sum(tap[codes] for tap, codes in zip(part, rows.T, strict=True)) for part, rows in pairs]
    )


def _refit_table(table: Float64Array, exact: Float64Array, integers: Int64Array) -> Float64Array:
    """The table that, through the rounded weights, comes nearest to `table @ exact`."""
    gram = (integers @ integers.T).astype(np.float64)
    ridge = np.diag(_RIDGE_FACTOR * np.diag(gram) + 1)
    return table + np.linalg.solve(gram + ridge, integers @ (table @ (exact - integers)).T).T


def _fold_convolution(table: Int64Array, layer: Layer) -> Float32Array:
    """Kernel x codes x channels. Every sum of these is exact in float32, by the integer model's rules."""
    taps = table @ layer.weights.T.reshape(-1, table.shape[1], len(layer.bias))
    taps[0] += layer.bias
    return (taps / 2**layer.shift).astype(np.float32)
