"""A simulated atom on the pins of the simulated ULX3S, and the same loop in NumPy for comparison."""

import math
from types import SimpleNamespace

import numpy as np

from ad5541a import Ad5541a
from photonest.board.interface import FLAG_GAP, GAP_FLAG
from photonest.board.lock.configuration import Gains, Wiring, configure_start
from photonest.board.lock.host import BoardLock
from photonest.board.lock.timing import TICKS_PER_CLOCK, get_tick_s
from photonest.experiment.load import parse_experiment
from photonest.model.reference import Reference
from photonest.model.tracked_input import PRIOR_STD, encode_tracked_fields
from photonest.plant.disturbances import Disturbances, Trajectory
from photonest.plant.hazard_table import draw_segment, tabulate_hazards
from photonest.servo.lock_model import open_lock_model
from photonest.servo.reference import Event, Servo
from photonest.servo.settings import WORD_COUNT, ServoSettings
from photonest.streaming.encoder import TagEncoder
from photonest.streaming.tag_options import TagOptions
from photonest.ulx3s.design import CLOCK_MHZ
from simulated_ulx3s import BENCH_DIRECTORY, OUTPUT_PINS, SLOW_TIMEOUT_S, STROBES

BRIGHT_ATOM_PATH = BENCH_DIRECTORY / "bright_atom.photonest"
TICK_S, CLOCK_S = get_tick_s(CLOCK_MHZ), 1e-6 / CLOCK_MHZ
PULSE_TICKS = 2
DAC_VOLTS, SAFE_VOLTS, MHZ_PER_VOLT, GAIN_ERROR = 2.5, 1.25, 20, 0.1
EPISODES = {"start": 0.0, "dimmed": 0.3, "blocked": 0.6, "unblocked": 0.75}
"""Where each episode of `draw_trajectory` begins, as a fraction of the run."""


def draw_trajectory(model, interval_s, duration_s, rng):
    """A line that starts 5 MHz away and diffuses. The coupling falls by 30%, and later the beam is blocked
    while the line moves by 3 MHz.
    """
    count = round(duration_s / interval_s)
    diffusion = model.step_size / 40 * math.sqrt(interval_s / model.get_default_interval_s())
    offsets = Disturbances(diffusion).draw_trajectory(count, rng).offsets
    episodes = np.searchsorted(list(EPISODES.values()), np.arange(count) / count, "right") - 1
    offsets += np.array([5, 5, 2, 2])[episodes] * model.parse_value("1 MHz", "offset")
    return Trajectory(offsets, np.array([1, 0.7, 0, 0.7])[episodes])


class PinRecorder:
    """Sends pulses to the detector pins, and records them and the output pins."""

    def __init__(self, ulx3s):
        self.ulx3s, self.dac, self.dither = ulx3s, Ad5541a(), 0
        self.row_parts, self.edge_parts, self.changes = [], [], []
        """`changes` has the clock, the dither pin and the DAC's code, whenever one of the two changes."""
        self.tail, self.output_pins = np.zeros(PULSE_TICKS + 1, np.uint8), -1
        self.record_rows(ulx3s.run_pins())

    def run_clocks(self, clock_count, ticks=(), channels=()):
        """Start a pulse at each of `ticks`, which count from the next clock edge and may equal the end."""
        ticks, channels = np.asarray(ticks, np.int64), np.asarray(channels, np.int64)
        # Index 0 is the previous call's last level.
        levels = np.zeros(TICKS_PER_CLOCK * clock_count + len(self.tail), np.uint8)
        levels[: len(self.tail)] = self.tail
        for offset in range(PULSE_TICKS):
            np.bitwise_or.at(levels, ticks + offset + 1, (1 << channels).astype(np.uint8))
        self.tail, applied = levels[-len(self.tail) :], levels[1:-PULSE_TICKS]
        rising = applied & ~levels[: len(applied)]
        indices = np.flatnonzero(rising)
        self.edge_parts.append([indices + TICKS_PER_CLOCK * self.ulx3s.clock, rising[indices]])
        self.record_rows(self.ulx3s.run_pins(applied))

    def record_rows(self, rows):
        self.row_parts.append(rows)
        for clock, pins in zip(rows["clock"].tolist(), rows["pins"].tolist(), strict=True):
            if pins != self.output_pins:
                previous = self.dither, self.dac.code
                *dac_levels, self.dither, self.locked = (
                    pins >> index & 1 for index in range(len(OUTPUT_PINS))
                )
                self.dac.apply_levels(
                    clock * CLOCK_S * 1e9, **dict(zip(OUTPUT_PINS, dac_levels, strict=False))
                )
                self.output_pins = pins
                if (self.dither, self.dac.code) != previous:
                    self.changes.append((clock, self.dither, self.dac.code))

    @property
    def rows(self):
        return np.concatenate(self.row_parts)

    def get_tags(self):
        """Return the tick and the channel of each rising edge."""
        ticks, edges = np.concatenate(self.edge_parts, axis=1)
        indices, channels = np.nonzero(edges[:, None] >> np.arange(2) & 1)
        return ticks[indices], np.ascontiguousarray(channels)


class ClosedLoop:
    """Starts the lock of `ulx3s` with the model at `path`, and detaches the host.

    The laser follows the dither pin and the DAC after `delay_clocks`.
    """

    def __init__(self, ulx3s, path, delay_clocks):
        self.model, self.delay_clocks, delay_s = open_lock_model(path), delay_clocks, delay_clocks * CLOCK_S
        gains = Gains(f"{MHZ_PER_VOLT} MHz", (0.1, 2.4), SAFE_VOLTS, delay_s)
        wiring = Wiring(DAC_VOLTS, modulator_delay=delay_s)
        with BoardLock(path, ulx3s.device, timeout_s=SLOW_TIMEOUT_S) as lock:
            lock.start(gains, wiring)
        self.configuration = configure_start(self.model, CLOCK_MHZ, wiring, gains)
        self.recorder = PinRecorder(ulx3s)
        self.recorder.run_clocks(2 * delay_clocks)

    def send_poisson_pulses(self, rate, clock_count, seed):
        """Send `rate` pulses a second, half to each detector. Each has a dead time of 3 ticks."""
        rng, tick_count = np.random.default_rng(seed), TICKS_PER_CLOCK * clock_count
        delays = PULSE_TICKS + rng.geometric(1 / (2 / (rate * TICK_S) - PULSE_TICKS), (2, clock_count))
        ticks = delays.cumsum(axis=1)
        is_inside = ticks < tick_count
        self.recorder.run_clocks(clock_count, ticks[is_inside], np.nonzero(is_inside)[0])

    def run_atom(self, efficiency, duration_s, seed):
        """Simulate the model's atom on `draw_trajectory`.

        Returns:
            For each interval of `delay_clocks`: its first clock, the line, the coupling, the DAC's code, the
            detuning and the pin `locked`. Frequencies are in MHz.
        """
        model, recorder, rng = self.model, self.recorder, np.random.default_rng(seed)
        experiment = parse_experiment(model.bundle.experiment)
        setting = experiment.make_setting({"efficiency": efficiency})
        table = tabulate_hazards(experiment.apparatus, setting, model.parameter.name, (0.7, 1.0))
        trajectory = draw_trajectory(model, self.delay_clocks * CLOCK_S, duration_s, rng)
        mhz, clock_lifetimes = model.parse_value("1 MHz", "unit"), CLOCK_S / model.lifetime_s
        gain = MHZ_PER_VOLT * (1 + GAIN_ERROR) * mhz
        phase_clocks = np.column_stack([np.zeros(2), rng.standard_exponential(2)])
        times, marks = np.empty(self.delay_clocks), np.empty(self.delay_clocks, np.uint8)
        changes, change_index, pulse_count, samples = recorder.changes, 0, 0, []
        for offset, coupling in zip(*trajectory, strict=True):
            # The pins of the previous interval act on this one.
            origin, start, count = recorder.ulx3s.clock - self.delay_clocks, 0, 0
            while start < self.delay_clocks:
                while change_index + 1 < len(changes) and changes[change_index + 1][0] <= origin + start:
                    change_index += 1
                _, dither, code = changes[change_index]
                is_last = change_index + 1 == len(changes)
                end = self.delay_clocks if is_last else changes[change_index + 1][0] - origin
                detuning = offset + gain * (code / 2**16 * DAC_VOLTS - SAFE_VOLTS)
                span, phase = (start * clock_lifetimes, end * clock_lifetimes), 1 - dither
                count = draw_segment(
                    table, phase, detuning, coupling, *span, phase_clocks[phase], rng, times, marks, count
                )
                start = end
            samples.append(
                (recorder.ulx3s.clock, offset / mhz, coupling, code, detuning / mhz, recorder.locked)
            )
            # The model has the dead time of two detectors, but does not say which one clicked.
            ticks = np.ceil(times[:count] / clock_lifetimes * TICKS_PER_CLOCK)
            recorder.run_clocks(self.delay_clocks, ticks, (pulse_count + np.arange(count)) % 2)
            pulse_count += count
        return np.rec.fromrecords(samples, names="clock,line,coupling,code,detuning,locked")


def run_reference_loop(loop):
    """Run the host's encoder, the integer network and the reference servo on the recorded pulses.

    The simulated design gives only the order of the servo's events, and the words that start a window.

    Returns:
        The expected and the actual delay words, results and DAC codes. The indices of the words with the gap
        flag, and of those at which the servo requests one. The clocks from the pulse that completes a window
        to its result, and to the DAC's update if there is one.
    """
    recorder, bundle, (settings, window, stride) = loop.recorder, loop.model.bundle, loop.configuration
    settings = ServoSettings.from_words(
        [settings["servo"] >> 32 * index & 2**32 - 1 for index in range(WORD_COUNT)]
    )
    recorder.run_clocks(2000)  # The last results leave the core.
    rows, code, (tags, channels) = recorder.rows, bundle.network.code, recorder.get_tags()
    start_clock = next(clock for clock, dither, _ in recorder.changes if dither)
    options = TagOptions((0, 1), phase_offset_s=loop.delay_clocks * CLOCK_S)
    encoder = TagEncoder(bundle.marking, bundle.tick, code.tick_bits, options, bundle.tick, bundle.lifetime_s)
    words, times, _, _ = encoder.encode(tags - TICKS_PER_CLOCK * start_clock, channels)
    ticks, marks, _ = code.unpack(words)
    is_kept = ticks < code.max_ticks
    words, times = code.pack(ticks, marks, encode_tracked_fields(0, PRIOR_STD))[is_kept], times[is_kept]

    row_indices, kinds = np.nonzero(rows["strobes"][:, None] >> np.arange(len(STROBES)) & 1)
    is_word, is_result = (kinds == STROBES.index(name) for name in ("word", "result"))
    actual_words = rows["word"][row_indices[is_word]] % 2**32
    starts = np.flatnonzero(actual_words & GAP_FLAG)
    results, last_indices = [], []
    for start, stop in zip(starts, [*starts[1:], len(words)], strict=True):
        results.append(Reference(bundle.network).run(words[start:stop], window, stride))
        results[-1][:1, -1] |= FLAG_GAP
        last_indices.append(np.arange(start + window - 1, stop, stride))
    results, last_indices = np.concatenate(results), np.concatenate(last_indices)

    events = np.zeros((len(kinds), 5), np.int64)
    events[:, 0] = np.array([Event.STEP, Event.PHOTON, Event.GAP, Event.RESULT])[kinds]
    events[is_word, 1], events[is_result, 1:] = marks[is_kept] // bundle.marking.channel_count, results
    codes, _, restarts = Servo(settings).apply_events(events).T
    is_change = np.diff(codes, prepend=settings.safe_code) != 0
    update_clocks, actual_codes = np.array(
        [(round(time_ns * 1e-9 / CLOCK_S), code) for time_ns, code in recorder.dac.updates]
    ).T
    is_in_run = update_clocks > start_clock + 100
    # A pulse may arrive up to a tick before the edge that samples it.
    pulse_clocks = start_clock + (times[last_indices] - 1) / TICKS_PER_CLOCK
    change_indices = np.flatnonzero(is_result[is_change]).clip(max=is_in_run.sum() - 1)
    return SimpleNamespace(
        words=(words, actual_words % GAP_FLAG),
        results=(results, rows["result"][row_indices[is_result]]),
        codes=(codes[is_change], actual_codes[is_in_run]),
        flagged_indices=starts,
        restart_indices=np.cumsum(is_word)[restarts == 1],
        overflow_count=(~is_kept).sum(),
        latency_clocks=update_clocks[is_in_run][change_indices] - pulse_clocks[is_change[is_result]],
        result_clocks=rows["clock"][row_indices[is_result]],
        result_latency_clocks=rows["clock"][row_indices[is_result]] - pulse_clocks,
    )


def summarize_episodes(trace, settling_fraction=0.05):
    """Return for each of `EPISODES` its samples, those after the first `settling_fraction` of the run, and
    the seconds until the pin `locked` is set with a detuning below 1 MHz.
    """
    starts = np.ceil(np.array(list(EPISODES.values())) * len(trace)).astype(int)
    episodes = {}
    for name, samples in zip(EPISODES, np.split(trace, starts[1:]), strict=True):
        clocks = samples.clock[(samples.locked == 1) & (np.abs(samples.detuning) < 1)] - samples.clock[0]
        settled = samples[round(settling_fraction * len(trace)) :]
        episodes[name] = SimpleNamespace(
            samples=samples,
            settled=settled,
            rms_mhz=np.sqrt(np.mean(settled.detuning**2)),
            lock_time_s=clocks[0] * CLOCK_S if len(clocks) else math.inf,
        )
    return episodes
