import gzip

import numpy as np
import pytest
from scipy.integrate import quad

from photonest.qgan.target_files import read_target
from photonest.qgan.targets import create_histogram_target, create_shower_target, samples
from photonest.readers.options import ReadOptions
from photonest.support.errors import PhotonestError


@pytest.fixture
def read(tmp_path):
    def read_test_target(text, qubits=None, span=None, **options):
        (path := tmp_path / "target.csv").write_bytes(text.encode())
        return read_target(path, qubits, span, ReadOptions.parse(**options))

    return read_test_target


def test_shower_is_gamma_profile_labeled_as_synthetic():
    energy = np.array(
        [quad(lambda t: t**4 * np.exp(-t / 2), 3 * index, 3 * index + 3)[0] for index in range(8)]
    )
    assert create_shower_target().probabilities == pytest.approx(energy / energy.sum())
    assert "stand-in" in create_shower_target().description


@pytest.mark.parametrize(
    "text",
    [
        "probability\n0.1\n0.2\n0.3\n0.4",
        "\ufeffProbability\r\n0,1\r\n\r\n0,2\r\n0,3\r\n0,4\r\n",
        "Sample 3, probability of each bin\n\nBin;PROBABILITY\n0;0,1\n1;0,2\n;\n2;0,3\n3;0,4\nTotal;1\n",
        "probability\n10%\n20 %\n0.3\n40%\n",
        "delay_ns\tcounts\n5\t100\n15\t200\n25\t300\n35\t400\n",
        "count,probability\n7,0.1\n7,0.2\n7,0.3\n7,0.4\n",
        "state,count\n11,4\n00,1\n10,3\n01,2\n",
        "sample\n0\n1\n1\n2\n2\n2\n3\n3\n3\n3\n",
        "id;Sample (GeV)\n" + "".join(f"1;{v}\n" for v in ["1,5"] + ["2,6"] * 2 + ["3,6"] * 3 + ["5,5"] * 4),
    ],
)
def test_format_variants_give_same_target(read, text):
    assert read(text, 2).probabilities == pytest.approx([0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("probability\n1\n-2\n3\n4\n", {}, "line 3: the probability is negative"),
        ("probability\n0\n0\n0\n0\n", {}, "every probability is zero"),
        ("probability\nabc\n2\n3\n4\n", {}, "line 2: the probability 'abc' is not a number"),
        ("probability\n1\nnan\n3\n4\n", {}, "line 3: the probability is not a finite number"),
        ("bin,probability\n0,1\n1,\n2,3\n3,4\n", {}, "line 3: the probability is missing"),
        ("bin,count\n0,1\n1,1\n1,3\n3,4\n", {}, "bin 1 has several rows"),
        ("bin,count\n0,1\n2,1\n3,4\n", {"qubits": 2}, "bin 1 has no row"),
        ("count\n1,234\n2,000\n3,100\n4,500\n", {}, "decimals or group thousands"),
        ("probability\n1\n2\n3\n4\n5\n", {}, "5 bins.*--qubits 3"),
        ("probability\n" + "1\n" * 8, {"qubits": 2}, "need 3 qubits"),
        ("probability\n" + "1\n" * 5000, {}, "more than the 1024 bins"),
        ("probability\n" + "1\n" * 4, {"qubits": 11}, "2 to 10 qubits"),
        ("probability\n" + "1\n" * 4, {"span": (0, 1)}, "leave out --range"),
        ("probability\n" + "1\n" * 4, {"channel": 1}, "leave out the options"),
        ("probability\n", {}, "no rows"),
        ("probability,prob\n1,1\n", {}, "several columns hold probabilities"),
        ("", {}, "empty"),
        ("energy\n1\n2\n", {}, "no column named probability"),
        ("sample\n", {}, "no samples"),
        ("sample\n1.5\ninf\n", {}, "a sample is inf"),
        ("sample\n1.5\n1.5\n", {}, "cannot divide .* into 8 bins"),
        ("sample\n1.5\n", {"span": (2, 3)}, "none of the 1 values"),
        ("sample\n1.5\n", {"span": ("0", "2ns")}, "plain numbers"),
        ("delay_ns\n1.5\n", {"span": ("0", "2")}, "not a time with a unit"),
        ("delay\n0\n0\n", {}, "no delay above 0"),
    ],
)
def test_invalid_file_error_names_path_and_cause(read, text, options, message):
    with pytest.raises(PhotonestError, match=f"target.csv: .*{message}"):
        read(text, **options)


@pytest.mark.parametrize(
    ("values", "message"),
    [([1, -1, 1, 1], "bin 1.*negative"), (["a"] * 4, "numbers only"), ([[1] * 4], "one list")],
)
def test_invalid_arrays_are_rejected(values, message):
    with pytest.raises(PhotonestError, match=message):
        create_histogram_target(values)


def test_histogram_in_another_encoding_and_gzip(tmp_path):
    (path := tmp_path / "target.csv.gz").write_bytes(gzip.compress("count\n1\n2\n3\n4\n".encode("utf-16")))
    target = read_target(path, 2, None, ReadOptions.parse(encoding="utf-16"))
    assert target.probabilities == pytest.approx([0.1, 0.2, 0.3, 0.4])


def test_extra_qubits_pad_with_empty_bins():
    assert create_histogram_target([1e308, 1e308, 0], 2).probabilities.tolist() == [0.5, 0.5, 0, 0]


def test_integers_are_binned_evenly():
    assert samples([1, 2, 5, 6]).probabilities.tolist() == [0, 0.25, 0.25, 0, 0, 0.25, 0.25, 0]
    assert samples(range(10, 22)).probabilities == pytest.approx([1 / 6] * 6 + [0, 0])


def test_a_long_recording_is_binned_across_its_blocks(tmp_path):
    delays_ps = np.random.default_rng(0).integers(1, 9000, 300_000)
    np.save(path := tmp_path / "tags.npy", np.cumsum([0, *delays_ps]))
    target = read_target(path, 4, ("0", "8.0005ns"), ReadOptions.parse(unit="ps", holds="timestamps"))
    counts = np.histogram(delays_ps, 16, (0, 8000.5))[0]
    assert target.probabilities == pytest.approx(counts / counts.sum(), abs=1e-12)
    assert f"{300_000 - counts.sum():,} more lie outside" in target.description


def test_one_channel_is_binned_up_to_four_mean_delays(read):
    target = read("timestamp_ns,channel\n0,0\n1,1\n5,0\n10,0\n30,0\n", 2, channel=0)
    assert target.edges == pytest.approx([0, 10, 20, 30, 40])
    assert target.probabilities[0] == pytest.approx(2 / 3)


def test_no_delay_spans_lost_data(tmp_path):
    tags = np.zeros(
        6, dtype=[("kind", "u1"), ("spare", "u1"), ("missed", "<u2"), ("channel", "<i4"), ("ps", "<i8")]
    )
    tags["ps"], tags["channel"], tags["kind"] = [0, 1000, 1500, 3000, 3500, 4500], 1, [0, 0, 2, 3, 0, 0]
    tags.tofile(path := tmp_path / "tags.dump")
    target = read_target(path, 2, ("0", "3ns"), ReadOptions())
    assert target.probabilities.tolist() == [0, 1, 0, 0]
    assert "Data lost" in target.description
