"""Detect a file's format from its first bytes, since extensions are unreliable."""

import codecs
from pathlib import PurePath

from photonest.readers.byte_stream import ByteStream
from photonest.readers.format_table import FORMATS
from photonest.support.errors import BadDataError

_SUPPORTED_HINT = f"photonest reads {', '.join(FORMATS)}, also in gzip"
GZIP_SIGNATURE = b"\x1f\x8b\x08"
SAMPLE_BYTES = 512

_UNSUPPORTED_SIGNATURES = {
    b"PQHISTO\0": "a PicoQuant PHU histogram, which holds no time tags",
    b"TimeHarp 200\0": "a PicoQuant TimeHarp 200 file (.t3r or .thd)",
    b"Carl Zeiss ConfoCor3": "a Zeiss ConfoCor raw file",
    b"TDSm": "a LabVIEW TDMS file",
    b"PAR1\x15": "a Parquet file",
    b"\xd0\xcf\x11\xe0": "an Excel .xls workbook; save it as CSV",
    b"\xfd7zXZ\0": "an xz archive; decompress it",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive; decompress it",
    b"7z\xbc\xaf\x27\x1c": "a 7-Zip archive; decompress it",
    b"BZh91AY&SY": "a bzip2 archive; decompress it",
    GZIP_SIGNATURE: "a gzip archive; decompress it",
}
_UNSUPPORTED_SUFFIXES = {
    ".sdt": "a Becker & Hickl SDT histogram, which holds no time tags",
    ".set": "a Becker & Hickl setup file; give the .spc file beside it",
    ".sm": "a single-molecule .sm file; convert it to Photon-HDF5 with phconvert",
}


def has_signature(stream: ByteStream, signature: bytes) -> bool:
    """Return whether `stream` starts with `signature`, waiting for bytes only while they match."""
    while len(prefix := stream.peek(1, len(signature))) < len(signature) and signature.startswith(prefix):
        if len(stream.peek(len(prefix) + 1)) == len(prefix):
            return False
    return prefix == signature


def detect_format(stream: ByteStream, encoding: str | None = None) -> str:
    """Identify the format without consuming any of `stream`.

    Args:
        stream: The decompressed input, at its first byte.
        encoding: The text encoding option. If it is set, unidentified data are read as text.

    Returns:
        A key of `FORMATS`. A known format that cannot be read raises `BadDataError` with its name.
    """
    for name, format in FORMATS.items():
        if any(has_signature(stream, signature) for signature in format.signatures):
            return name
    suffix = PurePath(stream.path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".spc":
        from photonest.readers.spc_detection import detect_spc_format

        return detect_spc_format(stream)
    for name, format in FORMATS.items():
        if suffix == format.suffix:
            return name
    if suffix == ".ttbin":
        raise BadDataError("only Swabian's library reads .ttbin; replay the file into its Dump measurement")
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if has_signature(stream, signature):
            raise BadDataError(f"this is {description}. {_SUPPORTED_HINT}")
    if encoding:
        return "csv"
    sample = stream.peek(6, SAMPLE_BYTES)
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadDataError("this is UTF-16 text, and the default encoding is UTF-8; add --encoding utf-16")
    if sample.startswith(b"\x80"):
        raise BadDataError(f"this is a Python pickle, which could run code when loaded. {_SUPPORTED_HINT}")
    if b"\0" not in sample:
        return "csv"
    if suffix == ".mat":  # Version 4 has no signature.
        return "mat"
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise BadDataError(f"this is {_UNSUPPORTED_SUFFIXES[suffix]}. {_SUPPORTED_HINT}")
    raise BadDataError(
        "this is binary data of an unknown format; name it with --input-format or, if it is text, give its "
        f"--encoding. {_SUPPORTED_HINT}"
    )
