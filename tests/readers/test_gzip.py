import bz2
import gzip
import lzma
import tracemalloc
import zlib

import numpy as np
import pytest

from photonest.readers.formats import open_source
from photonest.readers.options import ReadOptions
from photonest.readers.source import BATCH_VALUES
from photonest.support.errors import PhotonestError
from ptu_files import draw_random_tags, encode_t2, write_ptu
from read_files import open_bytes, read_bytes, read_input, read_until_error
from tag_files import encode_npy, encode_npz, encode_photon_hdf5, encode_swabian

TAGS = draw_random_tags(0, 5000).tolist()
CSV = ("timestamp_ps\n" + "".join(f"{tag}\n" for tag in TAGS)).encode()
file_and_pipe = pytest.mark.parametrize("step", [None, 777], ids=["file", "pipe"])


@file_and_pipe
def test_streamable_formats(tmp_path, step):
    for data in (CSV, write_ptu(tmp_path / "run.ptu", encode_t2(TAGS)).read_bytes()):
        assert read_bytes(gzip.compress(data), step)[1] == TAGS
        assert read_bytes(gzip.compress(data[:1001]) + gzip.compress(data[1001:]), step)[1] == TAGS


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("run.dump.gz", encode_swabian((0, 1, tag) for tag in TAGS), TAGS),
        ("delays.npy.gz", encode_npy([2.0, 1.0]), [2, 1]),
        ("records", encode_npy(np.asfortranarray([[1, 2], [3, 4]])), [[1, 2], [3, 4]]),
        ("delays.npz.gz", encode_npz(delay=[2.0, 1.0]), [2, 1]),
        ("run.h5.gz", encode_photon_hdf5(TAGS), TAGS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_formats_that_need_a_file(tmp_path, name, data, expected):
    (tmp_path / name).write_bytes(gzip.compress(data))
    assert read_input(tmp_path / name)[1] == expected


@file_and_pipe
@pytest.mark.parametrize("removed_bytes", [1, 8, 9, 1000, 5001])
def test_truncation_keeps_every_complete_record(step, removed_bytes):
    data = gzip.compress(np.array(TAGS, "<i8").tobytes())[:-removed_bytes]
    record_count = len(zlib.decompressobj(31).decompress(data)) // 8
    message = f"gzip stream is truncated: it ends at byte {len(data)}"
    assert record_count > 3000
    assert read_until_error(open_bytes(data, step), message, format="int64", unit="ps") == TAGS[:record_count]


@file_and_pipe
def test_truncation_inside_a_number_gives_no_false_value(step):
    data = gzip.compress(CSV, compresslevel=0)[:-12]
    assert read_until_error(open_bytes(data, step), "gzip stream is truncated") == TAGS[:-1]


def test_corrupt_file_is_rejected_before_any_value():
    data = gzip.compress(b"delay\n" + b"1.5\n" * 5000, compresslevel=0).replace(b"1.5", b"9.5", 1)
    with pytest.raises(PhotonestError, match=r"corrupt.*CRC"), open_source(open_bytes(data), ReadOptions()):
        pass
    with pytest.raises(PhotonestError, match=r"corrupt.*none of its data can be trusted"):
        read_bytes(data, 777)


@pytest.mark.parametrize("format_name", ["int64", "npy"])
def test_memory_does_not_grow_with_the_content(tmp_path, format_name):
    values = np.ones(2**23, "<i8")
    data = values.tobytes() if format_name == "int64" else encode_npy(values)
    (tmp_path / "large.gz").write_bytes(gzip.compress(data, compresslevel=1))
    options = ReadOptions.parse(format=format_name, unit="ps")
    read_bytes(values[:9].tobytes(), format="int64", unit="ps")  # Loads the compiled kernels.
    tracemalloc.start()
    with open_source(tmp_path / "large.gz", options) as source:
        batch_lengths = [len(batch.values) for batch in source.batches]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert batch_lengths == [BATCH_VALUES] * (len(values) // BATCH_VALUES)
    assert peak_bytes < len(data) / 4


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b""), "empty"),
        (gzip.compress(gzip.compress(CSV)), "gzip archive"),
        (bz2.compress(CSV), "bzip2"),
        (lzma.compress(CSV), "xz archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_archives_are_rejected_by_name(data, message):
    with pytest.raises(PhotonestError, match=message):
        read_bytes(data)
