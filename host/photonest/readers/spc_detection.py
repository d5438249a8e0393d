"""Selects the record layout of a `.spc` file, which no signature identifies."""

import struct
from pathlib import Path

import numpy as np

from photonest.readers.byte_stream import ByteStream
from photonest.readers.decoding import RecordError
from photonest.readers.options import SYNC
from photonest.readers.spc import MODULE_NAMES, SpcLayout, create_decoder, parse_header
from photonest.support.errors import BadDataError

_SAMPLE_RECORD_COUNTS = (2**8, 2**10, 2**12, 2**14, 2**16, 2**18)
_SETUP_HEADER = struct.Struct("<H30xH")
"""The revision, whose bits 4..11 are the module code, and the validity mark."""
_VALID_SETUP = 0x5555
_FORMATS_BY_MODULE = {
    **dict.fromkeys((0x20, 0x25, 0x26, 0x28, 0x2A, 0x2B, 0x2E, *range(0x80, 0x8B)), ("spc",)),
    **dict.fromkeys((0x21, 0x22), ("spc-6xx-256", "spc-6xx-4096")),
    **dict.fromkeys(range(0x8B, 0x8F), ("spc-qc",)),
}
_UNSUPPORTED_MODULES = {0x23: "SPC-700", 0x24: "SPC-730", 0x27: "SPC-930", 0x29: "DPC-230"}


def detect_spc_format(stream: ByteStream) -> str:
    """Return the only key of `MODULE_NAMES` that fits the file, without consuming any of `stream`.

    The evidence is the module in the `.set` file beside it, then the header, then the order of the times.
    """
    header, module_code = stream.peek(6), _read_module_code(stream.path)
    if module_code in _UNSUPPORTED_MODULES:
        raise BadDataError(f"the .set file names an unsupported module, {_UNSUPPORTED_MODULES[module_code]}")
    names = _FORMATS_BY_MODULE.get(module_code, tuple(MODULE_NAMES))
    layouts = {name: layout for name in names if (layout := parse_header(header, name))}
    for record_count in _SAMPLE_RECORD_COUNTS:
        if len(layouts) <= 1:
            break
        sample = stream.peek(4 * record_count)
        counts = {name: _count_repeated_times(sample, layout, stream) for name, layout in layouts.items()}
        repeat_counts = {name: count for name, count in counts.items() if count is not None}
        # One converter cannot record two photons in a tick. This is the weaker evidence, so it comes last.
        is_last_sample = record_count == _SAMPLE_RECORD_COUNTS[-1]
        max_repeats = 2 * min(repeat_counts.values(), default=0) if is_last_sample else len(sample)
        layouts = {name: layouts[name] for name, count in repeat_counts.items() if count <= max_repeats}
    if len(layouts) == 1:
        return next(iter(layouts))
    options = ", ".join(f"{name} ({MODULE_NAMES[name]})" for name in layouts or MODULE_NAMES)
    if layouts:
        problem = "the records fit several Becker & Hickl layouts, and no .set file names the module"
    elif module_code in _FORMATS_BY_MODULE:
        problem = "the data fit no Becker & Hickl FIFO layout of the module in the .set file"
    else:
        problem = "the data are damaged or fit no Becker & Hickl FIFO layout"
    raise BadDataError(f"{problem}; select the layout with --input-format: {options}")


def _read_module_code(path: Path) -> int:
    """Return the module code in the `.set` file beside `path`, or -1 if there is no valid one."""
    stem = Path(path.name.removesuffix(".gz")).stem
    for setup_path in (path.with_name(f"{stem}.set"), path.with_name(f"{stem}.SET")):
        if setup_path.is_file():
            with setup_path.open("rb") as file:
                header = file.read(_SETUP_HEADER.size).ljust(_SETUP_HEADER.size, b"\0")
            revision, validity = _SETUP_HEADER.unpack(header)
            if validity == _VALID_SETUP:
                return int(revision >> 4 & 0xFF)
    return -1


def _count_repeated_times(sample: bytes, layout: SpcLayout, stream: ByteStream) -> int | None:
    """Return the number of zero delays, or None if `layout` gives an invalid record or a backward step."""
    raw = np.frombuffer(sample, layout.dtype, len(sample) // layout.dtype.itemsize)[1:]
    if not len(raw):
        return 0
    try:
        records = create_decoder(layout, stream)(0, raw)
    except RecordError:
        return None
    delays = np.diff(records.ticks[records.channels < SYNC])
    return None if (delays < 0).any() else int(np.count_nonzero(delays == 0))
