import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from photonest.qgan.readout import (
    build_qubit_matrices,
    compute_correction,
    compute_tensor_product,
    find_nearest_distribution,
)
from photonest.qgan.settings import Settings
from photonest.support.errors import PhotonestError

UNEQUAL = Settings(p01=[0.01, 0.2, 0.07], p10=[0.15, 0.03, 0.3])


def compute_residual(qgan_settings):
    readout = compute_tensor_product(build_qubit_matrices(qgan_settings, 3))
    return np.abs(compute_correction(qgan_settings, 3, np.random.default_rng(0)) @ readout - np.eye(8)).max()


def test_ibf_undoes_unequal_errors():
    assert compute_residual(UNEQUAL.with_changes(mitigation="ibf")) < 1e-14 < 0.3 < compute_residual(UNEQUAL)


def test_bf_carries_the_shot_noise_of_its_calibration():
    low_shot_residual, high_shot_residual = (
        compute_residual(UNEQUAL.with_changes(mitigation="bf", calibration_shots=n))
        for n in (3000, 30_000_000)
    )
    assert 0.005 < low_shot_residual < 0.1
    assert 30 < low_shot_residual / high_shot_residual < 300


def test_one_direction_may_be_given_and_the_other_is_the_readout_error():
    assert (
        build_qubit_matrices(Settings(readout_error=0.1, p01=0.0), 2).tolist() == [[[1, 0.1], [0, 0.9]]] * 2
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"readout_error": 0.5, "mitigation": "ibf"}, "singular: with p01 = 0.5"),
        ({"p01": [0, 0.3, 0], "p10": [0, 0.7, 0], "mitigation": "bf"}, "singular.*qubit 1"),
        ({"readout_error": 0.45, "mitigation": "bf"}, "singular within the noise.*1,000,000"),
        ({"p01": [0.1, 0.2], "mitigation": "bf"}, "p01 has 2 values; expected 1 or 3"),
    ],
)
def test_invalid_readout_settings_are_rejected(options, message):
    with pytest.raises(PhotonestError, match=message):
        compute_residual(Settings(**options))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(-0.5, 1), min_size=8, max_size=8))
def test_no_distribution_is_nearer_to_the_quasi_probabilities(values):
    quasi = np.array(values) + (1 - sum(values)) / 8
    actual = find_nearest_distribution(quasi)
    assert actual.min() >= 0
    assert actual.sum() == pytest.approx(1)
    # A point of a convex set is the nearest if no corner lies at an acute angle from it.
    assert ((np.eye(8) - actual) @ (quasi - actual)).max() < 1e-12
