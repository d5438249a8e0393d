"""cocotb tests of the Verilog core's ports. test_ports.py builds the core and starts them."""

import os
import random
from itertools import count, pairwise
from pathlib import Path

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import (
    AxiLiteBus,
    AxiLiteMaster,
    AxiStreamBus,
    AxiStreamFrame,
    AxiStreamSink,
    AxiStreamSource,
)

from photonest.board.interface import FLAG_GAP, GAP_FLAG, Register, read_response
from photonest.model.reference import Reference
from photonest.model.serialization import load_bundle
from photonest.model.word_format import FLAGS_INDEX

NETWORK = load_bundle(Path(os.environ["PHOTONEST_BUNDLE"])).network
SHORTEST, LONGEST = NETWORK.shortest_window, NETWORK.longest_window
MAX_CLOCKS = 24
bench_test = cocotb.test(timeout_time=1, timeout_unit="ms")


def draw_delays(seed, length, gap_fraction=0.0):
    """Every code about equally often, so that sums swing widely and some delays are out of range."""
    rng = np.random.default_rng(seed)
    code = NETWORK.code
    words = code.randomize_inputs(rng.choice(code.pack_every_mark(code.compute_first_ticks()), length), rng)
    words[rng.random(length) < 0.3 / LONGEST] = GAP_FLAG - 1
    words[rng.random(length) < gap_fraction] |= GAP_FLAG
    return words


def compute_expected_rows(words, window, stride):
    """For words that start a new window."""
    runs = []
    for run in np.split(words, np.flatnonzero(words & GAP_FLAG)):
        runs.append(Reference(NETWORK).run(run & (GAP_FLAG - 1), window, stride))
        runs[-1][:1, FLAGS_INDEX] |= FLAG_GAP
    return np.concatenate(runs)


def generate_stalls(seed, max_stall):
    rng = random.Random(seed)
    while True:
        yield from [False] * rng.choice([1, 1, 2, 5, 60])
        yield from [True] * rng.choice([1, 1, 2, rng.randint(1, max_stall)])


class Bench:
    def __init__(self, dut):
        self.dut = dut
        dut.ap_rst_n.value = 0
        Clock(dut.ap_clk, 10, "ns").start()
        clocking = {"clock": dut.ap_clk, "reset": dut.ap_rst_n, "reset_active_level": False}
        self.source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "delays"), **clocking)
        self.sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "results"), **clocking)
        self.control = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi_control"), **clocking)
        self.input_clocks, self.output_clocks, self.stall_count = [], [], 0
        cocotb.start_soon(self._monitor_handshakes())

    @classmethod
    async def create(cls, dut, window=LONGEST, stride=1):
        bench = cls(dut)
        await bench.reset(3)
        await bench.configure(window, stride)
        return bench

    async def _monitor_handshakes(self):
        """Records the clock of every handshake, and asserts that a valid output beat is stable until
        accepted.
        """
        dut, pending_beat = self.dut, None
        for clock in count():
            await RisingEdge(dut.ap_clk)
            if not dut.ap_rst_n.value:
                pending_beat = None
                continue
            if dut.delays_TVALID.value and dut.delays_TREADY.value:
                self.input_clocks.append(clock)
            elif dut.delays_TVALID.value:
                self.stall_count += 1
            beat = (dut.results_TDATA.value, dut.results_TLAST.value) if dut.results_TVALID.value else None
            assert pending_beat is None or beat == pending_beat
            pending_beat = None if dut.results_TREADY.value else beat
            if beat and not pending_beat:
                self.output_clocks.append(clock)

    async def reset(self, clocks):
        self.dut.ap_rst_n.value = 0
        await ClockCycles(self.dut.ap_clk, clocks)
        self.dut.ap_rst_n.value = 1
        await RisingEdge(self.dut.ap_clk)
        self.source.clear()
        self.sink.clear()

    async def configure(self, window, stride):
        await self.control.write_dword(Register.WINDOW, window)
        await self.control.write_dword(Register.STRIDE, stride)

    async def read_counters(self):
        return [
            await self.control.read_dword(offset) for offset in (Register.DELAY_COUNT, Register.RESULT_COUNT)
        ]

    def send(self, words):
        self.source.send_nowait(AxiStreamFrame(words.tobytes()))

    async def read_response(self, words):
        """The rows of the next output packet, whose trailer must be that of `words`."""
        frame = await self.sink.recv()
        return read_response(words, np.frombuffer(frame.tdata, np.uint32), NETWORK.word_count)

    async def exchange(self, *packets):
        for packet in packets:
            self.send(packet)
        return np.concatenate([await self.read_response(packet) for packet in packets])


@bench_test
async def one_photon_a_clock_and_a_prompt_response(dut):
    bench = await Bench.create(dut)
    words = draw_delays(0, LONGEST + 500)
    assert np.array_equal(await bench.exchange(words), compute_expected_rows(words, LONGEST, 1))
    assert bench.input_clocks[-1] - bench.input_clocks[0] + 1 == len(words)
    (latency,) = set(np.subtract(bench.output_clocks[:-1], bench.input_clocks[LONGEST - 1 :]))
    assert latency == dut.LATENCY.value.to_unsigned() <= MAX_CLOCKS
    print(
        f"measured: {len(words)} delays in as many clocks, each result {latency} clocks after its last delay"
    )


@bench_test
async def random_stalls_gaps_and_packet_lengths(dut):
    bench = await Bench.create(dut)
    bench.source.set_pause_generator(generate_stalls(1, 8))
    bench.sink.set_pause_generator(generate_stalls(2, 200))
    rng = np.random.default_rng(3)
    for token, stride in enumerate([1, 1, 2, 5, LONGEST], start=1):
        window = int(rng.integers(max(SHORTEST, stride), LONGEST + 1))
        await bench.configure(window, stride)
        await bench.control.write_dword(Register.RESET, token)
        ends = np.cumsum([0, *rng.permutation([1, 1, 2, window, *rng.integers(1, 200, 6)])])
        words = draw_delays(token, ends[-1], gap_fraction=0.2 / window)
        rows = await bench.exchange(*(words[start:end] for start, end in pairwise(ends)))
        assert len(rows) and np.array_equal(rows, compute_expected_rows(words, window, stride))
        assert await bench.read_counters() == [len(words), len(rows)]


@bench_test
async def a_blocked_output_stops_the_input_and_loses_nothing(dut):
    bench = await Bench.create(dut)
    # The packet ends at every fill of the queue near its limit, where the trailer still needs an entry.
    for results in [*range(24, 40), 200]:
        words = draw_delays(results, LONGEST - 1 + results)
        words[0] |= GAP_FLAG
        bench.sink.pause = True
        bench.send(words)
        await ClockCycles(dut.ap_clk, LONGEST + 80)
        bench.sink.pause = False
        assert np.array_equal(await bench.read_response(words), compute_expected_rows(words, LONGEST, 1))
    assert bench.stall_count


@bench_test
async def a_packet_that_completes_no_window_gets_a_trailer(dut):
    bench = await Bench.create(dut)
    words = draw_delays(4, LONGEST)
    assert len(await bench.exchange(words[:1], words[1:-1])) == 0
    assert np.array_equal(await bench.exchange(words[-1:]), compute_expected_rows(words, LONGEST, 1))


@bench_test
async def a_reset_at_any_moment_clears_all_state(dut):
    bench = await Bench.create(dut)
    rng = random.Random(5)
    for seed in range(12):
        bench.sink.pause = seed % 2 == 1
        bench.send(draw_delays(seed, LONGEST + 20))
        await ClockCycles(dut.ap_clk, LONGEST + 4 * seed - rng.randint(0, 3))
        await bench.reset(rng.choice([1, 1, 3]))
        bench.sink.pause = False
        assert await bench.read_counters() == [0, 0]
        assert await bench.control.read_dword(Register.WINDOW) == 0
        await bench.configure(LONGEST, 1)
        words = draw_delays(100 + seed, LONGEST + 5)
        assert np.array_equal(await bench.exchange(words), compute_expected_rows(words, LONGEST, 1))
        assert await bench.read_counters() == [len(words), 6]


@bench_test
async def only_a_changed_register_starts_a_new_window(dut):
    bench = await Bench.create(dut)
    words = draw_delays(6, LONGEST + 9)
    expected = compute_expected_rows(words, LONGEST, 1)
    await bench.exchange(words[:-4])
    await bench.configure(LONGEST, 1)
    await bench.control.write_dword(Register.RESET, 0)
    assert np.array_equal(await bench.exchange(words[-4:]), expected[-4:])
    await bench.control.write_dword(Register.RESET, 2**31)
    assert np.array_equal(await bench.exchange(words), expected)
    assert await bench.read_counters() == [len(words), len(expected)]
    await bench.configure(LONGEST, 3)
    assert np.array_equal(await bench.exchange(words), expected[::3])
    assert await bench.read_counters() == [2 * len(words), len(expected) + len(expected[::3])]


@bench_test
async def invalid_settings_give_trailers_alone(dut):
    bench = await Bench.create(dut)
    words = draw_delays(7, LONGEST + 3)
    high = 2**16  # beyond the core's counters, which must not see just the low bits
    invalid_settings = [(SHORTEST - 1, 1), (LONGEST + 1, 1), (LONGEST + high, 1)]
    for window, stride in [*invalid_settings, (LONGEST, 0), (LONGEST, LONGEST + 1), (LONGEST, 1 + high)]:
        await bench.configure(window, stride)
        assert len(await bench.exchange(words)) == 0
    await bench.configure(SHORTEST, 1)
    assert np.array_equal(await bench.exchange(words), compute_expected_rows(words, SHORTEST, 1))


@bench_test
async def registers_work_with_stalls_on_every_channel(dut):
    bench = await Bench.create(dut)
    control, write, read = bench.control, bench.control.write_if, bench.control.read_if
    channels = [write.aw_channel, write.w_channel, write.b_channel, read.ar_channel, read.r_channel]
    for seed, channel in enumerate(channels):
        channel.set_pause_generator(generate_stalls(seed, 12))
    rng = random.Random(8)
    for _ in range(15):
        values = {offset: rng.getrandbits(32) for offset in range(0, 0x80, 0x10)}
        for task in [cocotb.start_soon(control.write_dword(*item)) for item in values.items()]:
            await task
        await control.write_byte(Register.STRIDE + 2, 0)
        values[Register.STRIDE] &= 0xFF00FFFF
        expected = {offset: values[offset] for offset in (Register.WINDOW, Register.STRIDE, Register.RESET)}
        expected |= {Register.DESIGN_ID: NETWORK.design_id, Register.DELAY_COUNT: 0, 0x70: 0}
        reads = {offset: cocotb.start_soon(control.read_dword(offset)) for offset in expected}
        assert {offset: await task for offset, task in reads.items()} == expected
