import numpy as np
import pytest
import torch

from photonest.model.reference import evaluate_windows
from photonest.quantization.export import export_model
from photonest.quantization.layers import QuantizedNetwork
from photonest.quantization.qonnx_file import QonnxExecutor, QonnxFile
from random_models import draw_random_words, make_random_network

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "shape",
    [
        {"windows": (1, 9), "mark_bits": 2, "tracked_count": 1, "activation_bits": 10},
        {"windows": (4, 9), "mark_bits": 1, "convolutions": ((3, 5),)},
        {"windows": (9, 9), "tracked_count": 1},
    ],
)
def test_brevitas_and_qonnx_equal_the_reference_on_random_words(shape, tmp_path):
    network = make_random_network(3, members=1, columns=4, hidden=(6,), **shape)
    code, rng, groups = network.code, np.random.default_rng(0), []
    for window in range(network.shortest_window, network.longest_window + 1):
        uniform_words = code.draw_random_ticks(40 * window, rng).reshape(40, window)
        uniform_words[0, 0] = uniform_words[1, -1] = 2**31 + 5  # counts as the largest word
        groups.append(np.vstack([uniform_words, draw_random_words(code, window, (20, window))]))
    expected = np.vstack([evaluate_windows(network, group) for group in groups])
    module = QuantizedNetwork(network)
    assert np.array_equal(np.vstack([module(torch.from_numpy(group)) for group in groups]), expected)

    export_model(module, tmp_path / "model.onnx")
    file = QonnxFile(tmp_path / "model.onnx")
    assert file.network.design_id == network.design_id
    assert np.array_equal(QonnxExecutor(file, len(expected)).run(groups), expected)
