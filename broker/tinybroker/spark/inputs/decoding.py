"""The text of a file, whatever it was packed and encoded with."""

import codecs
import contextlib
import functools
import gzip
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast

from tinybroker.spark.inputs.model import BadValueError, Block, InputError

MAX_ROW_CHARS = 16 << 20
BLOCK_CHARS = 2 << 20
OTHER_ENCODING = "it has bytes of another encoding; see --encoding"

_SAMPLE_BYTES = 64 << 10
_UNNAMED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_THROUGH_FIRST_ACCENT = re.compile(rb"[\1-\x7f]*(?:[^\0\r\n]*\0.*|[^\r\n]*)", re.DOTALL)


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        magic = file.read(4)
        file.seek(0)
        if magic.startswith(b"\x1f\x8b"):
            with gzip.open(file) as inner:
                yield cast(IO[bytes], inner)
        elif magic == b"PK\x03\x04":
            with zipfile.ZipFile(file) as package, package.open(_only_member(package)) as member:
                yield member
        elif magic == b"\xd0\xcf\x11\xe0":
            raise InputError("it is an old or encrypted workbook; save the sheet as .xlsx or CSV")
        else:
            yield file


def find_encoding(path: Path) -> str:
    """The library decides, by the text up to the end of the first line that is not ASCII.

    Text with NULs, as UTF-16 has, is not cut there: one line may be too little to tell by.
    """
    import chardet

    with unpacked(path) as file:
        chunks = iter(functools.partial(file.read, _SAMPLE_BYTES), b"")
        sample = next(chunks, b"")
        if sample.isascii():
            sample = next((each for each in chunks if not each.isascii()), sample)
        sample += next(chunks, b"")
    sample = _THROUGH_FIRST_ACCENT.findall(sample)[0]
    found = chardet.detect(sample, include_encodings=("ascii", *_UNNAMED))["encoding"]
    return codecs.lookup(found or "utf-8").name


@contextlib.contextmanager
def opened(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Line ends stay. Bytes that make no sense become lone surrogates, so only their row fails."""
    with unpacked(path) as file, io.TextIOWrapper(file, encoding, "surrogateescape", "") as text:
        try:
            yield text
        except UnicodeError:
            raise InputError(f"it is cut short, or is not {encoding}; see --encoding") from None


def lines(text: IO[str]) -> Iterator[str]:
    for line in iter(lambda: text.readline(MAX_ROW_CHARS), ""):
        yield line.removeprefix("\ufeff")


def blocks(text: IO[str], first: int, whole_rows: Callable[[str], int] = len) -> Iterator[Block]:
    """The rest of `text`, from line `first`. `whole_rows` says where some lines can be cut."""
    held = ""
    while some := text.read(BLOCK_CHARS):
        end = text.readline(MAX_ROW_CHARS)
        if len(end) == MAX_ROW_CHARS:
            line = first + count_lines(held + some)
            raise InputError(f"line {line} is longer than {MAX_ROW_CHARS >> 20} MiB")
        # Files that were joined have several marks.
        held += (some + end).removeprefix("\ufeff").replace("\n\ufeff", "\n")
        cut = whole_rows(held)
        rows, held = held[:cut], held[cut:]
        if rows:
            yield Block(first, as_written(rows))
            first += count_lines(rows)
        if len(held) > MAX_ROW_CHARS:
            raise InputError(
                f"line {first} opens a quote that {MAX_ROW_CHARS >> 20} MiB do not close"
            )
    if held:
        yield Block(first, as_written(held))


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def split_lines(text: str) -> list[str]:
    """Only CR and LF end a line."""
    return (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split("\n")


def as_written(text: str) -> bytes:
    """Any text as bytes, from which `text_of` gives it back."""
    return text.encode(errors="surrogatepass")


def text_of(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise BadValueError(OTHER_ENCODING) from None


def _only_member(package: zipfile.ZipFile) -> str:
    names = [n for n in package.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if {"[Content_Types].xml", "mimetype"} & set(names):
        raise InputError("it is a document or a workbook; save the sheet as .xlsx or CSV")
    if len(names) != 1:
        raise InputError(f"it is a zip file with {len(names)} members; unpack it first")
    if package.getinfo(names[0]).flag_bits & 1:
        raise InputError("it is encrypted; unpack it first")
    return names[0]
