"""Whether a network of a given size will fit a board, before it is trained."""

from dataclasses import replace
from typing import TYPE_CHECKING

from photonest.board.lock.timing import MAX_PROGRAM_STEPS
from photonest.platforms.catalog import Platform
from photonest.platforms.compact_fit import count_max_steps, has_compact_capacity
from photonest.platforms.fit import plan_fit
from photonest.platforms.sizes import LayerSize, estimate_min_size
from photonest.support.errors import PhotonestError

if TYPE_CHECKING:
    from photonest.experiment.experiment import Experiment


def has_capacity(board: Platform, experiment: "Experiment", row_count: int) -> bool:
    """Return whether every network with the sizes of `experiment` and `row_count` table rows fits `board`.

    A model for the board's timestamper must also fit the compact core, within the lock's latency.
    """
    size = replace(estimate_min_size(experiment), table_rows=row_count)
    is_for_lock = experiment.file.detector.timestamper == "board"
    if (is_for_lock or board.is_ecp5) and not has_compact_capacity(size):
        return False
    if is_for_lock and count_max_steps(size) > MAX_PROGRAM_STEPS:
        return False
    if board.is_ecp5:
        return True
    try:
        plan_fit(replace(size, heads=tuple(tuple(map(_maximize_terms, head)) for head in size.heads)), board)
    except PhotonestError:
        return False
    return True


def _maximize_terms(layer: LayerSize) -> LayerSize:
    """A signed weight of n bits is the sum of at most ceil(n / 2) signed powers of two."""
    return replace(layer, terms=layer.terms * -(-layer.weight_bits // 2))
