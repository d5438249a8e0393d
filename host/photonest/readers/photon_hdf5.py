"""Photon-HDF5, read in slices by h5py."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import h5py
import numpy as np
from numpy.typing import NDArray

from photonest.readers import decoding
from photonest.readers.decoding import RecordError, check_records, decode_blocks, to_channels, to_ticks
from photonest.readers.interleave import interleave_blocks
from photonest.readers.options import MARKER
from photonest.readers.records import MAX_CHANNELS, Records, TagRecording
from photonest.readers.source import BATCH_VALUES
from photonest.support.errors import BadDataError

MAX_STORED_CHUNK = 2**27
"""The maximum number of values in an HDF5 chunk, which is decompressed at once."""
CHANNELS_PER_SPOT = 1000
"""In a file with several spots, a channel is this times the spot index, plus the detector."""
_MAX_COMPRESSION = 10_000
_PERIOD_TOLERANCE = 1e-3
_SPOT_GROUP = re.compile(r"photon_data([0-9]{1,6})")
_translate_errors = partial(decoding.translate_errors, "HDF5 file", OverflowError)


def read_photon_hdf5(file: BinaryIO, selected_channels: Sequence[int] = ()) -> TagRecording:
    """Read a Photon-HDF5 file.

    Args:
        file: A seekable file.
        selected_channels: If the file has several spots, only those with one of these channels are read.
            By default all are.

    Returns:
        The recording, in which each detector of each spot is a channel.
    """
    with _translate_errors():
        root = h5py.File(file, "r")
        groups = {int(match[1]): match[0] for name in root if (match := _SPOT_GROUP.fullmatch(str(name)))}
        if "photon_data" in root or len(groups) <= 1:
            group_name = groups.popitem()[1] if groups and "photon_data" not in root else "photon_data"
            return _read_spot(root, group_name, None, BATCH_VALUES)
        if len(groups) > MAX_CHANNELS:
            raise BadDataError(f"the file has {len(groups)} spots; the limit is {MAX_CHANNELS}")
        indices = {channel // CHANNELS_PER_SPOT for channel in selected_channels}
        if not indices or not indices <= groups.keys():
            indices = set(groups)
        block_length = BATCH_VALUES // len(indices)
        spots = [_read_spot(root, groups[index], index, block_length) for index in sorted(indices)]
    if len({(spot.tick_s, spot.fine_tick_s) for spot in spots}) > 1:
        raise BadDataError("the spots have different time units; select the channels of one with --channel")
    name = f"Photon-HDF5, {len(groups)} spots (channel = {CHANNELS_PER_SPOT} x spot + detector)"
    blocks = interleave_blocks([spot.blocks for spot in spots]) if len(spots) > 1 else spots[0].blocks
    return replace(spots[0], format=name, blocks=blocks, has_channels=True)


def _read_spot(root: Any, group_name: str, spot_index: int | None, block_length: int) -> TagRecording:
    """`spot_index` is None if the file has one spot, whose channels are then the detector numbers."""
    data = _find_node(root, group_name)
    arrays = {name: _open_array(data, name) for name in ("timestamps", "detectors", "nanotimes")}
    arrays = {name: array for name, array in arrays.items() if array is not None}
    tick_s = _read_number(data, "timestamps_specs/timestamps_unit")
    if "timestamps" not in arrays or tick_s is None:
        raise BadDataError(f"the file is not Photon-HDF5: it lacks /{group_name}/timestamps or their unit")
    specs = _find_node(data, "measurement_specs/detectors_specs") or {}
    marker_names = [name for name in specs if name.startswith("non_photon_id")]
    markers = [int(value) for name in marker_names for value in _read_small_dataset(specs, name)]
    fine_tick_s = _read_fine_tick_s(data, tick_s) if "nanotimes" in arrays else None
    warnings: tuple[str, ...] = ()
    if fine_tick_s is None and arrays.pop("nanotimes", None) is not None:
        resolution = f"delays are known to {tick_s * 1e9:g} ns"
        warnings = (f"the nanotimes are not tied to the timestamps' clock, so {resolution}",)
    record_count, has_detectors = len(arrays["timestamps"]), "detectors" in arrays

    def decode_records(first_record: int, indices: range) -> Records:
        raw = {name: _read_values(array, indices) for name, array in arrays.items()}
        ticks = to_ticks(raw["timestamps"], first_record)
        channels = to_channels(raw["detectors"] if has_detectors else np.zeros(len(ticks)), first_record)
        is_marker = np.isin(channels, markers) if markers else False
        if spot_index is not None:
            problem = f"of /{group_name} has detector {{}}, outside 0..{CHANNELS_PER_SPOT - 1}"
            check_records((channels < 0) | (channels >= CHANNELS_PER_SPOT), first_record, problem, channels)
            channels += spot_index * CHANNELS_PER_SPOT
        channels[is_marker] = MARKER
        fraction_read = indices.stop / record_count
        return Records(ticks, channels, first_record, fraction_read, fine_ticks=raw.get("nanotimes"))

    blocks = decode_blocks(_iter_index_ranges(arrays, group_name, block_length), decode_records)
    return TagRecording("Photon-HDF5", tick_s, blocks, fine_tick_s, warnings, has_channels=has_detectors)


def _read_values(array: Any, indices: range) -> NDArray[Any]:
    """Read `indices` of a dataset. If that fails, raise `RecordError` at the first unreadable chunk."""
    try:
        with _translate_errors():
            return array[indices.start : indices.stop]
    except BadDataError:
        chunk_length = array.chunks[0] if array.chunks else len(indices)
        for chunk_start in range(indices.start - indices.start % chunk_length, indices.stop, chunk_length):
            index = max(chunk_start, indices.start)
            try:
                with _translate_errors():
                    array[index]
            except BadDataError as error:
                raise RecordError(index, f"of {array.name} is unreadable: {error}") from error
        raise


def _iter_index_ranges(arrays: dict[str, Any], group: str, block_length: int) -> Iterator[tuple[int, range]]:
    """Yield blocks of the indices that the parallel `arrays` have in common."""
    lengths = {name: len(array) for name, array in arrays.items()}
    record_count = min(lengths.values())
    # Blocks are aligned to HDF5 chunks, so that no chunk is decompressed twice.
    chunk_length = (arrays["timestamps"].chunks or (1,))[0]
    step = chunk_length * max(1, block_length // chunk_length)
    for start in range(0, record_count, step):
        yield start, range(start, min(start + step, record_count))
    if record_count < max(lengths.values()):
        raise BadDataError(
            f"the file is damaged at record {record_count} (counting from 0): "
            f"the arrays in /{group} differ in length, {lengths}"
        )


def _read_fine_tick_s(data: Any, tick_s: float) -> float | None:
    """A nanotime counts from a laser pulse, so it adds to a timestamp only if timestamps count the pulses."""
    pulses_hz = _read_number(data, "measurement_specs/laser_repetition_rate") or 0.0
    counts_pulses = math.isclose(pulses_hz * tick_s, 1, rel_tol=_PERIOD_TOLERANCE)
    if not counts_pulses or _read_number(data, "nanotimes_specs/time_reversed"):
        return None
    return _read_number(data, "nanotimes_specs/tcspc_unit")


def _find_node(group: Any, path: str) -> Any:
    """Return the node at `path`, or None if it is absent. Links, which can read other files, are rejected."""
    for name in path.split("/"):
        link = group.get(name, getlink=True) if isinstance(group, h5py.Group) else None
        if link is None:
            return None
        group = group[name] if isinstance(link, h5py.HardLink) else None
        if group is None or (isinstance(group, h5py.Dataset) and (group.external or group.is_virtual)):
            raise BadDataError(f"{path} is a link; save the data in the file itself")
    return group


def _read_small_dataset(group: Any, path: str) -> list[Any]:
    node = _find_node(group, path)
    is_small = isinstance(node, h5py.Dataset) and node.dtype.kind in "biuf" and node.size <= BATCH_VALUES
    return np.ravel(node[()]).tolist() if is_small else []


def _read_number(group: Any, path: str) -> float | None:
    values = _read_small_dataset(group, path)
    return float(values[0]) if len(values) == 1 else None


def _open_array(group: Any, name: str) -> Any:
    array = _find_node(group, name)
    if array is None:
        return None
    if not isinstance(array, h5py.Dataset) or array.ndim != 1 or array.dtype.kind not in "iu":
        raise BadDataError(f"{name} must be integers in one dimension")
    if array.chunks and array.chunks[0] > MAX_STORED_CHUNK:
        raise BadDataError(f"{name} is stored in chunks of over {MAX_STORED_CHUNK} values; use h5repack")
    if array.nbytes > _MAX_COMPRESSION * array.id.get_storage_size():
        raise BadDataError(f"the file is truncated: most of {name} was never written")
    return array
