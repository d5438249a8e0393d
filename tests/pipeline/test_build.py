import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from experiments import TINY_TOML
from photonest import api
from photonest.cli.main import app
from photonest.training import loop

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tiny_build(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a build")
    (directory / "tiny.toml").write_text(TINY_TOML)
    return directory, api.build(directory / "tiny.toml", directory / "out", allow_unusable=True)


@pytest.fixture
def build_copy(tiny_build, tmp_path):
    return shutil.copytree(tiny_build[0], tmp_path / "copy")


def run_and_list_stages(directory, until="convert", **options):
    return [
        run.name
        for run in api.run_stages(directory / "tiny.toml", directory / "out", until, **options)
        if not run.reused
    ]


def test_a_build_learns_and_its_firmware_gives_the_same_estimates(tiny_build):
    directory, result = tiny_build
    assert result.verification.mismatches == 0
    assert result.bundle.quality["parameters"]["delta"]["rmse"] < 0.3  # the prior alone gives 0.62
    delays = api.sample(directory / "tiny.toml", 4800, {"delta": 1.6})
    software, csim = (
        api.Estimator(directory / "out", backend=name).feed(delays) for name in ("software", "csim")
    )
    assert np.array_equal(software.means, csim.means)
    assert software.means.mean() == pytest.approx(1.6, abs=0.2)


def test_an_unchanged_experiment_reuses_every_stage_even_with_new_comments(build_copy):
    (build_copy / "tiny.toml").write_text("# a note\n" + TINY_TOML)
    assert run_and_list_stages(build_copy) == []


@pytest.mark.parametrize(
    ("old", "new", "stages"),
    [
        ("omega = 1.0", "omega = 1.1", ["simulate", "train"]),
        ("seed = 3", "seed = 4", ["simulate", "train"]),
        ("rows = 256", "rows = 128", ["simulate", "train"]),
        ("members = 2", "members = 3", ["train"]),
        ("quantized_steps = 10", "quantized_steps = 11", []),
    ],
)
def test_a_change_reruns_the_stages_that_depend_on_it(build_copy, old, new, stages):
    (build_copy / "tiny.toml").write_text(TINY_TOML.replace(old, new))
    assert run_and_list_stages(build_copy, "train") == stages


def test_other_bits_keep_the_float_network_and_regenerate_the_firmware(build_copy):
    (build_copy / "tiny.toml").write_text(TINY_TOML + "[bits]\nweights = 4\n")
    assert run_and_list_stages(build_copy) == ["quantize", "export", "convert"]


def test_a_damaged_stage_is_rebuilt(build_copy):
    (build_copy / "out/float.pt").write_bytes(b"cut short")
    assert run_and_list_stages(build_copy, "train") == ["train"]


def test_an_interrupted_build_resumes_and_ends_with_the_same_bundle(tiny_build, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    (tmp_path / "tiny.toml").write_text(TINY_TOML)
    reports = []

    def interrupt_each_task_once(task, fraction):
        reports.append((task, fraction))
        if task in ("Training", "Learning drift", "Quantizing") and fraction == 0.5:
            raise KeyboardInterrupt

    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            run_and_list_stages(tmp_path, "quantize", progress=interrupt_each_task_once)
    assert run_and_list_stages(tmp_path, "quantize", progress=interrupt_each_task_once) == ["quantize"]
    assert len(reports) == len(set(reports))
    assert (tmp_path / "out/model.photonest").read_bytes() == (
        tiny_build[0] / "out/model.photonest"
    ).read_bytes()


def test_a_directory_with_the_users_own_firmware_is_not_modified(tiny_build, tmp_path):
    (tmp_path / "firmware").mkdir()
    with pytest.raises(api.PhotonestError, match="not a build directory"):
        api.build(tiny_build[0] / "tiny.toml", tmp_path)


def test_the_commands_run_a_stage_and_sample_delays(build_copy):
    experiment = str(build_copy / "tiny.toml")
    assert CliRunner().invoke(app, ["train", experiment, "-o", str(build_copy / "out")]).output == (
        "simulate reused, train reused\n"
    )
    CliRunner().invoke(app, ["sample", experiment, "-o", str(build_copy / "d.csv"), "--set", "delta=2"])
    assert np.loadtxt(build_copy / "d.csv", skiprows=1).mean() == pytest.approx(2**2 + 2.25, rel=0.02)


def test_another_board_reruns_only_the_conversion(build_copy):
    assert run_and_list_stages(build_copy, "evaluate", board="pynq-z2") == ["convert"]
    assert "set part xc7z020" in (build_copy / "out/firmware/build_prj.tcl").read_text()
    assert run_and_list_stages(build_copy, "evaluate", board="PYNQ-Z2") == []


def test_a_model_too_large_for_the_board_is_rejected_before_any_work(tmp_path):
    (tmp_path / "tiny.toml").write_text(
        TINY_TOML.replace("members = 2", "members = 16").replace("[8]", "[128, 128]")
    )
    with pytest.raises(api.PhotonestError, match="does not fit a PYNQ-Z2"):
        run_and_list_stages(tmp_path, board="PYNQ-Z2")
    assert not (tmp_path / "out").exists()


def test_an_unusable_model_fails_the_build_and_has_no_ok_row(tmp_path):
    (tmp_path / "short.toml").write_text(TINY_TOML.replace("steps = 60", "steps = 10"))
    with pytest.raises(
        api.PhotonestError, match=r"unusable: the RMSE of delta is .* times that of exact Bayes"
    ):
        api.build(tmp_path / "short.toml", tmp_path / "out")
    rows = api.Estimator(tmp_path / "out").feed(api.sample(tmp_path / "short.toml", 48_000, {"delta": 0.1}))
    assert rows.status.min() == api.Status.SUSPECT
    assert set(rows.cause) == {"model failed its quality check"}


def test_the_bundle_and_the_report_do_not_depend_on_the_worker_count(tiny_build, build_copy):
    (build_copy / "out/stages/quantize").unlink()
    (build_copy / "out/report.json").unlink()
    assert run_and_list_stages(build_copy, "evaluate", workers=2) == ["quantize", "evaluate"]
    assert tiny_build[1].bundle.monitor
    for name in ("model.photonest", "report.json"):
        assert (build_copy / "out" / name).read_bytes() == (tiny_build[0] / "out" / name).read_bytes()
