"""Pairs of an old and a new schema, with the verdicts that each format's own rules give.

The sources are the section on schema resolution in Avro's specification, the section on updating a
message type in Protobuf's language guide, and for JSON Schema the sets of values that each side
allows. A verdict is None where the change is compatible, and otherwise the kind of a reason.
"""

import json
from typing import NamedTuple


class Pair(NamedTuple):
    schema_type: str
    name: str
    old: str
    new: str
    backward: str | None  # the new schema reads what the old one wrote
    forward: str | None


def record(*fields, name="R", **more):
    return {"type": "record", "name": name, "fields": list(fields), **more}


def field(name, type_, **more):
    return {"name": name, "type": type_, **more}


def enum(symbols, name="E", **more):
    return {"type": "enum", "name": name, "symbols": list(symbols), **more}


def fixed(size, name="F"):
    return {"type": "fixed", "name": name, "size": size}


def array(items):
    return {"type": "array", "items": items}


def map_of(values):
    return {"type": "map", "values": values}


def linked(value, *more):
    return record(field("value", value), field("next", ["null", "R"]), *more)


A, B = field("a", "int"), field("b", "string")
TYPE, NAME = "TYPE_MISMATCH", "NAME_MISMATCH"
DEFAULT, BRANCH = "READER_FIELD_MISSING_DEFAULT_VALUE", "MISSING_UNION_BRANCH"
SYMBOLS, SIZE = "MISSING_ENUM_SYMBOLS", "FIXED_SIZE_MISMATCH"
NULLABLE_B = field("b", ["null", "string"])
AVRO = {
    "int to long": ("int", "long", None, TYPE),
    "int to float": ("int", "float", None, TYPE),
    "int to double": ("int", "double", None, TYPE),
    "long to float": ("long", "float", None, TYPE),
    "long to double": ("long", "double", None, TYPE),
    "float to double": ("float", "double", None, TYPE),
    "string to bytes": ("string", "bytes", None, None),
    "int to string": ("int", "string", TYPE, TYPE),
    "boolean to int": ("boolean", "int", TYPE, TYPE),
    "a logical type added": ("long", {"type": "long", "logicalType": "time-micros"}, None, None),
    "a field added with a default": (record(A), record(A, {**B, "default": ""}), None, None),
    "a field added without one": (record(A), record(A, B), DEFAULT, None),
    "a nullable field added without one": (record(A), record(A, NULLABLE_B), DEFAULT, None),
    "a field added with default null": (
        record(A),
        record(A, {**NULLABLE_B, "default": None}),
        None,
        None,
    ),
    "a field removed": (record(A, B), record(A), None, DEFAULT),
    "fields reordered": (record(A, B), record(B, A), None, None),
    "a field renamed": (record(A), record(field("z", "int")), DEFAULT, DEFAULT),
    "a field renamed with an alias": (
        record(A),
        record(field("z", "int", aliases=["a"])),
        None,
        DEFAULT,
    ),
    "a default changed": (record({**A, "default": 1}), record({**A, "default": 2}), None, None),
    "a default is no excuse for a type": (
        record(A),
        record(field("a", "string", default="")),
        TYPE,
        TYPE,
    ),
    "a doc added": (record(A), record({**A, "doc": "A."}, doc="R."), None, None),
    "a record renamed": (record(A), record(A, name="S"), NAME, NAME),
    "a record renamed with an alias": (record(A), record(A, name="S", aliases=["R"]), None, NAME),
    "a namespace changed": (record(A, namespace="x"), record(A, namespace="y"), None, None),
    "a nested field promoted": (
        record(field("in", record(A, name="In"))),
        record(field("in", record(field("a", "long"), name="In"))),
        None,
        TYPE,
    ),
    "a symbol added": (enum("AB"), enum("ABC"), None, SYMBOLS),
    "a symbol added beside a default": (enum("AB", default="A"), enum("ABC"), None, None),
    "symbols reordered": (enum("AB"), enum("BA"), None, None),
    "a symbol replaced": (enum("AB"), enum("AC"), SYMBOLS, SYMBOLS),
    "an enum renamed": (enum("AB"), enum("AB", name="G"), NAME, NAME),
    "an enum to a string": (enum("AB"), "string", TYPE, TYPE),
    "an enum's default is not its field's": (
        record(A),
        record(A, field("e", enum("AB", default="A"))),
        DEFAULT,
        None,
    ),
    "a fixed resized": (fixed(4), fixed(8), SIZE, SIZE),
    "a fixed renamed": (fixed(4), fixed(4, "G"), NAME, NAME),
    "a fixed to bytes": (fixed(4), "bytes", TYPE, TYPE),
    "items promoted": (array("int"), array("long"), None, TYPE),
    "values promoted": (map_of("float"), map_of("double"), None, TYPE),
    "an array to a map": (array("int"), map_of("int"), TYPE, TYPE),
    "made nullable": ("string", ["null", "string"], None, TYPE),
    "a branch added": (["null", "int"], ["null", "int", "string"], None, BRANCH),
    "branches reordered": (["null", "int"], ["int", "null"], None, None),
    "a branch promoted": (["null", "int"], ["null", "long"], None, BRANCH),
    "every branch promoted to one type": (["int", "long"], "double", None, BRANCH),
    "a union of one": ("int", ["int"], None, None),
    "a field added in a branch": (["null", record(A)], ["null", record(A, B)], DEFAULT, None),
    "a recursive record promoted": (linked("int"), linked("long"), None, TYPE),
    "a recursive record extended": (linked("int"), linked("int", {**B, "default": ""}), None, None),
}


def proto3(body, rest="", head=""):
    return f'syntax = "proto3"; {head} message M {{ {body} }} {rest}'


def proto2(body):
    return f'syntax = "proto2"; message M {{ {body} }}'


def retyped(old, new, rest=""):
    return proto3(f"{old} a = 1;", rest), proto3(f"{new} a = 1;", rest)


SCALAR, KIND = "FIELD_SCALAR_KIND_CHANGED", "FIELD_KIND_CHANGED"
LABEL, NAMED = "FIELD_NUMERIC_LABEL_CHANGED", "FIELD_NAMED_TYPE_CHANGED"
ADDED, REMOVED = "REQUIRED_FIELD_ADDED", "REQUIRED_FIELD_REMOVED"
GONE, MEMBER = "MESSAGE_REMOVED", "ONEOF_FIELD_REMOVED"
ONE, TWO = "int32 a = 1;", "int32 a = 1; string b = 2;"
ENUM, OTHERS = "enum E { X = 0; Y = 1; }", "message N { int32 n = 1; } message O { string o = 1; }"
PROTOBUF = {
    "a field added": (proto3(ONE), proto3(TWO), None, None),
    "a field removed and reserved": (proto3(TWO), proto3(f"reserved 2; {ONE}"), None, None),
    "a field renamed": (proto3(ONE), proto3("int32 z = 1;"), None, None),
    "a field renumbered": (proto3(ONE), proto3("int32 a = 2;"), None, None),
    "numbers swapped": (proto3(TWO), proto3("int32 a = 2; string b = 1;"), SCALAR, SCALAR),
    "int32 to int64": (*retyped("int32", "int64"), None, None),
    "int64 to uint32": (*retyped("int64", "uint32"), None, None),
    "uint64 to bool": (*retyped("uint64", "bool"), None, None),
    "sint32 to sint64": (*retyped("sint32", "sint64"), None, None),
    "int32 to sint32": (*retyped("int32", "sint32"), SCALAR, SCALAR),
    "fixed32 to sfixed32": (*retyped("fixed32", "sfixed32"), None, None),
    "fixed64 to sfixed64": (*retyped("fixed64", "sfixed64"), None, None),
    "fixed32 to fixed64": (*retyped("fixed32", "fixed64"), SCALAR, SCALAR),
    "fixed32 to float": (*retyped("fixed32", "float"), SCALAR, SCALAR),
    "float to double": (*retyped("float", "double"), SCALAR, SCALAR),
    "string to bytes": (*retyped("string", "bytes"), None, None),
    "int32 to string": (*retyped("int32", "string"), SCALAR, SCALAR),
    "an enum to int32": (*retyped("E", "int32", ENUM), None, None),
    "an enum to a string": (*retyped("E", "string", ENUM), SCALAR, SCALAR),
    "a message to a number": (*retyped("N", "int32", OTHERS), KIND, KIND),
    "a message to another": (*retyped("N", "O", OTHERS), NAMED, NAMED),
    "a type spelt in full": (*retyped("N", ".N", OTHERS), None, None),
    "a string made repeated": (*retyped("string", "repeated string"), None, None),
    "a message made repeated": (*retyped("N", "repeated N", OTHERS), None, None),
    "a number made repeated": (*retyped("int32", "repeated int32"), LABEL, LABEL),
    "a field made optional": (*retyped("int32", "optional int32"), None, None),
    "a map's values widened": (*retyped("map<string, int32>", "map<string, int64>"), None, None),
    "a map's keys changed": (*retyped("map<string, int32>", "map<int32, int32>"), SCALAR, SCALAR),
    "a map to a string": (*retyped("map<string, int32>", "string"), KIND, KIND),
    "a map renamed": (
        proto3("map<bool, bool> a = 1;"),
        proto3("map<bool, bool> z = 1;"),
        None,
        None,
    ),
    "an enum's value added": (
        proto3("E a = 1;", ENUM),
        proto3("E a = 1;", "enum E { X = 0; Y = 1; Z = 2; }"),
        None,
        None,
    ),
    "a message added": (proto3(ONE), proto3(ONE, OTHERS), None, GONE),
    "a nested message removed": (proto3(f"{ONE} message In {{}}"), proto3(ONE), GONE, None),
    "a message renamed": (proto3(ONE), proto3(ONE).replace(" M ", " Z "), GONE, GONE),
    "messages reordered": (proto3(ONE, OTHERS), proto3(ONE, head=OTHERS), None, None),
    "a nested field retyped": (
        proto3("message In { int32 a = 1; } In in = 1;"),
        proto3("message In { string a = 1; } In in = 1;"),
        SCALAR,
        SCALAR,
    ),
    "a recursive message extended": (proto3("M m = 3;"), proto3(f"M m = 3; {ONE}"), None, None),
    "a package changed": (
        proto3("M m = 1;", head="package a;"),
        proto3("M m = 1;", head="package b;"),
        None,
        None,
    ),
    "one field moved to a new oneof": (proto3(ONE), proto3(f"oneof o {{ {ONE} }}"), None, None),
    "two fields moved to a new oneof": (
        proto3(TWO),
        proto3(f"oneof o {{ {TWO} }}"),
        "MULTIPLE_FIELDS_MOVED_TO_ONEOF",
        None,
    ),
    "a field moved to an existing oneof": (
        proto3(f"oneof o {{ {ONE} }} string b = 2;"),
        proto3(f"oneof o {{ {TWO} }}"),
        "FIELD_MOVED_TO_EXISTING_ONEOF",
        MEMBER,
    ),
    "a field added to a oneof": (
        proto3(f"oneof o {{ {ONE} }}"),
        proto3(f"oneof o {{ {TWO} }}"),
        None,
        MEMBER,
    ),
    "a required field added": (proto2(""), proto2(f"required {ONE}"), ADDED, REMOVED),
    "a field made required": (proto2(f"optional {ONE}"), proto2(f"required {ONE}"), ADDED, None),
    "proto2 to proto3": (proto2(f"optional {ONE}"), proto3(ONE), None, None),
}


def typed(type_, **more):
    return {"type": type_, **more}


def opened(properties, **more):
    return typed("object", properties=properties, **more)


def closed(properties, **more):
    return opened(properties, additionalProperties=False, **more)


def tree(value):
    return closed({"value": value, "children": typed("array", items={"$ref": "#"})})


def defined(value):
    return opened({"a": {"$ref": "#/definitions/a"}}, definitions={"a": value})


def limited(type_, keyword, old, new):
    return tuple(typed(type_) | ({} if n is None else {keyword: n}) for n in (old, new))


STRING, INTEGER, NUMBER = typed("string"), typed("integer"), typed("number")
JUST_A, A_AND_B = {"a": STRING}, {"a": STRING, "b": INTEGER}
CHANGED, NARROWED, LISTED = "TYPE_CHANGED", "TYPE_NARROWED", "ENUM_ARRAY_NARROWED"
TO_OPEN = "PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL"
FROM_CLOSED = "PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL"
REQUIRED = "REQUIRED_ATTRIBUTE_ADDED"
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
JSON = {
    "a title added": (STRING, typed("string", title="T", description="D"), None, None),
    "integer to number": (INTEGER, NUMBER, None, NARROWED),
    "string to integer": (STRING, INTEGER, CHANGED, CHANGED),
    "made nullable": (STRING, typed(["string", "null"]), None, NARROWED),
    "a type dropped": (STRING, {}, None, NARROWED),
    "maxLength raised": (*limited("string", "maxLength", 5, 9), None, "MAX_LENGTH_DECREASED"),
    "minLength added": (*limited("string", "minLength", None, 1), "MIN_LENGTH_ADDED", None),
    "a pattern added": (*limited("string", "pattern", None, "^a"), "PATTERN_ADDED", None),
    "a pattern changed": (*limited("string", "pattern", "^a", "^b"), *["PATTERN_CHANGED"] * 2),
    "maximum raised": (*limited("number", "maximum", 5, 9), None, "MAXIMUM_DECREASED"),
    "minimum raised": (*limited("number", "minimum", 0, 1), "MINIMUM_INCREASED", None),
    "a bound made exclusive": (
        typed("number", maximum=5),
        typed("number", exclusiveMaximum=5),
        "EXCLUSIVE_MAXIMUM_ADDED",
        None,
    ),
    "the same integers by another bound": (
        typed("integer", minimum=1),
        typed("integer", exclusiveMinimum=0),
        None,
        None,
    ),
    "draft 4's exclusive flag": (
        typed("number", maximum=5, **DRAFT_4),
        typed("number", maximum=5, exclusiveMaximum=True, **DRAFT_4),
        "MAXIMUM_DECREASED",
        None,
    ),
    "multipleOf divided": (*limited("integer", "multipleOf", 10, 5), None, "MULTIPLE_OF_CHANGED"),
    "an enum extended": (*limited("string", "enum", ["a"], ["a", "b"]), None, LISTED),
    "an enum dropped": (*limited("string", "enum", ["a"], None), None, LISTED),
    "a const changed": ({"const": 1}, {"const": 2}, LISTED, LISTED),
    "a const to an enum of one": ({"const": "a"}, {"enum": ["a"]}, None, None),
    "a property added to an open object": (opened(JUST_A), opened(A_AND_B), TO_OPEN, None),
    "a property added to a closed object": (closed(JUST_A), closed(A_AND_B), None, FROM_CLOSED),
    "a property of any value added": (opened(JUST_A), opened({**JUST_A, "b": {}}), None, None),
    "a required property added": (
        closed(JUST_A),
        closed(A_AND_B, required=["b"]),
        REQUIRED,
        FROM_CLOSED,
    ),
    "a property made required": (opened(JUST_A), opened(JUST_A, required=["a"]), REQUIRED, None),
    "a property widened": (opened({"a": INTEGER}), opened({"a": NUMBER}), None, NARROWED),
    "an object closed": (opened(JUST_A), closed(JUST_A), "ADDITIONAL_PROPERTIES_REMOVED", None),
    "other properties widened": (
        *limited("object", "additionalProperties", INTEGER, NUMBER),
        None,
        "ADDITIONAL_PROPERTIES_NARROWED",
    ),
    "a property added that the others' schema covers": (
        opened({}, additionalProperties=STRING),
        opened(JUST_A, additionalProperties=STRING),
        None,
        None,
    ),
    "a property added that a pattern covers": (
        closed({}, patternProperties={"^a": STRING}),
        closed(JUST_A, patternProperties={"^a": STRING}),
        None,
        None,
    ),
    "maxProperties added": (
        *limited("object", "maxProperties", None, 2),
        "MAX_PROPERTIES_ADDED",
        None,
    ),
    "a dependency added": (
        *limited("object", "dependencies", None, {"a": ["b"]}),
        "DEPENDENCY_ARRAY_EXTENDED",
        None,
    ),
    "items widened": (*limited("array", "items", INTEGER, NUMBER), None, NARROWED),
    "minItems lowered": (*limited("array", "minItems", 2, 1), None, "MIN_ITEMS_INCREASED"),
    "items made unique": (*limited("array", "uniqueItems", None, True), "UNIQUE_ITEMS_ADDED", None),
    "an open tuple extended": (
        *limited("array", "items", [STRING], [STRING, STRING]),
        NARROWED,
        None,
    ),
    "a closed tuple extended": (
        typed("array", prefixItems=[STRING], items=False, **DRAFT_2020),
        typed("array", prefixItems=[STRING, STRING], items=False, **DRAFT_2020),
        None,
        CHANGED,
    ),
    "a branch added to oneOf": (
        {"oneOf": [STRING, INTEGER]},
        {"oneOf": [STRING, INTEGER, typed("array")]},
        None,
        "SUM_TYPE_NARROWED",
    ),
    "a type to anyOf": (STRING, {"anyOf": [INTEGER, STRING]}, None, CHANGED),
    "a list of types to anyOf": (
        typed(["string", "null"]),
        {"anyOf": [typed("null"), STRING]},
        None,
        None,
    ),
    "overlapping anyOf to oneOf": (
        {"anyOf": [INTEGER, NUMBER]},
        {"oneOf": [INTEGER, NUMBER]},
        "COMBINED_TYPE_CHANGED",
        None,
    ),
    "a part added to allOf": (
        {"allOf": [STRING]},
        {"allOf": [STRING, {"maxLength": 3}]},
        "MAX_LENGTH_ADDED",
        None,
    ),
    "more excluded by not": ({"not": INTEGER}, {"not": NUMBER}, "NOT_TYPE_EXTENDED", None),
    "a property moved to a definition": (opened(JUST_A), defined(STRING), None, None),
    "a definition widened": (defined(INTEGER), defined(NUMBER), None, NARROWED),
    "a recursive schema widened": (tree(INTEGER), tree(NUMBER), None, NARROWED),
}

PAIRS = [
    Pair(schema_type, name, as_text(old), as_text(new), backward, forward)
    for schema_type, table, as_text in (
        ("AVRO", AVRO, json.dumps),
        ("PROTOBUF", PROTOBUF, str),
        ("JSON", JSON, json.dumps),
    )
    for name, (old, new, backward, forward) in table.items()
]
