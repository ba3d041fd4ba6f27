"""Java's properties files, as `server.properties` is one."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping

from tinybroker.config.setting import ConfigError

MAX_FILE_BYTES = 1024 * 1024

_BLANK = " \t\f"
_ENTRY = re.compile(r"((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_CONTINUATION = re.compile(r"(\\\\)|\\(?:(?:\r\n|\r|\n)[ \t\f]*|\Z)")
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, with which it begins
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_properties(path: str | os.PathLike[str]) -> dict[str, str]:
    """The entries of a file. Raises `ConfigError`, naming the file."""
    try:
        return parse_properties(read_text(path))
    except ValueError as error:
        raise _unreadable(path, error) from None


def read_text(path: str | os.PathLike[str]) -> str:
    """A file of settings, in whichever encoding it has. Raises `ConfigError`, naming the file."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES} bytes long")
        return _decode(data)
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from None


def _unreadable(path: str | os.PathLike[str], error: Exception) -> ConfigError:
    reason = error.strerror if isinstance(error, OSError) else error
    return ConfigError(f"Cannot read settings from {os.fspath(path)!r}: {reason}")


def parse_properties(text: str) -> dict[str, str]:
    """As in Java, the last entry of a name wins. Raises `ValueError`, naming the line."""
    entries = {}
    for number, line in _logical_lines(text):
        match = _ENTRY.fullmatch(line)
        assert match is not None
        try:
            entries[_unescape(match[1])] = _unescape(match[2])
        except ValueError:
            raise ValueError(f"line {number} has a malformed \\uXXXX escape") from None
    return entries


def parse_value(text: str) -> str:
    """What Java reads where `text` follows `NAME=`, but that a bare line break does not end it."""
    if "\\" not in text:
        return text
    try:
        return _unescape(_CONTINUATION.sub(lambda match: match[1] or "", text))
    except ValueError:
        raise ValueError("it has a malformed \\uXXXX escape; write \\\\ for a backslash") from None


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and 0 in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding is not None:
            raise ValueError(f"byte {error.start} is not valid {error.encoding}") from None
        text = data.decode("latin-1")  # what Java itself reads
    if "\0" in text:
        raise ValueError("it is not a text file")
    return text


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = enumerate((line.lstrip(_BLANK) for line in re.split(r"\r\n|\r|\n", text)), 1)
    for number, line in lines:
        if not line or line[0] in "#!":
            continue
        parts = [line]
        while (len(parts[-1]) - len(parts[-1].rstrip("\\"))) % 2:
            parts[-1] = parts[-1][:-1]
            parts.append(next(lines, (0, ""))[1])
        if any(parts):
            yield number, "".join(parts)


def _unescape(text: str) -> str:
    def replace(match: re.Match[str]) -> str:
        escape = match[1]
        return chr(int(escape[1:], 16)) if escape[0] == "u" else _CONTROLS.get(escape, escape)

    # Java spells a character beyond 16 bits as two escapes, which the round trip joins.
    return _ESCAPE.sub(replace, text).encode("utf-16", "surrogatepass").decode("utf-16")


def read_security(path: str) -> dict[str, str]:
    return security_of(read_properties(path))


def security_of(properties: Mapping[str, str]) -> dict[str, str]:
    """The TLS and SASL settings of a client, but for those that only tune Java's."""
    from tinybroker.config.kafka_only import is_harmless

    return {
        name: text
        for name, text in properties.items()
        if name.startswith(("security.", "ssl.", "sasl.")) and not is_harmless(name, text)
    }
