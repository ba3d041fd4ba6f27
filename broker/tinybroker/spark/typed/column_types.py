"""The types of columns, and how a value is put into them: exactly, or not at all."""

import base64
import itertools
import json
from collections.abc import Callable, Collection, Iterator
from datetime import date, datetime
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any, NamedTuple

from pyspark.sql import types as t

from tinybroker.schemas.values import as_json_data
from tinybroker.spark.typed.shapes import Shape, fits_double

# It is given a value and a list for its problems, and returns what Spark takes.
Fitter = Callable[[Any, list[str]], Any]

_CONTAINERS = ("struct", "array", "map")
_SIMPLE: dict[str, t.DataType] = {
    "boolean": t.BooleanType(),
    "long": t.LongType(),
    "double": t.DoubleType(),
    "string": t.StringType(),
    "text": t.StringType(),
    "binary": t.BinaryType(),
    "date": t.DateType(),
    "timestamp": t.TimestampType(),
    "timestamp_ntz": t.TimestampNTZType(),
}
_PYTHON_TYPES = {"boolean": bool, "string": str, "binary": bytes, "date": date}


class ColumnType(NamedTuple):
    """A column `name` that holds the field `key`. An archive stores it as nested JSON lists.

    The members of a struct are its columns; an array or a map has one, for its items.
    """

    name: str
    key: str
    kind: str
    members: tuple["ColumnType", ...] = ()

    @classmethod
    def from_json(cls, stored: list[Any]) -> "ColumnType":
        name, key, kind, members = stored
        return cls(name, key, kind, tuple(map(cls.from_json, members)))

    def spark_type(self) -> t.DataType:
        if self.kind == "struct":
            return t.StructType([t.StructField(m.name, m.spark_type()) for m in self.members])
        if self.kind == "array":
            return t.ArrayType(self.members[0].spark_type())
        if self.kind == "map":
            return t.MapType(t.StringType(), self.members[0].spark_type())
        return _SIMPLE.get(self.kind) or t.DecimalType(*_digits(self.kind))

    def within(self) -> Iterator["ColumnType"]:
        """The columns at every depth."""
        for each in self.members:
            yield each
            yield from each.within()


NO_COLUMNS = ColumnType("", "", "struct")


class Naming(NamedTuple):
    """A field whose name is `taken` gets the prefix `value_`, and a repeated one a number."""

    taken: Collection[str] = ()
    case_sensitive: bool = False

    def fold(self, name: str) -> str:
        return name if self.case_sensitive else name.lower()


def grown(columns: ColumnType, shape: Shape, naming: Naming) -> ColumnType:
    """A struct with a place for each field of `shape`. No column changes its name or its type."""
    members = list(columns.members)
    used = {naming.fold(each.name) for each in members}
    spoken_for = {naming.fold(key) for key in shape.fields}
    inner = naming._replace(taken=())
    for key, field in shape.fields.items():
        for at, member in enumerate(members):
            if member.key == key and (wider := _widened(member, field, inner)):
                members[at] = wider
                break
        else:
            wanted = f"value_{key}" if key.lower() in naming.taken else key or "_"
            names = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(2)))
            name = next(
                each
                for each in names
                if naming.fold(each) not in used
                and (each == key or naming.fold(each) not in spoken_for)
            )
            used.add(naming.fold(name))
            members.append(_new(name, key, field, inner))
    return columns._replace(members=tuple(members))


def _kind(shape: Shape) -> str:
    if shape.kind == "number":
        return shape.number_type()
    no_type = shape.kind == "null" or (shape.kind == "struct" and not shape.fields)
    return "text" if no_type else shape.kind


def _new(name: str, key: str, shape: Shape, naming: Naming) -> ColumnType:
    column = ColumnType(name, key, _kind(shape))
    if column.kind == "struct":
        return grown(column, shape, naming)
    if column.kind in _CONTAINERS:
        return column._replace(members=(_new("", "", shape.fields[""], naming),))
    return column


def _widened(column: ColumnType, shape: Shape, naming: Naming) -> ColumnType | None:
    if column.kind != _kind(shape):
        return None
    if column.kind == "struct":
        return grown(column, shape, naming)
    if column.kind in _CONTAINERS:
        items = _widened(column.members[0], shape.fields[""], naming)
        return items and column._replace(members=(items,))
    return column


def fitter(column: ColumnType, path: str = "") -> Fitter:
    """What does not fit exactly becomes null, and is named among the problems."""
    convert = _converter(column, path)

    def fit(value: Any, problems: list[str]) -> Any:
        if value is None:
            return None
        try:
            return convert(value, problems)
        except (ValueError, ArithmeticError):
            problems.append(f"{path} does not fit the type {column.kind}")
            return None

    return fit


def _converter(column: ColumnType, path: str) -> Fitter:
    if column.kind == "struct":
        return _struct_converter(column, f"{path}." if path else "")
    if column.kind in _CONTAINERS:
        fit = fitter(column.members[0], path)
        if column.kind == "array":
            return lambda value, problems: [fit(each, problems) for each in _of(list, value)]
        return lambda value, problems: {
            as_text(key): fit(each, problems) for key, each in _of(dict, value).items()
        }
    convert = _scalar_converter(column.kind)
    return lambda value, _: convert(value)


def _struct_converter(column: ColumnType, prefix: str) -> Fitter:
    places: dict[str, list[tuple[int, Fitter]]] = {}
    for at, member in enumerate(column.members):
        places.setdefault(member.key, []).append((at, fitter(member, prefix + member.key)))

    def convert(value: Any, problems: list[str]) -> tuple[Any, ...]:
        row = [None] * len(column.members)
        for key, each in _of(dict, value).items():
            tried: list[list[str]] = []
            for at, fit in places.get(key, ()):  # several, if the field has changed its type
                tried.append([])
                row[at] = fit(each, tried[-1])
            if all(tried):
                problems += tried[-1] if tried else [f"not in the schema: {prefix}{key}"]
        return tuple(row)

    return convert


def _scalar_converter(kind: str) -> Callable[[Any], Any]:
    if kind in _PYTHON_TYPES:
        return lambda value: _of(_PYTHON_TYPES[kind], value)
    if kind.startswith("timestamp"):
        return lambda value: _when((_of(datetime, value).tzinfo is None) == ("ntz" in kind), value)
    if kind.startswith("decimal"):
        precision, scale = _digits(kind)
        exact, step = Context(precision, traps=[Inexact, InvalidOperation]), Decimal(f"1e-{scale}")
        return lambda value: exact.quantize(_as_decimal(value), step)
    return {"long": _as_long, "double": _as_double, "text": as_text}[kind]


def _digits(kind: str) -> tuple[int, int]:
    precision, scale = kind.removeprefix("decimal(").removesuffix(")").split(",")
    return int(precision), int(scale)


def _when(condition: bool, value: Any) -> Any:
    if not condition:
        raise ValueError
    return value


def _of(kind: type, value: Any) -> Any:
    return _when(type(value) is kind, value)


def _as_decimal(value: Any) -> Decimal:
    number = Decimal(str(_when(type(value) in (int, float, Decimal), value)))
    _when(number.is_finite(), None)
    return number


def _as_long(value: Any) -> int:
    number = value if type(value) is int else _as_decimal(value)
    return int(_when(-(2**63) <= number < 2**63 and number == int(number), number))


def _as_double(value: Any) -> float:
    return float(value if type(value) is float else _when(fits_double(_as_decimal(value)), value))


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON, with every digit of its numbers."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if not isinstance(value, dict | list | Decimal) and isinstance(
        data := as_json_data(value), str
    ):
        return data
    return _as_json(value)


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{_as_json(as_text(key))}:{_as_json(each)}" for key, each in value.items())
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_as_json, value))}]"
    if isinstance(value, Decimal):
        return str(value)
    return json.dumps(as_json_data(value), ensure_ascii=False)
