"""The types that `--schema` gives to CSV columns."""

import re
from decimal import Decimal
from typing import NamedTuple

from tinybroker.errors import ArgumentError
from tinybroker.spark.inputs.census import ColumnKind
from tinybroker.spark.inputs.model import BadValueError, quoted

_FIELD = re.compile(
    r"\s*(?:`(?P<quoted>(?:[^`]|``)+)`|(?P<name>[^\s`,:]+))\s*[\s:]\s*(?P<type>\w+)"
    r"\s*(?:\(\s*(?P<precision>\d{1,9})\s*(?:,\s*(?P<scale>\d{1,9})\s*)?\))?"
    r"\s*(?P<required>not\s+null\s*)?(?:,|\Z)",
    re.IGNORECASE,
)
_BITS = {"byte": 8, "tinyint": 8, "short": 16, "smallint": 16, "int": 32, "integer": 32}
_BITS |= {"long": 64, "bigint": 64}
_DECIMALS = ("decimal", "dec", "numeric")
_KINDS = {
    **dict.fromkeys(("string", "varchar", "char"), ColumnKind.TEXT),
    **dict.fromkeys((*_BITS, *_DECIMALS, "float", "real", "double"), ColumnKind.NUMBER),
    **dict.fromkeys(("date", "timestamp", "timestamp_ntz", "timestamp_ltz"), ColumnKind.DATE),
    "boolean": ColumnKind.BOOLEAN,
}


class Declared(NamedTuple):
    type: str
    precision: int | None = None
    scale: int = 0
    required: bool = False

    @property
    def kind(self) -> ColumnKind:
        return _KINDS[self.type]

    def fitted(self, value: str) -> str:
        """Nothing is rounded or cut: a value fits, or its row is bad."""
        fits = True
        if self.type in _BITS or self.type in _DECIMALS:
            number = Decimal(value)
            if not number.is_finite():
                fits = False
            elif self.type in _BITS:
                limit = 2 ** (_BITS[self.type] - 1)
                fits = number == int(number) and -limit <= number < limit
                value = str(int(number)) if fits else value
            else:
                whole, _, fraction = f"{number:f}".lstrip("-0").partition(".")
                digits = (self.precision or 10) - self.scale
                fits = len(whole) <= digits and len(fraction.rstrip("0")) <= self.scale
        elif self.type == "date":
            fits = "T" not in value
        elif self.kind is ColumnKind.TEXT and self.precision is not None:
            fits = len(value) <= self.precision
        if not fits:
            raise BadValueError(f"{quoted(value)} does not fit the type {self.type} of --schema")
        return value


def parse(ddl: str | None) -> dict[str, Declared]:
    """Spark's DDL, as far as a cell can hold it. Spark's own parser would need a session."""
    fields: dict[str, Declared] = {}
    at = 0
    while ddl is not None and (at < len(ddl.rstrip()) or not fields):
        match = _FIELD.match(ddl, at)
        if match is None or match["type"].lower() not in _KINDS:
            raise ArgumentError(
                f"the schema cannot be read from {quoted(ddl[at:].strip())} on; it is "
                "`name type, ...`, with text, number, boolean, date and timestamp types"
            )
        fields[match["name"] or match["quoted"].replace("``", "`")] = Declared(
            match["type"].lower(),
            int(match["precision"]) if match["precision"] else None,
            int(match["scale"] or 0),
            match["required"] is not None,
        )
        at = match.end()
    return fields
