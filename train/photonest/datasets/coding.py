"""Chooses the tick and the delay code that suit an experiment."""

import math
from dataclasses import replace

import numpy as np

from photonest.model.delay_code import DelayCode
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

_TICK_BITS_PER_STEP = 5
"""Ticks are finer than the code needs, so that rounding to them does not matter."""


def compute_code_centers(code: DelayCode) -> Float64Array:
    """Return the mean tick count of each code."""
    edges = np.append(code.compute_first_ticks(), 2 ** (code.shift + code.step_bits))
    return (edges[:-1] + edges[1:] - 1) / 2


def choose_code(
    delays: list[Float64Array],
    fastest_time: float,
    max_rows: int,
    layout: DelayCode,
    fixed_tick: float | None = None,
) -> tuple[float, DelayCode]:
    """Choose the tick and the finest delay code that covers `delays`.

    Args:
        delays: sample streams, in lifetimes.
        fastest_time: the shortest time scale of the delay density, in lifetimes.
        max_rows: the largest allowed code size, which is that of one bank.
        layout: supplies the marks and tracked inputs, which leave `layout.tick_bits` for the delay.
        fixed_tick: the tick of a board's timestamper, in lifetimes, which counts delays with no scaling.

    Returns:
        The tick in lifetimes, and the code.
    """
    # Tails are exponential, so three times the 0.999 quantile is exceeded with probability 1e-9.
    max_delay = max(max(3 * np.quantile(stream, 0.999), 1.5 * stream.max()) for stream in delays)
    quartile = min(np.quantile(stream, 0.75) for stream in delays)
    unit = fixed_tick or 1.0
    max_exponent = math.ceil(math.log2(max_delay / unit))
    # Structure far below the typical delay is seen too rarely to matter.
    resolution = max(
        min(fastest_time, quartile) / 8, quartile / 2**14, max_delay / 2 ** (layout.tick_bits - 1)
    )
    min_exponent = round(math.log2(resolution / unit))
    shift = min(_TICK_BITS_PER_STEP, layout.tick_bits - max_exponent + min_exponent)
    if fixed_tick:
        _check_tick_range(max_delay / fixed_tick, layout)
        shift = min_exponent = max(min_exponent, 0)
    step_bits = max(max_exponent - min_exponent, 2)
    for mantissa_bits in range(step_bits - 1, 0, -1):
        code = replace(
            layout, shift=shift, mantissa_bits=mantissa_bits, octaves=step_bits - mantissa_bits - 1
        )
        if code.size <= max_rows:
            return unit * 2.0 ** (min_exponent - code.shift), code
    raise PhotonestError(f"delays span {step_bits} octaves, too many for network.rows = {max_rows}; raise it")


def _check_tick_range(max_ticks: float, layout: DelayCode) -> None:
    if max_ticks > 2**layout.tick_bits:
        raise PhotonestError(
            f"the count rate is too low for the board's timestamper: delays reach {max_ticks:.3g} ticks, and "
            f"a delay word holds 2**{layout.tick_bits}. Narrow the ranges, make a tracked quantity a "
            'nuisance, which frees 10 bits, or set detector.timestamper = "external" to use a time tagger'
        )
