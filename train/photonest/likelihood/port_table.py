"""Tabulates the stationary distribution of one delay for two ports, whose dead times may differ.

The detector with the shorter dead time is `fast`, and the other one `slow`. One grid serves both the time
since a click and the dead time that remains. Its first segment ends at the shorter dead time, and its second
at the longer. As in `delay_table`, clicks during a dead time are placed at the centers of the cells.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from photonest.likelihood.delay_table import (
    MAX_SHORT_DELAY_RUN,
    DelayTable,
    count_dead_time_cells,
    integrate_propagator,
    sweep_cells,
    tabulate_ready_state,
)
from photonest.likelihood.detector_model import compute_kron, make_port_model
from photonest.physics.clicks import ClickProcess
from photonest.physics.detector import Detector
from photonest.support.arrays import Float64Array

_FAST, _SLOW = range(2)


class _Segment(NamedTuple):
    """Equal cells, in which the same detectors are ready."""

    matrices: Float64Array
    """As `sweep_cells` takes them."""
    cell_count: int

    def sweep(self, start: Float64Array, inflows: Float64Array | None = None) -> tuple[Float64Array, ...]:
        """Return the states at the boundaries, and after a click in each cell. Each state is a column."""
        states = np.zeros((self.cell_count + 1, *start.shape))
        states[0], clicks = start, np.zeros(states[1:].shape)
        inflows = np.zeros(clicks.shape) if inflows is None else np.ascontiguousarray(inflows)
        sweep_cells(self.matrices, inflows, states, clicks)
        return states, clicks

    def compute_center_propagators(self) -> Float64Array:
        """Return the propagator from the start to the center of each cell."""
        propagators, power = self.matrices[3][None], self.matrices[2]
        while len(propagators) < self.cell_count:
            propagators, power = np.concatenate([propagators, propagators @ power]), power @ power
        return propagators[: self.cell_count]


def tabulate_port_delays(process: ClickProcess, detector: Detector) -> list[DelayTable]:
    """The distribution of the delay after a typical click of the steady state.

    Args:
        process: the emitter, at the efficiencies of `detector`.
        detector: has two ports. Its jitter, tick and cable offset are not applied here.

    Returns:
        A table for each channel of the click that starts the delay. Together they sum to 1.
    """
    order = [1, 0] if detector.dead_times[1] < detector.dead_times[0] else [0, 1]
    chain = _PortChain(process, detector, order)
    tables = chain.tabulate()
    total = sum(table.survivals[:, 0].sum() for table in tables)
    return [DelayTable(t.times, t.survivals / total, t.densities / total) for t in (tables[i] for i in order)]


class _PortChain:
    """Each pair of values is ordered as `_FAST`, `_SLOW`. `order` holds their channels."""

    def __init__(self, process: ClickProcess, detector: Detector, order: list[int]) -> None:
        model, port_clicks = make_port_model(detector), process.split_click(detector.efficiencies)
        emitter_identity, trap_identity = np.eye(len(process.click)), np.eye(len(model.recovery[0]))
        generators = {
            (flags[order[0]], flags[order[1]]): compute_kron(traps, emitter_identity)
            + compute_kron(trap_identity, process.no_click + port_clicks[np.logical_not(flags)].sum(axis=0))
            for flags, traps in model.no_click.items()
        }
        self._clicks = np.array(
            [
                compute_kron(trap_identity, port_clicks[i])
                + compute_kron(model.noise_click[i], emitter_identity)
                for i in order
            ]
        )
        self._recoveries = [compute_kron(model.recovery[i], emitter_identity) for i in order]
        self._trace = np.tile(emitter_identity[0], len(trap_identity))
        self._generator = generators[True, True]
        self._integral = -np.linalg.inv(self._generator)

        short, long = self._dead_times = [detector.dead_times[i] for i in order]
        widths = (short, long - short)
        counts = [count_dead_time_cells(width, self._generator) if width else 1 for width in widths]
        self._knots = [np.linspace(0, short, counts[0] + 1), np.linspace(short, long, counts[1] + 1)]

        def make_segment(index: int, fast_ready: bool, slow_ready: bool) -> _Segment:
            half_cell = widths[index] / counts[index] / 2
            half_step, integral = integrate_propagator(generators[fast_ready, slow_ready], half_cell)
            half_click = self._clicks[[fast_ready, slow_ready]].sum(axis=0) @ integral
            matrices = [half_click + half_click @ half_step, half_click, half_step @ half_step, half_step]
            return _Segment(np.array(matrices), counts[index])

        self._early = [make_segment(0, False, True), make_segment(0, True, False)]
        """The first segment, in which only this detector is dead."""
        self._late, self._late_ready = make_segment(1, True, False), make_segment(1, True, True)
        all_dead = make_segment(0, False, False).compute_center_propagators()
        self._early_recoveries = [recovery @ all_dead for recovery in self._recoveries]
        """For each cell of remaining dead time, from the other detector's click to this one's recovery."""
        self._fast_recovery = self._recoveries[_FAST] @ all_dead[-1] @ all_dead[0]

    def tabulate(self) -> list[DelayTable]:
        """Return the tables after a click of each detector, before normalization."""
        ready_clicks, fast_clicks, slow_clicks = self._solve_stationary_clicks()
        early_count, rows = len(slow_clicks), self._trace @ self._clicks
        tables = []
        for last, other, clicks in ((_FAST, _SLOW, fast_clicks), (_SLOW, _FAST, slow_clicks)):
            inflows = self._early_recoveries[other] @ clicks[:early_count]
            states = self._early[last].sweep(ready_clicks[last], inflows)[0][..., 0]
            early = np.array([np.zeros(len(states)), states @ rows[other]])
            if last == _SLOW:
                states = self._late.sweep(states[-1, :, None])[0][..., 0]
                late = np.array([np.zeros(len(states)), states @ rows[other]])
                ready_state = self._recoveries[_SLOW] @ states[-1]
            else:
                # `waiting` holds the states in which `slow` stays dead until each cell of the second segment.
                waiting = self._fast_recovery @ clicks[early_count:]
                propagators = self._late.compute_center_propagators()
                inflows = self._recoveries[_SLOW] @ propagators @ waiting
                states = self._late_ready.sweep(self._recoveries[_FAST] @ states[-1, :, None], inflows)[0][
                    ..., 0
                ]
                late, ready_state = rows @ states.T, states[-1]
                pools = np.cumsum(waiting[::-1, :, 0], axis=0)[::-1]
                pool_rows = np.vstack([rows[_FAST], rows[_FAST] @ self._late.matrices[3] @ propagators[:-1]])
                late[0, :-1] += (pool_rows * pools).sum(axis=1)
            density_rows = rows[[last, other]]
            readout = np.vstack([density_rows @ self._integral, density_rows])
            times, values = tabulate_ready_state(self._generator, ready_state, readout)
            survivals = [values[:2]]
            for knots, densities in ((self._knots[1], late), (self._knots[0], early)):
                survivals.insert(0, survivals[0][:, :1] + _integrate_backward(densities, knots[1] - knots[0]))
            all_times = np.concatenate([*self._knots, self._dead_times[_SLOW] + times])
            tables.append(DelayTable(all_times, np.hstack(survivals), np.hstack([early, late, values[2:]])))
        return tables

    def _solve_stationary_clicks(self) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Follow each basis state from a moment when both detectors become ready to the next such moment.

        Returns:
            In the steady state, as columns: the state after each detector's click with the other one ready,
            and after a click of `fast` and of `slow` for each cell of the other's remaining dead time.
        """
        (short, long), trace, size = self._dead_times, self._trace, len(self._trace)
        early, late = ((knots[1:] + knots[:-1]) / 2 for knots in self._knots)
        # The dead time that remains for `slow` after `fast` recovers, from a click of `slow` or of `fast`.
        deposit = _make_deposit_matrix(np.append(long - early, late - short), np.append(early, late))
        ready_clicks, split = self._clicks @ self._integral, len(early)
        fast_inflows, slow_inflows = np.zeros((split, size, size)), np.zeros((split + len(late), size, size))
        fast_total, slow_total = np.zeros(slow_inflows.shape), np.zeros(fast_inflows.shape)
        starts, transition = ready_clicks, np.zeros((size, size))
        for _ in range(MAX_SHORT_DELAY_RUN):
            # The cells ascend in remaining dead time, so time runs through them in reverse.
            late_states, late_clicks = self._late.sweep(starts[_SLOW], slow_inflows[split:][::-1])
            slow_states, early_clicks = self._early[_SLOW].sweep(late_states[-1], slow_inflows[:split][::-1])
            fast_states, slow_clicks = self._early[_FAST].sweep(starts[_FAST], fast_inflows[::-1])
            fast_clicks, slow_clicks = np.concatenate([late_clicks, early_clicks])[::-1], slow_clicks[::-1]
            transition += (
                self._recoveries[_FAST] @ fast_states[-1] + self._recoveries[_SLOW] @ slow_states[-1]
            )
            fast_total += fast_clicks
            slow_total += slow_clicks
            if np.abs(trace @ (fast_clicks.sum(axis=0) + slow_clicks.sum(axis=0))).max() < 1e-7:
                break
            fast_inflows = (self._early_recoveries[_SLOW] @ fast_clicks[:split])[::-1]
            recovered = [
                self._early_recoveries[_FAST] @ slow_clicks,
                self._fast_recovery @ fast_clicks[split:],
            ]
            slow_inflows = (deposit @ np.concatenate(recovered).reshape(-1, size**2)).reshape(-1, size, size)
            starts = np.zeros(starts.shape)
        stationary = np.linalg.solve(transition - np.eye(size) + np.outer(trace, trace), trace)[:, None]
        return ready_clicks @ stationary, fast_total @ stationary, slow_total @ stationary


def _make_deposit_matrix(positions: Float64Array, centers: Float64Array) -> sparse.csc_array:
    """Centers x positions: divides each position linearly between the two nearest `centers`."""
    indices = np.interp(positions, centers, np.arange(len(centers)))
    lower = np.minimum(indices.astype(np.int64), len(centers) - 2)
    weights = np.column_stack([lower + 1 - indices, indices - lower]).ravel()
    rows, column_starts = (lower[:, None] + [0, 1]).ravel(), 2 * np.arange(len(positions) + 1)
    return sparse.csc_array((weights, rows, column_starts), shape=(len(centers), len(positions)))


def _integrate_backward(densities: Float64Array, step: float) -> Float64Array:
    """The integral of each row from each knot to the last, by the trapezoid rule with end corrections."""
    if not step:
        return np.zeros(densities.shape)
    slopes = np.gradient(densities, axis=1, edge_order=2)
    cells = step * ((densities[:, 1:] + densities[:, :-1]) / 2 - np.diff(slopes) / 12)
    return np.hstack([np.cumsum(cells[:, ::-1], axis=1)[:, ::-1], np.zeros((len(cells), 1))])
