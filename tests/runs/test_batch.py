import os
import tracemalloc

import numpy as np
import pytest

from photonest.model.serialization import save_bundle
from photonest.runs.batch import estimate_file
from photonest.support.errors import PhotonestError
from ptu_files import draw_random_tags, encode_t2, write_ptu
from random_models import make_random_bundle

BUNDLE = make_random_bundle(windows=(40, 48))


def save_array(path, array):
    np.save(path, array)
    return path


def test_every_format_gives_the_same_estimates(tmp_path):
    tags = draw_random_tags(0, 1 + 5 * 48)
    delays = np.diff(tags)
    np.savetxt(tmp_path / "a.csv", delays, "%d", header="delay_ps")
    results = [
        estimate_file(BUNDLE, path, lifetime="26ns", unit=unit)
        for path, unit in [
            (write_ptu(tmp_path / "a.ptu", encode_t2(tags)), None),
            (tmp_path / "a.csv", None),
            (save_array(tmp_path / "stream.npy", delays), "ps"),
            (save_array(tmp_path / "records.npy", delays.reshape(5, 48) / 26_000), None),
        ]
    ]
    assert [result.photons for result in results] == [241, None, None, None]
    np.testing.assert_allclose(results[0].estimates.time, tags[48::48] * 1e-12)
    for result in results[1:]:
        assert (result.delays, result.windows, result.delays_left_over) == (240, 5, 0)
        assert sum(result.windows_by_status.values()) == 5
        np.testing.assert_array_equal(result.estimates.means, results[0].estimates.means)
        np.testing.assert_allclose(result.estimates.time, (tags[48::48] - tags[0]) * 1e-12)


def test_records_set_the_window(tmp_path):
    result = estimate_file(BUNDLE, save_array(tmp_path / "a.npy", np.ones((3, 42))))
    assert result.estimates.time.tolist() == [42, 84, 126]


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.ones((3, 50)), {}, "wrong record length.*40 to 48 delays, not 50"),
        (np.ones((3, 42)), {"window": 48}, "record of 42 delays, but the window is 48"),
        (np.ones((3, 48)), {"stride": 4}, "no stride"),
        (np.where(np.arange(96) == 7, np.nan, 1).reshape(2, 48), {}, "row 0, column 7"),
        (np.ones(47), {}, "one window needs 48, and the file holds 47"),
    ],
)
def test_error_names_the_input_and_preserves_the_existing_output(tmp_path, array, options, message):
    output = tmp_path / "out.csv"
    output.write_text("old")
    with pytest.raises(PhotonestError, match=rf"a\.npy: .*{message}"):
        estimate_file(BUNDLE, save_array(tmp_path / "a.npy", array), output, overwrite=True, **options)
    assert output.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npy", "out.csv"]


@pytest.mark.parametrize("column", ["delay_ps", "delay_lifetimes"])
def test_unit_must_match_the_column_unit(tmp_path, column):
    (tmp_path / "a.csv").write_text(f"{column}\n1\n")
    with pytest.raises(PhotonestError, match="its own unit"):
        estimate_file(BUNDLE, tmp_path / "a.csv", unit="ns", lifetime="26ns")


def test_only_files_are_read(tmp_path):
    with pytest.raises(PhotonestError, match="there is no file"):
        estimate_file(BUNDLE, tmp_path / "absent.npy")
    with pytest.raises(PhotonestError, match="not a regular file"):
        estimate_file(BUNDLE, tmp_path)


def test_outputs_are_replaced_only_with_overwrite_and_inputs_never(tmp_path):
    model, delays, output = (
        tmp_path / "m.photonest",
        save_array(tmp_path / "a.npy", np.ones(48)),
        tmp_path / "o.csv",
    )
    save_bundle(BUNDLE, model)
    output.write_text("old")
    (tmp_path / "link.csv").symlink_to(delays)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(PhotonestError, match="--force"):
        estimate_file(model, delays, output)
    assert output.read_text() == "old"
    for target in (delays, model, tmp_path / "link.csv"):
        with pytest.raises(PhotonestError, match="is an input"):
            estimate_file(model, delays, target, overwrite=True)
    with pytest.raises(PhotonestError, match="directory, device or pipe"):
        estimate_file(model, delays, tmp_path / "pipe", overwrite=True)
    with pytest.raises(PhotonestError, match="cannot write in the directory"):
        estimate_file(model, delays, output / "inside.csv")
    estimate_file(model, delays, output, overwrite=True)
    assert output.read_text().startswith("window,time,delta,")


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    output = tmp_path / "o.csv"
    with pytest.raises(PhotonestError, match="exists"):
        estimate_file(
            BUNDLE,
            save_array(tmp_path / "a.npy", np.ones(48)),
            output,
            progress=lambda *_: output.write_text("other"),
        )
    assert output.read_text() == "other"


@pytest.mark.parametrize("suffix", ["npy", "ptu", "csv"])
def test_memory_does_not_grow_with_the_file(tmp_path, suffix):
    def measure_peak(count):
        path = tmp_path / f"a.{suffix}"
        if suffix == "npy":
            np.save(path, np.full(count, 26_000))
        elif suffix == "ptu":
            write_ptu(path, encode_t2(np.arange(count) * 26_000))
        else:
            path.write_text("delay\n" + "26000.00000000000000000000000000\n" * (count // 8))
        tracemalloc.start()
        try:
            estimate_file(BUNDLE, path, tmp_path / "o.csv", unit="ps", lifetime="26ns", overwrite=True)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak(1000)  # imports
    assert measure_peak(1_600_000) < 1.2 * measure_peak(400_000)
