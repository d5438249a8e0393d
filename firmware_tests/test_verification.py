"""The equivalence check passes on valid builds, and fails for each kind of corruption."""

import re
from functools import partial

import numpy as np
import onnx
import pytest
import torch

from command_line import run_photonest
from edge_case_models import make_bundle, make_edge_case_network, make_longest_network, write_build_directory
from experiments import make_experiment
from photonest.engine.software import Engine
from photonest.firmware.csim import CSimulation
from photonest.model.reference import Reference
from photonest.model.serialization import save_bundle
from photonest.pipeline.stages import BuildPipeline
from photonest.quantization.export import export_model
from photonest.quantization.extract import extract_network
from photonest.quantization.layers import QuantizedNetwork, save_module
from photonest.quantization.qonnx_file import QonnxExecutor
from photonest.support.errors import PhotonestError
from photonest.support.progress import ignore_progress
from photonest.verification.constants import collect_network_constants, find_altered_constants
from photonest.verification.verify import verify
from random_models import make_random_network, simulate_random_words

pytestmark = pytest.mark.slow

KINDS = {"golden", "every-code", "random", "saturating", "rounding-tie", "sliding", "simulated"}


def edit_file(path, pattern, replacement, count=0):
    text, edits = re.subn(pattern, replacement, path.read_text(), count=count)
    assert edits
    path.write_text(text)


def run_command(monkeypatch, capsys, *arguments):
    return run_photonest(monkeypatch, capsys, "verify", *arguments)


@pytest.mark.parametrize(
    ("make_network", "windows", "extra_kinds"),
    [
        (partial(make_random_network, mark_bits=1, tracked_count=1), 5000, {"every-bank", "input-bit"}),
        (make_longest_network, 60, set()),
    ],
)
def test_every_stage_is_equal(tmp_path, make_network, windows, extra_kinds):
    report = verify(write_build_directory(make_network(), tmp_path), windows, simulate=simulate_random_words)
    assert (report.mismatches, report.failure) == (0, None)
    assert [stage.rows for stage in report.stages] == [report.rows] * 5
    assert report.rows >= windows
    assert set(report.rows_by_kind) == KINDS | extra_kinds


def test_the_command_passes_an_edge_case_model_in_a_moved_directory(build, monkeypatch, capsys):
    status, output, errors = run_command(monkeypatch, capsys, build, "--windows", 5000)
    assert (status, errors) == (0, "")
    assert "0 mismatches on 5,000 windows" in output


def test_one_altered_firmware_weight_fails_the_command(build, monkeypatch, capsys):
    # Compiled first, so that a stale program would hide the change.
    weights = CSimulation(build / "firmware").constants["member1 layer 0 weights"]
    altered_value = weights.values[0] - 1 if weights.values[0] > -2 else -1
    edit_file(build / "firmware" / weights.file, r"= \{[-\d.]+", f"= {{{altered_value / 8}", count=1)
    status, _, errors = run_command(monkeypatch, capsys, build, "--windows", 200)
    assert status == 1
    assert re.search(
        r"stage 'C simulation': on golden input, row \d+ .* the mean word of p0 is -?\d+, "
        r"but should be -?\d+; "
        rf"member1 layer 0 weights \({weights.file}\), entry 0, is {altered_value:.0f}, but the bundle has",
        errors,
    )


def test_every_constant_altered_by_its_lowest_bit_is_counted(build):
    def flip_all(match):
        def flip_constant(number):
            # hls4ml writes as many decimals as a number has fraction bits.
            scale = 2 ** len(number[0].partition(".")[2])
            flipped = round(float(number[0]) * scale) ^ 1
            return repr(flipped / scale) if scale > 1 else str(flipped)

        return re.sub(r"-?\d+(\.\d+)?", flip_constant, match[0])

    firmware = build / "firmware"
    for path in [firmware / "constants.h", *firmware.glob("heads/weights/*.h")]:
        edit_file(path, r"= \{[^;]*;", flip_all)
    network = make_edge_case_network()
    scalars = ("sizes", "design ID", "opening features")
    arrays = [values for label, values in collect_network_constants(network).items() if label not in scalars]
    assert find_altered_constants(network, CSimulation(firmware))[0] == sum(map(np.size, arrays))


@pytest.mark.parametrize(
    ("file", "pattern", "replacement"),
    [
        pytest.param("heads/defines.h", "AP_RND_CONV", "AP_RND", id="layers round ties up"),
        pytest.param("estimate.h", r" - 1 \+ \(\(value >> shift\) & 1\)", "", id="features round ties up"),
        pytest.param("heads/defines.h", r"ap_fixed<25,1>", "ap_fixed<24,0>", id="accumulator one bit short"),
    ],
)
def test_incorrect_arithmetic_with_correct_constants_is_detected(build, file, pattern, replacement):
    edit_file(build / "firmware" / file, pattern, replacement)
    report = verify(build, 2000, simulate=simulate_random_words)
    assert [stage.name for stage in report.stages if stage.mismatches] == ["C simulation"]
    assert not any(stage.altered_constants for stage in report.stages)


def test_the_first_mismatched_stage_is_reported(build):
    model = onnx.load(build / "model.onnx")
    (table,) = (tensor for tensor in model.graph.initializer if tensor.name == "variance_table")
    doubled = np.minimum(onnx.numpy_helper.to_array(table) * 2, 2**22)
    table.CopyFrom(onnx.numpy_helper.from_array(doubled, table.name))
    onnx.save(model, build / "model.onnx")
    assert re.search("'QONNX'.* variance word", verify(build, 100, simulate=simulate_random_words).failure)

    state = torch.load(build / "brevitas.pt")
    state["table.weight"].neg_()
    torch.save(state, build / "brevitas.pt")
    report = verify(build, 100, simulate=simulate_random_words)
    assert "'Brevitas'" in report.failure
    assert [stage.name for stage in report.stages if stage.mismatches] == ["Brevitas", "QONNX"]


@pytest.mark.parametrize(
    ("stage_name", "stage_class", "method_name"),
    [
        ("Brevitas", QuantizedNetwork, "forward"),
        ("QONNX", QonnxExecutor, "run"),
        ("reference", Reference, "run"),
        ("engine", Engine, "run"),
        ("C simulation", CSimulation, "run"),
    ],
)
def test_a_corrupted_stage_alone_fails_on_every_window(
    original_build, monkeypatch, stage_name, stage_class, method_name
):
    original_method = getattr(stage_class, method_name)
    monkeypatch.setattr(stage_class, method_name, lambda *arguments: original_method(*arguments) ^ 1)
    report = verify(original_build, 100, simulate=simulate_random_words)
    assert report.rows > report.rows_by_kind["golden"] > 0
    assert {stage.name: stage.mismatches for stage in report.stages if stage.mismatches} == {
        stage_name: report.rows
    }


def test_qonnx_is_exported_from_the_trained_module_and_not_from_the_bundle(build):
    state = torch.load(build / "brevitas.pt")
    state["heads.chains.0.0.linear.weight"].neg_()
    torch.save(state, build / "brevitas.pt")
    BuildPipeline(make_experiment(), build, ignore_progress).export(build)
    report = verify(build, 100, simulate=simulate_random_words)
    assert [stage.name for stage in report.stages if stage.mismatches] == ["Brevitas", "QONNX"]


def test_trained_weights_between_steps_and_out_of_range_round_alike_in_every_stage(tmp_path):
    module, rng = QuantizedNetwork(make_edge_case_network()), np.random.default_rng(0)
    for layer in (layer for head in module.get_layer_chains()[1:] for layer in head):
        weights, bias = layer.linear.weight.data, layer.linear.bias.data
        weights += torch.tensor(rng.choice([-0.5, -0.3, 0.3, 0.5], weights.shape) * layer.weight_step)
        bias += torch.tensor(rng.choice([-0.5, -0.3, 0.3, 0.5], bias.shape) * layer.sum_step)
    first_layer = module.get_layer_chains()[1][0]
    first_layer.linear.weight.data[0, :2] = torch.tensor([-1e5, 1e5]) * first_layer.weight_step
    save_bundle(make_bundle(extract_network(module)), tmp_path / "model.photonest")
    save_module(module, tmp_path / "brevitas.pt")
    chain = BuildPipeline(make_experiment(), tmp_path, ignore_progress)
    chain.export(tmp_path)
    chain.convert(tmp_path)
    assert verify(tmp_path, 100, simulate=simulate_random_words).failure is None


def test_a_file_from_a_model_of_another_shape_is_reported(build):
    export_model(QuantizedNetwork(make_random_network(members=1, hidden=())), build / "model.onnx")
    with pytest.raises(PhotonestError, match=r"model\.onnx belongs to another model"):
        verify(build, 100, simulate=simulate_random_words)


def test_an_unfinished_directory_or_an_empty_request_is_rejected(build):
    with pytest.raises(PhotonestError, match="windows must be at least 1"):
        verify(build, 0)
    (build / "brevitas.pt").unlink()
    with pytest.raises(PhotonestError, match=r"holds no brevitas\.pt"):
        verify(build)
