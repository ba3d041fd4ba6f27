"""The lines of a file, whatever it was packed and encoded with."""

import codecs
import contextlib
import functools
import gzip
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import chardet

from tinybroker.spark.inputs.model import BadValueError, InputError, Source

MAX_LINE_CHARS = 16 << 20

_CHUNK_BYTES = 1 << 20
_SAMPLE_BYTES = 64 << 10
# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_BY_START = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf-32",
    rb"\xff\xfe|\xfe\xff": "utf-16",
    rb"\xef\xbb\xbf": "utf-8",
    rb"([^\0]\0){4}": "utf-16-le",
    rb"(\0[^\0]){4}": "utf-16-be",
}
# Bytes that the encoding cannot explain are kept as lone surrogates, so that only their row fails.
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED_BEYOND_ASCII = re.compile("[^\0-\x7f\udc80-\udcff]")
_HIGH_WORD = re.compile(rb"[^\0- ,;]{0,40}[\x80-\xff][^\0- ,;]{0,40}")
# What other code pages look like as cp1252: runs of accents, and signs or capitals within words.
_NOT_WESTERN = re.compile(
    "[\xa1-\xff]{4}|[\xc0-\xff]{3}|[a-z][\xc0-\xde\u0152\u0160\u0178\u017d]"
    "|[\xa2-\xa9\xb1-\xb3\xb6\xb8\xb9\xbc-\xbe\u0178\u0192\u02c6\u201a\u2020\u2021][a-z\xdf-\xff]"
)
_OTHER_LATIN = ("cp1250", "cp1254", "cp1257", "iso8859-2", "iso8859-9")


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
            raise InputError("it is a workbook; save the sheet as CSV")
        else:
            yield file


def find_encoding(source: Source) -> str:
    if source.options.encoding is not None:
        return source.options.encoding
    with unpacked(source.path) as file:
        start = file.read(8)
    for pattern, encoding in _BY_START.items():
        if re.match(pattern, start):
            return encoding
    sample = _legacy_sample(source.path)
    if not sample:
        return "utf-8"
    guess = codecs.lookup(chardet.detect(sample)["encoding"] or "cp1252").name
    western = sample.decode("cp1252", "surrogateescape")
    rivalled = guess in _OTHER_LATIN and sample.decode(guess, "replace") != western
    lettered = any(each.isalpha() for each in western if not each.isascii())
    if (rivalled and lettered) or _UNDECODED.search(western) or _NOT_WESTERN.search(western):
        raise InputError(f"it is not UTF-8; name its encoding, perhaps --encoding {guess}")
    source.note("is not UTF-8, and is read as cp1252; --encoding names another")
    return "cp1252"


def lines(path: Path, encoding: str) -> Iterator[str]:
    """Each ends in a line feed, whatever it ended in, but perhaps for the last."""
    with unpacked(path) as file, io.TextIOWrapper(file, encoding, "surrogateescape") as text:
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS), ""), 1):
                if len(line) == MAX_LINE_CHARS:
                    raise InputError(f"line {number} is longer than {MAX_LINE_CHARS >> 20} MiB")
                yield line.removeprefix("\ufeff")  # files that were joined have several marks
        except UnicodeError:
            raise InputError(f"it is cut short, or is not {encoding}; see --encoding") from None


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise BadValueError("it has bytes of another encoding; see --encoding") from None


def _only_member(package: zipfile.ZipFile) -> str:
    names = [n for n in package.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if {"[Content_Types].xml", "mimetype"} & set(names):
        raise InputError("it is a workbook; save the sheet as CSV")
    if len(names) != 1:
        raise InputError(f"it is a zip file with {len(names)} members; unpack it first")
    if package.getinfo(names[0]).flag_bits & 1:
        raise InputError("it is encrypted; unpack it first")
    return names[0]


def _legacy_sample(path: Path) -> bytes:
    """The words beyond ASCII; nothing for a file that is UTF-8, if only for the most part."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    sample = b""
    good = bad = 0
    with unpacked(path) as file:
        for chunk in iter(functools.partial(file.read, _CHUNK_BYTES), b""):
            text = decoder.decode(chunk)
            if chunk.isascii():
                continue
            good += len(_DECODED_BEYOND_ASCII.findall(text))
            bad += len(_UNDECODED.findall(text))
            if bad and len(sample) < _SAMPLE_BYTES:
                sample += b" ".join([*_HIGH_WORD.findall(chunk), b""])
    return sample[:_SAMPLE_BYTES] if bad > 2 * good else b""
