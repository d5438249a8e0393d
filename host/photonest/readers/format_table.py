"""The supported file formats. To add one, add a row here and a branch to `formats._call_reader`."""

from typing import NamedTuple


class Format(NamedTuple):
    """How a format is identified, and how it can be read."""

    signatures: tuple[bytes, ...] = ()
    """Possible first bytes of a file."""
    suffix: str | None = None
    """The extension that identifies a file without a signature."""
    needs_seek: bool = False
    """Whether it is read only from a finished file, by random access."""
    has_tick: bool = True
    """Whether its reader returns the file's own tick, which `--unit` must then equal."""


FORMATS = {
    "ptu": Format((b"PQTTTR",)),
    # The mode, T2 or T3, is read from the header, so one name per device has the signature.
    "pt2": Format((b"PicoHarp 300\0",)),
    "pt3": Format(),
    "ht2": Format((b"HydraHarp\0",)),
    "ht3": Format(),
    "photon-hdf5": Format((b"\x89HDF",), needs_seek=True),
    **dict.fromkeys(("spc", "spc-6xx-256", "spc-6xx-4096", "spc-qc"), Format()),
    "qutag": Format((b"\x87\xb3\x91\xfa",), ".qutag"),
    "swabian": Format(suffix=".dump"),
    "int64": Format(),
    "npy": Format((b"\x93NUMPY",), needs_seek=True, has_tick=False),
    "npz": Format((b"PK\x03\x04",), needs_seek=True, has_tick=False),
    "mat": Format((b"MATLAB 5.0 MAT-file", b"MATLAB 7.3 MAT-file"), needs_seek=True, has_tick=False),
    "csv": Format(has_tick=False),
}
