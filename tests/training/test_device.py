from dataclasses import replace

import numpy as np
import pytest
import torch

from experiments import make_experiment
from photonest.quantization.finetune import integer_network
from photonest.support.errors import PhotonestError
from photonest.training import device, fit
from photonest.training.loop import choose_device

pytestmark = pytest.mark.slow

TRAINING = {"records": 200, "batch": 32, "quantized_steps": 10, "distill": False}
NETWORK = {"members": 2, "hidden": [4, 4], "rows": 128}


def create_experiment(kind="table"):
    schedule = {"epochs": 1} if kind == "histogram" else {"steps": 10}
    return make_experiment(training=TRAINING | schedule, network=NETWORK | {"kind": kind})


def mock_gpu(monkeypatch, speedup=1.0, loss_offset=0.0, gradient_scale=1.0):
    """Report a GPU whose measurement is the CPU's with these changes."""
    measure_step = device.measure_step

    def measure_mock_step(module, compute_loss, device_name):
        cpu = replace(measure_step(module, compute_loss, "cpu"), duration_s=1.0)
        gpu = device.StepMeasurement(1 / speedup, cpu.loss + loss_offset, cpu.gradient * gradient_scale)
        return cpu if device_name == "cpu" else gpu

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(device, "measure_step", measure_mock_step)


def test_auto_is_the_cpu_without_a_probe(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [choose_device(name).type for name in ("auto", "cpu", "cuda")] == ["cpu", "cpu", "cuda"]


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ({"speedup": 3}, True),
        ({"speedup": 1.2}, False),
        ({"speedup": 3, "loss_offset": 0.5}, False),
        ({"speedup": 3, "gradient_scale": 1.1}, False),
        ({"speedup": 3, "gradient_scale": np.nan}, False),
    ],
)
def test_probe_requires_speed_and_agreement(monkeypatch, gpu, expected):
    mock_gpu(monkeypatch, **gpu)
    assert device.probe_gpu(torch.nn.Linear(2, 1), lambda layer: layer(torch.ones(2)).sum()) == expected


def test_probe_rejects_a_gpu_that_raises(monkeypatch, caplog):
    def raise_cuda_error(*arguments):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(device, "measure_step", raise_cuda_error)
    assert not device.probe_gpu(torch.nn.Linear(2, 1), raise_cuda_error)
    assert "no kernel image" in caplog.text


@pytest.mark.parametrize("kind", ["table", "convolution", "histogram"])
@pytest.mark.parametrize(("speedup", "expected_device"), [(0.5, "auto"), (3, "cuda")])
def test_fit_trains_members_on_the_probed_device(monkeypatch, kind, speedup, expected_device):
    experiment, calls = create_experiment(kind), []
    data = fit.training_data(experiment)
    mock_gpu(monkeypatch, speedup)
    monkeypatch.setattr(
        fit, "train_members", lambda resolved, *_: calls.append(resolved.file.training.device)
    )
    probed_state = fit.fit(experiment, data).ensemble.state_dict()
    assert calls == [expected_device]
    initial_state = fit.create_ensemble(experiment, data.tick, data.code).state_dict()
    torch.testing.assert_close(probed_state, initial_state, rtol=0, atol=0)


def test_checkpoint_directory_may_be_a_string_and_predict_validates_ticks(tmp_path):
    experiment = create_experiment()
    data = fit.training_data(experiment)
    model = fit.fit(experiment, data, checkpoints=str(tmp_path))
    integer_network(model, data, str(tmp_path))
    assert {path.name for path in tmp_path.iterdir()} == {"members.pt", "brevitas.pt"}
    for value in (-1, 1.5, np.nan):
        with pytest.raises(PhotonestError, match="ticks must be"):
            fit.predict(model, np.full((2, 48), value))
