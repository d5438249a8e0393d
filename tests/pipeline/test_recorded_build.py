"""Recordings with background counts and a stronger drive than the experiment file specifies."""

import shutil

import numpy as np
import pytest

from experiments import TINY_TOML, make_experiment
from photonest import api
from photonest.datasets.recordings import load_recordings
from photonest.experiment.load import parse_experiment
from photonest.streaming.status import Status
from photonest.training.recorded import check_steps

pytestmark = pytest.mark.slow

TRUE_APPARATUS = make_experiment(system={"omega": 1.25}, detector={"background": 0.03}).apparatus
SWEEP = np.linspace(0, 2.1, 8)
SWEEP_DELTAS = np.repeat(SWEEP, 2)[1:-1]
"""An end stands for half as much of the range as an inner point."""
INTERMEDIATE_DELTAS = (SWEEP[:-1, None] + np.diff(SWEEP)[:, None] * [0.17, 0.5, 0.83]).ravel()
BASE_TOML = (
    TINY_TOML.replace("\nsteps = 60", "\nsteps = 200")
    .replace("drift_steps = 40", "drift_steps = 300")
    .replace("records = 1000", "records = 4000")
)


def simulate_lab_delays(delta, windows, rng, **changes):
    return TRUE_APPARATUS.simulate(
        TRUE_APPARATUS.midpoint | {"delta": delta} | changes, 8, 6 * windows, rng
    ).ravel()


@pytest.fixture(scope="module")
def recorded_build(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("lab"), np.random.default_rng(1)
    text = BASE_TOML + "[tuning]\nsteps = 300\n"
    for index, delta in enumerate(SWEEP):
        np.save(directory / f"{index}.npy", simulate_lab_delays(delta, 2000, rng))
        text += f'[[recordings]]\nfile = "{index}.npy"\ndelta = {delta}\n'
    (directory / "lab.toml").write_text(text)
    (directory / "plain.toml").write_text(BASE_TOML)
    api.run_stages(directory / "plain.toml", directory / "plain", "quantize")
    return directory, api.build(directory / "lab.toml", directory / "out")


def evaluate_bundle(model, deltas):
    """RMSE, coverage and alarms on an independent photon stream."""
    rng = np.random.default_rng(2)
    runs = [api.Estimator(model).feed(simulate_lab_delays(delta, 600, rng)) for delta in deltas]
    errors = np.array([run.means[:, 0] - delta for run, delta in zip(runs, deltas, strict=True)])
    sigmas = np.array([run.sigmas[:, 0] for run in runs])
    alarms = sum(int((run.status == Status.DRIFT).sum()) for run in runs)
    return np.sqrt(np.mean(errors**2)), np.mean(np.abs(errors) <= 1.96 * sigmas), alarms


@pytest.mark.parametrize(
    "deltas",
    [SWEEP_DELTAS, INTERMEDIATE_DELTAS, INTERMEDIATE_DELTAS[1::3]],
    ids=["at points", "between", "halfway"],
)
def test_tuning_beats_the_simulation_with_calibrated_error_bars_and_no_alarm(recorded_build, deltas):
    (rmse, coverage, alarms), baseline = (
        evaluate_bundle(recorded_build[0] / "out", deltas),
        evaluate_bundle(recorded_build[0] / "plain", deltas),
    )
    assert rmse < 0.8 * baseline[0]
    assert 0.93 <= coverage <= 0.97
    assert alarms == 0


def test_the_bundle_is_verified_and_states_its_quality_on_held_out_recordings(recorded_build):
    directory, result = recorded_build
    assert result.verification.mismatches == 0
    assert result.bundle.quality["records"] == 8 * 300
    metrics = result.bundle.quality["parameters"]["delta"]
    assert metrics["rmse"] == pytest.approx(evaluate_bundle(directory / "out", SWEEP_DELTAS)[0], rel=0.1)
    assert "bayes_rmse" not in metrics


@pytest.mark.parametrize("fault", ["laser", "wrong lifetime", "blocked", "weak drive"])
def test_real_faults_of_the_lab_raise_the_alarm(recorded_build, fault):
    rng = np.random.default_rng(3)
    nominal_delays = simulate_lab_delays(0.8, 64, rng)
    delays = {
        "laser": rng.exponential(nominal_delays.mean(), nominal_delays.shape),
        "wrong lifetime": nominal_delays / 2,
        "blocked": rng.exponential(1 / 0.03, nominal_delays.shape),
        "weak drive": simulate_lab_delays(0.8, 64, rng, omega=0.6),
    }[fault]
    assert np.mean(api.Estimator(recorded_build[0] / "out").feed(delays).status >= Status.DRIFT) > 0.5


def test_a_changed_recording_is_trained_on_again_and_the_simulation_is_kept(recorded_build, tmp_path):
    directory = shutil.copytree(recorded_build[0], tmp_path / "copy")

    def run_and_list_stages():
        return [
            run.name
            for run in api.run_stages(directory / "lab.toml", directory / "out", "train")
            if not run.reused
        ]

    assert run_and_list_stages() == []
    delays = np.load(directory / "3.npy")
    delays[100] += 1
    np.save(directory / "3.npy", delays)
    assert run_and_list_stages() == ["train"]


def test_recordings_alone_are_enough(recorded_build):
    directory = recorded_build[0]
    text = (directory / "lab.toml").read_text().replace("[tuning]", '[tuning]\nstart = "scratch"')
    (directory / "alone.toml").write_text(text)
    runs = api.run_stages(directory / "alone.toml", directory / "alone", "quantize")
    assert [run.name for run in runs] == ["train", "quantize"]
    rmse, coverage, alarms = evaluate_bundle(directory / "alone", np.linspace(0.05, 2.05, 11))
    assert rmse < 1.15 * recorded_build[1].bundle.quality["parameters"]["delta"]["rmse"]
    assert 0.93 <= coverage <= 0.97
    assert alarms == 0


def test_a_sweep_that_cannot_be_interpolated_is_rejected(recorded_build):
    directory, result = recorded_build
    content = dict(result.bundle.experiment)
    order = [0, 6, 2, 4, 3, 5, 1, 7]
    content["recordings"] = [
        {"file": f"{index}.npy", "delta": float(SWEEP[i])} for i, index in enumerate(order)
    ]
    shuffled = parse_experiment(content, directory)
    with pytest.raises(api.PhotonestError, match="too coarse"):
        check_steps(shuffled, result.bundle.network, load_recordings(shuffled).training)
