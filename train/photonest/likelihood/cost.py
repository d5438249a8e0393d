"""Estimates of CPU time. They are formulas and not timings, so that a seeded report is reproducible."""

from typing import NamedTuple

from photonest.likelihood.detector_model import make_detector_model
from photonest.likelihood.distribution import has_density_form, make_click_process
from photonest.likelihood.dynamics import compute_step_rate
from photonest.physics.apparatus import Apparatus

_MAX_FAST_TABLE_COST_S = 0.03
_PORT_COST_FACTOR = 3


class FilterCost(NamedTuple):
    """CPU seconds of `compute_log_likelihood` at one setting."""

    call_s: float
    """For each call, whatever the number of records."""
    record_s: float


def estimate_table_cost_s(apparatus: Apparatus) -> float:
    """CPU seconds to make and evaluate the `DelayDistribution` of each phase. Needs `has_density_form`."""
    detector = apparatus.get_detector(apparatus.midpoint)
    size = len(make_click_process(apparatus, apparatus.midpoint).click) * _count_trap_states(apparatus)
    has_short_delay_runs = any(detector.dead_times) and detector.detectors == 2
    factor = apparatus.marking.phase_count * _PORT_COST_FACTOR ** (detector.ports - 1)
    return factor * (1e-3 + 2e-6 * size**2 + 3e-7 * size**3 * has_short_delay_runs)


def has_fast_table(apparatus: Apparatus) -> bool:
    """Whether `DelayDistribution` can be evaluated at hundreds of settings within seconds."""
    max_cost_s = _MAX_FAST_TABLE_COST_S * apparatus.marking.mark_count
    return has_density_form(apparatus) and estimate_table_cost_s(apparatus) <= max_cost_s


def estimate_filter_cost(apparatus: Apparatus, window: int) -> FilterCost:
    """The cost for records of `window` delays, in the middle of the ranges."""
    setting, trap_count = apparatus.midpoint, _count_trap_states(apparatus)
    port_factor = _PORT_COST_FACTOR ** (apparatus.marking.channel_count - 1)
    if has_density_form(apparatus):
        size = len(make_click_process(apparatus, setting).click)
        delay_s = 5e-7 + trap_count * (2e-7 * size + 5e-10 * size**2)
        return FilterCost(
            2 * estimate_table_cost_s(apparatus) + 1e-4 * port_factor * window, delay_s * window
        )
    emitter = apparatus.create_emitter_at(setting)
    collapse = emitter.get_matrices()[1]
    weights = 1 - emitter.get_click_probabilities(apparatus.get_detector(setting).efficiency)
    steps_per_delay = 2 + compute_step_rate(collapse, weights) / apparatus.get_process(setting).rate
    level_count = collapse.shape[1]
    step_s = 2e-5 + trap_count * (1e-8 * level_count**2 + 2.5e-10 * level_count**3)
    return FilterCost(
        1e-7 * level_count**3 * apparatus.marking.phase_count, step_s * steps_per_delay * window
    )


def _count_trap_states(apparatus: Apparatus) -> int:
    return len(make_detector_model(apparatus.get_detector(apparatus.midpoint)).no_click[0])
