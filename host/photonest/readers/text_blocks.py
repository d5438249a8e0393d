"""Decode a byte stream into blocks of complete rows, yielded as soon as they arrive."""

import codecs
import io
from collections.abc import Iterator

from photonest.readers.byte_stream import ByteStream
from photonest.support.errors import BadDataError

MAX_LINE = 2**16
_BLOCK_BYTES = 2**19


def iter_text_blocks(stream: ByteStream, encoding: str | None = None) -> Iterator[str]:
    """Yield blocks that end in a newline, and then any unterminated last line as a block of its own.

    An undecodable byte becomes U+FFFD, which is an error only in a cell that is used.
    """
    codec = codecs.lookup(encoding or "utf-8").name
    byte_decoder = codecs.getincrementaldecoder("utf-8-sig" if codec == "utf-8" else codec)("replace")
    decoder = io.IncrementalNewlineDecoder(byte_decoder, translate=True)
    text = ""
    try:
        while data := stream.take(1, _BLOCK_BYTES):
            text += decoder.decode(data)
            end = text.rfind("\n") + 1
            is_too_long = len(text) - end >= MAX_LINE
            if end := _find_row_end(text, end) if '"' in text else end:
                yield text[:end]
                text = text[end:]
            if is_too_long:
                problem = f"a line is longer than {MAX_LINE - 1} characters, before byte {stream.position}"
                raise BadDataError(f"{problem}. Write one value per line")
        text += decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise BadDataError(f"the text is not valid {codec} ({error}); check --encoding") from error
    # The writer of a growing file may be in the middle of a number.
    if text := text[: text.rfind("\n") + 1] if stream.growing else text:
        yield text


def _find_row_end(text: str, end: int) -> int:
    """Return the last line end up to `end` that is outside a quoted cell, or `end` after a stray quote."""
    quote_count, row_end = text.count('"', 0, end), end
    while quote_count % 2:
        line_start = text.rfind("\n", 0, text.rfind('"', 0, row_end)) + 1
        quote_count, row_end = quote_count - text.count('"', line_start, row_end), line_start
        if end - row_end > MAX_LINE:
            return end
    return row_end
