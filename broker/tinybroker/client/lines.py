"""The lines of a stream, however it was saved, as UTF-8 or as the bytes that they are."""

import codecs
import re
from collections.abc import Iterable, Iterator

from tinybroker.errors import ArgumentError

MAX_LINE_BYTES = 100 << 20

# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_UNMARKED_UTF16 = re.compile(rb"([^\0]\0){4}|(\0[^\0]){4}")
_LINE_END = re.compile(rb"\r*\n|\r(?=[^\r\n])")


def read_lines(chunks: Iterable[bytes], encoding: str | None = None) -> Iterator[list[bytes]]:
    """The lines that each chunk completes, without their ends, so that none waits for later ones.

    A line ends in LF or CR LF; in a bare CR only where the first line does.
    """
    pending = bytearray()
    end: bytes | None = None
    for chunk in _without_mark(_as_utf8(iter(chunks), encoding)):
        searched = max(len(pending) - 1, 0)
        pending += chunk
        if end is None and (first := _LINE_END.search(pending, searched)):
            end = first[0][-1:]
        if end is not None and (last := pending.rfind(end, searched)) >= 0:
            yield [line.removesuffix(b"\r") for line in bytes(pending[:last]).split(end)]
            del pending[: last + 1]
        if len(pending) > MAX_LINE_BYTES:
            raise ArgumentError(f"a line is longer than {MAX_LINE_BYTES >> 20} MiB")
    if pending:
        yield [bytes(pending).removesuffix(b"\r")]


def _as_utf8(chunks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    head = _head(chunks, _MARKS)
    if encoding is None:
        encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    if encoding is None:
        if _UNMARKED_UTF16.match(head):
            raise ArgumentError(
                "the input looks like UTF-16 without a byte order mark: "
                f"give --encoding utf-16-{'le' if head[0] else 'be'}, or utf-8 if it is not"
            )
        yield head
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        yield decoder.decode(head).encode()
        for chunk in chunks:
            yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        reason = getattr(error, "reason", error)
        raise ArgumentError(f"the input is not {encoding}: {reason}") from None


def _without_mark(chunks: Iterator[bytes]) -> Iterator[bytes]:
    yield _head(chunks, [codecs.BOM_UTF8]).removeprefix(codecs.BOM_UTF8)
    yield from chunks


def _head(chunks: Iterator[bytes], marks: Iterable[bytes]) -> bytes:
    """Enough of the start to tell whether it has one of the marks."""
    head = b""
    for chunk in chunks:
        head += chunk
        if not any(mark.startswith(head) and mark != head for mark in marks):
            break
    return head
