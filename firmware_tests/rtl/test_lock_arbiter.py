"""The handover of the core's streams between the host and the loop."""

import numpy as np

from photonest.board.interface import GAP_FLAG
from vector_simulation import VectorSimulation

INPUTS = ("reset", "enable", "host_last", "host_valid", "loop_valid", "core_ready", "host_result_ready")
OUTPUTS = ("running", "owns_core", "host_ready", "core_last", "core_valid", "core_result_ready")


def test_the_loop_waits_for_the_hosts_trailer_and_ends_its_own_packet(tmp_path):
    inputs = dict.fromkeys([*INPUTS, "core_result_valid", "core_result_last"], 1)
    outputs = dict.fromkeys([*OUTPUTS, "host_result_valid", "loop_result_valid"], 1)
    arbiter = VectorSimulation(
        tmp_path,
        "photonest_arbiter",
        inputs | {"host_data": 32, "loop_data": 32},
        outputs | {"core_data": 32},
    )
    clocks = np.arange(100)

    def set_at(*indices):
        return np.isin(clocks, indices)

    # The host ends packets at 20 and 25, takes their trailers at 30 and 40, and offers a word at 55.
    response = arbiter.run(
        100,
        reset=clocks < 2,
        enable=(clocks >= 8) & (clocks < 60),
        host_valid=set_at(5, 20, 23, 25, 55),
        host_last=set_at(20, 25),
        host_data=1,
        loop_valid=1,
        loop_data=2,
        core_ready=~set_at(*range(58, 65)),
        core_result_valid=set_at(30, 35, 40, 50, 70, 80),
        core_result_last=set_at(30, 35, 40, 80),
        host_result_ready=set_at(30, 40),
    )
    assert np.flatnonzero(response.running).tolist() == list(range(42, 60))
    assert np.flatnonzero(response.owns_core).tolist() == list(range(42, 80))
    assert response.core_data[[5, 55]].tolist() == [1, 2] and not response.host_ready[42:80].any()
    # The last word stays offered until the core is ready, and nothing follows it.
    assert np.flatnonzero(response.core_valid[42:]).max() + 42 == 64
    assert response.core_last[60:65].all() and (response.core_data[60:65] & GAP_FLAG).all()
    assert not response.core_last[42:60].any() and response.core_result_ready[42:80].all()
    assert np.flatnonzero(response.host_result_valid[:80]).tolist() == [30, 35, 40]
    assert np.flatnonzero(response.loop_result_valid).tolist() == [50]
