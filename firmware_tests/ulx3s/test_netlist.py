from closed_loop import BRIGHT_ATOM_PATH, ClosedLoop, summarize_episodes
from photonest.board import serial_core
from photonest.ulx3s import flow
from simulated_ulx3s import SLOW_TIMEOUT_S, SimulatedUlx3s, compile_netlist


def test_the_synthesized_netlist_passes_the_self_test_and_locks(tmp_path, monkeypatch):
    monkeypatch.setattr(serial_core, "FIRST_RETRANSMISSION_S", SLOW_TIMEOUT_S)
    with SimulatedUlx3s(compile_netlist(tmp_path, flow.synthesize_design())) as ulx3s:
        loop = ClosedLoop(ulx3s, BRIGHT_ATOM_PATH, delay_clocks=437)
        episodes = summarize_episodes(loop.run_atom("28 %", 1.5e-3, seed=0))
    assert episodes["start"].lock_time_s < 0.4e-3 and episodes["dimmed"].rms_mhz < 1
    assert not episodes["blocked"].samples.locked[-1] and episodes["unblocked"].samples.locked[-1]
