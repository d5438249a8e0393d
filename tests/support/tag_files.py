"""Small files of time tags, packed here from each format's own description."""

import io
import struct

import h5py
import numpy as np


def encode_swabian(records):
    """From (type, channel, picoseconds)."""
    return b"".join(
        struct.pack("<BxHiq", record_type, 0, channel, time) for record_type, channel, time in records
    )


def encode_qutag(records):
    """From (channel, picoseconds)."""
    header = b"\x87\xb3\x91\xfa".ljust(40, b"\0")
    return header + b"".join(struct.pack("<qH", time, channel) for channel, time in records)


def encode_spc(words, header=0x80000000 | 500):
    return np.array([header, *words], "<u4").tobytes()


def pack_spc_file(layout, ticks, channels, seed=0):
    """A FIFO file with random micro times. The tick is 50 ns, or 2.048131 ns for "qc-x04" and "qc-x06"."""
    time_bits = {"spc-6xx-256": 17, "spc-6xx-4096": 24}.get(layout, 12)
    if layout == "spc-6xx-4096":
        parts = [struct.pack("<3H", 0x1300, 500, 0)]
    elif layout.startswith("qc"):
        parts = [struct.pack("<I", 0x85000000 | (layout == "qc-x06") << 23 | 2048131)]
    else:
        parts = [struct.pack("<I", 0x98000000 | 500)]
    micro_times, overflow_total = np.random.default_rng(seed).integers(0, 4096, len(ticks)).tolist(), 0
    for tick, channel, adc in zip(map(int, ticks), map(int, channels), micro_times, strict=True):
        overflow_count, time = (tick >> time_bits) - overflow_total, tick % 2**time_bits
        overflow_total += overflow_count
        if layout == "spc-6xx-4096":
            parts += [struct.pack("<3H", 0x3000, 0, 0)] * (overflow_count - 1)
            parts.append(
                struct.pack("<HBBH", (overflow_count > 0) << 13 | adc, time >> 16, channel, time % 2**16)
            )
            continue
        if layout.startswith("qc"):
            words = [0x80000000] * overflow_count + [channel << 28 | adc << 16 | time]
        else:
            photon = (
                adc << 16 | channel << 12 | time if layout == "spc" else channel << 25 | time << 8 | adc >> 4
            )
            words = (
                [0xC0000000 | overflow_count, photon]
                if overflow_count > 1
                else [overflow_count << 30 | photon]
            )
        parts.append(struct.pack(f"<{len(words)}I", *words))
    return b"".join(parts)


def pack_spc_setup(module_code):
    """The binary header of a .set file."""
    return (
        struct.pack("<H30xH8x", module_code << 4 | 13, 0x5555)
        + b"*IDENTIFICATION\r\n*END\r\n*SETUP\r\n*END\r\n"
    )


def encode_photon_hdf5(timestamps, unit_s=1e-8, **datasets):
    """In the names of `datasets`, two underscores denote a slash."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file["photon_data/timestamps"] = timestamps
        file["photon_data/timestamps_specs/timestamps_unit"] = unit_s
        for name, value in datasets.items():
            file["photon_data/" + name.replace("__", "/")] = value
    return buffer.getvalue()


def encode_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def encode_npz(**arrays):
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def merge_channels(tags_by_channel):
    """Return tags and channels in order of time. Ties keep the order of the channels."""
    tags = np.concatenate(list(tags_by_channel.values())).astype(np.int64)
    channels = np.repeat(list(tags_by_channel), [len(values) for values in tags_by_channel.values()])
    order = np.argsort(tags, kind="stable")
    return tags[order], channels[order]
