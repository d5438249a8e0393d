"""Estimates as one HDF5 table, in a file that is valid at every instant.

A file that the HDF5 library has open is unreadable after a full disk, so the library only generates, in
memory, the header of a file that ends in a contiguous table. Rows are appended first, and then one small
write replaces the header with one that counts them.
"""

import io
from typing import Any

import h5py
import numpy as np

from photonest.streaming.columns import OutputTable
from photonest.streaming.estimates import Estimates
from photonest.streaming.status_array import STATUS_LABELS
from photonest.support.errors import PhotonestError

DATASET = "estimates"
_PAGE_BYTES = 4096
"""A write within one page is atomic with respect to SIGKILL."""
_PROBE_ROW_COUNT = 123_456_789_012
_LAYOUT_ERROR = "unexpected HDF5 header layout, which SIGKILL could corrupt; write .csv or .jsonl"
_LABELS = STATUS_LABELS.astype(bytes)


class _SparseBuffer(io.BytesIO):
    """An in-memory file that seeks past writes of zeros, so that a zero-filled table uses no memory."""

    def write(self, data: Any) -> int:
        if any(content := bytes(data)):
            return super().write(content)
        self.seek(len(content), io.SEEK_CUR)
        return len(content)


class Hdf5Rows:
    has_row_count = True

    def __init__(self, table: OutputTable) -> None:
        self._table = table
        fields = [(name, "<i8" if name == "window" else "<f8") for name in table.names[:-3]]
        self._dtype = np.dtype([*fields, ("status", _LABELS.dtype), ("cause", f"S{table.max_cause_bytes}")])
        # The library takes a millisecond for a header. But the oldest format has no checksum, and its sizes
        # are little-endian fields, so a header read as one integer grows by the same amount with each row.
        first_header, second_header = self._read_library_header(1), self._read_library_header(2)
        self._header_bytes, self._base = len(first_header), int.from_bytes(first_header, "little")
        self._step = int.from_bytes(second_header, "little") - self._base
        if self.encode_header(_PROBE_ROW_COUNT) != self._read_library_header(_PROBE_ROW_COUNT):
            raise PhotonestError(_LAYOUT_ERROR)

    def encode_header(self, row_count: int) -> bytes:
        return (self._base + (row_count - 1) * self._step).to_bytes(self._header_bytes, "little")

    def _read_library_header(self, row_count: int) -> bytes:
        image = _SparseBuffer()
        with h5py.File(image, "w", libver="earliest") as file:
            file.attrs["model"] = np.bytes_(self._table.model)
            table = file.create_dataset(DATASET, (row_count,), self._dtype, track_times=False)
            table[-1] = np.zeros((), self._dtype)  # The first write allocates the table, at the file's end.
            offset = table.id.get_offset()
        if not len(image.getvalue()) <= offset <= _PAGE_BYTES:
            raise PhotonestError(_LAYOUT_ERROR)
        return image.getvalue().ljust(offset, b"\0")

    def encode(self, estimates: Estimates) -> memoryview:
        records = np.empty(len(estimates), self._dtype)
        for column in self._table.columns:
            records[column.name] = estimates.get_values(column)
        records["status"] = _LABELS[estimates.status]
        causes, cause_indices = estimates.factorize_causes()
        records["cause"] = np.array([cause.encode() for cause in causes], self._dtype["cause"])[cause_indices]
        return records.view(np.uint8).data
