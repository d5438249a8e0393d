"""Opens an input and passes it to the reader of its format."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from tempfile import TemporaryFile
from typing import Any, BinaryIO, cast

from numpy.typing import NDArray

from photonest.readers.byte_stream import ByteStream
from photonest.readers.column_names import require_unit_s, resolve_unit_s
from photonest.readers.format_table import FORMATS
from photonest.readers.gzip_stream import copy_content, open_gzip
from photonest.readers.memory import is_array_input, read_memory
from photonest.readers.options import ReadOptions
from photonest.readers.records import Contents, TagRecording
from photonest.readers.signatures import GZIP_SIGNATURE, SAMPLE_BYTES, detect_format, has_signature
from photonest.readers.source import Source
from photonest.support.errors import BadDataError, PhotonestError
from photonest.support.files import require_file

Input = str | Path | Sequence[str | Path] | BinaryIO | NDArray[Any] | Mapping[str, NDArray[Any]]
"""A path, the paths of a split recording, an open binary stream, or the arrays of a .npy or .npz file."""


@contextmanager
def open_source(input: Input, options: ReadOptions) -> Iterator[Source]:
    """Open `input` as one stream of photons.

    Args:
        input: The path of a file or named pipe, the paths of a split recording in time order, an open
            binary stream, which is left open, an array, or a dict of named arrays.
        options: The channels, offsets, unit and format.

    Returns:
        A context manager for the source, whose batches can be read until it exits.
    """
    paths = get_input_paths(input)
    is_stream = not paths and not is_array_input(input)
    is_finite = cast(BinaryIO, input).seekable() if is_stream else all(path.is_file() for path in paths)
    with open_contents(input, options) as contents:
        yield _create_source(contents, options, is_finite)


@contextmanager
def open_contents(input: Input, options: ReadOptions) -> Iterator[Contents]:
    """As `open_source`, but time tags remain a `TagRecording` of all channels, with unchecked order."""
    paths = get_input_paths(input)
    with ExitStack() as stack:
        if len(paths) > 1:
            from photonest.readers.split_recording import open_split_recording

            yield stack.enter_context(open_split_recording(paths, lambda path: open_contents(path, options)))
        elif paths:
            if not paths[0].is_fifo():
                require_file(paths[0])
            yield read_contents(stack.enter_context(paths[0].open("rb")), options, stack)
        elif is_array_input(input):
            yield _check_options(read_memory(input, options), options)
        else:
            yield read_contents(cast(BinaryIO, input), options, stack)


def get_input_paths(input: Input) -> list[Path]:
    """Return the paths that `input` names, which are none for an open stream or arrays."""
    if isinstance(input, str | PurePath):
        return [Path(input)]
    if not isinstance(input, Sequence) or is_array_input(input):
        return []
    if not input:
        raise PhotonestError("expected at least one input file, got an empty sequence")
    return [Path(path) for path in input]


def read_source(file: BinaryIO, options: ReadOptions) -> Source:
    """Read the header of an open file or stream. The data are read as the source's batches are iterated."""
    return _create_source(read_contents(file, options), options, file.seekable())


def read_contents(file: BinaryIO, options: ReadOptions, stack: ExitStack | None = None) -> Contents:
    """Return a source of delays, or a recording with all of its channels and no check of their order.

    `stack` closes any temporary file. Without it, garbage collection does.
    """
    stream = ByteStream(file, growing=options.growing)
    stream.peek(1, SAMPLE_BYTES)
    if is_compressed := has_signature(stream, GZIP_SIGNATURE):
        stream = open_gzip(file, stream)
    if not stream.peek(1, SAMPLE_BYTES):
        raise BadDataError("the file is empty")
    name = options.format or detect_format(stream, options.encoding)
    if FORMATS[name].needs_seek:
        if stream.size is None:
            raise BadDataError(f"the format {name} is read only from a finished file, not from a stream")
        if is_compressed:
            file = (stack or ExitStack()).enter_context(TemporaryFile())  # noqa: SIM115
            copy_content(stream, file)
        file.seek(0)
    contents = _check_options(_call_reader(name, file, stream, options), options)
    if isinstance(contents, TagRecording) and FORMATS[name].has_tick:
        resolve_unit_s(contents.tick_s, options.unit_s)
    return contents


def _check_options(contents: Contents, options: ReadOptions) -> Contents:
    if isinstance(contents, Source):
        if options.channels:
            raise PhotonestError("a file of delays has no channels; omit --channel")
        if options.control_channels:
            raise PhotonestError("a file of delays has no reference or gate tags; these need time tags")
    elif options.holds == "delays":
        raise BadDataError(f"this format ({contents.format}) holds timestamps; omit --holds")
    return contents


def _create_source(contents: Contents, options: ReadOptions, is_finite: bool) -> Source:
    if isinstance(contents, Source):
        return contents
    from photonest.readers.tags import create_tag_source

    return create_tag_source(contents, options, finite=is_finite and not options.growing)


def _call_reader(name: str, file: BinaryIO, stream: ByteStream, options: ReadOptions) -> Contents:
    """Import the reader of the format `name`, with its libraries, and call it."""
    if name in ("ptu", "pt2", "pt3", "ht2", "ht3"):
        from photonest.readers import picoquant, picoquant_legacy, ptu

        read_header = ptu.read_ptu_header if name == "ptu" else picoquant_legacy.read_legacy_header
        return picoquant.read_picoquant(stream, read_header)
    if name == "photon-hdf5":
        from photonest.readers.photon_hdf5 import read_photon_hdf5

        return read_photon_hdf5(file, options.used_channels if options.channels else ())
    if name == "mat":
        from photonest.readers.matlab import read_matlab

        return read_matlab(file, options)
    from photonest.readers import npy, plain_tags, spc, table

    if name in spc.MODULE_NAMES:
        return spc.read_spc(stream, name)
    match name:
        case "qutag":
            return plain_tags.read_qutag(stream)
        case "swabian":
            return plain_tags.read_swabian(stream)
        case "int64":
            return plain_tags.read_int64(stream, require_unit_s(None, options.unit_s))
        case "npy":
            return npy.read_npy(file, stream.size or 0, options)
        case "npz":
            return npy.read_npz(file, options)
    return table.read_table(stream, options)
