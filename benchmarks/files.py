"""Reading speed: PTU to estimates against ptufile's decoding, and each reader beside a baseline.

Run: python benchmarks/files.py [TAGS]
"""

import argparse
import multiprocessing
import re
import struct
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from inputs import LIFETIME, draw_delays, to_tags
from timing import describe_machine, format_markdown_table, time_calls

from photonest.readers.formats import read_source
from photonest.readers.options import ReadOptions
from photonest.readers.plain_tags import QUTAG_RECORD, SWABIAN_RECORD
from photonest.runs.batch import estimate_file
from photonest.support.arrays import Int64Array

BLOCK_SIZE = 10**6
ROUNDS = 3
T2, T3 = 0x00010207, 0x00010307
RECORD_FORMATS = ("quTAG", "qutag", QUTAG_RECORD, 40), ("Swabian", "dump", SWABIAN_RECORD, 0)
END_TO_END_HEADER = [
    "tags",
    "ptufile (s)",
    "photonest (s)",
    "ratio",
    "ptufile peak (MB)",
    "photonest peak (MB)",
]


def generate_tag_blocks(count: int) -> Iterator[Int64Array]:
    """Yield `count` nominal time tags in picoseconds."""
    clock = 0
    for start in range(0, count, BLOCK_SIZE):
        tags = clock + to_tags(draw_delays(min(BLOCK_SIZE, count - start), seed=start))
        clock = int(tags[-1])
        yield tags


def write_ptu(path: Path, count: int, record_type: int) -> Path:
    def encode_header(record_count: int) -> bytes:
        integers = {
            "Measurement_Mode": 2 if record_type == T2 else 3,
            "TTResultFormat_TTTRRecType": record_type,
            "TTResultFormat_BitsPerRecord": 32,
            "TTResult_NumberOfRecords": record_count,
        }
        reals = {"MeasDesc_GlobalResolution": 1e-12 if record_type == T2 else 12.5e-9}
        reals["MeasDesc_Resolution"] = 1e-12
        parts = [struct.pack("<32siIq", name.encode(), -1, 0x10000008, integers[name]) for name in integers]
        parts += [struct.pack("<32siId", name.encode(), -1, 0x20000008, reals[name]) for name in reals]
        parts.append(struct.pack("<32siIq", b"Header_End", -1, 0xFFFF0008, 0))
        return b"PQTTTR\0\x001.0.00\0\0" + b"".join(parts)

    with path.open("wb") as file:
        file.write(encode_header(0))
        record_count = previous_wraps = 0
        for tags in generate_tag_blocks(count):
            coarse, fine = (tags, 0 * tags) if record_type == T2 else np.divmod(tags, 12_500)
            wraps, remainders = np.divmod(coarse, 2**25 if record_type == T2 else 2**10)
            steps, previous_wraps = np.diff(wraps, prepend=previous_wraps), wraps[-1]
            wrap_indices = np.flatnonzero(steps)
            words = np.insert(remainders | fine << 10, wrap_indices, 0xFE000000 | steps[wrap_indices]).astype(
                "<u4"
            )
            record_count += file.write(words.data) // 4
        file.seek(0)
        file.write(encode_header(record_count))
    return path


def decode_with_ptufile(path: Path) -> None:
    import ptufile

    with ptufile.PtuFile(path) as ptu:
        ptu.decode_records()


def write_estimates(path: Path) -> None:
    estimate_file("tls", path, path.with_suffix(".csv"), lifetime=LIFETIME, overwrite=True)


def read_tags(path: Path, options: ReadOptions) -> int:
    with path.open("rb") as file:
        return sum(len(batch.values) for batch in read_source(file, options).batches)


def read_peak_megabytes(call: Callable[[], None]) -> float:
    call()
    # Not getrusage, whose peak a new process inherits from its parent.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure_peak_in_subprocess(call: Callable[[], None]) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(read_peak_megabytes, call).result()


def measure_end_to_end(directory: Path, count: int) -> Iterator[list[str]]:
    for tag_count in (count // 10, count):
        path = write_ptu(directory / "t2.ptu", tag_count, T2)
        calls = {"ptufile": partial(decode_with_ptufile, path), "photonest": partial(write_estimates, path)}
        seconds = time_calls(calls, 0, ROUNDS)
        yield [
            f"{tag_count:,}",
            *(f"{seconds[name]:.3f}" for name in calls),
            f"{seconds['photonest'] / seconds['ptufile']:.2f}",
            *(f"{measure_peak_in_subprocess(call):.0f}" for call in calls.values()),
        ]


def write_reader_inputs(
    directory: Path, count: int
) -> Iterator[tuple[str, Path, dict[str, str], str, Callable[[], object]]]:
    """Yield for each reader: name, path, options, baseline name, and a baseline without validation."""
    import h5py

    tags, no_options = np.concatenate(list(generate_tag_blocks(count))), {}
    for name, record_type in (("PTU T2", T2), ("PTU T3", T3)):
        path = write_ptu(directory / "other.ptu", count, record_type)
        yield name, path, no_options, "ptufile", partial(decode_with_ptufile, path)

    with h5py.File(path := directory / "run.hdf5", "w") as file:
        file.create_dataset(
            "photon_data/timestamps", data=tags, chunks=(min(count, 8192),), compression="gzip", shuffle=True
        )
        file["photon_data/timestamps_specs/timestamps_unit"] = 1e-12
    yield "Photon-HDF5", path, no_options, "h5py", lambda: h5py.File(path)["photon_data/timestamps"][()]

    # A macro-time clock of 0.8 ns resolves the delay distribution, and wraps at most once in a delay.
    wraps, remainders = np.divmod(tags // 800, 2**12)
    words = np.append(0x80000000 | 8, remainders | np.diff(wraps, prepend=0) << 30)
    words.astype("<u4").tofile(path := directory / "run.spc")

    def unwrap_spc() -> object:
        raw = np.fromfile(path, "<u4", offset=4)
        return ((raw >> 30).cumsum(dtype=np.int64) << 12) + (raw & 0xFFF)

    yield "SPC", path, no_options, "np.fromfile and cumsum", unwrap_spc

    def select_one_channel(record: np.dtype[np.void], offset: int) -> object:
        raw = np.fromfile(path, record, offset=offset)
        return raw["time"][raw["channel"] == 1]

    for name, suffix, record, offset in RECORD_FORMATS:
        records = np.zeros(count, record)
        records["time"], records["channel"] = tags, 1
        (path := directory / f"run.{suffix}").write_bytes(bytes(offset) + records.tobytes())
        yield name, path, no_options, "np.fromfile and a mask", partial(select_one_channel, record, offset)

    def merge_in_memory() -> object:
        raw = np.fromfile(path, SWABIAN_RECORD)
        return np.sort(raw["time"] + 37_000 * (raw["channel"] == 2))

    records["channel"] = np.random.default_rng(0).integers(1, 3, count)
    records["time"] += 37_000 * (records["channel"] == 1)  # The offset of channel 2 compensates this.
    records[np.argsort(records["time"], kind="stable")].tofile(path)
    merge_options = {"channel": "1,2", "offset": "2=37ns"}
    yield "Swabian, two channels merged", path, merge_options, "np.fromfile and np.sort", merge_in_memory

    np.save(path := directory / "run.npy", tags)
    yield ".npy timestamps", path, {"unit": "ps", "holds": "timestamps"}, "np.load", partial(np.load, path)
    np.savez(path := directory / "run.npz", timestamp_ps=tags)
    yield ".npz timestamps", path, no_options, "np.load", lambda: np.load(path)["timestamp_ps"]

    tags, channels = tags[: count // 10], records["channel"][: count // 10]
    delays_ns = np.diff(tags) / 1000
    tables = {
        "CSV timestamp_ps": ("timestamp_ps", tags, "%d", no_options),
        "CSV channel, timestamp_ps": (
            "channel,timestamp_ps",
            np.c_[channels, tags],
            "%d",
            {"channel": "1,2"},
        ),
        "CSV delay_ns": ("delay_ns", delays_ns, "%s", no_options),
        "CSV delay_ns, 19 digits": ("delay_ns", delays_ns, "%.18e", no_options),
    }
    for name, (header, values, number_format, options) in tables.items():
        np.savetxt(path := directory / "run.csv", values, number_format, ",", header=header, comments="")
        load_text = partial(np.loadtxt, path, values.dtype, delimiter=",", skiprows=1)
        yield name, path, options, "np.loadtxt", load_text


def measure_readers(directory: Path, count: int) -> Iterator[list[str]]:
    for name, path, options, baseline_name, baseline in write_reader_inputs(directory, count):
        read = partial(read_tags, path, ReadOptions.parse(**options))
        seconds, millions = time_calls({"reader": read, "baseline": baseline}, 0, ROUNDS), read() / 1e6
        reader_rate, baseline_rate = (f"{millions / duration_s:.0f}" for duration_s in seconds.values())
        yield [name, reader_rate, baseline_name, baseline_rate]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tags", nargs="?", type=float, default=1e8)
    count = int(parser.parse_args().tags)
    print(f"{describe_machine()}\n\nPTU T2 to estimates in CSV, against ptufile's decoding alone:\n")
    with tempfile.TemporaryDirectory() as directory:
        print(format_markdown_table(END_TO_END_HEADER, measure_end_to_end(Path(directory), count)))
        print(f"\nReading alone, in million tags a second, on {count // 10:,} tags (CSV: a tenth of that):\n")
        rows = measure_readers(Path(directory), count // 10)
        print(format_markdown_table(["format", "photonest", "baseline", "its speed"], rows))


if __name__ == "__main__":
    main()
