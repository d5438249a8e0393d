"""The Verilog core against the reference and the C simulation."""

import os
from dataclasses import replace

import numpy as np
import pytest

from edge_case_models import make_bundle, make_edge_case_network, make_longest_network, write_build_directory
from photonest.board.interface import GAP_FLAG, Register
from photonest.firmware.csim import CSimulation
from photonest.model.reference import Reference
from photonest.model.serialization import find_bundle, load_bundle, save_bundle
from photonest.pipeline.bitstream import bitstream
from photonest.rtl.generate import write_rtl
from photonest.rtl.simulation import RtlSimulation, open_rtl
from photonest.support.errors import PhotonestError
from photonest.verification.inputs import CaseGenerator
from photonest.verification.verify import verify
from random_models import draw_random_ticks, make_random_network, simulate_random_words
from rtl_models import SMALL_CODE, make_convolving_network
from vendor_mocks import install_tool, make_vivado_files


def make_max_member_network():
    """Sixteen members at opposite range limits with maximum variance: the widest variance word."""
    base = make_random_network(1, windows=(1, 1), members=16, columns=1, hidden=(), code=SMALL_CODE)
    weights = [np.array([[32767 * sign], [32767]]) for sign in (1, -1) * 8]
    layer = replace(base.members[0][0], weight_bits=16, shift=8)
    return replace(base, members=tuple((replace(layer, weights=w),) for w in weights))


def make_wide_and_sparse_network():
    """Layers wider than a block of the adder search, with neurons that read nothing or that nothing reads.

    It is marked and tracked, with one window length.
    """
    base = make_random_network(
        2,
        windows=(64, 64),
        members=1,
        columns=2,
        hidden=(70,),
        code=SMALL_CODE,
        weight_bits=2,
        mark_bits=1,
        tracked_count=1,
    )
    first, last = base.members[0]
    first.weights[:3], last.weights[:, 5:9], last.weights[1] = 0, 0, 0
    return replace(base, length_gains=np.array([3]), feature_shifts=base.feature_shifts + 1)


def test_the_shipped_model_is_equal_on_100_000_windows(tmp_path):
    bundle = load_bundle(find_bundle("tls"))
    write_build_directory(bundle.network, tmp_path)
    save_bundle(bundle, tmp_path / "model.photonest")
    write_rtl(bundle.network, tmp_path / "rtl")
    report = verify(tmp_path, 100_000, rtl=True)
    assert (report.mismatches, report.failure) == (0, None)
    rows = {stage.name: stage.rows for stage in report.stages}
    assert (
        rows["RTL simulation"] == rows["compact core"] == rows["C simulation"] == rows["reference"] >= 100_000
    )


@pytest.mark.parametrize(
    ("make_network", "windows"),
    [
        (make_edge_case_network, 5000),
        (make_longest_network, 60),
        (make_max_member_network, 2000),
        (make_wide_and_sparse_network, 2000),
        (make_convolving_network, 2000),
    ],
)
def test_extreme_models_equal_the_reference(make_network, windows):
    bundle = make_bundle(make_network())
    core, reference = open_rtl(bundle, None), Reference(bundle.network)
    cases = [
        (case.ticks, case.window, case.stride)
        for case in CaseGenerator(bundle, windows, 1000, 0, simulate_random_words)
    ]
    assert cases
    for case in cases:
        assert np.array_equal(core.run(*case), reference.run(*case))


def test_bitstream_simulates_the_verilog_that_it_builds(build, tmp_path, monkeypatch):
    write_rtl(make_edge_case_network(), build / "rtl")
    (build / "firmware/board.txt").write_text("PYNQ-Z2\n")
    install_tool(tmp_path, "vivado", make_vivado_files())
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert bitstream(build, "rtl").is_simulated
    run = RtlSimulation.run
    monkeypatch.setattr(RtlSimulation, "run", lambda *arguments: run(*arguments) ^ 1)
    with pytest.raises(PhotonestError, match="rtl differs from the model"):
        bitstream(build, "rtl")


def test_both_cores_give_the_same_packets_and_counts(build):
    network = make_edge_case_network()
    write_rtl(network, build / "rtl")
    cores = RtlSimulation(build / "rtl", network), CSimulation(build / "firmware")
    rng = np.random.default_rng(0)
    settings = {
        Register.WINDOW: [0, 1, 5, 5, 37, 38],
        Register.STRIDE: [0, 1, 1, 2, 6],
        Register.RESET: [0, 1],
    }
    beats = 0
    for seed in range(400):
        writes = [
            (index, int(rng.choice(values))) for index, values in settings.items() if rng.random() < 0.3
        ]
        words = draw_random_ticks(seed, rng.integers(1, 60))
        words[rng.random(len(words)) < 0.02] |= GAP_FLAG
        responses = []
        for core in cores:
            for write in writes:
                core.write(*write)
            response = core.exchange(words).tolist()
            responses.append((response, core.read(Register.DELAY_COUNT), core.read(Register.RESULT_COUNT)))
        assert responses[0] == responses[1]
        beats += len(response) // network.word_count
    assert beats > 1000
