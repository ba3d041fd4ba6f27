"""The principal of a client certificate, spelt and mapped as Kafka does."""

import re
from collections.abc import Iterator

from tinybroker.config.setting import ConfigError, quote

ANONYMOUS = "User:ANONYMOUS"

_KEYWORDS = {
    "2.5.4.3": "CN",
    "2.5.4.6": "C",
    "2.5.4.7": "L",
    "2.5.4.8": "ST",
    "2.5.4.9": "STREET",
    "2.5.4.10": "O",
    "2.5.4.11": "OU",
    "0.9.2342.19200300.100.1.1": "UID",
    "0.9.2342.19200300.100.1.25": "DC",
}
_TEXT_TAGS = {12: "utf-8", 19: "ascii", 20: "latin-1", 22: "ascii", 27: "ascii", 30: "utf-16-be"}
_VERSION_TAG = 0xA0
_RULE = re.compile(r"\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)")


def distinguished_name(certificate: bytes) -> str:
    """The subject of a verified DER certificate, in Java's rendering of RFC 2253."""
    ((_, whole, _),) = _elements(certificate)
    _, signed, _ = next(_elements(whole))
    fields = [content for tag, content, _ in _elements(signed) if tag != _VERSION_TAG]
    parts = [
        "+".join(_attribute(pair) for _, pair, _ in _elements(attributes))
        for _, attributes, _ in _elements(fields[4])
    ]
    return ",".join(reversed(parts))


def _elements(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """The tag, the content and the whole encoding of each."""
    start = 0
    while start < len(data):
        size, content = data[start + 1], start + 2
        if size > 0x7F:
            content += size & 0x7F
            size = int.from_bytes(data[start + 2 : content])
        yield data[start], data[content : content + size], data[start : content + size]
        start = content + size


def _attribute(pair: bytes) -> str:
    (_, encoded_oid, _), (tag, value, encoding) = _elements(pair)
    oid = _dotted(encoded_oid)
    if oid not in _KEYWORDS or tag not in _TEXT_TAGS:
        return f"{_KEYWORDS.get(oid, oid)}=#{encoding.hex()}"
    text = re.sub(r'[,=+<>#;"\\]', r"\\\g<0>", value.decode(_TEXT_TAGS[tag], "replace"))
    text = re.sub(r"^[ \r]+|[ \r]+\Z", lambda ends: "".join(f"\\{c}" for c in ends[0]), text)
    return f"{_KEYWORDS[oid]}=" + text.replace("\0", "\\00")


def _dotted(oid: bytes) -> str:
    numbers, number = [], 0
    for byte in oid:
        number = number << 7 | byte & 0x7F
        if byte < 0x80:
            numbers.append(number)
            number = 0
    first = min(numbers[0] // 40, 2)
    return ".".join(map(str, (first, numbers[0] - 40 * first, *numbers[1:])))


class MappingRules:
    """`ssl.principal.mapping.rules`: the first rule that matches a name rewrites it."""

    def __init__(self, text: str) -> None:
        self._rules: list[tuple[re.Pattern[str] | None, str, str]] = []
        rest = text or "DEFAULT"
        while rest:
            match = _RULE.match(rest)
            try:
                if match is None:
                    raise re.error("expected DEFAULT or RULE:pattern/replacement/[LU]")
                pattern = None if match[1] is None else re.compile(match[1])
            except re.error as error:
                raise ConfigError(
                    f"ssl.principal.mapping.rules at {quote(rest)}: {error}"
                ) from None
            self._rules.append((pattern, match[2], match[3]))
            rest = rest[match.end() :]

    def principal(self, certificate: bytes | None) -> str | None:
        """None if no rule matches."""
        if certificate is None:
            return ANONYMOUS
        name = distinguished_name(certificate)
        for pattern, replacement, case in self._rules:
            if pattern is None:
                return f"User:{name}"
            if match := pattern.fullmatch(name):
                name = _expand(match, replacement)
                return f"User:{name.lower() if case == 'L' else name.upper() if case else name}"
        return None


def _expand(match: re.Match[str], replacement: str) -> str:
    def fill(part: re.Match[str]) -> str:
        if part[1] is not None:
            return part[1]
        return (match[int(part[2])] or "") if int(part[2]) <= match.re.groups else part[0]

    return re.sub(r"\\(.)|\$(\d)", fill, replacement)
