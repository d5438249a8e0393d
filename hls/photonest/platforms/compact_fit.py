"""The fit of a model to a board that takes only the compact core."""

from dataclasses import dataclass

from photonest.board.compact import format as compact
from photonest.board.compact.capacity import get_capacity_excess, iterate_demands
from photonest.model.network import IntegerNetwork
from photonest.platforms.catalog import Platform
from photonest.platforms.sizes import ModelSize
from photonest.support.errors import PhotonestError

_REPORTED_LIMITS = ("table entries", "program steps")


@dataclass(frozen=True)
class CompactFit:
    board: Platform
    demands: tuple[tuple[str, int, int], ...]
    """Each limited quantity's name, value and maximum."""

    def __str__(self) -> str:
        usage = (f"{value:,} of {maximum:,} {name}" for name, value, maximum in self.demands)
        return f"{self.board.name}, in the compact core: {', '.join(usage)}"


def plan_compact_fit(network: IntegerNetwork, board: Platform) -> CompactFit:
    """Return the usage of the compact core's memories, or raise `PhotonestError` if `network` exceeds it."""
    if excess := get_capacity_excess(network):
        raise _make_fit_error(board, excess)
    return CompactFit(board, tuple(row for row in iterate_demands(network) if row[0] in _REPORTED_LIMITS))


def check_compact_size(size: ModelSize, board: Platform) -> None:
    """Raise `PhotonestError` if the dimensions that are known before training exceed the compact core."""
    limits = [
        ("convolutions", len(size.convolutions), 0),
        ("posterior head outputs", size.knot_count, 0),
        ("parameters", size.heads[0][-1].outputs // 2, compact.MAX_PARAMETERS),
        ("delays in a window", size.longest_window, compact.MAX_WINDOW),
        ("table columns", size.columns, 2**compact.COLUMN_BITS),
        ("program steps", sum(layer.outputs for head in size.heads for layer in head), 2**compact.STEP_BITS),
    ]
    for name, value, maximum in limits:
        if value > maximum:
            excess = (
                f"the compact core takes at most {maximum:,} {name}, but this model needs {value:,} or more"
            )
            raise _make_fit_error(board, excess)


def has_compact_capacity(size: ModelSize) -> bool:
    """Return whether the compact core takes a network of `size`, whatever its trained weights."""
    layers = [layer for head in size.heads for layer in head]
    hidden_widths = [layer.outputs for head in size.heads for layer in head[:-1]]
    activation_rows = sum(map(_count_rows, [size.heads[-1][0].inputs, *hidden_widths]))
    group_count = -(-size.columns // compact.GROUP_COLUMNS)
    limits = [
        (len(size.convolutions) + size.knot_count, 0),
        (size.heads[0][-1].outputs // 2, compact.MAX_PARAMETERS),
        (size.longest_window, compact.MAX_WINDOW),
        (size.table_rows, 2**compact.ROW_BITS),
        (size.columns, 2**compact.COLUMN_BITS),
        (size.table_rows * group_count, 2**compact.TABLE_ADDRESS_BITS),
        (size.table_bits, compact.TABLE_BITS),
        (max(layer.weight_bits for layer in layers), compact.WEIGHT_BITS),
        (activation_rows * compact.LANES, 2 ** compact.CONTROL_BITS["target"]),
        (count_max_steps(size), 2**compact.STEP_BITS),
    ]
    return all(value <= maximum for value, maximum in limits)


def count_max_steps(size: ModelSize) -> int:
    """Return an upper bound on the steps of `Program`: that of a network without zero weights."""
    step_count = size.heads[-1][0].inputs
    ready_steps = [step_count + compact.DEPENDENCY_STEPS] * len(size.heads)
    for depth in range(max(map(len, size.heads)) - 1):
        for index, head in enumerate(size.heads):
            if depth < len(head) - 1:
                layer_steps = head[depth].outputs * _count_rows(head[depth].inputs)
                step_count = max(step_count, ready_steps[index]) + layer_steps
                ready_steps[index] = step_count + compact.DEPENDENCY_STEPS
    *member_steps, drift_steps = (head[-1].outputs * _count_rows(head[-1].inputs) for head in size.heads)
    step_count = max(step_count, *ready_steps[:-1]) + sum(member_steps)
    return max(step_count, ready_steps[-1]) + drift_steps


def _count_rows(activation_count: int) -> int:
    return -(-activation_count // compact.LANES)


def _make_fit_error(board: Platform, excess: str) -> PhotonestError:
    return PhotonestError(
        f"this model does not fit a {board.name}: {excess}. Use a smaller model, or build for a PYNQ board"
    )
