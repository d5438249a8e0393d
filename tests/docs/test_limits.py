"""docs/limits.md matches the constants, and input past a limit is rejected before it is read."""

import io
import re
import runpy
import struct
import zipfile

import pytest

from experiments import make_experiment
from manual import ROOT, parse_table_rows
from photonest.datasets import recorded_files, sample
from photonest.evaluation import evaluate
from photonest.experiment import load
from photonest.experiment.examples import EXAMPLES
from photonest.experiment.schema import ExperimentFile
from photonest.jobs.workers import MAX_WORKERS, Workers
from photonest.model import serialization
from photonest.readers import options, ptu
from photonest.readers.formats import read_source
from photonest.search.search import MAX_TRIALS, tune
from photonest.support.errors import PhotonestError

DOCUMENTED_LIMITS = dict(parse_table_rows(ROOT / "docs/limits.md"))
KEYS = [name.strip("`") for name in DOCUMENTED_LIMITS if re.fullmatch(r"`\w+\.\w+`", name)]


def test_the_page_is_current():
    render_page = runpy.run_path(str(ROOT / "docs/generate_limits.py"))["render_page"]
    text = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    assert render_page(text) == text, "run: python docs/generate_limits.py"
    for row_start in ("| a PTU header | ", "| `--workers` | ", "| `bits.table` | "):
        stale_text = text.replace(row_start, f"{row_start}9")
        assert stale_text != text == render_page(stale_text)


@pytest.mark.parametrize("name", KEYS)
def test_a_key_accepts_its_bounds_and_rejects_values_outside(name):
    first, second = map(int, re.findall(r"\d+", DOCUMENTED_LIMITS[f"`{name}`"].replace(",", "")))
    section, key = name.split(".")
    if key == "hidden":
        valid_values, invalid_values = [[second] * first], [[second] * (first + 1), [second + 1]]
    else:
        valid_values, invalid_values = [first, second], [first - 1, second + 1]
    for value in valid_values:
        ExperimentFile.model_validate({"system": {}, section: {key: value}})
    for value in invalid_values:
        with pytest.raises(PhotonestError, match=rf"{name} = .* is not valid"):
            make_experiment(**{section: {key: value}})


class InfiniteStream(io.RawIOBase):
    def __init__(self, start, pattern):
        self.pending_bytes, self.pattern, self.byte_count = start, pattern, 0

    def readable(self):
        return True

    def readinto(self, buffer):
        assert self.byte_count < 2 * ptu.MAX_HEADER_BYTES, "the reader did not stop at its limit"
        if not self.pending_bytes:
            self.pending_bytes = memoryview(self.pattern * 4096)
        part, self.pending_bytes = self.pending_bytes[: len(buffer)], self.pending_bytes[len(buffer) :]
        buffer[: len(part)] = part
        self.byte_count += len(part)
        return len(part)


PTU_START = b"PQTTTR\0\x001.0.00\0\0"


@pytest.mark.parametrize(
    ("start", "pattern", "message"),
    [
        (b"delay\n1\n", b"1", "longer than 65535"),
        (b"", b"a title\n", "column"),
        (PTU_START + struct.pack("<32siIq", b"Text", -1, 0x4001FFFF, 2**40), b" ", "longer than 16777216"),
        (
            PTU_START,
            struct.pack("<32siIq", b"Text", -1, 0x4001FFFF, 400) + b" " * 400,
            "longer than 16777216",
        ),
    ],
    ids=["line", "titles", "one PTU tag", "many PTU tags"],
)
def test_an_infinite_stream_is_rejected(start, pattern, message):
    with pytest.raises(PhotonestError, match=message):
        list(read_source(io.BufferedReader(InfiniteStream(start, pattern)), options.ReadOptions()).batches)


@pytest.mark.parametrize(
    "read_file",
    [load.load_experiment, lambda path: recorded_files.read_labels(make_experiment(), path, None)],
    ids=["experiment", "labels"],
)
def test_an_oversized_file_is_rejected_before_reading(tmp_path, read_file):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**38)  # A sparse file, which uses no disk space.
    with pytest.raises(PhotonestError, match=r"too large.* MiB"):
        read_file(tmp_path / "huge")


def test_a_bundle_is_rejected_by_its_declared_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge", "w") as archive:
        archive.writestr("manifest.npy", b"")
        archive.infolist()[0].file_size = serialization.MAX_UNPACKED_BYTES + 1
    with pytest.raises(PhotonestError, match="at most 256 MiB"):
        serialization.load_bundle(tmp_path / "huge")


LARGE_CAVITY = {"emitter": "optomechanical", "cavity_levels": 1000, "phonon_levels": 1000}
OVERSIZED_JOBS = {
    "data set": (
        lambda: make_experiment(training={"records": 10**7}, window={"length": 101}),
        "1,000,000,000",
    ),
    "levels": (lambda: make_experiment(system=LARGE_CAVITY), "at most 1024"),
    "sample": (lambda: sample.sample("absent.toml", sample.MAX_DELAYS + 1), "100,000,000"),
    "evaluate": (lambda: evaluate.evaluate("tls", records=evaluate.MAX_RECORDS + 1), "2,000,000"),
    "tune": (lambda: tune(EXAMPLES["tls"], "absent", trials=MAX_TRIALS + 1), "10,000"),
    "workers": (lambda: Workers(MAX_WORKERS + 1), "1024"),
    "offset": (lambda: options.ReadOptions.parse(channel="0,1", offset=["1=11ms"]), "10 ms"),
}


@pytest.mark.parametrize("name", OVERSIZED_JOBS)
def test_an_oversized_job_is_rejected_before_it_starts(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start_job, message = OVERSIZED_JOBS[name]
    with pytest.raises(PhotonestError, match=message):
        start_job()
    assert not any(tmp_path.iterdir())
