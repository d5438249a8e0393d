"""The histogram network and the adversary, against the published formulas written out in plain torch."""

import numpy as np
import pytest
import torch

from experiments import make_experiment
from photonest.datasets.coding import compute_code_centers
from photonest.datasets.windows import Windows
from photonest.model.delay_code import DelayCode
from photonest.networks.heads import apply_dropout
from photonest.networks.kinds import create_ensemble
from photonest.networks.losses import compute_member_loss
from photonest.networks.probe import Probe
from photonest.training.stopping import BestMembers

pytestmark = pytest.mark.slow

CODE, TICK = DelayCode(2, 7, 2), 1 / 128
HISTOGRAM = {"kind": "histogram", "members": 2, "hidden": [20, 6], "bins": 40, "longest_delay": 20.0}


def make_windows(codes):
    rows = np.arange(len(codes))
    return Windows(codes.ravel().astype(np.uint16), rows * 48, np.full(len(codes), 48), rows)


def compute_published_outputs(ensemble, member, delays):
    [histograms], [heads] = ensemble.histograms, ensemble.members.groups
    bandwidth = histograms.log_bandwidths[member].exp() * 20 / 39
    counts = torch.exp(-((delays[:, :, None] - torch.linspace(0, 20, 40)) ** 2) / (2 * bandwidth**2)).sum(
        dim=1
    )
    values = counts @ histograms.weights[member] + histograms.biases[member]
    for weight, bias in zip(heads.weights, heads.biases, strict=True):
        values = values.relu() @ weight[member].T + bias[member, :, 0]
    return values * heads.output_scale


def test_the_folded_histogram_has_the_outputs_and_gradients_of_the_formula():
    ensemble = create_ensemble(make_experiment(network=HISTOGRAM), TICK, CODE)
    ensemble.histograms[0].log_bandwidths.data = torch.tensor([-0.3, 0.6])
    codes = np.random.default_rng(0).integers(1, 255, size=(2, 9, 48))
    delays = torch.tensor(compute_code_centers(CODE)[codes] * TICK, dtype=torch.float32, requires_grad=True)
    probes = [Probe.from_windows(make_windows(member_codes)) for member_codes in codes]
    outputs = ensemble.compute_member_outputs(*probes)
    reference = torch.stack(
        [compute_published_outputs(ensemble, member, delays[member]) for member in range(2)]
    )
    torch.testing.assert_close(outputs, reference, atol=1e-4, rtol=0)

    weights = list(ensemble.histograms.parameters())
    *expected_gradients, delay_gradients = torch.autograd.grad(reference.square().sum(), [*weights, delays])
    for actual, expected in zip(
        torch.autograd.grad(outputs.square().sum(), weights), expected_gradients, strict=True
    ):
        assert (actual - expected).abs().max() < 2e-3 * expected.abs().max()
    slopes = np.concatenate([probe.slopes for probe in probes])
    assert np.mean(np.sign(slopes) == delay_gradients.sign().numpy().ravel()) > 0.99


def test_the_default_network_finds_the_direction_that_raises_its_loss():
    ensemble = create_ensemble(make_experiment(), TICK, CODE).eval()
    codes = np.random.default_rng(1).integers(1, 255, size=(32, 48))
    ensemble.compute_member_outputs(
        probe := Probe.from_windows(make_windows(codes))
    ).square().sum().backward()
    signs = np.sign(probe.slopes).reshape(codes.shape)
    lower_loss, base_loss, higher_loss = (
        ensemble.compute_member_outputs(make_windows(codes + k * signs)).square().sum() for k in (-1, 0, 1)
    )
    assert lower_loss < base_loss < higher_loss


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("rmse", np.sqrt((0.25**2 + 0.5**2) / 2)),
        ("msle", (np.log(2.05 / 1.525) ** 2 + np.log(2.05) ** 2) / 2),
    ],
)
def test_point_losses(loss, expected):
    experiment = make_experiment(training={"loss": loss})
    actual = compute_member_loss(experiment, None, torch.zeros(1, 2, 2), torch.tensor([[-0.25], [-0.5]]))
    assert actual == pytest.approx(expected, rel=1e-5)


def test_dropout_keeps_the_mean_and_changes_its_mask():
    rng, ones = np.random.default_rng(0), torch.ones(100, 500)
    first, second = apply_dropout(ones, 0.2, rng), apply_dropout(ones, 0.2, rng)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.04, abs=0.005)


def test_each_member_stops_independently_in_its_best_state():
    ensemble = create_ensemble(make_experiment(network=HISTOGRAM | {"hidden": [[4], [6, 3]]}), TICK, CODE)
    best, continue_flags = BestMembers(ensemble, max_stale_epochs=2), []
    for epoch, losses in enumerate([(5, 5), (6, 4), (6, 6), (1, 3), (1, 4), (1, 4)]):
        for weight in ensemble.parameters():
            weight.data.fill_(epoch)
        continue_flags.append(best.update(epoch, torch.tensor(losses, dtype=torch.float32)))
    best.restore()
    assert continue_flags == [True] * 5 + [False]
    for member, epoch in enumerate((0, 3)):
        parts = (ensemble.histograms[member], ensemble.members.groups[member])
        assert all((weight == epoch).all() for part in parts for weight in part.parameters())
