"""The loop of `TagEncoder`. Its state is all integers, so no split of the stream changes a result.

Times are in the input's unit. Positions in a period and the phases' clocks are in subunits, `scale` to a
unit, chosen so that a quarter of the modulation's period is an integer.
"""

from typing import Any

from photonest.support.jit import compile_if_available

_SETTINGS = """
    scale nominal_quarter phase_offset has_reference max_step tick_bits channel_count first_channel other_role
    gate_numerator gate_denominator gate_length gate_offset min_gate_length max_gate_step has_gate_tags
"""
_VARIABLES = """
    is_started time position quarter is_running next_edge gate_start gate_end
    reference_time reference_spacing reference_deadline open_delay_0 open_delay_1 started_phases
    exposure tag_count photon_count ungated_count unreferenced_count error_value
    block_size count_0 count_1 count_2 count_3 exposure_1 exposure_2 exposure_3 exposure_4
"""
STATE_FIELDS = (*_SETTINGS.split(), *_VARIABLES.split())
"""Of the current block, `count_N` has the photons in quarter N, and `exposure_N` the time before it."""

REFERENCE, GATE_OPEN, GATE_CLOSE, IGNORED, UNKNOWN = range(-1, -6, -1)
"""The roles of channels. A detector's role is its index in the model."""
SUCCESS, BACKWARD_STEP, UNKNOWN_CHANNEL, WRONG_SPACING, SHORT_GATE = range(5)

NEVER = 2**63 - 1
BLOCK_PHOTONS = 32
"""A row of `blocks`, the input of `PhaseCheck`, covers at least this many photons, and a period."""
BLOCK_COLUMNS = 10
FIRST_TIMEOUT_PERIODS = 1000
"""How long the first reference tag stays valid. Clocks that differ by 50 ppm drift by 5% of a period."""
TIMEOUT_SPACINGS = 2.5
"""How long a later reference tag stays valid, so that one may be missing."""
_SPACING_TOLERANCE, _CLOCK_TOLERANCE, _MAX_TOLERANCE = 0.02, 1e-3, 0.25
_MAX_CLOCK = 2**61


@compile_if_available
def _locate(state: Any, time: int) -> None:
    """Set the time, and the position in periods that count from time 0."""
    state.time = time
    if state.quarter and not state.has_reference:
        # `quarter` units hold an integer number of periods, and the remainder cannot overflow.
        state.position = (time - state.phase_offset) % state.quarter * state.scale % (4 * state.quarter)


@compile_if_available
def _update_edges(state: Any) -> None:
    """Decide whether the clocks run, and when that can next change."""
    time = state.time
    if state.gate_numerator and time >= state.gate_end:
        numerator, denominator = state.gate_numerator, state.gate_denominator
        remainder = (time - state.gate_offset) % numerator
        index = remainder * denominator // numerator
        state.gate_start = time - remainder - -index * numerator // denominator
        if time >= state.gate_start + state.gate_length:
            state.gate_start = time - remainder - -(index + 1) * numerator // denominator
        state.gate_end = state.gate_start + state.gate_length
    state.is_running = state.gate_start <= time < min(state.gate_end, state.reference_deadline)
    state.next_edge = NEVER
    for edge in (state.gate_start, state.gate_end, state.reference_deadline):
        if time < edge < state.next_edge:
            state.next_edge = edge


@compile_if_available
def _start(state: Any, time: int) -> None:
    state.is_started, state.started_phases, state.open_delay_0, state.open_delay_1 = 1, 0, 0, 0
    state.gate_start = time
    state.gate_end = time if state.gate_numerator or state.has_gate_tags else NEVER
    state.reference_time, state.reference_deadline = NEVER, time if state.has_reference else NEVER
    _locate(state, time)
    _update_edges(state)


@compile_if_available
def _run_clocks(state: Any, time: int) -> None:
    """Advance to `time`, which is at most `max_step` ahead and not after `next_edge`."""
    elapsed, quarter, start = time - state.time, state.quarter, state.position
    step, turns, end = elapsed * state.scale, 0, 0
    state.time = time
    if quarter:
        end = start + step
        if end >= 4 * quarter:
            turns = end // (4 * quarter)
        state.position = end = end - turns * 4 * quarter
    if not state.is_running:
        return
    state.exposure += elapsed
    if not quarter:
        state.open_delay_0 = min(state.open_delay_0 + step, _MAX_CLOCK)
        return
    in_one = turns * quarter + min(end, quarter) - min(start, quarter)
    in_two = turns * 2 * quarter + min(end, 2 * quarter) - min(start, 2 * quarter)
    in_three = turns * 3 * quarter + min(end, 3 * quarter) - min(start, 3 * quarter)
    state.open_delay_0 = min(state.open_delay_0 + in_two, _MAX_CLOCK)
    state.open_delay_1 = min(state.open_delay_1 + step - in_two, _MAX_CLOCK)
    if state.exposure_4 < _MAX_CLOCK:
        state.exposure_1 += in_one
        state.exposure_2 += in_two
        state.exposure_3 += in_three
        state.exposure_4 += step


@compile_if_available
def _advance(state: Any, time: int) -> None:
    """Advance to `time`, across any edges."""
    if not state.is_started:
        _start(state, time)
    while state.time < time:
        stop = min(time, state.next_edge)
        if time - state.time > state.max_gate_step > 0:
            _skip_gates(state, time)
        elif stop - state.time > state.max_step:
            _run_clocks(state, state.time + state.max_step)
        else:
            _run_clocks(state, stop)
        if state.time >= state.next_edge:
            _update_edges(state)


@compile_if_available
def _skip_gates(state: Any, time: int) -> None:
    """Cross a silence of very many periodic gates in one step, with their mean duty cycle."""
    duty_cycle = state.gate_length * state.gate_denominator / state.gate_numerator
    exposure = max(min(time, state.reference_deadline) - state.time, 0) * duty_cycle
    step = int(min(exposure * state.scale / (2 if state.quarter else 1), _MAX_CLOCK))
    state.exposure += int(exposure)
    state.open_delay_0 = min(state.open_delay_0 + step, _MAX_CLOCK)
    state.open_delay_1 = min(state.open_delay_1 + step, _MAX_CLOCK)
    if state.has_reference:
        state.reference_deadline = min(state.reference_deadline, time)
    _locate(state, time)
    _update_edges(state)


@compile_if_available
def _apply_reference(state: Any) -> int:
    """Start a period, and take the period's length from the spacing of the reference tags."""
    time, period = state.time, 4 * state.nominal_quarter / state.scale
    timeout = FIRST_TIMEOUT_PERIODS * period
    if state.reference_time != NEVER:
        spacing = time - state.reference_time
        count = max(int(spacing / period + 0.5), 1)
        if abs(spacing / period - count) <= min(
            _SPACING_TOLERANCE + _CLOCK_TOLERANCE * count, _MAX_TOLERANCE
        ):
            state.quarter, state.reference_spacing = int(spacing / count * state.scale / 4 + 0.5), spacing
        elif time < state.reference_deadline or not state.reference_spacing:
            state.error_value = spacing
            return WRONG_SPACING  # After a timeout, a valid reference may restart at any phase.
    if state.reference_spacing:
        timeout = TIMEOUT_SPACINGS * state.reference_spacing
    state.reference_time, state.reference_deadline = time, time + int(min(timeout, _MAX_CLOCK))
    state.position = -state.phase_offset * state.scale % (4 * state.quarter)
    return SUCCESS


@compile_if_available
def _apply_control_tag(state: Any, role: int) -> int:
    time, result = state.time, SUCCESS
    if role == REFERENCE:
        result = _apply_reference(state)
    elif role == GATE_OPEN:
        state.gate_start = time + state.gate_offset
        state.gate_end = state.gate_start + state.gate_length if state.gate_length else NEVER
    elif role == GATE_CLOSE and state.gate_end == NEVER:
        state.gate_end, state.error_value = time, max(time - state.gate_start, 0)
        result = SHORT_GATE if state.error_value < state.min_gate_length else SUCCESS
    elif role == UNKNOWN:
        result = UNKNOWN_CHANNEL
    _update_edges(state)
    return result


@compile_if_available
def _convert_to_ticks(state: Any, clock: int, ticks_per_subunit: float) -> int:
    return round(min(clock * ticks_per_subunit, (1 << state.tick_bits) - 1))


@compile_if_available
def _read_probe(state: Any, time: int, ticks_per_subunit: float) -> tuple[int, int, int]:
    _advance(state, time)
    ticks_0 = _convert_to_ticks(state, state.open_delay_0, ticks_per_subunit)
    return ticks_0, _convert_to_ticks(state, state.open_delay_1, ticks_per_subunit), state.exposure


@compile_if_available
def _end_block(state: Any, word_count: int) -> tuple[int, ...]:
    counts = state.count_0, state.count_1, state.count_2, state.count_3
    exposures = state.exposure_1, state.exposure_2, state.exposure_3, state.exposure_4, state.quarter
    state.block_size = state.count_0 = state.count_1 = state.count_2 = state.count_3 = 0
    state.exposure_1 = state.exposure_2 = state.exposure_3 = state.exposure_4 = 0
    return (word_count,) + counts + exposures  # noqa: RUF005  (Numba cannot unpack into a tuple.)


@compile_if_available
def encode_tags(
    states: Any,
    roles: Any,
    tags: Any,
    channels: Any,
    probes: Any,
    until: int,
    ticks_per_subunit: float,
    words: Any,
    times: Any,
    probe_rows: Any,
    blocks: Any,
) -> tuple[int, int, int]:
    """Fill `words`, `times`, `probe_rows` and `blocks`. Without `channels`, all tags are photons.

    Returns:
        `SUCCESS`, the word count and the block count; or an error, the index of its tag, and 0.
    """
    state = states[0]
    word_count = block_count = probe_index = 0
    for index in range(len(tags)):
        time, role = tags[index], state.other_role if len(channels) else 0
        while probe_index < len(probes) and probes[probe_index] < time:
            probe_rows[probe_index] = _read_probe(state, probes[probe_index], ticks_per_subunit)
            probe_index += 1
        if state.is_started and time < state.time:
            return BACKWARD_STEP, index, 0
        if state.is_started and time < state.next_edge and 0 <= time - state.time <= state.max_step:
            _run_clocks(state, time)
        else:
            _advance(state, time)
        if len(channels) and 0 <= channels[index] - state.first_channel < len(roles):
            role = roles[channels[index] - state.first_channel]
        if role < 0:
            result = _apply_control_tag(state, role)
            if result != SUCCESS:
                return result, index, 0
            continue
        state.photon_count += 1
        if not state.is_running:
            is_in_gate = state.gate_start <= time < state.gate_end
            state.unreferenced_count += is_in_gate
            state.ungated_count += not is_in_gate
            continue
        quarter, position = state.quarter, state.position
        phase = int((quarter > 0) & (position >= 2 * quarter))
        # Products replace branches on the phase, which the processor cannot predict.
        delay = state.open_delay_0 * (1 - phase) + state.open_delay_1 * phase
        state.open_delay_0 *= phase
        state.open_delay_1 *= 1 - phase
        mark = phase * state.channel_count + role
        words[word_count] = _convert_to_ticks(state, delay, ticks_per_subunit) | mark << state.tick_bits
        times[word_count] = time
        word_count += state.started_phases >> phase & 1
        state.started_phases |= 1 << phase
        if quarter:
            is_late = int(position - 2 * quarter * phase >= quarter)
            state.count_0 += (1 - phase) & (1 - is_late)
            state.count_1 += (1 - phase) & is_late
            state.count_2 += phase & (1 - is_late)
            state.count_3 += phase & is_late
            state.block_size += 1
            if state.block_size >= BLOCK_PHOTONS and state.exposure_4 >= 4 * quarter:
                blocks[block_count] = _end_block(state, word_count)
                block_count += 1
    for index in range(probe_index, len(probes)):
        probe_rows[index] = _read_probe(state, probes[index], ticks_per_subunit)
    if until != NEVER:
        _advance(state, until)
    state.tag_count += len(tags)
    return SUCCESS, word_count, block_count
