"""The distribution that a generator should learn."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from photonest.qgan.circuit import MAX_QUBITS, MIN_QUBITS
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

DEFAULT_QUBITS = 3
SHOWER = "shower"
_SHOWER_SHAPE, _SHOWER_RATE, _SHOWER_RADIATION_LENGTHS = 5, 0.5, 24
_SHOWER_TERM_COUNT = 80


@dataclass(frozen=True, eq=False)
class Target:
    probabilities: Float64Array
    description: str
    edges: Float64Array | None = None
    """Of the bins, if samples or delays were binned."""

    @property
    def qubits(self) -> int:
        return len(self.probabilities).bit_length() - 1


def count_bins(qubits: int | None) -> int:
    if qubits is not None and not MIN_QUBITS <= qubits <= MAX_QUBITS:
        raise PhotonestError(f"a generator has {MIN_QUBITS} to {MAX_QUBITS} qubits, got {qubits}")
    return 1 << (qubits or DEFAULT_QUBITS)


def create_histogram_target(
    weights: ArrayLike, qubits: int | None = None, description: str = "a histogram"
) -> Target:
    """Return a target from probabilities or counts, padded with empty bins to 2^`qubits`."""
    values = _as_numeric_array(weights)
    for index in np.flatnonzero(~(np.isfinite(values) & (values >= 0)))[:1]:
        raise PhotonestError(f"bin {index}: {describe_bad_probability(values[index])}")
    if not values.any():
        raise PhotonestError("every probability is zero; at least one bin must be above 0")
    min_qubits = max(MIN_QUBITS, (len(values) - 1).bit_length())
    if min_qubits > MAX_QUBITS:
        raise PhotonestError(f"the target has more than the {1 << MAX_QUBITS} bins of {MAX_QUBITS} qubits")
    padding = count_bins(min_qubits if qubits is None else qubits) - len(values)
    if padding < 0:
        raise PhotonestError(f"the target's {len(values)} bins need {min_qubits} qubits, got {qubits}")
    if padding and qubits is None:
        raise PhotonestError(
            f"the target has {len(values)} bins, and a generator has a power of two, from 4 to "
            f"{1 << MAX_QUBITS}. If no row is missing, --qubits {min_qubits} adds empty bins at the end"
        )
    scaled = np.pad(values / values.max(), (0, padding))
    return Target(scaled / scaled.sum(), description + f", with {padding} empty bins added" * bool(padding))


def samples(values: ArrayLike, qubits: int | None = None, span: tuple[float, float] | None = None) -> Target:
    """Return the target that is the histogram of `values`.

    Args:
        values: a one-dimensional array of finite numbers.
        qubits: there are 2^qubits equal bins. The default is 3.
        span: the lower and upper limit of the bins. The default is the range of `values`.
    """
    numbers = _as_numeric_array(values)
    return bin_values(lambda: [numbers], qubits, span, "samples")


def bin_values(
    blocks: Callable[[], Iterable[Float64Array]],
    qubits: int | None,
    span: tuple[float, float] | None,
    label: str,
    notes: Sequence[str] = (),
) -> Target:
    """Return the histogram of the values from `blocks`, which must yield the same arrays on each call."""
    bins = count_bins(qubits)
    low, high = span or _compute_integer_range(blocks, bins)
    if not (math.isfinite(high - low) and (np.diff(edges := np.linspace(low, high, bins + 1)) > 0).all()):
        raise PhotonestError(f"cannot divide [{low:g}, {high:g}] into {bins} bins; change --range")
    counts, total = np.zeros(bins), 0
    for values in map(_require_finite, blocks()):
        counts += np.histogram(values, bins, (low, high))[0]
        total += len(values)
    if not (binned_count := int(counts.sum())):
        raise PhotonestError(f"none of the {total:,} values is in [{low:g}, {high:g}]; change --range")
    description = f"{binned_count:,} {label}, from {low:.6g} to {high:.6g}"
    description += f" ({total - binned_count:,} more lie outside and were left out)" * (binned_count < total)
    return Target(counts / binned_count, ". ".join([description, *notes]), edges)


def _compute_integer_range(blocks: Callable[[], Iterable[Float64Array]], bins: int) -> tuple[float, float]:
    low, high, are_integers = math.inf, -math.inf, True
    for values in map(_require_finite, blocks()):
        low, high = float(values.min(initial=low)), float(values.max(initial=high))
        are_integers = are_integers and bool((values == np.rint(values)).all())
    if low > high:
        raise PhotonestError("there are no samples")
    if not are_integers or not math.isfinite(high - low):
        return low, high
    # Every bin must hold equally many integers, or the histogram would alias.
    origin = 0 if low >= 0 and high < bins else low
    return origin - 0.5, origin - 0.5 + bins * math.ceil((high - origin + 1) / bins)


def _require_finite(values: Float64Array) -> Float64Array:
    for value in values[~np.isfinite(values)][:1]:
        raise PhotonestError(f"a sample is {value}; each must be a finite number")
    return values


def _as_numeric_array(array_like: ArrayLike) -> Float64Array:
    try:
        values = np.asarray(array_like, dtype=float)
    except (TypeError, ValueError) as error:
        raise PhotonestError(f"a target holds numbers only ({error})") from error
    if values.ndim != 1 or not len(values):
        raise PhotonestError(f"a target is one list of numbers, not an array of shape {values.shape}")
    return values


def describe_bad_probability(value: float) -> str:
    reason = f"negative ({value:g})" if value < 0 else f"not a finite number ({value})"
    return f"the probability is {reason}. Each bin needs a probability or count of 0 or more"


def create_shower_target(qubits: int | None = None) -> Target:
    """Energy against depth t in a calorimeter, as t^(a - 1) exp(-b t). It is no measurement."""
    edges = np.linspace(0, _SHOWER_RADIATION_LENGTHS, count_bins(qubits) + 1)
    # For an integer shape, the gamma distribution function is a Poisson tail. SciPy takes long to import.
    means = _SHOWER_RATE * edges[:, None]
    terms = np.cumprod(means / np.arange(1, _SHOWER_TERM_COUNT), axis=1)[:, _SHOWER_SHAPE - 1 :]
    energy = np.diff((np.exp(-means) * terms).sum(axis=1))
    description = (
        f"a stand-in shower profile (a gamma shape with a = {_SHOWER_SHAPE} and b = {_SHOWER_RATE}, "
        f"over {_SHOWER_RADIATION_LENGTHS} radiation lengths), not calorimeter data"
    )
    return Target(energy / energy.sum(), description, edges)
