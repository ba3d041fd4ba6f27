"""What runs on the executors: a survey of records, and their decoding into columns.

The executors get the schemas from the driver, so they need neither the registry nor its password.
"""

import contextlib
import functools
import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f
from pyspark.sql.types import StringType, StructField, StructType

from tinybroker.schemas import Schema
from tinybroker.schemas.framing import Part, RecordHeaders, unframe
from tinybroker.schemas.schema import InvalidRecordError
from tinybroker.spark.typed.column_types import ColumnType, Fitter, as_text, fitter
from tinybroker.spark.typed.declared import declared_shape
from tinybroker.spark.typed.json_survey import JsonSurvey
from tinybroker.spark.typed.raw_records import framing_headers, raw_records
from tinybroker.spark.typed.shapes import NOT_JSON, Shape, is_binary, json_object, parse_json

MAX_SCHEMAS = 1000  # that one survey asks for; bytes may look framed by chance

# By id or GUID, as text.
Schemas = Mapping[str, Schema]

_PROBLEMS_SHOWN = 5


class SchemaUse(NamedTuple):
    """A schema's id or GUID and, for Protobuf, one of its messages."""

    schema: str
    message: str


def by_age(name: str) -> tuple[int, str]:
    """Ids in their order, and then GUIDs."""
    return len(name), name


@dataclass
class Survey:
    """`unknown` names schemas that it was not given; their records count as plain ones."""

    used: set[SchemaUse] = field(default_factory=set)
    unknown: set[str] = field(default_factory=set)
    observed: Shape = field(default_factory=Shape)  # of the JSON objects, framed or not
    typed_keys: bool = False
    binary_keys: bool = False
    binary_values: bool = False
    other_values: bool = False  # plain, and not JSON objects

    def merge(self, other: "Survey") -> "Survey":
        self.used |= other.used
        self.note_unknown(other.unknown)
        self.observed.merge(other.observed)
        self.typed_keys |= other.typed_keys
        self.binary_keys |= other.binary_keys
        self.binary_values |= other.binary_values
        self.other_values |= other.other_values
        return self

    def note_unknown(self, names: Iterable[str]) -> None:
        self.unknown.update(names)
        if len(self.unknown) > 2 * MAX_SCHEMAS:
            self.unknown = set(heapq.nsmallest(MAX_SCHEMAS, self.unknown, by_age))


class ValueDecoder:
    """With `plain`, a value that names no schema may be a JSON object."""

    def __init__(self, schemas: Schemas, *, plain: bool) -> None:
        self._schemas = dict(schemas)
        self._plain = plain
        self._is_struct: dict[SchemaUse, bool] = {}

    def survey(self, rows: Iterable[Any]) -> Iterator[Survey]:
        found = Survey()
        objects = JsonSurvey(found.observed)
        for key, value, headers in rows:
            if key is not None and self._plain:
                self._survey_key(found, key, headers or ())
            if value is not None:
                self._survey_value(found, objects, value, headers or ())
        yield found

    def fields(self, value: bytes, headers: RecordHeaders) -> dict[str, Any]:
        """A value that is no record or object is the one field `value`."""
        if (framed := _framed(value, headers, "value")) is None:
            if not self._plain:
                raise InvalidRecordError("it names no schema")
            if (found := json_object(value)) is None:
                raise InvalidRecordError("it names no schema, and is not a JSON object")
            return found
        use, decoded = self._decode(*framed)
        if use not in self._is_struct:
            kind = declared_shape(self._schemas[use.schema], use.message).kind
            self._is_struct[use] = kind in ("struct", "null")
        return decoded if self._is_struct[use] and type(decoded) is dict else {"value": decoded}

    def key(self, key: bytes | None, headers: RecordHeaders | None) -> bytes | None:
        """As text, if it has a schema."""
        if key is not None and (framed := _framed(key, headers or (), "key")):
            with contextlib.suppress(InvalidRecordError):
                return as_text(self._decode(*framed)[1]).encode(errors="backslashreplace")
        return key

    def _use(self, name: str, payload: bytes) -> SchemaUse:
        schema: Any = self._schemas.get(name)
        if schema is None:
            raise InvalidRecordError(f"the registry gave no schema {name}")
        return SchemaUse(name, schema.message(payload) if schema.schema_type == "PROTOBUF" else "")

    def _decode(self, name: str, payload: bytes) -> tuple[SchemaUse, Any]:
        use = self._use(name, payload)
        schema = self._schemas[name]
        try:
            if schema.schema_type == "JSON":
                return use, parse_json(payload.decode())
            return use, schema.decode(payload)
        except NOT_JSON:
            # Without the library's words, which an audit on another version would not repeat.
            raise InvalidRecordError(f"its bytes do not fit schema {name}") from None

    def _survey_key(self, found: Survey, key: bytes, headers: RecordHeaders) -> None:
        if framed := _framed(key, headers, "key"):
            if framed[0] in self._schemas:
                found.typed_keys = True
                key = self.key(key, headers) or b""
            else:
                found.note_unknown(framed[:1])
        found.binary_keys = found.binary_keys or is_binary(key)

    def _survey_value(
        self, found: Survey, objects: JsonSurvey, value: bytes, headers: RecordHeaders
    ) -> None:
        framed = _framed(value, headers, "value")
        if framed and framed[0] in self._schemas:
            with contextlib.suppress(InvalidRecordError):
                found.used.add(self._use(*framed))
                if self._plain and self._schemas[framed[0]].schema_type == "JSON":
                    found.observed.observe(self.fields(value, headers))
            return
        if framed:
            found.note_unknown(framed[:1])
        if self._plain and not objects.observe(value):
            found.other_values = True
            found.binary_values = found.binary_values or is_binary(value)


def survey(records: DataFrame, decoder: ValueDecoder) -> Survey:
    return raw_records(records).mapPartitions(decoder.survey).fold(Survey(), Survey.merge)


def decoded(decoder: ValueDecoder, columns: ColumnType) -> Column:
    """A struct of `fields`, which has the columns, and `error`."""
    prepared: list[Fitter] = []  # on the executor, since closures of closures pickle slowly

    def decode(value: bytes | None, headers: RecordHeaders | None) -> tuple[Any, str | None]:
        if not prepared:
            prepared.append(fitter(columns))
        return row_of(decoder, prepared[0], value, headers or ())

    parts = [StructField("fields", columns.spark_type()), StructField("error", StringType())]
    return _udf(decode, StructType(parts))("value", framing_headers())


def decoded_key(decoder: ValueDecoder) -> Column:
    return _udf(lambda key, headers: decoder.key(key, headers), "binary")("key", framing_headers())


def row_of(
    decoder: ValueDecoder, fit: Fitter, value: bytes | None, headers: RecordHeaders
) -> tuple[Any, str | None]:
    if value is None:
        return None, None
    problems: list[str] = []
    try:
        row = fit(decoder.fields(value, headers), problems)
    except InvalidRecordError as error:
        return None, str(error)
    except RecursionError:
        return None, "it is nested too deeply"
    return row, "; ".join(list(dict.fromkeys(problems))[:_PROBLEMS_SHOWN]) or None


# Without Arrow, which would need pandas on every worker.
_udf: Callable[..., Callable[..., Column]] = functools.partial(f.udf, useArrow=False)


def _framed(content: bytes, headers: RecordHeaders, part: Part) -> tuple[str, bytes] | None:
    if not headers and content[:1] != b"\0":
        return None
    named = [(name, bytes(value or b"")) for name, value in headers]  # Spark 3 gives bytearrays
    framed = unframe(bytes(content), named, part)
    return (str(framed[0]), framed[1]) if framed and framed[0] != 0 else None
