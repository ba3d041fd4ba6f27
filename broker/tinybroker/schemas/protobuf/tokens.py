"""The tokens of a .proto file."""

import re
from typing import NamedTuple

from google.protobuf import text_encoding

from tinybroker.schemas.schema import MAX_NESTING, InvalidSchemaError, quoted

_TOKEN = re.compile(
    r"""(?P<space>[\s\ufeff]+|//[^\r\n]*|/\*(?s:.*?)\*/)
    |(?P<name>[A-Za-z_][A-Za-z0-9_]*)
    |(?P<number>\.?[0-9](?:[eE][+-]|[A-Za-z0-9.])*)
    |(?P<string>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')
    |(?P<unclosed>/\*|["'])
    |(?P<symbol>.)""",
    re.VERBOSE,
)
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,16})|(0[0-7]{0,22})|([1-9][0-9]{0,19})")


class ProtoToken(NamedTuple):
    kind: str  # name, number, string, symbol or end
    text: str
    line: int


class ProtoTokens:
    """A cursor over the tokens. Brackets are nested at most MAX_NESTING deep."""

    def __init__(self, text: str) -> None:
        self._tokens: list[ProtoToken] = []
        self._at = 0
        line, depth = 1, 0
        for match in _TOKEN.finditer(text):
            if match.lastgroup == "space":
                line += match[0].count("\n")
                continue
            if match.lastgroup == "unclosed":
                what = "comment" if match[0] == "/*" else "string"
                raise InvalidSchemaError(f"a {what} is not closed", line)
            depth += (match[0] in "{[<") - (match[0] in "}]>")
            if depth > MAX_NESTING:
                raise InvalidSchemaError(
                    f"the schema is nested over {MAX_NESTING} levels deep", line
                )
            self._tokens.append(ProtoToken(str(match.lastgroup), match[0], line))
        self._tokens.append(ProtoToken("end", "", self._tokens[-1].line if self._tokens else 1))

    def peek(self, ahead: int = 0) -> ProtoToken:
        return self._tokens[min(self._at + ahead, len(self._tokens) - 1)]

    def error(self, problem: str) -> InvalidSchemaError:
        return InvalidSchemaError(problem, self.peek().line)

    def unexpected(self, expected: str) -> InvalidSchemaError:
        found = self.peek().text
        return self.error(f"expected {expected}, not {quoted(found) if found else 'the end'}")

    def accept(self, text: str) -> bool:
        found = self.peek().text == text
        self._at += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            error = self.unexpected(repr(text))
            if text == ";":  # it is missing where the statement ends
                error = InvalidSchemaError(error.problem, self.peek(-1).line)
            raise error

    def take(self, kind: str) -> str:
        if self.peek().kind != kind:
            raise self.unexpected(f"a {kind}")
        self._at += 1
        return self.peek(-1).text

    def dotted_name(self) -> str:
        name = ("." if self.accept(".") else "") + self.take("name")
        while self.accept("."):
            name += "." + self.take("name")
        return name

    def integer(self, lowest: int, highest: int) -> int:
        sign = -1 if self.accept("-") else 1
        match = _INTEGER.fullmatch(self.peek().text)
        value = match and sign * int(match[0], 16 if match[1] else 8 if match[2] else 10)
        if value is None or not lowest <= value <= highest:
            raise self.unexpected(f"a whole number from {lowest} to {highest}")
        self._at += 1
        return value

    def raw_bytes(self) -> bytes:
        """Adjacent strings are one."""
        parts = [self.take("string")]
        while self.peek().kind == "string":
            parts.append(self.take("string"))
        try:
            return b"".join(text_encoding.CUnescape(part[1:-1]) for part in parts)
        except ValueError:
            raise self.error(f"{quoted(parts[0])} has an invalid escape") from None

    def string(self) -> str:
        try:
            return self.raw_bytes().decode()
        except UnicodeDecodeError:
            raise self.error("a string is not UTF-8") from None

    def constant(self) -> str:
        """The value of an option, as Protobuf's text format spells it."""
        if self.peek().kind == "string":
            return '"' + text_encoding.CEscape(self.raw_bytes(), as_utf8=False) + '"'
        if self.peek().text != "{":
            self.accept("+")
            sign = "-" if self.accept("-") else ""
            return sign + (
                self.take("number") if self.peek().kind == "number" else self.take("name")
            )
        text, depth = "", 0
        while depth or not text:
            if (token := self.peek()).kind == "end":
                raise self.unexpected("'}'")
            depth += (token.text == "{") - (token.text == "}")
            joined = not text or text[-1] in "-.[/" or token.text in ":.,]/"
            text += ("" if joined else " ") + self.take(token.kind)
        return text
