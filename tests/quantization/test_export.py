from dataclasses import replace

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx

from edge_case_models import make_edge_case_convolutions, make_edge_case_network
from photonest.model.reference import evaluate_windows
from photonest.quantization.export import export_model
from photonest.quantization.layers import QuantizedNetwork
from photonest.quantization.qonnx_file import QonnxExecutor, QonnxFile, get_head_input_names
from photonest.support.errors import PhotonestError
from random_models import draw_random_ticks, make_random_network

pytestmark = pytest.mark.slow

NETWORK = make_edge_case_network()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    export_model(QuantizedNetwork(NETWORK), path)
    return path


def test_the_standard_executor_runs_the_unmodified_file(path):
    ticks = draw_random_ticks(0, (1, 20))
    padded = np.pad(ticks.astype(np.int64), ((0, 0), (0, 17)), constant_values=-1)
    words = execute_onnx(ModelWrapper(str(path)), {"ticks": padded})["words"]
    assert np.array_equal(words, evaluate_windows(NETWORK, ticks))


def test_every_length_is_exact_in_one_batch(path):
    groups = [draw_random_ticks(window, (8, window)) for window in range(1, 38)]
    words = QonnxExecutor(QonnxFile(path), 300).run(groups)
    assert np.array_equal(words, np.vstack([evaluate_windows(NETWORK, group) for group in groups]))


def test_convolutions_biases_and_ranges_are_exact_at_every_length(tmp_path):
    network = make_edge_case_convolutions()
    export_model(QuantizedNetwork(network), tmp_path / "model.onnx")
    file = QonnxFile(tmp_path / "model.onnx")
    assert file.network.design_id == network.design_id
    groups = [draw_random_ticks(window, (4, window)) for window in range(6, 42)]
    words = QonnxExecutor(file, 150).run(groups)
    assert np.array_equal(words, np.vstack([evaluate_windows(network, group) for group in groups]))


def test_too_short_a_window_fails_rather_than_taking_another_gain(path):
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        execute_onnx(ModelWrapper(str(path)), {"ticks": np.full((1, 37), -1)})


def test_the_file_holds_every_integer(path):
    assert QonnxFile(path).network.design_id == NETWORK.design_id


def test_scales_are_powers_of_two_and_biases_are_quantized(path):
    file = QonnxFile(path)
    heads = file.cut(get_head_input_names(file.network), file.head_names)
    scales = [heads.get_initializer(node.input[1]) for node in heads.get_nodes_by_op_type("Quant")]
    assert {np.frexp(scale)[0].item() for scale in scales} == {0.5}
    assert {heads.find_producer(add.input[1]).op_type for add in heads.get_nodes_by_op_type("Add")} == {
        "Quant"
    }


def test_export_is_repeatable_and_names_no_path(path, tmp_path):
    export_model(QuantizedNetwork(NETWORK), tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == path.read_bytes()
    assert b".py" not in path.read_bytes()


def test_members_with_equal_weights_are_not_merged(tmp_path):
    network = make_random_network(members=1, columns=4, hidden=(4, 4))
    network = replace(network, members=network.members * 2)
    export_model(QuantizedNetwork(network), tmp_path / "twins.onnx")
    assert QonnxFile(tmp_path / "twins.onnx").network.design_id == network.design_id


@pytest.mark.parametrize("content", [None, b"", b"not a model"])
def test_an_invalid_file_is_reported(tmp_path, content):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(PhotonestError, match=r"model\.onnx is missing, damaged or was not exported"):
        QonnxFile(tmp_path / "model.onnx")
