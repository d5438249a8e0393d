"""Builds a model for the lock of a board."""

from photonest.board.compact.capacity import get_capacity_excess
from photonest.board.lock.timing import MAX_CORE_LATENCY_CLOCKS, compute_core_latency_clocks, get_tick_s
from photonest.experiment.experiment import Experiment
from photonest.experiment.load import ExperimentInput, load_experiment
from photonest.experiment.timestamper import apply_timestamper, get_lock_obstacle
from photonest.model.bundle import Bundle
from photonest.platforms.catalog import Platform
from photonest.platforms.compact_fit import has_compact_capacity
from photonest.platforms.sizes import estimate_min_size


def load_for_board(experiment: ExperimentInput, board: Platform | None) -> Experiment:
    """Load `experiment`, and adapt it to the timestamper of `board` if that can lock with its model."""
    experiment = load_experiment(experiment)
    if board is None or get_lock_obstacle(experiment):
        return experiment
    if not has_compact_capacity(estimate_min_size(experiment)):
        return experiment
    return apply_timestamper(experiment, get_tick_s(board.clock_mhz))


def describe_lock(bundle: Bundle, board: Platform) -> str | None:
    """Return the line of a build's summary on the lock, or None if `bundle` was not built for one."""
    if bundle.experiment["detector"].get("timestamper") != "board":
        return None
    text = (
        f"trained for the timestamper of a {board.name}, with a tick of "
        f"{get_tick_s(board.clock_mhz) * 1e9:.3g} ns"
    )
    if excess := get_capacity_excess(bundle.network):
        text += f", but it cannot lock: {excess}"
    else:
        clocks = compute_core_latency_clocks(bundle.network)
        text += f"; the core takes {clocks} clocks ({clocks / board.clock_mhz:.2f} us)"
        if clocks > MAX_CORE_LATENCY_CLOCKS:
            text += f", over the {MAX_CORE_LATENCY_CLOCKS} that keep the loop within 5 us on every board"
    return f'{text}. For tags from a time tagger, set detector.timestamper = "external"'
