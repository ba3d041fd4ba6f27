"""From values and schemas to columns, without a JVM."""

import json
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.support.registry import avro
from tinybroker.schemas import parse
from tinybroker.schemas.framing import frame
from tinybroker.spark.typed import catalog, decoding, shapes
from tinybroker.spark.typed.column_types import NO_COLUMNS, Naming, fitter, grown


def table(values, schemas=(), *, plain=True):
    """The types and the rows: as `sql` makes them if `plain`, and else as an archive does."""
    schemas = {str(number): each for number, each in enumerate(schemas, 1)}
    decoder = pickle.loads(pickle.dumps(decoding.ValueDecoder(schemas, plain=plain)))
    found = decoding.Survey()
    for part in (values[:1], values[1:]):  # as two tasks
        found.merge(*decoder.survey((None, each, None) for each in part))
    columns, merged = NO_COLUMNS, shapes.Shape()
    for shape in catalog.shapes_in(found, schemas):
        columns = grown(columns, shape, Naming())
        merged.merge(shape)
    if plain:
        columns = grown(NO_COLUMNS, merged.merge(found.observed), Naming())
    rows = [decoding.row_of(decoder, fitter(columns), each, ()) for each in values]
    return columns.spark_type().simpleString()[7:-1], rows


def framed(number, schema, value):
    return frame(number, schema.encode(value))


@pytest.mark.parametrize(
    ("texts", "kind", "wanted"),
    [
        ("1 -9223372036854775808", "bigint", int),
        ("1 2.50 1e300", "double", float),
        ("0.5 12345678901234567.89", "decimal(19,2)", Decimal),
        ("0.5 1 9007199254740993", "decimal(17,1)", Decimal),
        ("1 9223372036854775808", "decimal(19,0)", Decimal),
        ("0.10000000000000000001", "decimal(20,20)", Decimal),
        ("1E+400 1", "string", str),
        ("NaN 0.10000000000000000001", "string", str),
        ("1" + "0" * 38, "string", str),
        ('true 1.10 {"a":[12345678901234567.89,"x"]}', "string", str),
    ],
)
def test_a_column_gets_a_type_that_holds_every_value(texts, kind, wanted):
    types, rows = table([b'{"n":%b}' % each.encode() for each in texts.split()])
    assert (types, rows) == (f"n:{kind}", [((wanted(each),), None) for each in texts.split()])


def test_a_number_for_a_twin_takes_no_other_fields_name():
    assert table([b'{"A":1,"a":2,"a_2":3}']) == (
        "A:bigint,a_3:bigint,a_2:bigint",
        [((1, 2, 3), None)],
    )


def test_objects_past_the_bounds_are_text():
    wide = {str(n): n for n in range(shapes.MAX_FIELDS + 1)}
    types, [((text,), error)] = table([json.dumps({"w": wide}).encode()])
    assert (types, json.loads(text), error) == ("w:string", wide, None)
    types, [(_, error)] = table([b'{"d":' + b"[" * 100 + b"]" * 100 + b"}"])
    assert (types.count("array"), error) == (shapes.MAX_DEPTH - 1, None)


def test_avro_types():
    def logical(kind, name, **more):
        return {"type": kind, "logicalType": name, **more}

    moment, amount = datetime(2024, 1, 2, 3, 4, 5, 678901, UTC), Decimal("12345678901234567.89")
    fields = {
        "amt": (logical("bytes", "decimal", precision=20, scale=2), "decimal(20,2)", amount),
        "at": (logical("long", "timestamp-micros"), "timestamp", moment),
        "wall": (logical("long", "local-timestamp-micros"), "timestamp_ntz", datetime(2024, 1, 2)),
        "day": (logical("int", "date"), "date", date(2024, 1, 2)),
        "time": (logical("int", "time-millis"), "string", "01:02:03"),
        "raw": ("bytes", "binary", b"\xff"),
        "maybe": (["null", "int"], "bigint", 1),
        "either": (["int", "string"], "string", "x"),
        "map": ({"type": "map", "values": "float"}, "map<string,double>", {"k": 0.5}),
        "next": (["null", "Order"], "string", None),
    }
    schema = parse("AVRO", avro(*({"name": name, "type": f[0]} for name, f in fields.items())))
    value = {name: each[2] for name, each in fields.items()}
    assert table([framed(1, schema, value)], [schema]) == (
        ",".join(f"{name}:{each[1]}" for name, each in fields.items()),
        [(tuple(value.values()), None)],
    )


def test_protobuf_types_by_the_message_that_a_record_names():
    text = """syntax = "proto3"; import "google/protobuf/timestamp.proto";
        message A { uint64 big = 1; repeated B all = 2; map<int32, bytes> by = 3;
                    google.protobuf.Timestamp at = 4; Colour colour = 5; }
        message B { string name = 1; }
        message Unused { string never = 1; }
        enum Colour { RED = 0; }"""
    schema = parse("PROTOBUF", text)
    moment = datetime(2024, 1, 2, tzinfo=UTC)
    value = {"big": 2**64 - 1, "all": [{"name": "x"}], "by": {1: b"\xff"}, "at": moment}
    assert table([framed(1, schema, value), frame(1, b"\2\2\n\1y")], [schema]) == (
        "big:decimal(20,0),all:array<struct<name:string>>,by:map<string,binary>,at:timestamp,"
        "colour:string,name:string",
        [
            ((2**64 - 1, [("x",)], {"1": b"\xff"}, moment, "RED", None), None),
            ((None, None, None, None, None, "y"), None),
        ],
    )


def test_what_a_json_schema_leaves_open_is_a_column_in_sql_and_an_error_in_an_archive():
    properties = {
        "n": {"type": "number"},
        "unset": {"anyOf": [{"type": "null"}, {"$ref": "#/definitions/list"}]},
        "self": {"$ref": "#"},
    }
    listed = {"list": {"type": "array", "items": {"type": "integer"}}}
    document = {"type": "object", "properties": properties, "definitions": listed}
    schema = parse("JSON", json.dumps(document))
    values = [frame(1, b'{"n": 12345678901234567.89, "more": true}')]
    assert table(values, [schema]) == (
        "n:decimal(19,2),unset:array<bigint>,self:string,more:boolean",
        [((Decimal("12345678901234567.89"), None, None, True), None)],
    )
    assert table(values, [schema], plain=False)[1] == [
        ((None, None, None), "n does not fit the type double; not in the schema: more")
    ]


def test_a_field_that_changes_its_type_widens_in_sql_and_gains_a_column_in_an_archive():
    old, new = (parse("AVRO", avro({"name": "n", "type": kind})) for kind in ("long", "double"))
    values = [framed(1, old, {"n": 5}), framed(2, new, {"n": 5.5})]
    assert table(values, [old, new]) == ("n:double", [((5.0,), None), ((5.5,), None)])
    assert table(values, [old, new], plain=False) == (
        "n:bigint,n_2:double",
        [((5, 5.0), None), ((None, 5.5), None)],
    )


def test_a_record_that_cannot_be_decoded_says_why():
    schema = parse("AVRO", '"string"')
    values = [framed(1, schema, "x"), frame(1, b"\x7f"), frame(9, b""), b"{}", None]
    assert table(values, [schema], plain=False) == (
        "value:string",
        [
            (("x",), None),
            (None, "its bytes do not fit schema 1"),
            (None, "the registry gave no schema 9"),
            (None, "it names no schema"),
            (None, None),
        ],
    )


def test_a_stored_schema_keeps_its_references():
    inner = {"Order": parse("AVRO", avro("id"))}
    schema = parse("AVRO", avro({"name": "in", "type": "Order"}, name="Parcel"), inner)
    again = catalog.from_stored_form(json.loads(json.dumps(catalog.stored_form(schema))))
    assert again.decode(schema.encode({"in": {"id": 7}})) == {"in": {"id": 7}}
