"""Finds the shape of many JSON objects, and parses only those that could widen it."""

import json
import re
from collections.abc import Iterable

from tinybroker.spark.typed.shapes import Shape, is_binary, json_object

_DIGITS_OF_A_DOUBLE = 15  # every decimal number with no more has a double that prints as it
_MAX_MATCHED_BYTES = 1024  # longer values are mostly text, which the parser reads faster


class JsonSurvey:
    """Most topics repeat one small, flat object, which is matched far faster than it is parsed.

    After every `relearn_after` small objects that were parsed, the last one becomes the pattern.
    """

    def __init__(self, shape: Shape, relearn_after: int = 500) -> None:
        self._shape = shape
        self._relearn_after = relearn_after
        self._parsed = 0
        self._known: re.Pattern[bytes] | None = None

    def observe(self, value: bytes) -> bool:
        """Widen the shape for `value`. False if that is no JSON object."""
        small = len(value) <= _MAX_MATCHED_BYTES
        if small and self._is_known(value):
            return True
        if (parsed := json_object(value)) is None:
            return False
        self._shape.observe(parsed)
        self._parsed += small
        if small and self._parsed % self._relearn_after == 0 and self._shape.kind == "struct":
            self._known = re.compile(self._object_pattern(parsed).encode())
        return True

    def _is_known(self, value: bytes) -> bool:
        matches = self._known is not None and self._known.fullmatch(value) is not None
        return matches and (value.isascii() or not is_binary(value))

    def _object_pattern(self, names: Iterable[str]) -> str:
        fields = self._shape.fields
        members = (f"{re.escape(json.dumps(name))}: ?(?:{_held(fields[name])})" for name in names)
        return r"\{" + ", ?".join(members) + r"\}"


def _held(shape: Shape) -> str:
    """A pattern of values for which the shape's type stays as it is."""
    if shape.kind == "string":
        return r'"[^"\\\x00-\x1f]*+"|null'
    if shape.kind == "boolean":
        return "true|false|null"
    if shape.kind != "number":
        return "null"
    digits = min(len(str(shape.largest or "")), _DIGITS_OF_A_DOUBLE)
    scale = min(shape.scale, _DIGITS_OF_A_DOUBLE - digits)
    whole = f"(?:[1-9][0-9]{{0,{digits - 1}}}+|0)" if digits else "0"
    fraction = rf"(?:\.[0-9]{{1,{scale}}}+)?" if scale else ""
    return f"-?{whole}{fraction}|null"
