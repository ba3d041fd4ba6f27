"""The JSON in which Avro schemas and JSON Schemas are written, with a line for each error."""

import json
import math
import re
from typing import Any

from tinybroker.schemas.schema import MAX_NESTING, InvalidSchemaError, quoted

JsonPath = tuple[str | int, ...]

_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_BRACKETS = re.compile(rf"{_STRING}|[\[\]{{}}]", re.DOTALL)
_COMMENTS = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_SEPARATORS = re.compile(r"[\s,:]*")


def load(text: str) -> Any:
    depth = 0
    for token in _BRACKETS.finditer(text):
        if token[0] in "[{":
            depth += 1
            if depth > MAX_NESTING:
                problem = f"the schema is nested over {MAX_NESTING} levels deep"
                raise InvalidSchemaError(problem, _line_at(text, token.start()))
        elif token[0] in "]}":
            depth -= 1

    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            line = _line_at(text, text.find(number))
            raise InvalidSchemaError(f"{quoted(number)} is not a finite number", line)
        return value

    def whole(number: str) -> int:
        finite(number)
        return int(number)

    try:
        return json.loads(text, parse_float=finite, parse_constant=finite, parse_int=whole)
    except json.JSONDecodeError as error:
        problem = f"not JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
        raise InvalidSchemaError(problem, error.lineno) from None


def dump(value: object, *, sort_keys: bool = False) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
    return text.encode(errors="backslashreplace").decode()  # half a surrogate pair stays escaped


def without_comments(text: str) -> str:
    """`text` with spaces in place of its comments, so that lines and columns stay."""
    return _COMMENTS.sub(lambda m: m[0] if m[0][0] == '"' else re.sub(r"\S", " ", m[0]), text)


def line_of(text: str, path: JsonPath) -> int:
    """The line of the value at `path` in valid JSON, or of its nearest parent that exists."""
    decode = json.JSONDecoder().raw_decode
    at = _skip(text, 0)
    for step in path:
        if text[at] not in "[{":
            break
        cursor, index = _skip(text, at + 1), 0
        while text[cursor] not in "]}":
            key = index
            if text[at] == "{":
                key, cursor = decode(text, cursor)
                cursor = _skip(text, cursor)
            if key == step:
                break
            cursor, index = _skip(text, decode(text, cursor)[1]), index + 1
        else:
            break
        at = cursor
    return _line_at(text, at)


def _skip(text: str, at: int) -> int:
    match = _SEPARATORS.match(text, at)
    assert match is not None
    return match.end()


def _line_at(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1
