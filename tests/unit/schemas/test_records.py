import contextlib
import json
import pickle
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
from google.type.date_pb2 import Date

from tests.support.schema_pairs import array, enum, field, fixed, linked, map_of, record
from tinybroker.schemas import parse
from tinybroker.schemas.framing import RecordDecoder, frame
from tinybroker.schemas.schema import InvalidRecordError
from tinybroker.schemas.values import json_line, write_long

NOON = datetime(2026, 1, 31, 12, 0, 0, 123000, UTC)


def avro(schema):
    return parse("AVRO", json.dumps(schema))


def logical(type_, name, **more):
    return {"type": type_, "logicalType": name, **more}


PRICE = logical("bytes", "decimal", precision=5, scale=2)
AVRO_VALUES = {
    "big": ("long", 2**63 - 1),
    "raw": ("bytes", b"\xff\0"),
    "hash": (fixed(2), b"ab"),
    "price": (PRICE, Decimal("-1.28")),
    "at": (["null", logical("long", "timestamp-millis")], NOON),
    "local": (logical("long", "local-timestamp-micros"), NOON.replace(tzinfo=None)),
    "day": (logical("int", "date"), date(1969, 12, 31)),
    "clock": (logical("int", "time-millis"), time(9, 30)),
    "id": (logical("string", "uuid"), UUID(int=5)),
    "mixed": (array(["float", "double", "long", "string", "boolean"]), [0.1, 2**60, "NaN", True]),
    "limit": ("double", float("inf")),
    "states": (map_of(enum("AB")), {"é": "B"}),
    "either": (
        [record(field("a", "int"), name="A"), record(field("b", ["null", "A"]), name="B")],
        {"b": {"a": 1}},
    ),
}
PROTO = """syntax = "proto3"; package shop;
import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
import "google/protobuf/struct.proto";
message Order {
  int64 order_id = 1; bytes raw = 2; State state = 3; map<int32, Line> lines = 4;
  repeated double rates = 5; google.protobuf.Timestamp at = 6; google.protobuf.Int64Value n = 7;
  google.protobuf.Struct more = 8; optional string note = 9;
  message Line { string sku = 1; }
  enum State { NEW = 0; PAID = 1; }
}"""
SAMPLES = {
    "AVRO": (
        json.dumps(record(*(field(name, type_) for name, (type_, _) in AVRO_VALUES.items()))),
        {name: value for name, (_, value) in AVRO_VALUES.items()},
    ),
    "PROTOBUF": (
        PROTO,
        {"order_id": 2**63 - 1, "raw": b"\xff", "state": "PAID", "lines": {7: {"sku": "é"}}}
        | {"rates": [0.1, float("inf")], "at": NOON, "n": 0, "more": {"a": [None]}},
    ),
    "JSON": ('{"type": "object"}', {"a": [1, 0.1, None, "é\ud800"]}),
}


@pytest.mark.parametrize("schema_type", SAMPLES)
def test_a_value_comes_back_from_its_bytes_and_from_its_line_of_json(schema_type):
    text, value = SAMPLES[schema_type]
    schema = parse(schema_type, text)
    payload = schema.encode(value)
    copy = pickle.loads(pickle.dumps(schema))  # as an executor gets it
    assert RecordDecoder({7: copy}.get).decode(frame(7, payload)) == value
    assert schema.encode(json.loads(json_line(value))) == payload


@pytest.mark.parametrize("schema_type", SAMPLES)
def test_damaged_bytes_raise_nothing_but_the_one_error(schema_type):
    text, value = SAMPLES[schema_type]
    schema, rng = parse(schema_type, text), random.Random(1)
    payload = schema.encode(value)
    for _ in range(500):
        damaged = bytearray(payload[: rng.choice([None, rng.randrange(1, len(payload))])])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        with contextlib.suppress(InvalidRecordError):
            json_line(schema.decode(bytes(damaged)))
    with pytest.raises(InvalidRecordError):
        schema.decode(payload + b"\xff")


def test_the_bytes_are_those_of_the_specifications():
    pair = avro(record(field("a", "long"), field("b", "string")))
    assert frame(258, pair.encode({"a": 27, "b": "foo"})) == b"\0\0\0\1\2\x36\6foo"
    assert parse("PROTOBUF", PROTO).encode({"order_id": 150}) == b"\0\x08\x96\x01"


def test_avro_fills_in_defaults_and_takes_a_naive_time_as_utc():
    schema = avro(
        record(
            field("raw", "bytes", default="\xff"),
            field("note", ["string", "null"]),
            field("at", logical("long", "timestamp-millis")),
        )
    )
    payload = schema.encode({"at": NOON.replace(tzinfo=None)})
    assert schema.decode(payload) == {"raw": b"\xff", "note": None, "at": NOON}


@pytest.mark.parametrize(
    ("type_", "value", "message"),
    [
        ("int", 2**31, "at /a: 2147483648 is no int"),
        ("long", True, "at /a: True is no long"),
        (["null", array("long")], [1, "2"], "at /a/1: '2' is no long"),
        (["int", "string"], 1.5, "is none of int, string"),
        (PRICE, "1.234", "is no decimal(5, 2)"),
        (PRICE, "1000", "is no decimal(5, 2)"),
        ("bytes", "not base64", "is no bytes (or base64)"),
        (enum("AB"), "C", "is no symbol of ['A', 'B']"),
        (record(name="In"), {"x": 1}, "at /a: In has no field 'x'"),
        (record(field("x", "int"), name="In"), {}, "at /a: the field 'x' is missing"),
    ],
)
def test_an_avro_value_that_does_not_fit_is_named_by_its_path(type_, value, message):
    with pytest.raises(InvalidRecordError) as raised:
        avro(record(field("a", type_))).encode({"a": value})
    assert message in str(raised.value)


def test_a_few_bytes_of_avro_exhaust_neither_the_stack_nor_memory():
    chain = avro(linked("int"))
    assert chain.decode(b"\2\2\4\0") == {"value": 1, "next": {"value": 2, "next": None}}
    with pytest.raises(InvalidRecordError, match="nested over 100"):
        chain.decode(b"\2\2" * 500_000)
    with pytest.raises(InvalidRecordError, match="more items than"):
        avro(array("null")).decode(write_long(2**60))


def test_protobuf_indexes_name_the_message():
    schema = parse("PROTOBUF", PROTO)
    assert schema.decode(b"\4\0\2" + b"\n\1x") == {"sku": "x"}  # after the entry of the map
    assert schema.decode(b"\x08\7") == schema.decode(b"\0\x08\7")  # as from KafkaJS
    with pytest.raises(InvalidRecordError, match=r"no message at the indexes \[1\]"):
        schema.decode(b"\2\2")
    text = 'syntax = "proto3"; package google.type; message A {} message Date { int32 year = 1; }'
    assert parse("PROTOBUF", text).encode(Date(year=1)) == b"\2\2\x08\1"


def test_a_header_can_name_the_schema_by_its_guid():
    guid = UUID(int=9)
    decoder = RecordDecoder({guid: parse("PROTOBUF", PROTO)}.get)
    headers = [("__key_schema_id", b"\1" + guid.bytes + b"\4\0\2")]
    assert decoder.decode(b"\n\1x", headers, "key") == {"sku": "x"}
    with pytest.raises(InvalidRecordError, match="names no schema"):
        decoder.decode(b"\n\1x", headers, "value")
