from dataclasses import replace

import numpy as np
import pytest
import torch

from edge_case_models import (
    make_edge_case_convolutions,
    make_edge_case_network,
    make_longest_network,
    make_small_paper_network,
)
from photonest.model.reference import compute_head_outputs, evaluate_windows
from photonest.model.word_format import OUTPUT_ONE
from photonest.quantization.extract import extract_network
from photonest.quantization.layers import QuantizedNetwork, load_module, save_module
from photonest.support.errors import PhotonestError
from random_models import draw_random_ticks, make_random_network

pytestmark = pytest.mark.slow


def run_training_steps(module, inputs):
    groups = [{"params": [parameter], "lr": step} for parameter, step in module.get_trainable_groups()]
    optimizer = torch.optim.Adam(groups)
    for _ in range(3):
        optimizer.zero_grad()
        members, drift = module.compute_head_outputs(inputs)
        (members.square().mean() + drift.square().mean()).backward()
        optimizer.step()


@pytest.mark.parametrize(
    "make_network",
    [
        make_random_network,
        make_edge_case_network,
        make_longest_network,
        make_edge_case_convolutions,
        make_small_paper_network,
    ],
)
def test_module_equals_the_reference_and_round_trips_its_integers(make_network):
    network = make_network()
    module = QuantizedNetwork(network)
    for window in (network.shortest_window, network.longest_window):
        ticks = draw_random_ticks(1, (40, window))
        assert np.array_equal(module(torch.from_numpy(ticks)), evaluate_windows(network, ticks))
    assert extract_network(module).design_id == network.design_id


def test_training_keeps_masked_weights_zero_and_stays_equal_to_the_extracted_integers():
    network = make_random_network(members=2)
    rng = np.random.default_rng(0)
    masks = [[rng.random(layer.weights.shape) < 0.7 for layer in head] for head in network.heads]
    module = QuantizedNetwork(network, masks)
    initial = extract_network(module)
    inputs = rng.integers(-128, 128, (256, network.input_count))
    run_training_steps(module, torch.tensor(inputs, dtype=torch.float32))

    trained = extract_network(module)
    for head, initial_head, head_masks in zip(trained.heads, initial.heads, masks, strict=True):
        for layer, initial_layer, mask in zip(head, initial_head, head_masks, strict=True):
            assert not layer.weights[~mask].any()
            # Three Adam steps at a rate of one step each move a weight by about three lowest bits at most.
            assert 1 <= np.abs(layer.weights - initial_layer.weights).max() <= 4
    members, drift = module.compute_head_outputs(torch.tensor(inputs, dtype=torch.float32))
    assert np.array_equal(
        members.detach() * OUTPUT_ONE, [compute_head_outputs(m, inputs) for m in trained.members]
    )
    assert np.array_equal(drift.detach() * OUTPUT_ONE, compute_head_outputs(trained.drift_head, inputs)[:, 0])


def test_loading_gives_the_saved_numbers_not_the_initial_ones(tmp_path):
    saved, other = make_random_network(1, members=1), make_random_network(2, members=1)
    save_module(QuantizedNetwork(saved), tmp_path / "brevitas.pt")
    assert extract_network(load_module(other, tmp_path / "brevitas.pt")).design_id == saved.design_id


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("fault", ["missing", "empty", "truncated", "other shape", "code"])
def test_an_invalid_file_is_reported_and_runs_no_code(tmp_path, fault):
    path = tmp_path / "brevitas.pt"
    if fault != "missing":
        save_module(QuantizedNetwork(make_random_network(members=2)), path)
    if fault in ("empty", "truncated"):
        path.write_bytes(path.read_bytes()[: 5000 * (fault == "truncated")])
    if fault == "code":
        torch.save(TouchOnUnpickle(tmp_path / "ran"), path)
    with pytest.raises(PhotonestError, match=r"brevitas\.pt is missing, damaged or belongs to another model"):
        load_module(make_random_network(members=1), path)
    assert not (tmp_path / "ran").exists()


def test_sums_that_float32_cannot_hold_are_refused():
    network = make_edge_case_network()
    hidden, last = network.drift_head
    with pytest.raises(PhotonestError, match=r"accumulator.*use fewer bits"):
        replace(network, drift_head=(replace(hidden, bits=10), last))
