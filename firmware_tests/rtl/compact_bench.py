"""cocotb tests of the compact core in which registers, streams and the reset overlap in time."""

import numpy as np
from axi_bench import LONGEST, NETWORK, Bench, bench_test, compute_expected_rows, draw_delays
from cocotb.triggers import ClockCycles

from photonest.board.compact.image import build_image
from photonest.board.interface import GAP_FLAG, Register

IMAGE = build_image(NETWORK)
WORDS = draw_delays(0, LONGEST + 3)
EXPECTED = compute_expected_rows(WORDS, LONGEST, 1)


async def write_bursts(bench, bursts):
    for register, words in bursts:
        for word in words.tolist():
            await bench.control.write_dword(register, word)


async def create_loaded_bench(dut):
    bench = await Bench.create(dut)
    await write_bursts(bench, IMAGE)
    assert await bench.control.read_dword(Register.DESIGN_ID) == NETWORK.design_id
    return bench


@bench_test
async def a_load_during_a_packet_ends_its_results_and_starts_a_new_window(dut):
    bench = await create_loaded_bench(dut)
    long_packet = np.tile(WORDS, 600)  # It outlasts the load, and its later windows must give no result.
    expected = compute_expected_rows(long_packet, LONGEST, 1)
    bench.send(long_packet)
    await ClockCycles(dut.ap_clk, 200)
    await write_bursts(bench, IMAGE)
    assert len(bench.input_clocks) < len(long_packet)
    rows = await bench.read_response(long_packet)
    assert 0 < len(rows) < 10 and np.array_equal(rows, expected[: len(rows)])
    assert np.array_equal(await bench.exchange(WORDS), EXPECTED)


@bench_test
async def a_reset_unloads_the_model_and_discards_every_window(dut):
    bench = await create_loaded_bench(dut)
    bench.send(WORDS)
    await ClockCycles(dut.ap_clk, 100)
    await bench.reset(1)
    await bench.configure(LONGEST, 1)
    await write_bursts(bench, IMAGE[-1:])  # The RAM and the CRC are intact, but that must not suffice.
    assert await bench.control.read_dword(Register.DESIGN_ID) == 0
    assert len(await bench.exchange(WORDS)) == 0
    await write_bursts(bench, IMAGE)
    assert np.array_equal(await bench.exchange(WORDS), EXPECTED)


@bench_test
async def a_blocked_output_stops_the_input_and_loses_nothing(dut):
    bench = await create_loaded_bench(dut)
    # The packet ends at every fill of the result queue near its limit, or overfills the delays' queue too.
    for result_count in (6, 7, 8, 9, 40):
        words = draw_delays(result_count, LONGEST - 1 + result_count)
        words[0] |= GAP_FLAG
        bench.sink.pause = True
        bench.send(words)
        await ClockCycles(dut.ap_clk, 700)
        bench.sink.pause = False
        assert np.array_equal(await bench.read_response(words), compute_expected_rows(words, LONGEST, 1))
    assert bench.stall_count
